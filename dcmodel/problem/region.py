"""W, sorted into bounds, linear rows, convex rows and other cones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

from dcmodel.arrays import Array, Matrix, compact
from dcmodel.errors import ModelError
from dcmodel.graph.atoms import Largest, Norm, Opaque
from dcmodel.graph.compiler import Compiler
from dcmodel.graph.export import cone_constraint
from dcmodel.graph.joining import stack
from dcmodel.graph.linear import Block, Input, Linear
from dcmodel.graph.point import Evaluation
from dcmodel.structure.attributes import attribute_bounds
from dcmodel.structure.cones import as_inequalities
from dcmodel.tolerances import FEASIBLE, FEASIBLE_CONE

_SMALL = 1e5  # a matrix with fewer entries than this is faster dense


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
        return all(_inside(cone, point, FEASIBLE_CONE) for cone in self.cones)


def _inside(cone: Opaque, point: Evaluation, tolerance: float) -> bool:
    unit = point.row_magnitudes(cone).max() or 1.0
    argument = cp.Constant(point.rows(cone).ravel() / unit)
    return bool(np.max(cone_constraint(cone, argument, unit).violation()) <= tolerance)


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
    _tighten(lower, upper, A, b, equal)
    # An empty row stays only if it cannot hold, so that W is found to be empty.
    counts = np.diff(A.indptr)
    kept = (counts > 1) | ((counts == 0) & np.where(equal, b != 0, b < 0))
    A = A[np.flatnonzero(kept)]
    A = A.toarray() if np.prod(A.shape) < _SMALL else compact(A)
    return Region(source, lower, upper, A, b[kept], equal[kept], stack(curved), cones)


def _sorted_constraints(
    constraints: Sequence[cp.Constraint], compile: Compiler
) -> tuple[list[tuple[Linear, bool]], list[Linear], list[Opaque]]:
    """Affine rows, each with whether it is an equality; convex rows; other cones."""
    linear, curved, cones = [], [], []
    for constraint in chain.from_iterable(map(as_inequalities, constraints)):
        if isinstance(constraint, Equality | Zero):
            linear.append((compile(constraint.expr), True))
        elif (function := _nonpositive(constraint, compile)) is None:
            cones.append(compile.opaque(constraint, 1))
        else:
            limited = function.take(np.flatnonzero(function.offset != -np.inf))
            for rows in _unfolded(limited):
                if rows.is_affine:
                    linear.append((rows, False))
                else:
                    curved.append(rows)
    return linear, curved, cones


def _system(
    linear: list[tuple[Linear, bool]], size: int
) -> tuple[Matrix, Array, Array]:
    """A, b and `equal` for the affine rows."""
    rows = stack([function for function, _ in linear])
    equal = np.repeat([e for _, e in linear], [f.size for f, _ in linear]).astype(bool)
    A, b = rows.matrix(size), -rows.offset
    A.eliminate_zeros()
    if not (np.isfinite(A.data).all() and (b < np.inf).all()):
        raise ModelError(
            "A constraint contains NaN, or an infinity that is not a bound."
        )
    return A, b, equal


def _tighten(lower: Array, upper: Array, A: Matrix, b: Array, equal: Array) -> None:
    """Move the bounds, in place, to what the rows with a single entry require."""
    single = np.flatnonzero(np.diff(A.indptr) == 1)
    entry, factor = A.indices[A.indptr[single]], A.data[A.indptr[single]]
    bound = b[single] / factor + 0.0  # adding 0 turns -0 into 0
    np.minimum.at(upper, entry, np.where(equal[single] | (factor > 0), bound, np.inf))
    np.maximum.at(lower, entry, np.where(equal[single] | (factor < 0), bound, -np.inf))
    # Rounding in the division can cross two bounds that were meant to meet.
    meeting = np.isclose(lower, upper, rtol=1e-15, atol=0)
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


def _unfolded(function: Linear) -> list[Linear]:
    """|u| <= c and max(u) <= c as the plain rows that they stand for."""
    nonlinear = [b for b in function.blocks if not isinstance(b.source, Input)]
    if len(nonlinear) != 1 or nonlinear[0].matrix is not None:
        return [function] if function.size else []
    (block,), atom = nonlinear, nonlinear[0].source
    rest = Linear([b for b in function.blocks if b is not block], function.offset)
    if isinstance(atom, Norm) and atom.polyhedral:
        inner = atom.argument.take(block.entries).scaled(block.scale)
        return [rest + inner, rest - inner]
    if isinstance(atom, Largest) and atom.k == 1:
        row = np.arange(function.size).repeat(atom.width)
        entries = block.entries[:, None] * atom.width + np.arange(atom.width)
        scale = np.broadcast_to(block.scale, function.size)[row]
        inner = atom.argument.take(entries.ravel()).scaled(scale)
        return _unfolded(rest.take(row) + inner)
    return [function]
