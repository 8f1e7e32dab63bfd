"""The nonlinear nodes. Each reads its argument as rows and gives one number per row.

Every polyhedral kink is a `Largest`, and every other kink a `Norm` or a jump in the
slope of an `Entrywise` function, so pieces need just these three rules.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.wraps import nonneg_wrap
from scipy.special import logsumexp, softmax

from dcmodel.arrays import Array, Matrix, selector
from dcmodel.graph.linear import Linear, Node
from dcmodel.terms.functions import Function

# A slope is known only to this fraction of curvature x magnitude, times the tolerance.
ROUNDING = 1e-5
# A change of slope is a kink if it exceeds these shares of the slope beyond it, and of
# the slope far away.
_JUMP, _JUMP_OF_WHOLE = 1e-7, 1e-9
_NARROW = 64  # entries of a row, up to which its zeros are not worth skipping
_FAR = 1e100  # where every function has reached its last slope


@dataclass
class Kinks:
    """The ties of one atom at one point.

    Near the point, tied output j moves by `floor[j]` plus the sum of its `take[j]`
    largest candidates, or plus their 2-norm if `take[j]` is 0. A candidate is
    `factor` times the move of one `entry` of the argument, less its `gap`.
    """

    sure: Array  # the gradient without the candidates
    outputs: Array
    take: Array
    floor: Array
    owner: Array
    entry: Array
    factor: Array
    gap: Array


@dataclass(eq=False)
class Atom(Node):
    """A convex or concave function of each row of `argument`."""

    argument: Linear

    sign = 1  # +1 if convex, -1 if concave
    kinked = False
    polyhedral = False
    has_derivatives = True  # wherever it is finite, but for the ties that `kinks` lists

    @property
    def width(self) -> int:
        return self.argument.size // self.size

    @property
    def kind(self) -> Hashable:
        """Atoms of one kind can be fused into a single longer one."""
        return self

    def value(self, u: Array) -> Array:
        raise NotImplementedError

    def gradient(self, u: Array) -> Array:
        """The partial derivatives, shaped like u; at a kink, one subgradient."""
        raise NotImplementedError

    def hessian(self, u: Array, weight: Array) -> Matrix | None:
        """The Hessian of weight @ value in the flattened argument, if not zero."""
        return None

    def sensitivity(self, u: Array, magnitude: Array) -> Array:
        """The size of the partial derivatives, on either side of a kink."""
        return np.abs(self.gradient(u))

    def is_differentiable(self, u: Array, reach: Array) -> Array:
        """For each row: do `gradient` and `kinks` tell all, within `reach` of u?"""
        return np.full(self.size, self.has_derivatives)

    def kinks(self, u: Array, reach: Array, slack: Array, live: Array) -> Kinks | None:
        """Ties among the live rows, within `reach` per entry or `slack` per row."""
        return None

    def express(self, u: cp.Expression, unit: float) -> cp.Expression:
        """The value at unit * u, for a flat cvxpy expression u."""
        raise NotImplementedError

    def _rows(self, u: cp.Expression) -> cp.Expression:
        return cp.reshape(u, (self.size, self.width), order="C")

    def _diagonal_less_outer(self, diagonal: Array, rows: Array, weight: Array) -> Any:
        """Row by row, weight * (diag(diagonal) - rows rowsᵀ)."""
        if self.width <= _NARROW:  # in one step, as each sparse operation is slow
            blocks = (
                diagonal[:, None] * np.eye(self.width) - rows[:, None] * rows[..., None]
            )
            columns = (
                np.arange(rows.size).reshape(rows.shape).repeat(self.width, axis=0)
            )
            starts = self.width * np.arange(rows.size + 1)
            entries = (weight[:, None, None] * blocks).ravel()
            return sp.csr_array((entries, columns.ravel(), starts), (rows.size,) * 2)
        owner = np.repeat(np.arange(self.size), self.width)
        outer = selector(owner, self.size, rows.ravel())
        outer.eliminate_zeros()
        first = sp.diags_array((weight[:, None] * diagonal).ravel())
        return first - outer @ sp.diags_array(weight) @ outer.T


@dataclass(eq=False)
class Entrywise(Atom):
    """f(u; parameters). A parameter is a number or has one value per entry."""

    function: Function
    parameters: tuple[Any, ...] = ()
    reread: Callable[[], tuple[Any, ...]] | None = None  # the parameters' values now

    def __post_init__(self) -> None:
        self.sign, self.kinked = self.function.sign, self.function.kinked
        self.polyhedral = self.function.straight

    @property
    def kind(self) -> Hashable:
        return self.function

    def value(self, u: Array) -> Array:
        return self.function.value(u[:, 0], *self.parameters)

    def gradient(self, u: Array) -> Array:
        return self.function.slope(u[:, 0], *self.parameters)[:, None]

    def curvature(self, u: Array) -> Array:
        return self.function.curvature(u[:, 0], *self.parameters)

    def hessian(self, u: Array, weight: Array) -> Matrix:
        return selector(np.arange(self.size), self.size, weight * self.curvature(u))

    def sensitivity(self, u: Array, magnitude: Array) -> Array:
        blur = ROUNDING * np.abs(self.curvature(u))[:, None] * magnitude
        return np.abs(self.gradient(u)) + blur

    def kinks(self, u: Array, reach: Array, slack: Array, live: Array) -> Kinks | None:
        f, parameters, t = self.function, self.parameters, u[:, 0]
        whole_rise = f.slope(np.full_like(t, _FAR), *parameters)
        radius = reach[:, 0]
        if f.straight:
            radius = radius + np.where(whole_rise > 0, slack / whole_rise, 0.0)
        sides = np.array([np.maximum(t - radius, 0.0), t + radius])
        slopes = np.array([f.slope(side, *parameters) for side in sides])
        jump = slopes[1] - slopes[0]
        outputs = np.flatnonzero(live & (jump > _JUMP * slopes[1]))
        outputs = outputs[jump[outputs] > _JUMP_OF_WHOLE * whole_rise[outputs]]
        if not len(outputs):
            return None
        tangents = [f.value(side, *parameters) for side in sides] + slopes * (t - sides)
        gap = np.maximum(self.value(u) - tangents, 0.0)[:, outputs]
        sure, count = self.gradient(u).copy(), len(outputs)
        sure[outputs] = 0.0
        return Kinks(
            sure,
            outputs,
            take=np.ones(count, int),
            floor=gap.min(axis=0),
            owner=np.repeat(np.arange(count), 2),
            entry=np.repeat(outputs, 2),
            factor=slopes[:, outputs].T.ravel(),
            gap=gap.T.ravel(),
        )

    def express(self, u: cp.Expression, unit: float) -> cp.Expression:
        return self.function.express(u, unit, *self.parameters)


@dataclass(eq=False)
class Largest(Atom):
    """The sum of the k largest entries of each row, 0 < k < width."""

    k: int = 1

    kinked = polyhedral = True

    @property
    def kind(self) -> Hashable:
        return Largest, self.width, self.k

    def value(self, u: Array) -> Array:
        return np.partition(u, -self.k, axis=1)[:, -self.k :].sum(axis=1)

    def gradient(self, u: Array) -> Array:
        chosen = np.zeros_like(u)
        top = np.argpartition(-u, self.k - 1, axis=1)[:, : self.k]
        np.put_along_axis(chosen, top, 1.0, axis=1)
        return chosen

    def _edge(self, u: Array) -> tuple[Array, Array]:
        """The k-th and the (k + 1)-th largest entries, as columns."""
        ordered = np.partition(u, [-self.k - 1, -self.k], axis=1)
        return ordered[:, [-self.k]], ordered[:, [-self.k - 1]]

    def sensitivity(self, u: Array, magnitude: Array) -> Array:
        return 1.0 * (u >= self._edge(u)[0] - 1e-9 * magnitude)

    def kinks(self, u: Array, reach: Array, slack: Array, live: Array) -> Kinks | None:
        last_in, first_out = self._edge(u)
        at_edge = (u == last_in) | (u == first_out)
        near = reach + (reach * at_edge).max(axis=1, keepdims=True) + slack[:, None]
        tied = (u <= first_out + near) & (u >= last_in - near) & live[:, None]
        outputs = np.flatnonzero(tied.any(axis=1))
        if not len(outputs):
            return None
        best = self.gradient(u)
        gap = np.where(tied, last_in - u, 0.0)
        return Kinks(
            np.where(tied, 0.0, best),
            outputs,
            take=(best * tied).sum(axis=1)[outputs].astype(int),
            floor=(best * gap).sum(axis=1)[outputs],
            owner=np.nonzero(tied[outputs])[0],
            entry=np.flatnonzero(tied),
            factor=np.ones(tied.sum()),
            gap=gap[tied],
        )

    def express(self, u: cp.Expression, unit: float) -> cp.Expression:
        if self.k == 1:
            return unit * cp.max(self._rows(u), axis=1)
        return unit * cp.sum_largest(self._rows(u), self.k, axis=1)


@dataclass(eq=False)
class Norm(Atom):
    """The 2-norm of each row; with rows of one entry, the absolute value."""

    kinked: bool = True

    def __post_init__(self) -> None:
        self.polyhedral = self.width == 1

    @property
    def kind(self) -> Hashable:
        return Norm, self.width, self.kinked

    def rounded_off(self) -> Norm:
        """The same norm, under a function whose zero slope hides the kink."""
        return replace(self, kinked=False)

    def value(self, u: Array) -> Array:
        return np.abs(u[:, 0]) if self.polyhedral else np.linalg.norm(u, axis=1)

    def gradient(self, u: Array) -> Array:
        length = self.value(u)[:, None]
        return u / np.where(length > 0, length, 1.0)

    def hessian(self, u: Array, weight: Array) -> Matrix | None:
        if self.polyhedral:
            return None
        length = self.value(u)
        weight = np.where(length > 0, weight / length, 0.0)
        return self._diagonal_less_outer(np.ones_like(u), self.gradient(u), weight)

    def sensitivity(self, u: Array, magnitude: Array) -> Array:
        return np.ones_like(u)

    def kinks(self, u: Array, reach: Array, slack: Array, live: Array) -> Kinks | None:
        length = self.value(u)
        tied = (np.abs(u) <= reach).all(axis=1) | (2 * length <= slack)
        outputs = np.flatnonzero(tied & live)
        if not len(outputs):
            return None
        sure = self.gradient(u)
        sure[outputs] = 0.0
        entry = (outputs[:, None] * self.width + np.arange(self.width)).ravel()
        return Kinks(
            sure,
            outputs,
            take=np.zeros(len(outputs), int),
            floor=-length[outputs],
            owner=np.repeat(np.arange(len(outputs)), self.width),
            entry=entry,
            factor=np.ones(len(entry)),
            gap=-u[outputs].ravel(),
        )

    def express(self, u: cp.Expression, unit: float) -> cp.Expression:
        return unit * cp.norm(self._rows(u), 2, axis=1)


@dataclass(eq=False)
class LogSumExp(Atom):
    """log Σ exp(u) over each row."""

    @property
    def kind(self) -> Hashable:
        return LogSumExp, self.width

    def value(self, u: Array) -> Array:
        return logsumexp(u, axis=1)

    def gradient(self, u: Array) -> Array:
        return softmax(u, axis=1)

    def hessian(self, u: Array, weight: Array) -> Matrix:
        shares = self.gradient(u)
        return self._diagonal_less_outer(shares, shares, weight)

    def express(self, u: cp.Expression, unit: float) -> cp.Expression:
        return cp.log_sum_exp(unit * self._rows(u), axis=1)


@dataclass(eq=False)
class Quadratic(Atom):
    """uᵀQu for a positive semidefinite Q, dense or sparse."""

    Q: Matrix

    def value(self, u: Array) -> Array:
        return np.atleast_1d(u[0] @ (self.Q @ u[0]))

    def gradient(self, u: Array) -> Array:
        return 2 * (self.Q @ u[0])[None]

    def hessian(self, u: Array, weight: Array) -> Matrix:
        return 2 * weight[0] * self.Q

    def sensitivity(self, u: Array, magnitude: Array) -> Array:
        return np.abs(self.gradient(u)) + 2 * ROUNDING * (abs(self.Q) @ magnitude[0])

    def express(self, u: cp.Expression, unit: float) -> cp.Expression:
        size = self.Q.diagonal().max() or 1.0
        return unit**2 * size * cp.quad_form(u, self.Q / size, assume_PSD=True)


@dataclass(eq=False)
class Product(Atom):
    """The product of the two entries of each row.

    It is neither convex nor concave, so it occurs only in a function as declared,
    which it evaluates without the cancellation of g - h.
    """

    sign = 0

    @property
    def kind(self) -> Hashable:
        return Product

    def value(self, u: Array) -> Array:
        return u[:, 0] * u[:, 1]

    def gradient(self, u: Array) -> Array:
        return u[:, ::-1]

    def hessian(self, u: Array, weight: Array) -> Matrix:
        return selector(np.arange(u.size) ^ 1, u.size, weight.repeat(2))


@dataclass(eq=False)
class Opaque(Atom):
    """Any other cvxpy atom: it has a value and a cone form, but no derivatives.

    The argument holds the template's non-constant arguments, end to end.
    """

    template: cp.Expression
    constants: tuple[Any, ...]  # the value of each constant argument, else None

    has_derivatives = False

    def __post_init__(self) -> None:
        is_atom = isinstance(self.template, cp.Expression)  # or else a cone
        self.sign = -1 if is_atom and self.template.is_concave() else 1

    def value(self, u: Array) -> Array:
        value = self._numeric(u)
        # At 0/0, on the edge of the domain, the value is the limit from inside.
        return self._numeric(u + 1e-300) if np.isnan(value).any() else value

    def _numeric(self, u: Array) -> Array:
        if not np.isfinite(u).all():
            return np.full(self.size, np.nan)
        return np.ravel(self._applied(self.arguments(u.ravel(), np.reshape)).value)

    def express(self, u: cp.Expression, unit: float) -> cp.Expression:
        return cp.vec(self._applied(self.arguments(unit * u, cp.reshape)), order="C")

    def _applied(self, arguments: list[Any]) -> cp.Expression:
        pairs = zip(self.template.args, map(cp.Expression.cast, arguments), strict=True)
        return self.template.copy([_known_like(old, new) for old, new in pairs])

    def arguments(self, u: Any, reshape: Any) -> list[Any]:
        arguments, start = [], 0
        for arg, constant in zip(self.template.args, self.constants, strict=True):
            if constant is None:
                constant = reshape(u[start : start + arg.size], arg.shape, order="C")
                start += arg.size
            arguments.append(constant)
        return arguments


def _known_like(old: cp.Expression, new: cp.Expression) -> cp.Expression:
    """`new`, known to be nonnegative or symmetric if `old` is."""
    if old.ndim == 2 and old.is_hermitian():
        return cp.symmetric_wrap(new)
    return nonneg_wrap(new) if old.is_nonneg() and not old.is_constant() else new
