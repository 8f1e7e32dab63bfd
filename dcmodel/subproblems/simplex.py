"""The conic working set when the subproblem is a linear program.

HiGHS solves its dual, which has a row for each column held rather than for each sample.
Successive subproblems differ only in that dual's bounds, so the simplex method keeps
its basis from one to the next. It needs a few pivots, and ends on an exact vertex.
"""

from typing import Any

import highspy
import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import (
    Array,
    Matrix,
    largest_entries,
    nonzeros,
    row_maxima,
    scale_columns,
    scale_rows,
)
from dcmodel.graph.export import Exporter
from dcmodel.graph.point import atoms_in
from dcmodel.pieces.active import Piece
from dcmodel.structure.program import Program
from dcmodel.subproblems.backend import Backend
from dcmodel.subproblems.dual import Dual, has_dual
from dcmodel.subproblems.polish import polish
from dcmodel.subproblems.quadratic import Unsuited
from dcmodel.subproblems.scaled import ScaledProblem

_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "presolve": "off",
    "simplex_scale_strategy": 0,  # the model is in units already
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
}
_ALL_AT_ONCE = 60  # columns
_FAR = 1e3  # in units
_NEARLY = 0.06  # an entry within this share of its l1 weight comes with those past it


class Simplex(Backend):
    name = "conic"
    is_exact = True

    def __init__(self) -> None:
        self._basis: _Basis | None = None
        self._key: tuple[object, ...] = ()

    @staticmethod
    def suits(program: Program) -> bool:
        if program.beta is not None or program.region.cones:
            return False
        atoms = list(atoms_in(program.convex, program.region.curved))
        return bool(atoms or len(program.region.b)) and all(map(has_dual, atoms))

    def cost(self, program: Program) -> float:
        return 8 + program.data_size / 2e3

    def step(self, program: Program, piece: Piece) -> Array | None:
        key = program.loss, program.region.curved, *ScaledProblem.key_of(program)
        basis, x = self._basis, piece.anchor
        if basis is None or key != self._key or not basis.serves(program, x):
            self._basis, self._key = (basis := _Basis(program, x)), key
        return basis.solve(program, piece)


def _is_far(program: Program, x: Array) -> Array:
    return (program.penalty.separable.xi == 0) & (np.abs(x) > _FAR * program.units)


