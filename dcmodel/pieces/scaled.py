"""Subproblem (4) in cvxpy, in units that make the objective and each entry about 1."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, by_rows, nonzeros, scale_columns, scale_rows
from dcmodel.graph.export import Exporter
from dcmodel.graph.linear import Linear
from dcmodel.pieces.active import Piece
from dcmodel.pieces.branches import Linearisation
from dcmodel.pieces.frame import Frame
from dcmodel.problem.penalty import Penalty
from dcmodel.problem.problem import Problem


class Cost(NamedTuple):
    """linear @ z + l1 @ |z|, with l1 >= 0. For several rows, each is a matrix."""

    linear: Matrix
    l1: Matrix


class Terms(NamedTuple):
    """What changes from piece to piece: the objective's cost, and the DC constraints.

    Those are rows(z) + `ScaledProblem.rest_of_g` <= room.
    """

    cost: Cost
    rows: Cost | None
    room: Array


class ConeForm(NamedTuple):
    """Minimise ½vᵀPv + qᵀv subject to b - Av in the cones that `dims` lists."""

    P: Matrix
    q: Array
    A: Matrix
    b: Array
    dims: Any
    starts: dict[int, int]  # the first column of each cvxpy variable, by its id

    @staticmethod
    def of(problem: cp.Problem) -> ConeForm:
        data, _, _ = problem.get_problem_data(cp.CLARABEL, solver_opts={})
        q, starts = data["c"], data["param_prob"].var_id_to_col
        P = sp.csc_array(data.get("P", (len(q), len(q))))
        return ConeForm(P, q, sp.csc_array(data["A"]), data["b"], data["dims"], starts)

    def columns(self, variable: cp.Variable) -> slice:
        return slice(self.starts[variable.id], self.starts[variable.id] + variable.size)


class ScaledProblem:
    """What all pieces share, in a `Frame`'s z: W less its bounds, and `convex`.

    `convex` is the objective's convex part less its l1 norm, or some of that.
    """

    def __init__(
        self, problem: Problem, centre: Array, convex: Linear, may_shift: bool = True
    ) -> None:
        self.frame = frame = Frame.about(problem, centre, may_shift)
        self.units, shifted, penalty = frame.units, frame.shifted, problem.penalty
        probes, export = (
            Exporter(self.units, centre),
            Exporter(self.units, centre - frame.origin),
        )
        loss, rest = probes.spread(problem.loss), probes.spread(penalty.g_rest)
        self.size = max(loss, 1e-4 * problem.gamma * rest) if loss else 0.0
        self.size = self.size or problem.gamma * _spread(probes, penalty)[0] or 1.0

        self.z, region = export.z, problem.region
        convex = shifted(convex).without_offset().scaled(1 / self.size)
        # The zero term keeps z in the problem.
        self.objective = cp.sum(export.expression(convex)) + 0 * cp.sum(self.z)
        self.constraints = [
            export.cone(frame.shifted_atom(cone)) for cone in region.cones
        ]
        for rows, is_equality in (
            (region.linear.take(nonzeros(region.equal)), True),
            (region.linear.take(nonzeros(~region.equal)), False),
            (region.curved, False),
        ):
            if (rows := shifted(rows)).size:
                row = export.expression(rows.scaled(1 / export.row_sizes(rows)))
                self.constraints.append(row == 0 if is_equality else row <= 0)

        # Each DC constraint's g, less its l1 norm, is bounded by a variable.
        penalties = [constraint.penalty for constraint in problem.constraints]
        self.row_sizes = [_spread(probes, each) for each in penalties]
        self.rest_of_g: list[cp.Variable | None] = []
        for each, sizes in zip(penalties, self.row_sizes, strict=True):
            bound = cp.Variable(len(sizes)) if each.g_rest.blocks else None
            if bound is not None:
                g = shifted(each.g_rest.without_offset()).scaled(1 / sizes)
                self.constraints.append(export.expression(g) <= bound)
            self.rest_of_g.append(bound)
        self.constraints += export.constraints
        self._key = _key(problem)

    def serves(self, problem: Problem, x: Array) -> bool:
        """Is this the problem's form too, in units that still suit near x?"""
        return self.frame.suits(x) and self._key == _key(problem)

    def terms(self, problem: Problem, piece: Piece, keep_signs: bool = False) -> Terms:
        origin = self.frame.origin

        def cost(penalty: Penalty, part: Linearisation) -> Cost:
            xi, slope = penalty.separable.xi, part.slope
            if slope.ndim > 1:
                linear = by_rows(scale_columns(slope, -self.units))
                return Cost(linear, sp.csr_array(linear.shape))
            if not (keep_signs or origin.any()):
                xi, slope = penalty.without_signs(xi, slope)
            # Far from zero, |x| is linear.
            linear, l1 = xi * np.sign(origin) - slope, xi * (origin == 0)
            return Cost(linear * self.units, l1 * self.units)

        weight = problem.gamma / self.size
        objective = Cost(*(weight * t for t in cost(problem.penalty, piece.parts[0])))
        if not problem.constraints:
            return Terms(objective, None, np.zeros(0))
        pairs = list(zip(problem.constraints, piece.parts[1:], strict=True))
        sizes = np.concatenate(self.row_sizes)
        room = [
            c.beta
            + part.constant
            + part.slope @ origin
            - c.penalty.g_rest.offset
            - c.penalty.separable.xi @ np.abs(origin)
            for c, part in pairs
        ]
        rows = (
            scale_rows(1 / sizes, stacked(side))
            for side in zip(*(cost(c.penalty, part) for c, part in pairs), strict=True)
        )
        return Terms(objective, Cost(*rows), np.concatenate(room) / sizes)

    def whole(
        self, problem: Problem, piece: Piece, prices: Array | None = None
    ) -> cp.Problem:
        """The piece's subproblem. At `prices`, the DC constraints may be violated."""
        z, region = self.z, problem.region
        terms = self.terms(problem, piece, keep_signs=True)

        def written(cost: Cost) -> cp.Expression:
            l1 = cost.l1 if cost.l1.ndim > 1 else cost.l1[None]
            kinked = nonzeros(l1.sum(axis=0))
            norm = l1[:, kinked] @ cp.abs(z[kinked]) if len(kinked) else 0
            return cost.linear @ z + norm

        objective = self.objective + cp.sum(written(terms.cost))
        constraints = list(self.constraints)
        for side, bound in ((1, region.upper), (-1, region.lower)):
            if len(at := nonzeros(np.isfinite(bound := self.frame.z(bound)))):
                size = np.maximum(np.abs(bound[at]), 1.0)  # solvers choke on 1e15
                constraints.append(cp.multiply(side / size, z[at] - bound[at]) <= 0)
        if terms.rows is not None:
            pairs = zip(self.rest_of_g, self.row_sizes, strict=True)
            rest = cp.hstack([0 * sizes if g is None else g for g, sizes in pairs])
            excess = written(terms.rows) + rest - terms.room
            if prices is None:
                constraints.append(excess <= 0)
            else:
                objective += prices @ cp.pos(excess)
        # SCS refuses a problem without constraints.
        return cp.Problem(cp.Minimize(objective), constraints or [0 * z[0] <= 1])


