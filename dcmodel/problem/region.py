"""W, sorted into bounds, linear rows, convex rows and other cones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

from dcmodel.arrays import Array, Matrix, compact
from dcmodel.errors import ModelError
from dcmodel.graph.atoms import Largest, Norm, Opaque
from dcmodel.graph.compiler import Compiler
from dcmodel.graph.export import cone_constraint
from dcmodel.graph.fusion import fuse
from dcmodel.graph.joining import stack
from dcmodel.graph.linear import Block, Input, Linear
from dcmodel.graph.point import Evaluation
from dcmodel.structure.attributes import attribute_bounds
from dcmodel.structure.cones import as_inequalities
from dcmodel.structure.differences import PLAIN
from dcmodel.tolerances import FEASIBLE, FEASIBLE_CONE, ROUNDING

_SMALL = 1e5  # a matrix with fewer entries than this is faster dense


class Singles(NamedTuple):
    """The rows on one entry, which became bounds: factor * (x[entry] - bound) <= 0."""

    entry: Array
    factor: Array
    bound: Array
    equal: Array
    origin: Array


class _Rows(NamedTuple):
    function: Linear
    origin: Array
    is_equality: bool = False


@dataclass(eq=False)
class Region:
    """lower <= x <= upper; Ax <= b, with = where `equal`; curved(x) <= 0; cones."""

    source: Input
    lower: Array
    upper: Array
    A: Matrix
    b: Array
    equal: Array
    curved: Linear
    cones: Sequence[Opaque]
    # For each linear and curved row, its place among the plain constraints' entries.
    origins: Array
    singles: Singles

    @property
    def is_polyhedron(self) -> bool:
        """Is it given by bounds and linear rows alone?"""
        return not (self.curved.size or self.cones)

    @property
    def is_box(self) -> bool:
        return self.is_polyhedron and not len(self.b)

    @cached_property
    def is_unbounded(self) -> bool:
        """Is every bound infinite?"""
        return bool(self.lower.max() == -np.inf and self.upper.min() == np.inf)

    @cached_property
    def linear(self) -> Linear:
        """Ax - b."""
        blocks = [Block(self.source, None, self.A)] if len(self.b) else []
        return Linear(blocks, -self.b)

    @property
    def rows(self) -> tuple[Linear, Array]:
        """The linear and the convex rows together, and which are equalities."""
        equal = np.r_[self.equal, np.zeros(self.curved.size, bool)]
        if not self.curved.size:
            return self.linear, equal
        return stack([self.linear, self.curved]), equal

    def clip(self, x: Array) -> Array:
        if self.is_unbounded:
            return x
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def narrowed(self, lower: Array, upper: Array) -> Region:
        lower, upper = np.maximum(self.lower, lower), np.minimum(self.upper, upper)
        return replace(self, lower=lower, upper=upper)

    def contains(self, point: Evaluation, tolerance: float = FEASIBLE) -> bool:
        x = point.x
        if not (self.is_unbounded or ((self.lower <= x) & (x <= self.upper)).all()):
            return False
        for rows, equal in ((self.linear, self.equal), (self.curved, False)):
            if rows.size:
                excess = point.value(rows)
                excess = np.where(equal, np.abs(excess), excess)
                if not (excess <= tolerance * point.magnitude(rows)).all():
                    return False
        tolerance *= FEASIBLE_CONE / FEASIBLE
        return all(
            is_in_cone(
                c, point.rows(c).ravel(), tolerance, point.row_magnitudes(c).max()
            )
            for c in self.cones
        )


def is_in_cone(
    cone: Opaque, argument: Array, tolerance: float, unit: float = 0.0
) -> bool:
    """To within a tolerance that is relative to `unit`, or to the argument's size."""
    unit = unit or np.abs(argument).max() or 1.0
    constraint = cone_constraint(cone, cp.Constant(argument / unit), unit)
    return bool(np.isfinite(unit) and np.max(constraint.violation()) <= tolerance)


def read_region(
    constraints: Sequence[cp.Constraint],
    variables: Sequence[cp.Variable],
    source: Input,
    compile: Compiler,
) -> Region:
    bounds = zip(*map(attribute_bounds, variables), strict=True)
    lower, upper = (np.concatenate(side, dtype=float) for side in bounds)
    linear, curved, cones = _sorted_constraints(constraints, compile)
    A, b, equal = _system(linear, source.size)
    origin, counts = _origins(linear), np.diff(A.indptr)
    first = A.indptr[:-1][single := counts == 1]
    bound = b[single] / A.data[first] + 0.0  # adding 0 turns -0 into 0
    singles = Singles(
        A.indices[first], A.data[first], bound, equal[single], origin[single]
    )
    _tighten(lower, upper, singles)
    # An empty row stays only if it cannot hold, so that W is found to be empty.
    kept = (counts > 1) | ((counts == 0) & np.where(equal, b != 0, b < 0))
    A = A[np.flatnonzero(kept)]
    A = A.toarray() if np.prod(A.shape) < _SMALL else compact(A)
    rows = A, b[kept], equal[kept], fuse(stack([part.function for part in curved]))
    origins = np.r_[origin[kept], _origins(curved)]
    return Region(source, lower, upper, *rows, cones, origins, singles)


