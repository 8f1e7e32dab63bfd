"""Recognising a sum of smooth functions of affine maps, however it was typed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dcmodel.arrays import Array, nonzeros
from dcmodel.graph.atoms import ROUNDING, Entrywise, Quadratic
from dcmodel.graph.linear import Input, Linear
from dcmodel.problem.penalty import weights
from dcmodel.solve.working import Fit, WorkingSet
from dcmodel.terms.functions import Square

# From an estimate of the gradient to how far each entry may be off without mattering.
Room = Callable[[Array], Array]


class Smooth:
    """Σ factor * fit + ½ ridge @ x² + linear @ x.

    The constant is left out, since it may be large enough to hide every change.
    """

    def __init__(
        self,
        working: WorkingSet,
        fits: list[tuple[float, Fit]],
        ridge: Array,
        linear: Array,
    ) -> None:
        self.working, self.fits, self.ridge, self.linear = working, fits, ridge, linear
        self.has_direct_terms = bool(ridge.any() or linear.any())
        self._value: tuple[Any, float] = None, 0.0
        self._gradient: tuple[Any, ...] = None, None, None

    @staticmethod
    def recognise(function: Linear, working: WorkingSet) -> Smooth | None:
        size, fits = len(working.place), []
        ridge, linear = np.zeros((2, size))
        for block in function.blocks:
            atom: Any = block.source
            weight = weights(block)
            if isinstance(atom, Input):
                linear += weight
                continue
            everywhere = isinstance(atom, Entrywise) and atom.function.everywhere
            if not (everywhere or isinstance(atom, Quadratic)):
                return None
            if not (atom.argument.is_affine and atom.argument.blocks):
                return None
            plain = atom.argument.blocks[0].matrix is None and atom.argument.selection
            if everywhere and isinstance(atom.function, Square) and plain:
                index, scale = plain
                ridge += np.bincount(index, 2 * weight * scale**2, size)
            elif (factor := weight.max()) > 0:
                fits.append((factor, working.fit(atom, weight / factor)))
        return Smooth(working, fits, ridge, linear)

    def plus(self, factor: float, other: Smooth) -> Smooth:
        return Smooth(
            self.working,
            self.fits + [(factor * f, fit) for f, fit in other.fits],
            self.ridge + factor * other.ridge,
            self.linear + factor * other.linear,
        )

    def value(self, x: Array) -> float:
        if self._value[0] is not x:
            total = sum(factor * fit.value(x) for factor, fit in self.fits)
            if self.has_direct_terms:
                total += (self.ridge * x / 2 + self.linear) @ x
            self._value = x, float(total)
        return self._value[1]

    def gradient(self, x: Array, room: Room | None = None) -> Array:
        """The gradient, exact on the working set and wherever an error could matter."""
        if self._gradient[0] is not x:
            self._gradient = x, *self._estimate(x, exact=room is None)
        _, gradient, error = self._gradient
        if error is None:
            return gradient
        exact = room is None
        if room is not None:
            doubtful = nonzeros(error > room(gradient))
            doubtful = doubtful[error[doubtful] > 0]
            if not len(doubtful):
                return gradient
            # Fetching a few columns is cheaper than a pass over them all.
            exact = len(doubtful) > min(len(x) // 200, 50)
            self.working.hold(doubtful[: 0 if exact else None])
        self._gradient = x, *self._estimate(x, exact)
        return self._gradient[1]

    def _estimate(self, x: Array, exact: bool) -> tuple[Array, Array | None]:
        """The gradient, and a bound on each entry's error unless there is none."""
        terms, errors = [], []
        if self.has_direct_terms or not self.fits:
            terms.append(self.ridge * x + self.linear)
        for factor, fit in self.fits:
            gradient, radius = fit.gradient(x, exact)
            terms.append(factor * gradient)
            if radius:
                errors.append(factor * radius * fit.column_norms)
                errors[-1][self.working.columns] = 0.0
        return sum(terms[1:], terms[0]), sum(errors[1:], errors[0]) if errors else None

    def sensitivity(self, x: Array, wanted: Array) -> Array:
        """For the wanted entries, the size of the terms that add up to the gradient."""
        direct = (1 + ROUNDING) * np.abs(self.ridge[wanted] * x[wanted])
        direct += np.abs(self.linear[wanted])
        return sum((f * fit.sensitivity(x, wanted) for f, fit in self.fits), direct)

    def least_sensitivity(self, x: Array, wanted: Array, gradient: Array) -> Array:
        """A lower bound on `sensitivity` that needs no pass over the rows."""
        place, curvature = self.working.place[wanted], np.zeros(len(wanted))
        for factor, fit in self.fits:
            if place.min() >= 0 and (gram := fit.gram):
                curvature += factor * gram[0].diagonal()[place]
        return np.maximum(
            np.abs(gradient[wanted]), ROUNDING * curvature * np.abs(x[wanted])
        )
