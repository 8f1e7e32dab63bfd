"""The `Model` behind an estimator, for one target on one set of samples."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.special import expit

import dcmodel as dc
from dcmodel.arrays import Array, scale_rows
from dcmodel.estimators import names
from dcmodel.estimators.groups import Groups
from dcmodel.estimators.samples import Samples
from dcmodel.estimators.scaling import Scaling, members
from dcmodel.structure.checks import constraint_list
from dcmodel.structure.internals import borrowed

_DRIFT = 1e-7  # as a share of the largest coefficient: within the solver's accuracy
_SETTLED = 1e-5  # a change in a probability that no score would show


class Fit(NamedTuple):
    """A result, with its point in the data's units: `coef` may have a row per class."""

    coef: Array
    intercept: Any
    result: dc.Result

    @property
    def is_certified(self) -> bool:
        return self.result.certificate.verdict == dc.Verdict.STATIONARY


def problems(
    estimator: Any, samples: Samples, groups: Groups, level: Any
) -> list[Problem]:
    """One problem for each target. `level` is lam or k, as a number or a Parameter."""
    samples = samples.counted()
    scaling = Scaling(estimator, samples, groups)
    return [
        Problem(estimator, target, groups, scaling, level)
        for target in estimator._targets(samples)
    ]


def user_constraints(estimator: Any, w: cp.Variable) -> list[cp.Constraint]:
    own = None if estimator.constraints is None else estimator.constraints(w)
    return constraint_list(own)


