"""What the estimators share: parameters, reading the data, and the linear predictor.

The classes are dataclasses because scikit-learn reads parameters from the signature
of ``__init__``, which a dataclass inherits and extends.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from math import prod
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state, check_scalar, check_X_y
from sklearn.utils.validation import (
    _check_n_features,
    _check_sample_weight,
    check_is_fitted,
    validate_data,
)

import dcmodel as dc
from dcmodel.arrays import Array
from dcmodel.estimators.groups import Groups, read_groups
from dcmodel.estimators.inference import Inference
from dcmodel.estimators.inputs import (
    Encoding,
    as_frame,
    check_finite,
    read_offset,
    refuse_non_numbers,
)
from dcmodel.estimators.names import Term
from dcmodel.estimators.problem import Fit
from dcmodel.estimators.samples import Samples
from dcmodel.estimators.summary import CoefficientTable, tabulate
from dcmodel.tolerances import TOLERANCE

_FORMATS = ("csc", "csr")
_SMALL = 10_000  # entries; so small a matrix is faster dense


@dataclass(eq=False, repr=False)
class Linear(BaseEstimator):
    """A linear predictor Xw + b for each target."""

    penalty: str | Term = "mcp"
    _: KW_ONLY
    a: float | None = None
    eps: float = 0.1
    ridge: float = 0.0
    feature_groups: Any = None
    penalty_factor: Any = None
    constraints: Callable[..., Any] | None = None
    fit_intercept: bool = True
    standardize: bool = True
    restarts: int = 0
    globally: bool = False
    random_state: Any = 0
    tol: float = TOLERANCE
    max_iter: int = 1000
    solver: str | None = None
    n_jobs: int | None = None

    # What an estimator that was stored without these reads in their place.
    gap_ = None  # type: float | None
    _encoding = None  # type: Encoding | None
    _table = None  # type: CoefficientTable | None
    _offset = None  # type: Array | None

    @property
    def coef_names_(self) -> list[str]:
        """A name for each column of `coef_`. A dummy's is "column_level"."""
        check_is_fitted(self)
        if self._encoding is not None:
            return list(self._encoding.names)
        numbered = (f"x{j}" for j in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", numbered))

    @property
    def support_(self) -> Array:
        """For each column of X, whether the fit uses it."""
        check_is_fitted(self)
        used = np.atleast_2d(self.coef_).any(axis=0)
        return np.bincount(self._source(), used) > 0

    def summary(self) -> CoefficientTable:
        """The nonzero coefficients by name, with standard errors and fit statistics.

        The errors are from Fan and Li's sandwich, (I + nΣ)⁻¹ I (I + nΣ)⁻¹, where I is
        the Fisher information and Σ holds p'(t)/t. Where the penalty is flat they are
        the usual ones. They ignore the selection.

        Returns
        -------
        CoefficientTable
        """
        check_is_fitted(self)
        return self._table or tabulate(self, (), None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    @property
    def _counts(self) -> bool:
        """Is the number of nonzeros limited, with k in the place of lam?"""
        return self.penalty == "k_sparsity"

    @property
    def _is_centred(self) -> bool:
        """Does moving a column's origin leave the coefficients as they are?"""
        return self.fit_intercept

    def _source(self) -> Array:
        if self._encoding is None:
            return np.arange(self.n_features_in_)
        return self._encoding.source

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A fit that fails leaves the estimator as it was."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _check_parameters(self, count: str) -> None:
        """Check what the model will not. `count` names the parameter that holds k."""
        check_scalar(self.ridge, "ridge", Real, min_val=0)
        for name in ("fit_intercept", "standardize", "globally"):
            check_scalar(getattr(self, name), name, (bool, np.bool_))
        if not (self.constraints is None or callable(self.constraints)):
            raise dc.ModelError(
                "constraints must be a callable, such as lambda w: [w >= 0]."
            )
        if getattr(self, count) is not None and not self._counts:
            raise dc.ModelError(f"{count} applies only with penalty='k_sparsity'.")

    def _samples(
        self, X: Any, y: Any, weights: Any, offset: Any, strata: Any
    ) -> tuple[Samples, Groups]:
        refuse_non_numbers(X=X, y=y, sample_weight=weights)
        validate_data(self, X, y, skip_check_array=True)
        y = self._outcomes(y, strata)
        frame = as_frame(X)
        is_encoded = frame is not None and Encoding.is_needed(frame)
        # Measuring the columns finds NaN and infinity, which saves a pass over X.
        X, y = check_X_y(
            np.zeros((len(frame), 1)) if is_encoded else X,
            y,
            _FORMATS,
            dtype=float,
            ensure_all_finite=False,
            estimator=self,
        )
        _check_n_features(self, frame if is_encoded else X, reset=True)
        if weights is not None:
            weights = _check_sample_weight(
                weights, X, dtype=np.float64, ensure_non_negative=True
            )
        y, weights = self._read_target(y, weights)
        self._encoding = None
        if is_encoded:
            counted = np.ones(len(y), bool) if weights is None else weights > 0
            self._encoding = Encoding(frame, counted, self._is_centred)
            X = self._encoding.encode(frame, warns=False)
            self._encoding.means = np.average(X, axis=0, weights=weights)
        if frame is not None and not sp.issparse(X):
            check_finite(X, self._encoding.names if self._encoding else frame.columns)
        if offset is not None:
            offset = read_offset(offset, len(y), self._scores)
        if sp.issparse(X):
            X = X.toarray() if prod(X.shape) < _SMALL else sp.csc_array(X)
        return Samples(X, y, weights, offset), read_groups(self, self._source())

    def _options(self) -> dict[str, Any]:
        """The keywords of `Model.solve`, but for n_jobs."""
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        names = "restarts", "globally", "tol", "max_iter", "solver"
        return {"seed": seed} | {name: getattr(self, name) for name in names}

    def _adopt(self, fits: Sequence[Fit], samples: Samples) -> None:
        self.coef_ = self._stack([fit.coef for fit in fits])
        self.intercept_ = self._stack([fit.intercept for fit in fits])

    def _finish(self, fits: Sequence[Fit], samples: Samples, groups: Groups) -> None:
        samples = samples.counted()
        self._adopt(fits, samples)
        self.n_iter_ = max(len(fit.result.history) for fit in fits)
        self.certificates_ = tuple(fit.result.certificate for fit in fits)
        self.certificate_ = max(
            self.certificates_,
            key=lambda c: (c.verdict != dc.Verdict.STATIONARY, c.residual),
        )
        self.gap_ = (
            max(fit.result.gap or 0.0 for fit in fits) if self.globally else None
        )
        self._table = tabulate(self, self._inferences(fits, samples), groups)
        n = len(samples.y)
        used = np.count_nonzero(np.atleast_2d(self.coef_), axis=1).max()
        if used and used + self.fit_intercept >= n:
            warnings.warn(
                f"The fit has {used} nonzero coefficients for {n} samples, enough to "
                "interpolate them. Raise lam, or lower k.",
                stacklevel=4,
            )

    def _inferences(self, fits: Sequence[Fit], samples: Samples) -> list[Inference]:
        pairs = zip(self._targets(samples), fits, strict=True)
        return [Inference(self, target, fit) for target, fit in pairs]

    def _predictor(self, X: Any, offset: Any) -> Array:
        check_is_fitted(self)
        refuse_non_numbers(X=X)
        frame = as_frame(X)
        if self._encoding is None:
            if frame is not None:
                Encoding.is_needed(frame)
            X = validate_data(self, X, accept_sparse=_FORMATS, reset=False)
        else:
            validate_data(self, X, skip_check_array=True, reset=False)
            check_finite(X := self._encoding.encode(X), self._encoding.names)
        scores = X @ self.coef_.T + self.intercept_
        offset = self._offset if offset is None else offset
        if offset is None:
            return scores
        return (scores.T + read_offset(offset, len(scores), self._scores).T).T

    # What a kind of target may change.

    @property
    def _scores(self) -> int:
        """How many linear predictors each sample has."""
        return 1

    @property
    def _is_joint(self) -> bool:
        """Are there several, which are fitted together?"""
        return False

    def _outcomes(self, y: Any, strata: Any) -> Any:
        return y

    def _as_given(self, y: Array) -> Array:
        return y

    def _targets(self, samples: Samples) -> list[Samples]:
        return [samples]

    def _separates(self, predictor: Array, y: Array) -> bool:
        return False

    def _stack(self, values: list[Any]) -> Any:
        return values[0]
