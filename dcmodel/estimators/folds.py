"""The work of one job in cross-validation. It shares nothing with the others."""

from copy import copy
from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring

import dcmodel as dc
from dcmodel.arrays import Array
from dcmodel.estimators.problem import Fit, problems
from dcmodel.estimators.samples import Samples

Fits = list[tuple[Fit, ...]]  # for each value, a fit for each target

_SURE = np.log(1e5)  # the largest log-odds that the default score believes


def fit_path(
    estimator: Any, samples: Samples, grid: Array, options: dict[str, Any]
) -> Fits:
    level = cp.Parameter(nonneg=True, name="k" if estimator._counts else "lam")
    # Our own grid of lam begins at the empty model, and a search could leave it.
    from_zero = not estimator._counts and isinstance(estimator.lams, Integral)
    paths = [
        problem.path(grid, from_zero, **options)
        for problem in problems(estimator, samples, level)
    ]
    return list(zip(*paths, strict=True))


def score_fold(
    estimator: Any,
    samples: Samples,
    grid: Array,
    options: dict[str, Any],
    split: tuple[Any, Any],
) -> tuple[Array, list[bool]]:
    """For each value: the held-out score, and whether the fit was certified."""
    train, test = map(samples.take, split)
    path = fit_path(estimator, train, grid, options)
    score = _by_loss if estimator.scoring is None else _by_scorer
    certified = [
        all(fit.result.status == dc.Status.CONVERGED for fit in fits) for fits in path
    ]
    return score(estimator, path, test.counted()), certified


def _by_loss(estimator: Any, path: Fits, test: Samples) -> Array:
    """Minus the loss, averaged over the targets."""
    prediction, losses = cp.Variable(len(test.y)), []
    for y, fits in zip(
        estimator._targets(test.y), zip(*path, strict=True), strict=True
    ):
        loss = estimator._loss()(prediction, y, **test.weighting())
        coefs, intercepts, _ = zip(*fits, strict=True)
        predictions = test.X @ np.transpose(coefs) + intercepts
        if is_classifier(estimator) and estimator._is_logistic():
            # A separating fit has no scale, and one error of its would decide all.
            predictions = predictions.clip(-_SURE, _SURE)
        for column in predictions.T:
            prediction.save_value(column)  # Setting .value validates it, slowly.
            losses.append(np.asarray(loss.value).item())
    return -np.reshape(losses, (-1, len(path))).mean(axis=0)


def _by_scorer(estimator: Any, path: Fits, test: Samples) -> Array:
    scorer, scores = check_scoring(estimator, estimator.scoring), []
    stand_in = copy(estimator)
    vars(stand_in).pop("feature_names_in_", None)  # The folds are plain arrays.
    for fits in path:
        stand_in._adopt(fits)
        scores.append(scorer(stand_in, test.X, test.y, **test.weighting()))
    return np.array(scores, dtype=float)