class Problem:
    """The variable is in the data's units, so zeros and bounds need no mapping back.

    Groups without constraints are the exception. They are solved for in the penalty's
    own coordinates, where each group's columns are orthonormal.
    """

    def __init__(
        self,
        estimator: Any,
        samples: Samples,
        groups: Groups,
        scaling: Scaling,
        level: Any,
    ) -> None:
        self.estimator, self.samples, self.level = estimator, samples, level
        self.shift, self.back = scaling.shift, None
        X, idle = scaling.X, scaling.idle
        self.label, self.factor = groups.label, scaling.factor
        if not scaling.is_diagonal:
            root, inverse = scaling.matrices()
            if estimator.constraints is None:
                kept = np.flatnonzero(~(idle | scaling.redundant))
                self.back = inverse[:, kept]
                X, idle = X @ self.back, idle[kept]
                self.label, self.factor = self.label[kept], self.factor[kept]

        classes = samples.y.shape[1:]
        self.w = w = cp.Variable((X.shape[1], *classes), name="coef")
        if isinstance(X, np.ndarray) and X.flags.forc:
            X = borrowed(X)  # the model ends with the call that lent it
        prediction, self.b = X @ w, None
        if estimator.fit_intercept:
            self.b = cp.Variable(classes, name="intercept")
            prediction += self.b
        if samples.offset is not None:
            prediction += samples.offset

        self.standardised = w
        if scaling.is_diagonal and estimator.standardize:
            self.standardised = cp.multiply(
                scaling.scale.reshape(-1, *[1] * len(classes)), w
            )
        elif not scaling.is_diagonal and self.back is None:
            self.standardised = scale_rows(1.0 * (scaling.scale > 0), root) @ w

        loss = estimator._loss()(prediction, samples.y, **samples.weighting())
        if estimator.ridge:
            loss = loss + estimator.ridge / 2 * cp.sum_squares(self.standardised)
        self.is_grouped = bool(classes) or not groups.are_single
        # Without groups or factors, a user's penalty may pick out entries by place.
        self.is_plain = bool(
            not self.is_grouped
            and (groups.factor == 1).all()
            and (callable(estimator.penalty) or (self.factor > 0)[~idle].all())
        )
        penalty = self._penalty(names.penalty(estimator))
        own = user_constraints(estimator, w)
        self.pinned = _pins(w, np.flatnonzero(idle), own)
        rows = [*own, *self.pinned]
        self.model = (
            dc.ConstrainedModel(loss, penalty, 0, rows)
            if estimator._counts
            else dc.Model(loss, penalty, rows)
        )

    def _penalty(self, function: names.Term) -> cp.Expression:
        penalised = self.factor > 0
        if self.is_plain:
            return function(self.standardised, self.level, None)
        if not penalised.any():
            return cp.Constant(0.0) * self.level
        if self.is_grouped:
            listed = members(self.label, penalised)
            t = dc.group_norms(self.standardised, listed)
            factors = self.factor[[group[0] for group in listed]]
        else:
            t, factors = self.standardised[penalised], self.factor[penalised]
        return function(t, self.level, None if (factors == 1).all() else factors)

    def solve(self, **options: Any) -> Fit:
        return self.centred(self._fit(self._run(self.model.solve, **options)))

    def path(self, grid: Array, from_zero: bool, **options: Any) -> list[Fit]:
        """A fit at each value, as far as the first that separates the samples."""
        zero = {v: np.zeros(v.shape) for v in self.model.variables}
        fits: list[Fit] = []

        def until(result: dc.Result) -> bool:
            fits.append(self._fit(result))
            return self._separates(fits[-1]) or self._is_settled(fits[-2:])

        start = zero if from_zero else None
        self._run(
            self.model.path, self.level, grid, start=start, until=until, **options
        )
        if len(fits) == len(grid) or (fits and self._separates(fits[-1])):
            return fits
        if not self._is_settled(fits[-2:]):
            raise KeyboardInterrupt
        return fits + fits[-1:] * (len(grid) - len(fits))

    def centred(self, fit: Fit, value: Any = None) -> Fit:
        """Make each feature's coefficients sum to 0 over the classes, and certify that.

        The multinomial loss ignores their sum, and so does a penalty that is flat.
        """
        if self.w.ndim == 1 or self.estimator.constraints is not None:
            return fit
        result = fit.result
        point = {v: result[v] for v in self.model.variables}
        drift = point[self.w].mean(axis=1, keepdims=True)
        if np.abs(drift).max() <= _DRIFT * np.abs(point[self.w]).max():
            return fit
        if value is not None:
            self.level.value = value
        point[self.w] -= drift
        certificate = self.model.certify(point, tol=self.estimator.tol)
        if certificate.verdict != result.certificate.verdict:
            return fit
        x = result.layout.flatten(point)
        support = np.flatnonzero(x)
        return self._fit(
            replace(
                result, support=support, entries=x[support], certificate=certificate
            )
        )

    def lam_max(self) -> float:
        """The least lam that leaves no coefficient, or else the free lasso's."""
        if not (self.factor > 0).any():
            return 1.0  # Any lam gives the same fit.
        # No lam does so under sum(w) == 1, or for a penalty flat along the axes.
        if self.estimator.penalty != "l1_minus_l2":
            with suppress(dc.ModelError):
                return self.model.lam_max(self.level)
        self.is_plain = False  # so that columns held away from zero are left out
        lasso = self._penalty(names.PENALTIES["l1"])
        return dc.Model(self.model.loss, lasso, self.pinned).lam_max(self.level)

    def _run(self, method: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except dc.InfeasibleError as error:
            if not self.estimator._counts:
                raise
            advice = "If the constraints need more nonzeros, raise k or ks."
            raise dc.InfeasibleError(f"{error} {advice}") from None

    def _fit(self, result: dc.Result) -> Fit:
        if result.status == dc.Status.INTERRUPTED:
            # Otherwise Ctrl-C would spoil one fit of a search, and not stop it.
            raise KeyboardInterrupt
        coef = result[self.w] if self.back is None else self.back @ result[self.w]
        intercept = np.zeros(coef.shape[1:])
        if self.b is not None:
            intercept = result[self.b] - self.shift @ coef
        if coef.ndim == 1:
            return Fit(coef, float(intercept), result)
        return Fit(coef.T, intercept - intercept.mean(), result)

    def _separates(self, fit: Fit) -> bool:
        """If only some samples are separated, the fit to the rest still changes."""
        if fit.result.status == dc.Status.CONVERGED:
            return False
        predictor = self.samples.predictor(fit.coef, fit.intercept)
        return self.estimator._separates(predictor, self.samples.y)

    def _is_settled(self, fits: list[Fit]) -> bool:
        """Do the last two fits diverge alike, with nothing left to enter?

        Each further value would take long to reach the same fit, and not certify it.
        """
        if [fit.result.status for fit in fits] != [dc.Status.DIVERGING] * 2:
            return False
        before, after = (expit(self.samples.predictor(*fit[:2])) for fit in fits)
        is_full = fits[1].result[self.w][self.factor > 0].all()
        return bool(is_full and np.allclose(before, after, atol=_SETTLED))


def _pins(w: cp.Variable, idle: Array, own: list[cp.Constraint]) -> list[cp.Constraint]:
    """Hold what the data say nothing about as near to 0 as the constraints allow.

    Left free, such a coefficient could take up a constraint such as sum(w) == 1.
    """
    if not len(idle):
        return []
    if not own:
        return [w[idle] == 0]
    nearest = dc.Model(cp.sum(cp.abs(w[idle])), 0, own).solve()
    return [w[idle] == nearest[w][idle]]
