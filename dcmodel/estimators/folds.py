"""The work of one job in cross-validation. It shares nothing with the others."""

from copy import copy
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from joblib import wrap_non_picklable_objects

from dcmodel.arrays import Array
from dcmodel.errors import UNWARNED
from dcmodel.estimators.groups import Groups
from dcmodel.estimators.likelihoods import SURE, Cox, Logistic, Multinomial
from dcmodel.estimators.problem import Fit, problems
from dcmodel.estimators.samples import Samples

Fits = list[tuple[Fit, ...]]  # for each value, a fit for each target


class Fold(NamedTuple):
    """For each value up to the separation of the samples, if they separate."""

    scores: Array
    certified: list[bool]


class Job(NamedTuple):
    """What is the same for all the folds."""

    estimator: Any
    samples: Samples
    groups: Groups
    grid: Array
    options: dict[str, Any]
    scorer: Any

    def __reduce__(self) -> tuple[Any, ...]:
        """The user's lambdas must travel even where joblib uses plain pickle."""
        portable = partial(wrap_non_picklable_objects, keep_wrapper=False)
        return Job, (portable(self.estimator), *self[1:-1], portable(self.scorer))

    def path(self, samples: Samples) -> Fits:
        """It ends once every target has separated. Until then, one that has repeats."""
        estimator = self.estimator
        level = cp.Parameter(nonneg=True, name="k" if estimator._counts else "lam")
        # Our own grid of lam begins at the empty model, and a search could leave it.
        from_zero = not estimator._counts and isinstance(estimator.lams, Integral)
        # Along lam, jumping to a lower objective fits the noise and predicts worse.
        search, paths = estimator._counts, []
        for problem in problems(estimator, samples, self.groups, level):
            with UNWARNED.set(True):
                path = problem.path(self.grid, from_zero, search=search, **self.options)
            if samples is self.samples:  # A fold's coefficients are never shown.
                path = list(map(problem.centred, path, self.grid, strict=False))
            paths.append(path)
        length = max(map(len, paths))
        return list(zip(*(padded(path, length) for path in paths), strict=True))

    def run(self, split: Any, metadata: dict[str, Any]) -> Fits | Fold:
        """The whole data's path; or a split's scores, with the scorer's `metadata`."""
        if split is None:
            return self.path(self.samples)
        train, test = map(self.samples.take, split)
        path, encoding = self.path(train), self.estimator._encoding
        if encoding is not None:
            X = encoding.average_unseen(test.X, train.X, train.weights)
            test = test._replace(X=X)
        if self.scorer is None:
            scores = self._by_loss(path, train, test)
        else:
            scores = self._by_scorer(path, train, test, metadata)
        return Fold(scores, [all(fit.is_certified for fit in fits) for fits in path])

    def _by_loss(self, path: Fits, train: Samples, test: Samples) -> Array:
        """Minus the loss, averaged over the targets."""
        estimator, losses = self.estimator, []
        likelihood = estimator._likelihood()
        targets = estimator._targets(test)
        for target, fits in zip(targets, zip(*path, strict=True), strict=True):
            if isinstance(likelihood, Cox):
                losses.append(_partial_losses(likelihood, fits, train, test))
                continue
            scores = _predictors(target, fits)
            # A separating fit has no scale, and one error of its would decide all.
            if isinstance(likelihood, Multinomial):
                scores = (scores - scores.max(axis=2, keepdims=True)).clip(-SURE)
                counts = target.counts()
                values = [likelihood.value(u, target.y, counts) for u in scores]
                losses.append(-np.array(values) / counts.sum())
                continue
            if isinstance(likelihood, Logistic):
                scores = scores.clip(-SURE, SURE)
            losses.append(_losses(estimator._loss(), scores, target))
        return -np.mean(losses, axis=0)

    def _by_scorer(
        self, path: Fits, train: Samples, test: Samples, metadata: dict[str, Any]
    ) -> Array:
        stand_in, scores = copy(self.estimator), []
        # The folds are plain arrays, encoded already.
        vars(stand_in).pop("feature_names_in_", None)
        stand_in._encoding, stand_in.n_features_in_ = None, test.X.shape[1]
        stand_in._offset = test.offset  # which a scorer has no way to pass
        y = self.estimator._as_given(test.y)
        for fits in path:
            stand_in._adopt(fits, train)
            scores.append(self.scorer(stand_in, test.X, y, **metadata))
        return np.array(scores, dtype=float)


def padded(values: Any, length: int) -> list[Any]:
    """The first `length` values, with the last one repeated if there are fewer."""
    return [*values[:length], *[values[-1]] * (length - len(values))]


def _predictors(samples: Samples, fits: tuple[Fit, ...]) -> Array:
    """The linear predictor of each fit, from one product."""
    coefs, intercepts, _ = map(list, zip(*fits, strict=True))
    flat = samples._replace(offset=None).predictor(
        np.vstack(coefs), np.hstack(intercepts)
    )
    scores = np.moveaxis(
        flat.reshape(len(flat), len(fits), *np.shape(intercepts[0])), 1, 0
    )
    return scores if samples.offset is None else scores + samples.offset


@np.errstate(over="ignore")
def _losses(loss: Any, scores: Array, test: Samples) -> Array:
    prediction, values = cp.Variable(len(test.y)), []
    expression = loss(prediction, test.y, **test.weighting())
    for u in scores:
        prediction.save_value(u)  # Setting .value validates it, slowly.
        values.append(np.asarray(expression.value).item())
    return np.array(values)


def _partial_losses(
    cox: Cox, fits: tuple[Fit, ...], train: Samples, test: Samples
) -> Array:
    """What the test samples add to the loss of the training samples, for each of them.

    This is Verweij and van Houwelingen's score. A small fold has too few risk sets of
    its own to be scored alone.
    """
    parts = train, test
    y, size = np.concat([part.y for part in parts]), len(train.y)
    weights = (
        np.concat([train.weights, test.weights])
        if train.weights is not None and test.weights is not None
        else np.ones(len(y))
    )
    scores = np.hstack([_predictors(part, fits) for part in parts])
    whole = cox.values(scores, y, weights)
    own = cox.values(scores[:, :size], train.y, weights[:size])
    return (own - whole) / weights[size:].sum()
