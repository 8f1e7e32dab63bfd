"""What the estimators share: parameters, checks of the input, and prediction.

The classes are dataclasses because scikit-learn reads parameters from the signature
of ``__init__``, which a dataclass inherits and extends.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_is_fitted,
    validate_data,
)

import dcmodel as dc
from dcmodel.arrays import Array
from dcmodel.estimators.names import (
    CLASSIFICATION_LOSSES,
    REGRESSION_LOSSES,
    Term,
    term,
)
from dcmodel.estimators.problem import Fit
from dcmodel.estimators.samples import Samples
from dcmodel.tolerances import TOLERANCE

_FORMATS = ("csc", "csr")


@dataclass(eq=False, repr=False)
class Linear(BaseEstimator):
    """A linear predictor Xw + b for each target."""

    penalty: str | Term = "mcp"
    _: KW_ONLY
    a: float | None = None
    eps: float = 0.1
    ridge: float = 0.0
    constraints: Callable[..., Any] | None = None
    fit_intercept: bool = True
    standardize: bool = True
    restarts: int = 0
    random_state: Any = 0
    tol: float = TOLERANCE
    max_iter: int = 1000
    solver: str | None = None
    n_jobs: int | None = None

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

    def _check_parameters(self, count: str) -> None:
        """Check what the model will not. `count` names the parameter that holds k."""
        check_scalar(self.ridge, "ridge", Real, min_val=0)
        for name in ("fit_intercept", "standardize"):
            check_scalar(getattr(self, name), name, (bool, np.bool_))
        if not (self.constraints is None or callable(self.constraints)):
            raise dc.ModelError(
                "constraints must be a callable, such as lambda w: [w >= 0]."
            )
        if getattr(self, count) is not None and not self._counts:
            raise dc.ModelError(f"{count} applies only with penalty='k_sparsity'.")

    def _samples(self, X: Any, y: Any, sample_weight: Any) -> Samples:
        # Measuring the columns finds NaN and infinity, which saves a pass over X.
        X, y = validate_data(
            self, X, y, accept_sparse=_FORMATS, dtype=float, ensure_all_finite=False
        )
        if sample_weight is not None:
            sample_weight = _check_sample_weight(
                sample_weight, X, dtype=np.float64, ensure_non_negative=True
            )
        self._read_target(y, sample_weight)
        return Samples(sp.csc_array(X) if sp.issparse(X) else X, y, sample_weight)

    def _options(self) -> dict[str, Any]:
        """The keywords of `Model.solve`, but for n_jobs."""
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        names = ("restarts", "tol", "max_iter", "solver")
        return {"seed": seed} | {name: getattr(self, name) for name in names}

    def _adopt(self, fits: Sequence[Fit]) -> None:
        self.coef_ = self._stack([fit.coef for fit in fits])
        self.intercept_ = self._stack([fit.intercept for fit in fits])

    def _finish(self, fits: Sequence[Fit], samples: Samples) -> None:
        self._adopt(fits)
        self.n_iter_ = max(len(fit.result.history) for fit in fits)
        self.certificates_ = tuple(fit.result.certificate for fit in fits)
        self.certificate_ = max(
            self.certificates_,
            key=lambda c: (c.verdict != dc.Verdict.STATIONARY, c.residual),
        )
        n = len(samples.y if samples.weights is None else samples.weights.nonzero()[0])
        used = max(np.count_nonzero(fit.coef) for fit in fits)
        if used and used + self.fit_intercept >= n:
            warnings.warn(
                f"The fit has {used} nonzero coefficients for {n} samples, enough to "
                "interpolate them. Raise lam, or lower k.",
                stacklevel=3,
            )

    def _predictor(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse=_FORMATS, reset=False)
        return X @ self.coef_.T + self.intercept_


@dataclass(eq=False, repr=False, kw_only=True)
class Regressor(RegressorMixin, Linear):
    """One target: y itself."""

    loss: str | Term = "squared"
    delta: float = 1.0
    quantile: float = 0.5

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self._is_poisson
        return tags

    def predict(self, X: Any) -> Array:
        """Xw + b or, for the Poisson loss, the expected count exp(Xw + b).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        numpy.ndarray of shape (n_samples,)
        """
        predictor = self._predictor(X)
        return np.exp(predictor) if self._is_poisson else predictor

    @property
    def _is_poisson(self) -> bool:
        return self.loss in ("poisson", dc.poisson_loss)

    def _loss(self) -> Term:
        return term(self, "loss", REGRESSION_LOSSES)

    def _read_target(self, y: Any, weights: Array | None) -> None:
        """The loss checks y."""

    def _targets(self, y: Any) -> list[Array]:
        return [np.asarray(y, dtype=float)]

    def _stack(self, values: list[Any]) -> Any:
        return values[0]


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, Linear):
    """Targets of ±1: one for two classes, or else each class against the rest."""

    loss: str | Term = "logistic"

    def decision_function(self, X: Any) -> Array:
        """Xw + b: the score of ``classes_[1]`` or, with more classes, of each.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        numpy.ndarray of shape (n_samples,) or (n_samples, n_classes)
        """
        scores = self._predictor(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Any:
        """The class with the highest score.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        numpy.ndarray of shape (n_samples,)
        """
        best = self._class_scores(X).argmax(axis=1)
        return self.classes_[best]

    def _is_logistic(self) -> bool:
        return self.loss in ("logistic", dc.logistic_loss)

    @available_if(_is_logistic)
    def predict_proba(self, X: Any) -> Array:
        """1/(1 + exp(-score)) for each class, over their sum. Logistic loss only.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        numpy.ndarray of shape (n_samples, n_classes)
        """
        return softmax(log_expit(self._class_scores(X)), axis=1)

    def _class_scores(self, X: Any) -> Array:
        scores = self._predictor(X)
        return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores

    def _loss(self) -> Term:
        return term(self, "loss", CLASSIFICATION_LOSSES)

    def _read_target(self, y: Any, weights: Array | None) -> None:
        check_classification_targets(y)
        self.classes_ = np.unique(y if weights is None else y[weights > 0])
        if len(self.classes_) < 2:
            raise ValueError(
                f"y holds only one class of positive weight, {self.classes_[0]}; "
                "a classifier needs two."
            )

    def _targets(self, y: Any) -> list[Array]:
        positives = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        return [np.where(y == label, 1.0, -1.0) for label in positives]

    def _stack(self, values: list[Any]) -> Any:
        return np.array(values)