def stacked(rows: tuple[Matrix, ...] | list[Matrix]) -> Matrix:
    """Vectors and matrices, one below the other, as a sparse matrix."""
    parts = [by_rows(part[None] if part.ndim == 1 else part) for part in rows]
    return parts[0] if len(parts) == 1 else sp.vstack(parts, format="csr")


def balance(problem: Problem, x: Array) -> float:
    """The γ at which loss and penalty change alike over a typical move from x."""
    probes = Exporter(problem.units, x)
    return (probes.spread(problem.loss) or 1.0) / _spread(probes, problem.combined)[0]


def _spread(probes: Exporter, penalty: Penalty) -> Array:
    """How much each row of a DC function changes over a typical move."""
    if penalty.g.size > 1:
        return probes.row_sizes((penalty.g + penalty.h).without_offset())
    return np.array([probes.spread(penalty.g) or probes.spread(penalty.h) or 1.0])


def _key(problem: Problem) -> list[object]:
    """All that a `ScaledProblem` is built from."""
    region, has_loss = problem.region, bool(problem.loss.blocks)
    key: list[object] = [problem.loss, region.curved, has_loss or problem.gamma]
    if problem.gamma and problem.penalty.g_rest.blocks:
        key += [problem.penalty.g, problem.gamma]
    for constraint in problem.constraints:
        penalty = constraint.penalty
        key.append(penalty.g if penalty.g_rest.blocks else constraint.size)
    return key
