"""The `Model` behind an estimator, for one target on one set of samples."""

from contextlib import suppress
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from sklearn.base import is_classifier

import dcmodel as dc
from dcmodel.arrays import Array
from dcmodel.estimators.names import PENALTIES, term
from dcmodel.estimators.samples import Columns, Samples, measure
from dcmodel.structure.internals import borrowed


class Fit(NamedTuple):
    """A result, with its point in the data's units."""

    coef: Array
    intercept: float
    result: dc.Result


def problems(estimator: Any, samples: Samples, level: Any) -> list[Problem]:
    """One problem for each target. `level` is lam or k, as a number or a Parameter."""
    samples = samples.counted()
    columns = measure(samples.X, samples.weights)
    return [
        Problem(estimator, samples._replace(y=target), columns, level)
        for target in estimator._targets(samples.y)
    ]


class Problem:
    """The variable is in the data's units, so zeros and bounds need no mapping back."""

    def __init__(
        self, estimator: Any, samples: Samples, columns: Columns, level: Any
    ) -> None:
        shifted, shift, spread = columns
        self.samples, self.shift, self.level = samples, shift, level
        self.separable = is_classifier(estimator)
        self.flat = estimator.penalty == "l1_minus_l2"
        self.w = w = cp.Variable(len(spread), name="coef")
        self.b = cp.Variable(name="intercept") if estimator.fit_intercept else None
        X = samples.X if self.b is None else shifted
        if isinstance(X, np.ndarray) and X.flags.forc:
            X = borrowed(X)  # the model ends with the call that lent it
        prediction = X @ w
        if self.b is not None:
            prediction += self.b

        idle = spread == 0
        if not (estimator.standardize or estimator.fit_intercept):
            idle &= shift == 0  # Here a constant column is an ordinary predictor.
        self.idle = np.flatnonzero(idle)
        self.pinned = [w[self.idle] == 0] if idle.any() else []
        scale = np.where(idle, 1.0, spread)
        self.standardised = cp.multiply(scale, w) if estimator.standardize else w

        loss = estimator._loss()(prediction, samples.y, **samples.weighting())
        if estimator.ridge:
            loss = loss + estimator.ridge / 2 * cp.sum_squares(self.standardised)
        penalty = term(estimator, "penalty", PENALTIES)(self.standardised, level)
        own = [] if estimator.constraints is None else estimator.constraints(w)
        rows = [*([own] if isinstance(own, cp.Constraint) else own), *self.pinned]
        self.model = (
            dc.ConstrainedModel(loss, penalty, 0, rows)
            if estimator._counts
            else dc.Model(loss, penalty, rows)
        )

    def solve(self, **options: Any) -> Fit:
        return self._fit(self._run(self.model.solve, **options))

    def path(self, grid: Array, from_zero: bool, **options: Any) -> list[Fit]:
        """A fit at each value. Once the classes are separated, the last is repeated."""
        zero = {v: np.zeros(v.shape) for v in self.model.variables}
        until = self._separates if self.separable else None
        start = zero if from_zero else None
        path = self._run(
            self.model.path, self.level, grid, start=start, until=until, **options
        )
        if len(path) < len(grid) and not (until and until(path.results[-1])):
            raise KeyboardInterrupt
        fits = [self._fit(result) for result in path]
        return fits + fits[-1:] * (len(grid) - len(fits))

    def lam_max(self) -> float:
        """The least lam that leaves no coefficient, or else the free lasso's."""
        # No lam does so under sum(w) == 1, or for a penalty flat along the axes.
        if not self.flat:
            with suppress(dc.ModelError):
                return self.model.lam_max(self.level)
        penalty = PENALTIES["l1"](self.standardised, self.level)
        return dc.Model(self.model.loss, penalty, self.pinned).lam_max(self.level)

    def _run(self, method: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except dc.InfeasibleError as error:
            causes = [str(error)]
            if self.pinned:
                causes.append(
                    f"The columns {self.idle} are constant, so their coefficients are "
                    "held at 0. Drop them if the constraints rule that out."
                )
            if isinstance(self.model, dc.ConstrainedModel):
                causes.append("If the constraints need more nonzeros, raise k or ks.")
            raise dc.InfeasibleError(" ".join(causes)) from None

    def _fit(self, result: dc.Result) -> Fit:
        if result.status == dc.Status.INTERRUPTED:
            # Otherwise Ctrl-C would spoil one fit of a search, and not stop it.
            raise KeyboardInterrupt
        coef = result[self.w]
        intercept = 0.0 if self.b is None else result[self.b] - self.shift @ coef
        return Fit(coef, float(intercept), result)

    def _separates(self, result: dc.Result) -> bool:
        """If only some samples are separated, the fit to the rest still changes."""
        if result.status != dc.Status.DIVERGING:
            return False
        coef, intercept, _ = self._fit(result)
        return bool(np.all(self.samples.y * (self.samples.X @ coef + intercept) > 0))
