"""Degrees of freedom, information criteria and standard errors of one fit."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.linalg import null_space
from scipy.special import gammaln

from dcmodel.arrays import Array, dense
from dcmodel.estimators.groups import Groups
from dcmodel.estimators.problem import Fit, user_constraints
from dcmodel.estimators.samples import Samples
from dcmodel.estimators.scaling import Scaling

CRITERIA = ("aic", "bic", "ebic")
MOST_ERRORS = 1000  # nonzeros; the standard errors of more would cost their cube
_NUDGE = 1e-6  # a constraint is active if this relative change could break it
_SINGULAR = 1e-12  # an eigenvalue of a matrix with a unit diagonal


class Inference:
    """About the nonzero coefficients, in C order of features by classes.

    Attributes
    ----------
    held : numpy.ndarray of bool
        Whether an active constraint involves each.
    df : int
        In how many directions they and the intercept are free to move.
    """

    def __init__(self, estimator: Any, samples: Samples, fit: Fit) -> None:
        self.estimator, self.samples, self.fit = estimator, samples, fit
        self.likelihood, self.counts = estimator._likelihood(), samples.counts()
        self.predictor = samples.predictor(fit.coef, fit.intercept)
        self.coef = np.atleast_2d(fit.coef).T
        self.rows = _active_rows(estimator, fit.coef.T)
        self.held = self.rows.any(axis=0)
        classes = self.coef.shape[1]
        if classes > 1:
            # Adding one number to the coefficients of all the classes changes nothing.
            feature = self.coef.nonzero()[0]
            whole = np.flatnonzero(np.bincount(feature, ~self.held) == classes)
            self.rows = np.vstack([self.rows, whole[:, None] == feature])
        rank = len(self.held) - _moves(self.rows).shape[1] if self.rows.size else 0
        self.df = len(self.held) - rank + estimator.fit_intercept * max(classes - 1, 1)

    @property
    def log_likelihood(self) -> float:
        return self.likelihood.value(self.predictor, self.samples.y, self.counts)

    def criterion(self, name: str, groups: Groups) -> float:
        """-2 log-likelihood + a price for each parameter; EBIC also prices choice."""
        n = self.likelihood.size(self.samples.y, self.counts)
        price = 2 if name == "aic" else np.log(n)
        value = price * (self.df + self.likelihood.has_scale) - 2 * self.log_likelihood
        if name == "ebic":
            penalised = groups.factor > 0
            p, k = (
                len(np.unique(groups.label[chosen]))
                for chosen in (penalised, penalised & self.coef.any(axis=1))
            )
            value += 2 * (gammaln(p + 1) - gammaln(k + 1) - gammaln(p - k + 1))
        return value

    def std_errors(self, groups: Groups) -> tuple[Array, Array]:
        """Of the coefficients and of the intercept: NaN where there is none.

        Fan and Li's covariance is (I + nΣ)⁻¹ I (I + nΣ)⁻¹, where I is the Fisher
        information, and Σ is the Hessian of the quadratic that touches the penalty.
        """
        estimator, classes = self.estimator, self.coef.shape[1]
        chosen = groups.label[self.coef.any(axis=1)]
        used = np.flatnonzero(np.isin(groups.label, chosen))
        X, shift, metric = self._used_columns(used, groups.take(used))
        coef, label = self.coef[used], groups.label[used]
        if ones := int(estimator.fit_intercept):  # as one more, unpenalised, column
            stack: Any = (
                partial(sp.hstack, format="csr") if sp.issparse(X) else np.hstack
            )
            X, metric = stack([X, np.ones((X.shape[0], 1))]), np.pad(metric, (0, 1))
            coef, label = np.vstack([coef, np.ones(classes)]), np.append(label, -1)
        gradient, information = self.likelihood.derivatives(
            X, self.predictor, self.samples.y, self.counts
        )
        nonzero = np.flatnonzero(coef)
        pairs = np.ix_(nonzero, nonzero)
        gradient, information = gradient[nonzero], information[pairs]
        metric = np.kron(metric, np.eye(classes))[pairs]
        held = np.pad(self.held, (0, ones * classes))

        # At a stationary point the penalty's gradient is minus the loss's. That gives
        # each group's p'(t)/t, for any penalty, and with the ridge included.
        pull = metric @ coef.ravel()[nonzero] * ~held
        _, group = np.unique(label[nonzero // classes], return_inverse=True)
        along, size = (np.bincount(group, pull * v) for v in (-gradient, pull))
        ratio = np.divide(along, size, np.zeros(len(size)), where=size > 0).clip(0)
        hessian = information + ratio[group, None] * metric

        rows = np.pad(self.rows, ((0, 0), (0, ones * classes)))
        readings = np.eye(len(nonzero))
        if ones:
            shifts = np.kron(np.append(-shift, 1), np.eye(classes))[:, nonzero]
            if classes > 1:
                rows = np.vstack([rows, readings[-classes:].sum(axis=0)])
                shifts -= shifts.mean(axis=0)
            readings[-classes:] = shifts
        variance = _sandwich(hessian, information, rows, readings)
        errors = np.where(held, np.nan, np.sqrt(self._dispersion() * variance))
        count = len(self.held)
        return errors[:count], errors[count:]

    def _used_columns(self, used: Array, groups: Groups) -> tuple[Any, Array, Array]:
        """Those columns less their shifts, the shifts, and RᵀR."""
        samples = self.samples._replace(X=self.samples.X[:, used])
        if not len(used):
            return samples.X, np.zeros(0), np.zeros((0, 0))
        scaling = Scaling(self.estimator, samples, groups)
        root, _ = scaling.matrices()
        return scaling.X, scaling.shift, dense(root.T @ root)

    def _dispersion(self) -> float:
        if not self.likelihood.has_scale:
            return 1.0
        squares = self.counts @ (self.predictor - self.samples.y) ** 2
        left = self.counts.sum() - self.df
        return squares / left if left > 0.5 else np.nan


def _sandwich(hessian: Array, middle: Array, rows: Array, readings: Array) -> Array:
    """The variance of each reading of estimates that keep `rows` as they are."""
    diagonal = hessian.diagonal()
    unit = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    moves = unit[:, None] * _moves(rows * unit) if len(rows) else np.diag(unit)
    values, vectors = np.linalg.eigh(moves.T @ hessian @ moves)
    moves, known = moves @ vectors, values > _SINGULAR
    effects = readings @ (moves[:, known] / values[known]) @ moves[:, known].T
    variance = ((effects @ middle) * effects).sum(axis=1).clip(0)
    # Collinear columns leave a direction that nothing determines.
    loose = np.abs(readings @ moves[:, ~known]).sum(axis=1)
    return np.where(loose > _NUDGE * np.abs(readings) @ unit, np.nan, variance)


def _moves(rows: Array) -> Array:
    """A basis of the directions that keep the rows, which are known only to a nudge."""
    return null_space(rows / np.linalg.norm(rows, axis=1, keepdims=True), _NUDGE)


def _active_rows(estimator: Any, coef: Array) -> Array:
    """The gradients of the user's active constraints in the nonzero coefficients."""
    nonzero = np.flatnonzero(coef)
    rows = [np.zeros((0, len(nonzero)))]
    if estimator.constraints is None or not len(nonzero):
        return rows[0]
    w = cp.Variable(coef.shape)
    steps = _NUDGE * coef.ravel()[nonzero]

    def nudged(read: Any, sign: int) -> Array:
        """What `read` gives after a step in each coefficient, a column for each."""
        values = []
        for entry, step in zip(nonzero, steps, strict=True):
            point = coef.copy()
            point.flat[entry] += sign * step
            w.save_value(point)
            values.append(np.ravel(read()))
        return np.transpose(values)

    for constraint in user_constraints(estimator, w):
        # A constraint with variables of its own is taken to be active.
        for variable in (own := [v for v in constraint.variables() if v is not w]):
            if variable.value is None:
                variable.save_value(np.zeros(variable.shape))
        is_equality = isinstance(constraint, cp.constraints.Equality)
        if is_equality or isinstance(constraint, cp.constraints.Inequality):
            up, down = (nudged(lambda c=constraint: c.expr.value, s) for s in (1, -1))
            change, value = (up - down) / 2, (up + down).mean(axis=1) / 2
            is_active = value + np.abs(change).sum(axis=1) >= 0
            rows.append((change / steps)[is_active | is_equality | bool(own)])
        else:  # A cone: its face is not known, so what it stops counts as fixed.
            up, down = (nudged(constraint.violation, s).sum(axis=0) for s in (1, -1))
            rows.append(np.eye(len(nonzero))[(up != down) | bool(own)])
    stacked = np.vstack(rows)
    return stacked[stacked.any(axis=1)]
