"""A smooth convex function on a polyhedron, and lower bounds on it from tangents.

Any tangent of each row's function lies below it, and so does their sum. Newton's method
picks tangents whose slopes cancel along the free entries, so that the sum has a finite
minimum. It only proposes them: `bounds` recomputes the bound from the data.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import daqp
import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from dcmodel.arrays import Array, dense, row_maxima
from dcmodel.graph.atoms import Entrywise, Quadratic
from dcmodel.graph.linear import Input, Linear
from dcmodel.problem.penalty import weights
from dcmodel.problem.region import Region
from dcmodel.terms.functions import Function, Huber, Logistic, Square
from dcmodel.tolerances import NOISE, TIE

_ITERATIONS = 60
_RIDGES = 1e-14, 1e-11, 1e-8  # shares of the diagonal, tried until a Hessian factors
_SOFT = 8  # DAQP's code for a row that may be violated


class Term(NamedTuple):
    """weight @ function(u[rows])."""

    function: Function
    parameters: tuple[Any, ...]
    weight: Array
    rows: slice


class Fit(NamedTuple):
    """Where Newton's method stopped, with what it knew there."""

    bound: float
    value: float  # infinite if x is not in the polyhedron
    x: Array
    step: Array
    prices: Array  # of the polyhedron's rows
    inverse: Array | None  # of the Hessian, if it was asked for


