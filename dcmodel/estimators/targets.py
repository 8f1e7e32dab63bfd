"""Regression and classification: their targets, losses and predictions."""

from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import log_expit, log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

import dcmodel as dc
from dcmodel.arrays import Array, finite_array
from dcmodel.estimators.base import Linear
from dcmodel.estimators.inputs import refuse_non_numbers
from dcmodel.estimators.likelihoods import (
    SURE,
    Gaussian,
    Likelihood,
    Logistic,
    Multinomial,
    Poisson,
)
from dcmodel.estimators.names import (
    CLASSIFICATION_LOSSES,
    REGRESSION_LOSSES,
    Term,
    term,
)
from dcmodel.estimators.samples import Samples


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

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Xw + b or, for the Poisson loss, the expected count exp(Xw + b).

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        offset : array-like of shape (n_samples,), optional
            Added to Xw + b.

        Returns
        -------
        numpy.ndarray of shape (n_samples,)
        """
        predictor = self._predictor(X, offset)
        return np.exp(predictor) if self._is_poisson else predictor

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> float:
        """The R² of ``predict(X, offset)``."""
        refuse_non_numbers(y=y, sample_weight=sample_weight)
        return r2_score(y, self.predict(X, offset), sample_weight=sample_weight)

    @property
    def _is_poisson(self) -> bool:
        return self.loss in ("poisson", dc.poisson_loss)

    def _loss(self) -> Term:
        return term(self, "loss", REGRESSION_LOSSES)

    def _likelihood(self) -> Likelihood | None:
        if self._is_poisson:
            return Poisson()
        return Gaussian() if self.loss in ("squared", dc.squared_loss) else None

    def _read_target(self, y: Array, weights: Array | None) -> tuple[Array, Any]:
        return finite_array(y, "y"), weights


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, Linear):
    """Targets of ±1, for two classes or each against the rest; or one multinomial."""

    loss: str | Term = "logistic"
    class_weight: Any = None

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """Xw + b: the score of ``classes_[1]`` or, with more classes, of each.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        offset : array-like of shape (n_samples,), optional
            Added to Xw + b.

        Returns
        -------
        numpy.ndarray of shape (n_samples,) or (n_samples, n_classes)
        """
        scores = self._predictor(X, offset)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The class with the highest score.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        offset : array-like of shape (n_samples,), optional
            Added to Xw + b.

        Returns
        -------
        numpy.ndarray of shape (n_samples,)
        """
        best = self._class_scores(X, offset).argmax(axis=1)
        return self.classes_[best]

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> float:
        """The accuracy of ``predict(X, offset)``."""
        refuse_non_numbers(y=y, sample_weight=sample_weight)
        return accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight)

    def _is_logistic(self) -> bool:
        return self.loss in (
            "logistic",
            "multinomial",
            dc.logistic_loss,
            dc.multinomial_loss,
        )

    @available_if(_is_logistic)
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """The softmax of the scores; or, one against the rest, of their log-sigmoids.

        Only for the logistic and multinomial losses.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        offset : array-like of shape (n_samples,), optional
            Added to Xw + b.

        Returns
        -------
        numpy.ndarray of shape (n_samples, n_classes)
        """
        scores = self._class_scores(X, offset)
        return softmax(scores if self._is_joint else log_expit(scores), axis=1)

    def _class_scores(self, X: Any, offset: Any) -> Array:
        scores = self._predictor(X, offset)
        return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores

    @property
    def _is_joint(self) -> bool:
        return self.loss in ("multinomial", dc.multinomial_loss) and self._scores > 1

    @property
    def _scores(self) -> int:
        return len(self.classes_) if len(self.classes_) > 2 else 1

    def _loss(self) -> Term:
        if self._is_joint:
            return lambda u, y, **weights: dc.multinomial_loss(
                u, y.argmax(1), **weights
            )
        if self._is_logistic():
            return dc.logistic_loss
        return term(self, "loss", CLASSIFICATION_LOSSES)

    def _likelihood(self) -> Likelihood | None:
        if self._is_joint:
            return Multinomial()
        return Logistic() if self._is_logistic() else None

    def _read_target(self, y: Array, weights: Array | None) -> tuple[Array, Any]:
        check_classification_targets(y)
        if self.class_weight is not None:
            weights = np.ones(len(y)) if weights is None else weights.copy()
            counted = weights > 0
            classes, codes = np.unique(y[counted], return_inverse=True)
            weights[counted] *= compute_class_weight(
                self.class_weight,
                classes=classes,
                y=y[counted],
                sample_weight=weights[counted],
            )[codes]
            if not (np.isfinite(weights) & (weights >= 0)).all():
                raise ValueError("class_weight must hold finite numbers >= 0.")
        self.classes_ = np.unique(y if weights is None else y[weights > 0])
        if len(self.classes_) < 2:
            raise ValueError(
                f"y holds no more than one class of positive weight, {self.classes_}; "
                "a classifier needs two."
            )
        return y, weights

    def _targets(self, samples: Samples) -> list[Samples]:
        marks, offset = samples.y[:, None] == self.classes_, samples.offset
        if self._is_joint:
            if offset is not None and offset.ndim == 1:
                raise ValueError(
                    "An offset that is the same for all the classes has no effect on "
                    "the multinomial loss. Give it a column for each class."
                )
            return [samples._replace(y=marks)]
        signs = np.where(marks[:, -self._scores :].T, 1.0, -1.0)
        offsets = repeat(offset) if offset is None or offset.ndim == 1 else offset.T
        pairs = zip(signs, offsets, strict=False)
        return [samples._replace(y=y, offset=offset) for y, offset in pairs]

    def _stack(self, values: list[Any]) -> Any:
        return values[0] if self._is_joint else np.array(values)

    def _separates(self, predictor: Array, y: Array) -> bool:
        if not self._is_joint:
            return bool((y * predictor > 0).all())
        # Do the classes fall into sets that the fit never takes for one another?
        confused = y.T @ (log_softmax(predictor, axis=1) > -SURE)
        return connected_components(confused)[0] > 1
