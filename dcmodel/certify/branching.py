"""The steepest direction over all pieces at once, as a mixed-integer program."""

from typing import NamedTuple

import highspy
import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from dcmodel.arrays import Array, Matrix, scale_columns, scale_rows, selector
from dcmodel.certify.directional import LIFTED, Directional, Steepest, reaches
from dcmodel.certify.rates import Rates
from dcmodel.graph.joining import stack
from dcmodel.pieces.tangent import Tangent
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import TIE

MAX_NODES = 20_000
MAX_CANDIDATES = 20_000
_RESOLVED = 1e5  # HiGHS cannot see a slope of the tolerance beside costs above this
_OPTIONS = {
    "output_flag": False,
    "objective_target": -1e-3,  # a direction that falls this fast ends the branching
    "small_matrix_value": 1e-12,
    "mip_feasibility_tolerance": 1e-9,
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
}

Rows = list[tuple[Matrix, Array | float]]  # each matrix with its right-hand side


class _Milp(NamedTuple):
    """Minimise cost @ v subject to least <= Av <= most and lower <= v <= upper."""

    cost: Array
    A: Matrix
    least: Array
    most: Array
    lower: Array
    upper: Array
    binary: Array

    def part(self, rows: Array, columns: Array) -> _Milp:
        return _Milp(
            self.cost[columns],
            self.A[rows][:, columns],
            self.least[rows],
            self.most[rows],
            self.lower[columns],
            self.upper[columns],
            self.binary[columns],
        )


def branch_and_bound(directional: Directional, tolerance: float) -> Steepest | None:
    """None if the problem is not polyhedral, or is past the budget."""
    t = _joint_tangent(directional.rates)
    if len(directional.balls) or t.is_round.any() or t.candidates > MAX_CANDIDATES:
        return None
    formulation = _Formulation(directional, t)
    milp = formulation.milp()
    if milp.cost.min() < -_RESOLVED:
        return None
    residual, nodes, work = 0.0, MAX_NODES, directional.rates.work
    for rows, columns in _independent_blocks(milp.A, milp.binary):
        limits = {
            "mip_max_nodes": nodes,
            "mip_abs_gap": tolerance / 10,
            "time_limit": work.time_left(),
        }
        bound, value, v, used = _highs(work, milp.part(rows, columns), limits)
        if value < -tolerance:
            return Steepest(-bound, -value, formulation.direction(columns, v))
        residual, nodes = max(residual, -bound), nodes - used
        if residual > tolerance or nodes <= 0:
            return None
    return Steepest(residual, 0.0, np.zeros(formulation.size))


def _joint_tangent(rates: Rates) -> Tangent:
    """The ties of the penalty's h, and of the h of each binding DC row."""
    own, *others = rates.pieces.parts
    if not rates.rests:
        return own.tangent
    pairs = zip(others, rates.binding, strict=True)
    h = stack([own.function, *(part.function.take(rows) for part, rows in pairs)])
    return Tangent(h, own.point, TIE, sp.eye_array(h.size, format="csr"))