class _Basis:
    """A HiGHS model of the dual, in units. Each entry held is the price of a row.

    The row keeps the entry's slope within its l1 weight, unless a bound takes the rest.
    """

    def __init__(self, program: Program, centre: Array) -> None:
        self.highs: Any = highspy.Highs()  # its type stubs lack changeRowsBounds
        self.units = program.units
        for name, value in _OPTIONS.items():
            self.highs.setOptionValue(name, value)
        self.dual = dual = Dual(program.convex, program.region, self.units)
        probes, kinks = Exporter(self.units, centre), np.isfinite(dual.upper).sum()
        size = probes.spread(program.convex)
        size = size or program.gamma * probes.spread(program.penalty.g) or 1.0
        self.size = size / kinks
        self.scale = np.append(1.0, self.size / dual.sizes[1:])  # of each multiplier
        # HiGHS fails on huge costs, so an intercept of 1e9 is measured from there.
        far = nonzeros(_is_far(program, centre))
        self.origin = np.zeros(program.size)
        self.origin[far] = centre[far]
        offsets = dual.offsets + centre[far] @ dual.slope_rows(far)
        cost = -offsets * self.scale / self.size
        cost[0] = 0.0
        halvings = np.log2(max(np.median(np.abs(cost)) / _FAR, 1.0))
        self.highs.setOptionValue("user_objective_scale", -int(halvings))
        self._add_columns(cost, dual.lower / self.scale, dual.upper / self.scale)
        for matrix, is_equality in dual.couplings:
            matrix = scale_columns(matrix, self.scale)
            matrix = scale_rows(1 / row_maxima(matrix), matrix)
            self._add_rows(matrix, 0.0 if is_equality else -np.inf)
        self.is_idle = dual.is_optional.copy()  # and in no held entry's row
        self.first, self.held = self.highs.getNumRow(), np.zeros(0, int)

    def serves(self, program: Program, x: Array) -> bool:
        has_kink = self.origin[program.penalty.separable.xi > 0].any()
        return not (has_kink or _is_far(program, x - self.origin).any())

    def _add_columns(self, cost: Array, least: Array, most: Array) -> None:
        starts = np.zeros(len(cost), int)
        self.highs.addCols(len(cost), cost, least, most, 0, starts, [], [])

    def _add_rows(self, matrix: Matrix, floor: float = 0.0) -> None:
        A, zeros = sp.csr_array(matrix), np.zeros(matrix.shape[0])
        self.highs.addRows(
            len(zeros), zeros + floor, zeros, A.nnz, A.indptr[:-1], A.indices, A.data
        )

    def _hold(self, entries: Array) -> Array:
        """Each gets a row, and a column for each of its bounds."""
        fresh = np.setdiff1d(entries, self.held)
        if count := 2 * len(fresh):
            rows = scale_columns(self.dual.slope_rows(fresh), self.scale)
            self.is_idle &= abs(rows).sum(axis=0) == 0
            own = self.highs.getNumRow() + np.arange(count) // 2
            self._add_rows(scale_rows(self.units[fresh] / self.size, rows))
            signs, zeros = np.tile([1.0, -1.0], len(fresh)), np.zeros(count)
            self.highs.addCols(
                count, zeros, zeros, zeros, count, np.arange(count), own, signs
            )
            self.held = np.concatenate([self.held, fresh])
        return self.held

    def _release(self, urge: Array, support: int) -> None:
        """Drop idle entries once there are many, since each row slows every run."""
        if len(self.held) > 1.3 * (kept := 40 + 7 * support // 4):
            gone = np.sort(np.argsort(-urge)[kept:])
            self.highs.deleteRows(len(gone), self.first + gone)
            pairs = self.dual.count + 2 * gone[:, None] + [0, 1]
            self.highs.deleteCols(pairs.size, pairs.ravel())
            self.held = np.delete(self.held, gone)

    def solve(self, program: Program, piece: Piece) -> Array | None:
        region, penalty = program.region, program.penalty
        terms = penalty.without_signs(penalty.separable.xi, piece.slope)
        l1, slope = (program.gamma / self.size * self.units * term for term in terms)
        room = np.column_stack([region.upper - self.origin, self.origin - region.lower])
        room /= self.units[:, None]
        least = np.where(room[:, 0] == 0, -np.inf, slope - l1)
        most = np.where(room[:, 1] == 0, np.inf, slope + l1)
        needed = (piece.anchor != 0) | (room < 0).any(axis=1)
        entering = nonzeros(needed | (len(l1) <= _ALL_AT_ONCE))
        while True:
            held = self._hold(entering)
            limits = least[held], most[held], room[held].ravel()
            if (solution := self._run(*limits, program.time_left())) is None:
                if not np.setdiff1d(entering := nonzeros(room.any(axis=1)), held).size:
                    return None
                continue
            d, pressed = np.split(np.array(solution.col_value), [self.dual.count])
            d[self.is_idle] = 0.0  # at a vertex, they would name columns for nothing
            slopes = self.dual.slopes(d * self.scale) * self.units / self.size
            gain = np.maximum(least - slopes, slopes - most)
            urge, gain[held] = gain[held], -np.inf
            if gain.max() <= 1e-10:
                break
            entering = largest_entries(gain + _NEARLY * l1, max(20, len(held) // 4))
        z, x = np.array(solution.row_dual[self.first :]), self.origin.copy()
        is_pressed = list(pressed.reshape(-1, 2).T > 0)
        bounds = region.upper[held], region.lower[held]
        x[held] = np.select(is_pressed, bounds, x[held] + z * self.units[held])
        self._release(np.where(z == 0, urge, np.inf), int(np.count_nonzero(z)))
        # At a degenerate vertex, some entries are zero only to rounding.
        is_degenerate = ((x != 0) & (np.abs(x) < 1e-9 * self.units)).any()
        return polish(program, x) if is_degenerate else x

    def _run(self, least: Array, most: Array, room: Array, seconds: float) -> Any:
        """Solve for these ranges of the slopes, and this room for each entry each way.

        None if the entries held cannot meet the rows of W.
        """
        highs, is_bound = self.highs, np.isfinite(room) & (room != 0)
        rows, columns = np.arange(len(least)), self.dual.count + np.arange(len(room))
        highs.changeRowsBounds(len(rows), self.first + rows, least, most)
        highs.changeColsCost(len(room), columns, np.where(is_bound, room, 0.0))
        ceiling = np.where(is_bound, np.inf, 0.0)
        highs.changeColsBounds(len(room), columns, np.zeros(len(room)), ceiling)
        highs.setOptionValue("time_limit", highs.getRunTime() + seconds)
        highs.run()
        if (status := highs.getModelStatus()) == highspy.HighsModelStatus.kUnbounded:
            return None
        if status != highspy.HighsModelStatus.kOptimal:
            raise Unsuited
        return highs.getSolution()
