"""A smooth function as a function of the working set's entries alone."""

from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array, dense
from dcmodel.solve.smooth import Smooth
from dcmodel.solve.working import DENSE_LIMIT, Fit


class State(NamedTuple):
    """A point, with what is needed to compare it with another."""

    x: Array
    quadratic_gradient: Array
    predictors: list[Array]  # of the terms that are not quadratic


class Restricted:
    """smooth(x) - tilt @ x on the working set.

    Gram matrices square the condition number, so `careful` does without them.
    """

    def __init__(
        self, smooth: Smooth, tilt: Array | float, careful: bool = False
    ) -> None:
        columns = smooth.working.columns
        self.ridge, self.linear = smooth.ridge[columns], smooth.linear[columns] - tilt
        self.grams: list[tuple[float, Array]] = []
        self.large: list[tuple[float, Fit]] = []  # quadratic, but with no Gram matrix
        self.curved: list[tuple[float, Fit]] = []
        for factor, fit in smooth.fits:
            if not careful and (gram := fit.gram):
                self.grams.append((factor, gram[0]))
                self.linear = self.linear + factor * gram[1]
            else:
                (self.large if fit.is_quadratic else self.curved).append((factor, fit))

    def at(self, x: Array) -> State:
        gradient = self.ridge * x + self.linear
        for factor, gram in self.grams:
            gradient += factor * (gram @ x)
        for factor, fit in self.large:
            gradient += factor * (
                fit.rows @ fit.slope(x @ fit.rows + fit.design.offset)
            )
        predictors = [x @ fit.rows + fit.design.offset for _, fit in self.curved]
        return State(x, gradient, predictors)

    def gradient(self, state: State) -> Array:
        gradient = state.quadratic_gradient
        for (factor, fit), u in zip(self.curved, state.predictors, strict=True):
            gradient = gradient + factor * (fit.rows @ fit.slope(u))
        return gradient

    def change(self, old: State, new: State) -> tuple[float, float]:
        """The change in value, free of cancellation where it can be, and its noise."""
        change = (old.quadratic_gradient + new.quadratic_gradient) @ (new.x - old.x) / 2
        noise = 0.0
        for (factor, fit), *us in zip(
            self.curved, old.predictors, new.predictors, strict=True
        ):
            before, after = map(fit.values, us)
            change += factor * (after - before).sum()
            noise += 1e-15 * factor * before.sum()
        return change, noise

    def hessian(self, state: State, free: Array, floor: Array) -> Any:
        """A matrix or, if that is too large, its product and its diagonal.

        Entries without curvature get `floor`, which acts as a proximal term.
        """
        pairs = [(f, fit, fit.design.offset) for f, fit in self.large]
        for (factor, fit), u in zip(self.curved, state.predictors, strict=True):
            pairs.append((factor, fit, u))
        factors = []
        for factor, fit, u in pairs:
            rows = fit.rows[free]
            factors.append((factor * fit.curved(rows, u), rows))
        ridge = self.ridge[free]
        if len(free) <= DENSE_LIMIT // 4 or self.grams or _are_dense(factors, free):
            H = np.zeros((len(free), len(free)))
            for factor, gram in self.grams:
                H += factor * gram.take(free, 0).take(free, 1)
            for left, right in factors:
                H += dense(left @ right.T)
            diagonal = H.reshape(-1)[:: len(free) + 1]
            np.maximum(diagonal + ridge, floor, out=diagonal)
            return H
        diagonal = sum(((left * right).sum(axis=1) for left, right in factors), ridge)
        ridge = ridge + np.maximum(floor - diagonal, 0.0)

        def product(v: Array) -> Array:
            return sum((left @ (v @ right) for left, right in factors), ridge * v)

        return product, np.maximum(diagonal, floor)


def _are_dense(factors: list[tuple[Any, Any]], free: Array) -> bool:
    return len(free) <= DENSE_LIMIT and any(
        isinstance(f, np.ndarray) for f, _ in factors
    )