def _sorted_constraints(
    constraints: Sequence[cp.Constraint], compile: Compiler
) -> tuple[list[_Rows], list[_Rows], list[Opaque]]:
    """Affine rows, convex rows, and other cones."""
    linear, curved, cones, count = list[_Rows](), list[_Rows](), [], 0
    for given in constraints:
        origin: Array = np.array(-1)
        if isinstance(given, PLAIN):
            origin, count = count + np.arange(given.size), count + given.size
        for constraint in as_inequalities(given):
            if isinstance(constraint, Equality | Zero):
                function = compile(constraint.expr)
                linear.append(_Rows(function, np.resize(origin, function.size), True))
            elif (limited := _nonpositive(constraint, compile)) is None:
                cones.append(compile.opaque(constraint, 1))
            else:
                at = np.flatnonzero(limited.offset != -np.inf)
                for rows in _unfolded(
                    limited.take(at), np.resize(origin, limited.size)[at]
                ):
                    (linear if rows.function.is_affine else curved).append(rows)
    return linear, curved, cones


def _origins(rows: list[_Rows]) -> Array:
    return np.concatenate([np.zeros(0, int), *(part.origin for part in rows)])


def _system(linear: list[_Rows], size: int) -> tuple[Matrix, Array, Array]:
    """A, b and `equal` for the affine rows."""
    rows = stack([part.function for part in linear])
    counts = [len(part.origin) for part in linear]
    equal = np.repeat([part.is_equality for part in linear], counts).astype(bool)
    A, b = rows.matrix(size), -rows.offset
    A.eliminate_zeros()
    if not (np.isfinite(A.data).all() and (b < np.inf).all()):
        raise ModelError(
            "A constraint contains NaN, or an infinity that is not a bound."
        )
    return A, b, equal


def _tighten(lower: Array, upper: Array, singles: Singles) -> None:
    """Move the bounds, in place, to what the rows with a single entry require."""
    entry, factor, bound, equal, _ = singles
    np.minimum.at(upper, entry, np.where(equal | (factor > 0), bound, np.inf))
    np.maximum.at(lower, entry, np.where(equal | (factor < 0), bound, -np.inf))
    # Rounding in the division can cross two bounds that were meant to meet.
    meeting = np.isclose(lower, upper, rtol=ROUNDING, atol=0)
    upper[meeting] = lower[meeting]


def _nonpositive(constraint: Any, compile: Compiler) -> Linear | None:
    """The function that the constraint holds at or below zero."""
    match constraint:
        case Inequality():
            return compile(constraint.expr)
        case NonNeg():
            return compile(constraint.expr).scaled(-1.0)
        case cp.SOC():
            t, X = constraint.args
            rows = X.T if constraint.axis == 0 else X
            return Linear.of(Norm(t.size, compile(rows))) - compile(t)
    return None


def _unfolded(function: Linear, origin: Array) -> list[_Rows]:
    """|u| <= c and max(u) <= c as the plain rows that they stand for."""
    nonlinear = [b for b in function.blocks if not isinstance(b.source, Input)]
    if len(nonlinear) != 1 or nonlinear[0].matrix is not None:
        return [_Rows(function, origin)] if function.size else []
    (block,), atom = nonlinear, nonlinear[0].source
    rest = Linear([b for b in function.blocks if b is not block], function.offset)
    if isinstance(atom, Norm) and atom.polyhedral:
        inner = atom.argument.take(block.entries).scaled(block.scale)
        return [_Rows(rest + inner, origin), _Rows(rest - inner, origin)]
    if isinstance(atom, Largest) and atom.k == 1:
        row = np.arange(function.size).repeat(atom.width)
        entries = block.entries[:, None] * atom.width + np.arange(atom.width)
        scale = np.broadcast_to(block.scale, function.size)[row]
        inner = atom.argument.take(entries.ravel()).scaled(scale)
        return _unfolded(rest.take(row) + inner, origin[row])
    return [_Rows(function, origin)]
