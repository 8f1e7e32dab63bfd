"""Atoms with f(tu) = t f(u) for t > 0: smooth, but at 0 and at their domain's edge."""

from collections.abc import Hashable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import rel_entr

from dcmodel.arrays import Array, Matrix
from dcmodel.graph.atoms import ROUNDING, Atom
from dcmodel.graph.spectral import symmetric_part
from dcmodel.terms.functions import Entropy, Function, Huber, cone_options


@dataclass(eq=False)
class Homogeneous(Atom):
    has_derivatives = False

    def cone_form(self, rows: cp.Expression) -> cp.Expression:
        raise NotImplementedError

    def express(self, u: cp.Expression, unit: float) -> cp.Expression:
        return unit * self.cone_form(self._rows(u))


@dataclass(eq=False)
class PNorm(Homogeneous):
    """(Σ|u|ᵖ)^(1/p) of each row: convex for p > 1, and concave on u >= 0 for p < 1."""

    p: float | Fraction

    def __post_init__(self) -> None:
        self.sign = 1 if self.p > 1 else -1

    @property
    def kind(self) -> Hashable:
        return PNorm, self.width, self.p

    def _magnitudes(self, u: Array) -> Array:
        return np.abs(u) if self.p > 1 else np.maximum(u, 0.0)

    def value(self, u: Array) -> Array:
        t = self._magnitudes(u)
        leading = t.max(axis=1) if self.p > 0 else t.min(axis=1)  # against overflow
        length = np.linalg.norm(t / leading[:, None], float(self.p), axis=1)
        return np.where(leading == 0, 0.0, leading * length)

    def gradient(self, u: Array) -> Array:
        length = self.value(u)[:, None]
        slopes = (self._magnitudes(u) / length) ** float(self.p - 1)
        if self.p > 1:
            return np.where(length > 0, np.sign(u) * slopes, 0.0)
        return np.where(length > 0, slopes, u <= 0) if self.p < 0 else slopes

    def hessian(self, u: Array, weight: Array) -> Matrix:
        length, p = self.value(u), float(self.p)
        diagonal = (self._magnitudes(u) / length[:, None]) ** (p - 2)
        diagonal = np.where(np.isfinite(diagonal), diagonal, 0.0)
        weight = np.where(length > 0, (p - 1) * weight / length, 0.0)
        return self._diagonal_less_outer(diagonal, self.gradient(u), weight)

    def sensitivity(self, u: Array, magnitude: Array) -> Array:
        return np.ones_like(u) if self.p > 1 else self.gradient(u)

    def is_differentiable(self, u: Array, reach: Array) -> Array:
        clear = self._magnitudes(u) > reach
        if self.p > 1:
            return clear.any(axis=1)
        # For p < 0 it is nearly the least entry, where one alone is near 0.
        return (~clear).sum(axis=1) <= (self.p < 0)

    def cone_form(self, rows: cp.Expression) -> cp.Expression:
        norm = partial(cp.pnorm, p=self.p, **cone_options(self.p))
        return cp.hstack([norm(rows[k]) for k in range(self.size)])


@dataclass(eq=False)
class GeometricMean(Homogeneous):
    """Π uᵢ^wᵢ over each row, for u >= 0 and positive weights w that add up to 1."""

    weights: tuple[float | Fraction, ...]

    sign = -1

    @property
    def kind(self) -> Hashable:
        return GeometricMean, self.weights

    @property
    def _w(self) -> Array:
        return np.array(self.weights, float)

    def value(self, u: Array) -> Array:
        return np.prod(np.maximum(u, 0.0) ** self._w, axis=1)

    def gradient(self, u: Array) -> Array:
        slopes = self.value(u)[:, None] * self._w / u
        return np.where(u > 0, slopes, np.inf)

    def hessian(self, u: Array, weight: Array) -> Matrix:
        shares = self._w / u
        return self._diagonal_less_outer(shares / u, shares, -weight * self.value(u))

    def is_differentiable(self, u: Array, reach: Array) -> Array:
        return (u > reach).all(axis=1)

    def cone_form(self, rows: cp.Expression) -> cp.Expression:
        # Clarabel's generalised power cone is fragile, so fractions are preferred.
        weights: Any = [Fraction(w).limit_denominator(1024) for w in self.weights]
        if sum(weights) != 1 or not np.allclose(np.float64(weights), self._w, 1e-14, 0):
            weights = self.weights
        return cp.geo_mean(rows, weights, axis=1, **cone_options(*weights))