@dataclass(eq=False)
class SmoothProblem:
    """Σ terms(Xx + offset) + linear @ x + constant, on the polyhedron of a `Region`."""

    X: Array
    offset: Array
    terms: list[Term]
    linear: Array
    constant: float
    lower: Array
    upper: Array
    A: Array
    b: Array
    equal: Array

    @staticmethod
    def read(function: Linear, region: Region) -> SmoothProblem | None:
        """None unless every atom is a smooth function of single rows of data."""
        size = len(region.lower)
        linear, squares, others = np.zeros(size), [], []
        for block in function.blocks:
            atom: Any = block.source
            weight = weights(block)
            if isinstance(atom, Input):
                linear += weight
                continue
            is_smooth = isinstance(atom, Entrywise) and atom.function.everywhere
            if not (is_smooth or isinstance(atom, Quadratic)):
                return None
            if not atom.argument.is_affine:
                return None
            data = np.c_[dense(atom.argument.matrix(size)), atom.argument.offset]
            if isinstance(atom, Quadratic):
                squares.append(square_root(weight[0] * dense(atom.Q)) @ data)
            elif isinstance(atom.function, Square):
                squares.append(np.sqrt(weight)[:, None] * data)
            else:
                others.append((data, atom.function, atom.parameters, weight))
        if squares:
            data = np.vstack(squares)
            data = np.linalg.qr(data, "r") if len(data) > size + 1 else data
            others.append((data, Square(), (), np.ones(len(data))))
        if not (others and region.is_polyhedron):
            return None
        ends = np.cumsum([0, *(len(other[0]) for other in others)])
        terms = [
            Term(*other[1:], slice(start, end))
            for other, start, end in zip(others, ends, ends[1:], strict=False)
        ]
        data = np.vstack([other[0] for other in others])
        return SmoothProblem(
            *(np.asfortranarray(data[:, :-1]), data[:, -1], terms),
            *(linear, float(function.offset[0])),
            *implied_bounds(region),
            *(dense(region.A), region.b, region.equal),
        )

    @property
    def is_quadratic(self) -> bool:
        return all(isinstance(term.function, Square) for term in self.terms)

    @cached_property
    def is_unconstrained(self) -> bool:
        return not len(self.b) and bool(np.isinf(np.r_[self.lower, self.upper]).all())

    @property
    def least(self) -> float:
        """A bound that needs no work: the constant, if no term can be negative."""
        signed = (isinstance(t.function, Square | Huber | Logistic) for t in self.terms)
        return self.constant if all(signed) and not self.linear.any() else -np.inf

    def on(self, columns: Array) -> SmoothProblem:
        """With the other entries at zero, which their bounds must allow."""
        return replace(
            self,
            X=self.X[:, columns],
            A=self.A[:, columns],
            linear=self.linear[columns],
            lower=self.lower[columns],
            upper=self.upper[columns],
        )

    def rows(self, derivative: str, u: Array) -> Array:
        """The "value", "slope" or "curvature" of each row's term, on the last axis."""
        parts = [
            weight * getattr(function, derivative)(u[..., rows], *parameters)
            for function, parameters, weight, rows in self.terms
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def predictor(self, x: Array) -> Array:
        return x @ self.X.T + self.offset

    def value(self, x: Array) -> Array:
        fit = self.rows("value", self.predictor(x)).sum(axis=-1)
        return fit + x @ self.linear + self.constant

    def hessian(self, curvature: Array) -> Array:
        root = self.X * np.sqrt(curvature)[:, None]
        return root.T @ root

    def bounds(
        self, x: Array, steps: Array, prices: Array, held: Array | None = None
    ) -> Array:
        """A lower bound for each Newton step from x, with the entries `held` at zero.

        A row's slope is the one that its quadratic model has after the step. The
        tangents at two points whose slopes enclose it are mixed to give just that.
        """
        u, moves, y = self.predictor(x), steps @ self.X.T, x + steps
        wanted = self.rows("slope", u) + self.rows("curvature", u) * moves
        near = u + moves
        slope = self.rows("slope", near)
        reach = 4 * (wanted - slope) / self.rows("curvature", near)
        far = near + np.where(np.isfinite(reach), reach, -moves)
        far_slope, value = self.rows("slope", far), self.rows("value", near)
        share = np.fmin(np.fmax((wanted - slope) / (far_slope - slope), 0.0), 1.0)
        loss = self.rows("value", far) - far_slope * (far - near) - value
        slope += share * (far_slope - slope)

        prices = np.where(self.equal, prices, np.maximum(prices, 0.0))
        gradient = slope @ self.X + (self.linear + prices @ self.A)
        sizes = np.abs(slope) @ np.abs(self.X)
        sizes += np.abs(self.linear) + np.abs(prices) @ np.abs(self.A)
        # A slope that rounding the data could cancel counts as zero.
        wall = np.where(gradient > 0, self.lower, self.upper)
        wall = np.where(np.abs(gradient) <= TIE * sizes, y, wall)
        wall = wall if held is None else np.where(held, 0.0, wall)
        total = (value + share * loss).sum(axis=-1) + y @ self.linear + self.constant
        total += (y @ self.A.T - self.b) @ prices + (gradient * (wall - y)).sum(axis=-1)
        error = np.abs(value).sum(axis=-1) + np.abs(slope) @ np.abs(self.offset)
        error += (sizes * np.abs(y)).sum(axis=-1) + np.abs(prices) @ np.abs(self.b)
        total -= NOISE * (error + abs(self.constant))
        return np.where(np.isnan(total), -np.inf, total)

    def minimise(self, x: Array, cutoff: float = np.inf, to_rank: bool = False) -> Fit:
        """Newton's method, until it converges or the bound reaches the cutoff.

        `to_rank` also stops once the minimum is plainly below the cutoff, and returns
        the inverse Hessian, by which to rank the entries.
        """
        x, origin = (np.clip(y, self.lower, self.upper) for y in (x, 0 * x))
        value, at_origin = self.value(np.array([x, origin]))
        if not (value <= at_origin or len(self.b)):
            x, value = origin, at_origin
        bound, is_inside = self.least, not len(self.b)
        for left in range(_ITERATIONS, -1, -1):
            u = self.predictor(x)
            gradient = self.rows("slope", u) @ self.X + self.linear
            H = self.hessian(self.rows("curvature", u))
            step, prices, factor, is_met = self._step(x, gradient, H)
            fall = -gradient @ step
            is_last = not left or (is_inside and not fall > NOISE * abs(value))
            is_last |= is_inside and to_rank and fall < cutoff - value
            if is_last or not is_met or value - fall / 2 > cutoff:
                bound = max(bound, float(self.bounds(x, step, prices)))
            if is_last or not is_met or bound >= cutoff:
                break
            length = 1.0
            while not (new := self.value(x + length * step)) <= value and is_inside:
                if (length := length / 4) < 1e-20:
                    break
            if is_inside and not new < value:  # only rounding error is left
                bound = max(bound, float(self.bounds(x, step, prices)))
                break
            x, value, is_inside = x + length * step, new, True
        inverse = None
        if to_rank and bound < cutoff:
            inverse = dpotrs(factor, np.eye(len(x)))[0]
        value = float(value) if is_inside and is_met else np.inf
        return Fit(bound, value, x, step, prices, inverse)

    def _step(
        self, x: Array, gradient: Array, H: Array
    ) -> tuple[Array, Array, Array, bool]:
        """The step, the rows' prices, H's factor, and whether the rows can be met."""
        diagonal = H.diagonal()
        diagonal = np.where(diagonal > 0, diagonal, diagonal.max(initial=0.0) or 1.0)
        # DAQP loses accuracy on a nearly singular matrix.
        for ridge in _RIDGES:
            damped = H + np.diag(ridge * diagonal)
            factor, failed = dpotrf(damped)
            is_sharp = (factor.diagonal() ** 2 > 1e-9 * diagonal).all()
            if not failed and (self.is_unconstrained or is_sharp):
                break
        free = dpotrs(factor, -gradient)[0] if len(x) else gradient
        if self.is_unconstrained:
            return free, self.b, factor, True
        # DAQP's tolerances are absolute, so the problem is scaled to about 1.
        unit = diagonal**-0.5
        size = np.abs(np.r_[x / unit, gradient * unit]).max(initial=0.0) or 1.0
        A, room = self.A * unit * size, self.b - self.A @ x
        norms = row_maxima(np.c_[A, room])
        upper = np.r_[(self.upper - x) / (unit * size), room / norms]
        lower = np.where(self.equal, room / norms, -np.inf)
        lower = np.r_[(self.lower - x) / (unit * size), lower]
        data = damped * unit * unit[:, None], gradient * unit / size
        data += (
            np.ascontiguousarray(A / norms[:, None]),
            *np.clip([upper, lower], -1e30, 1e30),
        )
        # If the rows cannot be met, soft ones give prices that raise the bound.
        for code in (0, _SOFT):
            sense = np.r_[np.zeros(len(x)), np.full(len(room), code)].astype(np.intc)
            step, _, flag, info = daqp.solve(
                *data, sense, primal_tol=1e-12, rho_soft=1e-9
            )
            if flag > 0:
                prices = info["lam"][len(x) :] * size**2 / norms
                return step * unit * size, prices, factor, not code
        return 0 * x, 0 * self.b, factor, False


def square_root(Q: Array) -> Array:
    """R with RᵀR = Q, for a positive semidefinite Q whose rows may differ in scale."""
    root = np.sqrt(np.maximum(Q.diagonal(), 0.0))
    unit = np.where(root > 0, root, 1.0)
    values, vectors = np.linalg.eigh(Q / unit / unit[:, None])
    kept = values > NOISE * values[-1]
    return np.sqrt(values[kept])[:, None] * vectors.T[kept] * root


def implied_bounds(region: Region) -> tuple[Array, Array]:
    """The bounds, made finite where one row does so, as for a simplex."""
    lower, upper, A = region.lower, region.upper, dense(region.A)
    A, b = np.r_[A, -A[region.equal]], np.r_[region.b, -region.b[region.equal]]
    least = np.where(A == 0, 0.0, np.minimum(A * lower, A * upper))
    # With a little to spare, so that it never binds beside its row.
    room = 1.001 * (b - least.sum(axis=1))[:, None] / A
    top = np.where(A > 0, lower + room, np.nan)
    bottom = np.where(A < 0, upper + room, np.nan)
    return (
        np.where(np.isinf(lower), np.fmax.reduce(np.r_[bottom, [lower]]), lower),
        np.where(np.isinf(upper), np.fmin.reduce(np.r_[top, [upper]]), upper),
    )