class _Formulation:
    """The program's columns, each group as the matrix that selects it.

    In order: the moves `up` and `down`, the convex ties' epigraphs, each `tie` of h,
    each candidate's `share` in its tie, and a binary for whether it is `chosen`.
    """

    def __init__(self, directional: Directional, t: Tangent) -> None:
        size = len(directional.extent)
        self.directional, self.tangent, self.size = directional, t, size
        self.first_tie = first = size + directional.width
        self.width = first + t.ties + 2 * t.candidates
        self.up = self._columns(0, size)
        self.down = self._columns(size, size)
        epigraphs = self._columns(2 * size, first - 2 * size)
        self.convex = sp.vstack([self.up - self.down, epigraphs])
        self.tie = self._columns(first, t.ties)
        self.share = self._columns(first + t.ties, t.candidates)
        self.chosen = self._columns(self.width - t.candidates, t.candidates)
        self.owned = selector(t.owner, t.ties).T
        self.unit = reaches(t, directional.extent)
        self.can_rise = directional.upper[:size]
        self.can_fall = -directional.lower[:size]

    def _columns(self, start: int, count: int) -> Matrix:
        return selector(start + np.arange(count), self.width)

    def milp(self) -> _Milp:
        directional, t = self.directional, self.tangent
        cost, constraints = self._objective_and_constraints()
        inequalities: Rows = [
            *self._tie_rows(),
            (directional.A[directional.equalities :] @ self.convex, 0.0),
            *constraints,
        ]
        maxima = np.flatnonzero(t.take)
        equalities: Rows = [
            (directional.A[: directional.equalities] @ self.convex, 0.0),
            ((self.owned @ self.chosen).tocsr()[maxima], t.take[maxima]),
        ]
        rows = inequalities + equalities
        A = sp.vstack([matrix for matrix, _ in rows], format="csr")
        most = np.concatenate([np.broadcast_to(b, m.shape[0]) for m, b in rows])
        least = most.copy()
        least[: sum(matrix.shape[0] for matrix, _ in inequalities)] = -np.inf
        lower, upper = self._bounds()
        binary = np.arange(self.width) >= self.width - t.candidates
        return _Milp(cost, A, least, most, lower, upper, binary)

    def direction(self, columns: Array, values: Array) -> Array:
        """The move of x when these columns have these values, and the others are 0."""
        whole = np.zeros(self.width)
        whole[columns] = values
        return (self.up - self.down) @ whole * self.directional.extent

    def _tie_rows(self) -> Rows:
        """Inequalities that hold each tie of h below its chosen candidates' moves."""
        t, unit, extent = self.tangent, self.unit, self.directional.extent
        up, down, tie = self.up, self.down, self.tie
        share, chosen = self.share, self.chosen
        direct = scale_rows(1 / unit[t.owner], scale_columns(t.rows, extent))
        inner = scale_rows(1 / unit[t.owner], scale_columns(t.inner, unit))
        move = direct @ (up - down) + inner @ tie

        rising, falling = direct.maximum(0), (-direct).maximum(0)
        nested = inner @ np.ones(t.ties)
        signed = inner @ (t.take > 0)  # what the inner ties that can fall may take away
        high = rising @ self.can_rise + falling @ self.can_fall + nested
        low = -(rising @ self.can_fall + falling @ self.can_rise + signed)

        # A chosen candidate contributes its move. An unchosen one contributes 0 or, in
        # an absolute value, the negative of its move.
        ball, plain = t.take[t.owner] == 0, signed == 0
        other = scale_rows(1.0 * ball, move)
        return [
            (share - move - scale_rows(low * (1 + ball), chosen), -low * (1 + ball)),
            (share + other - scale_rows(high * (1 + ball), chosen), 0.0),
            (tie - self.owned @ share, 0.0),
            # These change no answer, but let the relaxation see g cancel h.
            ((share - rising @ up - falling @ down - inner @ tie)[plain & ~ball], 0.0),
            ((share - abs(direct) @ (up + down))[ball & (nested == 0)], 0.0),
            ((move - scale_rows(high, chosen))[ball], 0.0),
        ]

    def _objective_and_constraints(self) -> tuple[Array, Rows]:
        """The objective's rate, and the rows that keep binding DC rows from rising."""
        directional, rates = self.directional, self.directional.rates
        piece = rates.pieces.untied()
        gains = scale_columns(self.tangent.weights, self.unit) @ self.tie
        own = (sp.csr_array(r[None]) for r in directional.objective_rates(piece))
        cost = (self._per_column(*own) - rates.problem.gamma * gains[:1]).toarray()[0]
        if not rates.rests:
            return cost, []
        rise, fall, typical = directional.constraint_rates(piece)
        rows = self._per_column(rise, fall) - scale_rows(1 / typical, gains[1:])
        return cost, [(rows, 0.0)]

    def _per_column(self, rise: Matrix, fall: Matrix) -> Matrix:
        size = self.size
        rows = sp.hstack([rise[:, :size], fall[:, :size], rise[:, size:]], format="csr")
        rows.resize((rows.shape[0], self.width))
        return rows

    def _bounds(self) -> tuple[Array, Array]:
        t, moves, first = self.tangent, 2 * self.size, self.first_tie
        lower, upper = np.zeros(self.width), np.ones(self.width)
        lower[moves : self.width - t.candidates] = -LIFTED
        lower[first : first + t.ties] *= t.take > 0  # an absolute value cannot fall
        upper[:moves] = np.r_[self.can_rise, self.can_fall]
        upper[moves:first] = LIFTED
        return lower, upper


def _independent_blocks(A: Matrix, binary: Array) -> list[tuple[Array, Array]]:
    """Rows and columns of each independent part; those without binaries, as one."""
    A = A.copy()
    A.eliminate_zeros()
    _, label = connected_components(
        sp.block_array([[None, A], [A.T, None]]), directed=False
    )
    label = np.where(np.isin(label, label[A.shape[0] :][binary]), label, -1)
    of_row, of_column = label[: A.shape[0]], label[A.shape[0] :]
    return [
        (np.flatnonzero(of_row == k), np.flatnonzero(of_column == k))
        for k in np.unique(of_column)
    ]


def _highs(
    work: Workspace, milp: _Milp, limits: dict[str, float]
) -> tuple[float, float, Array, int]:
    """The lower bound, the best value and point found, and the nodes used."""
    highs, A = highspy.Highs(), milp.A
    for name, value in (_OPTIONS | limits).items():
        highs.setOptionValue(name, value)
    highs.addCols(len(milp.cost), milp.cost, milp.lower, milp.upper, 0, [], [], [])
    highs.addRows(
        A.shape[0], milp.least, milp.most, A.nnz, A.indptr[:-1], A.indices, A.data
    )
    integers = np.flatnonzero(milp.binary)
    kinds = np.ones(len(integers), np.uint8)
    highs.changeColsIntegrality(len(integers), integers, kinds)
    highs.HandleUserInterrupt = True
    work.wait_for(highs.run, highs.cancelSolve)
    info, solution = highs.getInfo(), highs.getSolution()
    value = info.objective_function_value if solution.value_valid else np.inf
    bound = info.mip_dual_bound if len(integers) else value
    if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        bound = -np.inf
    return bound, value, np.array(solution.col_value), max(info.mip_node_count, 0)