@dataclass(eq=False)
class Perspective(Homogeneous):
    """y f(x / y) for each row (x, y), y >= 0. But for entropy, all rows have one y."""

    function: Function

    def __post_init__(self) -> None:
        self.sign = self.function.sign

    @property
    def kind(self) -> Hashable:
        return Perspective if self.function == Entropy() else self

    def _ratio(self, u: Array) -> tuple[Array, Array]:
        # At y = 0 the value is the limit from inside. A solver may leave y just below.
        y = np.maximum(np.abs(u[:, 1]), 1e-150)
        return u[:, 0] / y, y

    def value(self, u: Array) -> Array:
        if self.function == Entropy():
            return -rel_entr(np.maximum(u[:, 0], 0.0), np.abs(u[:, 1]))
        ratio, y = self._ratio(u)
        return y * self.function.value(ratio)

    def gradient(self, u: Array) -> Array:
        f, (ratio, _) = self.function, self._ratio(u)
        slope = f.slope(ratio)
        return np.c_[slope, f.value(ratio) - np.where(ratio, ratio * slope, 0.0)]

    def hessian(self, u: Array, weight: Array) -> Matrix:
        ratio, y = self._ratio(u)
        weight = np.where(weight, weight * self.function.curvature(ratio) / y, 0.0)
        return self._diagonal_less_outer(0 * u, np.c_[np.ones_like(y), -ratio], -weight)

    def sensitivity(self, u: Array, magnitude: Array) -> Array:
        ratio, y = self._ratio(u)
        change = np.abs(np.c_[np.ones_like(y), ratio])
        blur = np.abs(self.function.curvature(ratio)) / y * np.vecdot(change, magnitude)
        return np.abs(self.gradient(u)) + ROUNDING * blur[:, None] * change

    def is_differentiable(self, u: Array, reach: Array) -> Array:
        clear = u > reach
        return clear[:, 1] & (clear[:, 0] | self.function.everywhere)

    def cone_form(self, rows: cp.Expression) -> cp.Expression:
        x, y = rows[:, 0], rows[:, 1]
        match self.function:
            case Huber(threshold=threshold):
                return cp.huber(x, threshold, t=y[0])
            case Entropy():
                return -cp.rel_entr(x, y)
        return cp.quad_over_lin(rows[:, :1], y[0], axis=1)


@dataclass(eq=False)
class MatrixFraction(Homogeneous):
    """tr(XᵀP⁻¹X), of one row that holds X and then the positive semidefinite P."""

    order: int  # of P

    def _parts(self, row: Any, reshape: Any = np.reshape) -> tuple[Any, Any]:
        n, end = self.order, self.width - self.order**2
        X = reshape(row[:end], (n, end // n), order="C")
        return X, reshape(row[end:], (n, n), order="C")

    def _solved(self, u: Array) -> tuple[Array, Array]:
        """R and RᵀX, where RRᵀ = P⁻¹. A solver may leave an eigenvalue just below 0."""
        X, P = self._parts(u[0])
        eigenvalues, Q = np.linalg.eigh(symmetric_part(np.nan_to_num(P)))
        root = Q / np.sqrt(np.maximum(np.abs(eigenvalues), 1e-150))
        return root, root.T @ X

    def value(self, u: Array) -> Array:
        return np.atleast_1d(np.sum(self._solved(u)[1] ** 2))

    def gradient(self, u: Array) -> Array:
        Z = np.matmul(*self._solved(u))
        return np.r_[2 * Z.ravel(), -(Z @ Z.T).ravel()][None]

    def hessian(self, u: Array, weight: Array) -> Matrix:
        """The second derivative is 2‖Rᵀ(dX - dP Z)‖², with Z = P⁻¹X."""
        root, half = self._solved(u)
        Z = root @ half
        of_X = np.kron(root.T, np.eye(Z.shape[1]))
        of_P = np.kron(root.T, Z.T).reshape(-1, self.order, self.order)
        J = np.c_[of_X, -symmetric_part(of_P).reshape(len(of_X), -1)]
        return 2 * weight[0] * J.T @ J

    def sensitivity(self, u: Array, magnitude: Array) -> Array:
        blur = np.abs(self.hessian(u, np.ones(1))) @ magnitude[0]
        return np.abs(self.gradient(u)) + ROUNDING * blur

    def is_differentiable(self, u: Array, reach: Array) -> Array:
        least = np.linalg.eigvalsh(symmetric_part(self._parts(u[0])[1]))[:1]
        return least > np.linalg.norm(self._parts(reach[0])[1])

    def cone_form(self, rows: cp.Expression) -> cp.Expression:
        X, P = self._parts(rows[0], cp.reshape)
        return cp.matrix_frac(X, cp.symmetric_wrap(symmetric_part(P)))
