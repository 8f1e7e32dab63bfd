"""What the two cvxpy-based back ends share: the subproblem in units of about 1."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array
from dcmodel.errors import UnboundedError
from dcmodel.graph.export import Exporter
from dcmodel.graph.linear import Linear
from dcmodel.pieces.active import Piece
from dcmodel.problem.problem import Program
from dcmodel.solve.cone import Cost
from dcmodel.solve.reduction import reduce_tall

PROXIMAL = 1e-7  # ρ, in units where the objective and each entry of z are about 1
FAR = 1e4  # a step this long suggests that the subproblem has no minimum


class Terms(NamedTuple):
    """What changes from piece to piece, in terms of z."""

    cost: Cost
    budget: Cost | None  # with `rest_of_g` added, at most `room`
    room: float


class ScaledProblem:
    """The loss, g less its l1 norm, and W less its bounds, in z = x / units."""

    def __init__(self, program: Program, centre: Array, has_loss: bool = True) -> None:
        self.units = np.maximum(program.units, np.abs(centre))
        self.key = self.key_of(program)
        export, penalty = Exporter(self.units, centre), program.penalty
        self.penalty_size = export.spread(penalty.g) or export.spread(penalty.h) or 1.0
        loss, rest = export.spread(program.loss), export.spread(penalty.g_rest)
        self.size = max(loss, 1e-4 * program.gamma * rest) if loss else 0.0
        self.size = self.size or program.gamma * self.penalty_size or 1.0

        self.z = export.z
        convex = program.convex if has_loss else penalty.g_rest.scaled(program.gamma)
        convex = reduce_tall(convex.without_offset(), widest=2000)
        convex = convex.scaled(1 / self.size)
        self.objective = cp.sum(export.expression(convex))
        rows, equal = program.region.rows
        rows = rows.scaled(1 / export.row_sizes(rows))
        self.constraints = [export.cone(cone) for cone in program.region.cones]
        if equal.any():
            self.constraints.append(_affine_rows(export, program, equal) == 0)
        if not equal.all():
            self.constraints.append(
                export.expression(rows.take(np.flatnonzero(~equal))) <= 0
            )
        self.rest_of_g = cp.Variable(1)
        self.has_rest = program.beta is not None and bool(penalty.g_rest.blocks)
        if self.has_rest:
            rest_of_g = Linear(penalty.g_rest.blocks, np.zeros(1))
            bound = export.expression(rest_of_g.scaled(1 / self.penalty_size))
            self.constraints.append(bound <= self.rest_of_g)
        self.constraints += export.constraints

    @staticmethod
    def key_of(program: Program) -> tuple[object, ...]:
        penalty = program.penalty
        if not penalty.g_rest.blocks or not (program.gamma or program.beta is not None):
            return (bool(program.loss.blocks) or program.gamma,)
        return penalty.g, program.gamma, program.beta is None

    def serves(self, program: Program, x: Array) -> bool:
        is_near = bool((np.abs(x) <= 100 * self.units).all())
        return is_near and self.key == self.key_of(program)

    def terms(self, program: Program, piece: Piece, keep_signs: bool = False) -> Terms:
        xi, slope = program.penalty.separable.xi, piece.slope
        if not keep_signs:
            xi, slope = program.penalty.without_signs(xi, slope)
        slope, xi = -slope * self.units, xi * self.units
        weight = program.gamma / self.size
        if program.beta is None:
            return Terms(Cost(weight * slope, weight * xi), None, 0.0)
        room = program.beta + piece.constant - program.penalty.g.offset[0]
        budget = Cost(slope / self.penalty_size, xi / self.penalty_size)
        return Terms(Cost(0 * slope, 0 * xi), budget, room / self.penalty_size)


def _affine_rows(export: Exporter, program: Program, equal: Array) -> cp.Expression:
    rows = program.region.linear.take(np.flatnonzero(equal))
    return export.expression(rows.scaled(1 / export.row_sizes(rows)))


def unbounded() -> UnboundedError:
    return UnboundedError(
        "The objective is unbounded below on W: a convex function that lies above it "
        "has no lower bound. Add constraints, or give h less weight than g."
    )
