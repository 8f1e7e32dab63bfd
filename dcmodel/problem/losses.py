"""Smooth convex functions φ(u) of a predictor u, each with two derivatives.

A new kind of smooth loss is one class here and one line in `smooth_loss`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dcmodel.arrays import Array, Matrix, dense, scale_columns
from dcmodel.graph.atoms import Atom, Entrywise, LogSumExp, Quadratic
from dcmodel.graph.cox import Cox
from dcmodel.graph.spectral import LogDet
from dcmodel.problem.coupled import Determinant, PartialLikelihood, Softmax
from dcmodel.problem.operators import Columns
from dcmodel.terms.functions import Square


class Curvature(Protocol):
    """The Hessian H of a loss at one u, which need never be formed."""

    @property
    def diagonal(self) -> Array:
        """Of H, or a bound on it. It only sets scales."""

    def times(self, v: Matrix) -> Matrix:
        """Hv, for a vector or for each row of a matrix."""

    def on(self, columns: Columns) -> Array:
        """AᵀHA, for some columns A of the design."""


class SmoothLoss(Protocol):
    """φ(u) = weight @ atom(u). For `value` and `slope`, each row of a matrix is a u."""

    atom: Any
    weight: Array

    @property
    def is_quadratic(self) -> bool: ...

    def value(self, u: Array) -> Array:
        """Infinite or NaN outside the domain."""

    def slope(self, u: Array) -> Array: ...

    def curvature(self, u: Array) -> Curvature: ...


@dataclass
class Diagonal:
    """The curvature of a sum over samples."""

    diagonal: Array

    def times(self, v: Matrix) -> Matrix:
        return scale_columns(v, self.diagonal)

    def on(self, columns: Columns) -> Array:
        return columns.gram(self.diagonal)


@dataclass
class Coupled:
    """Any other curvature: a matrix, or something with its `@` and `diagonal()`."""

    H: Any

    @property
    def diagonal(self) -> Array:
        return self.H.diagonal()

    def times(self, v: Matrix) -> Matrix:
        return (self.H @ v.T).T

    def on(self, columns: Columns) -> Array:
        return dense(columns.matrix @ (self.H @ columns.matrix.T))


@dataclass(eq=False)
class PerSample:
    """Σ weightᵢ f(uᵢ)."""

    atom: Entrywise
    weight: Array

    @property
    def is_quadratic(self) -> bool:
        return isinstance(self.atom.function, Square)

    def value(self, u: Array) -> Array:
        return self.atom.function.value(u, *self.atom.parameters) @ self.weight

    def slope(self, u: Array) -> Array:
        return self.weight * self.atom.function.slope(u, *self.atom.parameters)

    def curvature(self, u: Array) -> Curvature:
        return Diagonal(self.weight * self.atom.curvature(u[:, None]))


@dataclass(eq=False)
class Joint:
    """A loss whose terms each read many entries of u, by the atom's own rules."""

    atom: Atom
    weight: Array

    @property
    def is_quadratic(self) -> bool:
        return isinstance(self.atom, Quadratic)

    def value(self, u: Array) -> Array:
        if u.ndim > 1:
            return np.array([self.value(row) for row in u])
        return self.atom.value(self._rows(u)) @ self.weight

    def slope(self, u: Array) -> Array:
        if u.ndim > 1:
            return np.array([self.slope(row) for row in u])
        return (self.weight[:, None] * self.atom.gradient(self._rows(u))).ravel()

    def curvature(self, u: Array) -> Curvature:
        return Coupled(self.atom.hessian(self._rows(u), self.weight))

    def _rows(self, u: Array) -> Array:
        return u.reshape(self.atom.size, -1)


@dataclass(eq=False)
class Factored:
    """A loss whose value and derivatives at u all come from one piece of work."""

    atom: Atom
    weight: Array
    at: Callable[[Atom, Array, Array], Any]
    _last: tuple[Any, Any] = (None, None)

    is_quadratic = False

    def value(self, u: Array) -> Array:
        if u.ndim > 1:
            return np.array([self.value(row) for row in u])
        return self.curvature(u).value

    def slope(self, u: Array) -> Array:
        if u.ndim > 1:
            return np.array([self.slope(row) for row in u])
        return self.curvature(u).slope

    def curvature(self, u: Array) -> Any:
        if self._last[0] is not u:
            self._last = u, self.at(self.atom, self.weight, u)
        return self._last[1]


def smooth_loss(atom: Any, weight: Array) -> SmoothLoss | None:
    """weight @ atom as a function of the atom's argument, if it is smooth."""
    match atom:
        case Entrywise() if atom.function.everywhere:
            return PerSample(atom, weight)
        case Quadratic():
            return Joint(atom, weight)
        case LogSumExp():
            return Factored(atom, weight, Softmax)
        case Cox():
            return Factored(atom, weight, PartialLikelihood)
        case LogDet(size=1):
            return Factored(atom, weight, Determinant)
    return None
