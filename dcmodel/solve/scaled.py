"""What the two cvxpy-based back ends share: the subproblem in units of about 1."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array
from dcmodel.errors import UnboundedError
from dcmodel.graph.export import Exporter
from dcmodel.graph.linear import Linear
from dcmodel.pieces.active import Piece
from dcmodel.problem.problem import Problem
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

    def __init__(self, problem: Problem, centre: Array, has_loss: bool = True) -> None:
        self.units = np.maximum(problem.units, np.abs(centre))
        self.key = self.key_of(problem)
        export, penalty = Exporter(self.units, centre), problem.combined
        self.penalty_size = export.spread(penalty.g) or export.spread(penalty.h) or 1.0
        loss, rest = export.spread(problem.loss), export.spread(penalty.g_rest)
        self.size = max(loss, 1e-4 * problem.gamma * rest) if loss else 0.0
        self.size = self.size or problem.gamma * self.penalty_size or 1.0

        self.z = export.z
        convex = problem.convex if has_loss else penalty.g_rest.scaled(problem.gamma)
        convex = reduce_tall(convex.without_offset(), widest=2000)
        convex = convex.scaled(1 / self.size)
        self.objective = cp.sum(export.expression(convex))
        rows, equal = problem.region.rows
        rows = rows.scaled(1 / export.row_sizes(rows))
        self.constraints = [export.cone(cone) for cone in problem.region.cones]
        if equal.any():
            self.constraints.append(_affine_rows(export, problem, equal) == 0)
        if not equal.all():
            self.constraints.append(
                export.expression(rows.take(np.flatnonzero(~equal))) <= 0
            )
        self.rest_of_g = cp.Variable(1)
        self.has_rest = problem.constraints and bool(penalty.g_rest.blocks)
        if self.has_rest:
            rest_of_g = Linear(penalty.g_rest.blocks, np.zeros(1))
            bound = export.expression(rest_of_g.scaled(1 / self.penalty_size))
            self.constraints.append(bound <= self.rest_of_g)
        self.constraints += export.constraints

    @staticmethod
    def key_of(problem: Problem) -> tuple[object, ...]:
        penalty = problem.combined
        if not penalty.g_rest.blocks or not (problem.gamma or problem.constraints):
            return (bool(problem.loss.blocks) or problem.gamma,)
        return penalty.g, problem.gamma, not problem.constraints

    def serves(self, problem: Problem, x: Array) -> bool:
        is_near = bool((np.abs(x) <= 100 * self.units).all())
        return is_near and self.key == self.key_of(problem)

    def terms(self, problem: Problem, piece: Piece, keep_signs: bool = False) -> Terms:
        xi, slope = problem.combined.separable.xi, piece.slope
        if not keep_signs:
            xi, slope = problem.combined.without_signs(xi, slope)
        slope, xi = -slope * self.units, xi * self.units
        weight = problem.gamma / self.size
        if not problem.constraints:
            return Terms(Cost(weight * slope, weight * xi), None, 0.0)
        room = (
            problem.constraints[0].beta + piece.constant - problem.combined.g.offset[0]
        )
        budget = Cost(slope / self.penalty_size, xi / self.penalty_size)
        return Terms(Cost(0 * slope, 0 * xi), budget, room / self.penalty_size)


def _affine_rows(export: Exporter, problem: Problem, equal: Array) -> cp.Expression:
    rows = problem.region.linear.take(np.flatnonzero(equal))
    return export.expression(rows.scaled(1 / export.row_sizes(rows)))


def balance(problem: Problem, x: Array) -> float:
    """The γ at which loss and penalty change alike over a typical move from x."""
    probes, penalty = Exporter(problem.units, x), problem.combined
    loss, g, h = map(probes.spread, (problem.loss, penalty.g, penalty.h))
    return (loss or 1.0) / (g or h or 1.0)


def unbounded() -> UnboundedError:
    return UnboundedError(
        "The objective is unbounded below on W: a convex function that lies above it "
        "has no lower bound. Add constraints, or give h less weight than g."
    )
