"""The values to cross-validate, from sparse fits to dense, and the choice of one."""

from numbers import Integral, Real
from typing import Any

import cvxpy as cp
import numpy as np
from sklearn.utils import check_scalar

from dcmodel.arrays import Array, finite_array
from dcmodel.errors import ModelError
from dcmodel.estimators.groups import Groups
from dcmodel.estimators.problem import problems
from dcmodel.estimators.samples import Samples

_MOST_K = 20


def lam_grid(estimator: Any, samples: Samples, groups: Groups) -> Array:
    lams, ratio = estimator.lams, estimator.lam_min_ratio
    if not isinstance(lams, Integral):
        return _ascending(lams, "lams")[::-1]
    check_scalar(lams, "lams", Integral, min_val=1)
    if ratio is None:
        # With more columns than rows, smaller values only interpolate the noise.
        ratio = 0.001 if samples.distinct() > samples.X.shape[1] else 0.05
    check_scalar(
        ratio, "lam_min_ratio", Real, min_val=0, max_val=1, include_boundaries="neither"
    )
    lam = cp.Parameter(nonneg=True, name="lam")
    top = max(each.lam_max() for each in problems(estimator, samples, groups, lam))
    return top * np.geomspace(1, ratio, int(lams))


def k_grid(estimator: Any, samples: Samples, groups: Groups) -> Any:
    ks = estimator.ks
    if ks is None:
        ks = max(1, min(_MOST_K, samples.distinct() // 2))
    if isinstance(ks, Integral):
        check_scalar(ks, "ks", Integral, min_val=1)
        count = len(np.unique(groups.label[groups.factor > 0]))
        return np.arange(1, min(int(ks), max(count, 1)) + 1)
    grid = _ascending(ks, "ks")
    if (grid % 1).any():
        raise ModelError(f"ks must hold whole numbers, not {ks!r}.")
    return grid.astype(int)


def choose(scores: Array, certified: Array, rule: str) -> int:
    """The first row with the best mean, or within one standard error of it.

    A row that is not certified competes only if it is clearly better than any that is.
    """
    means, folds = scores.mean(axis=1), scores.shape[1]
    if not np.isfinite(means).any():
        raise ValueError(
            "No value has a finite score on every fold. Check that the scorer is "
            "defined on each test set; some need every class, or several samples."
        )

    def near_best(means: Array, errors: bool) -> Array:
        best = np.nanargmax(means)
        # Where a bounded penalty is flat, fits and scores tie but for rounding error.
        error = 1e-9 * abs(means[best])
        if errors and folds > 1:
            error += scores[best].std(ddof=1) / np.sqrt(folds)
        return means >= means[best] - error

    if (near_best(means, True) & certified).any():
        means = np.where(certified, means, np.nan)
    return int(np.argmax(near_best(means, rule == "1se")))


def _ascending(values: Any, name: str) -> Array:
    grid = finite_array(values, name)
    if grid.ndim != 1 or not grid.size or grid.min() < 0:
        raise ModelError(
            f"{name} must be a count or a list of numbers >= 0, not {values!r}."
        )
    return np.unique(grid)
