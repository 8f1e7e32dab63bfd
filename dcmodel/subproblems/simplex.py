"""The conic working set when the subproblem is a linear program.

Successive subproblems differ only in costs and bounds, so the simplex method keeps its
basis from one to the next. It needs a few pivots, and ends on an exact vertex.
"""

from typing import Any

import highspy
import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, largest_entries, nonzeros
from dcmodel.graph.point import atoms_in
from dcmodel.pieces.active import Piece
from dcmodel.structure.program import Program
from dcmodel.subproblems.backend import Backend
from dcmodel.subproblems.conic import Compiled, Conic
from dcmodel.subproblems.polish import polish
from dcmodel.subproblems.quadratic import Unsuited

_MOST_ROWS = 6000  # past this, an interior-point method is faster from cold


class Simplex(Backend):
    name = "conic"
    is_exact = True

    def __init__(self, conic: Conic) -> None:
        self._conic = conic
        self._basis: _Basis | None = None

    @staticmethod
    def suits(program: Program) -> bool:
        if program.beta is not None or program.region.cones:
            return False
        atoms = list(atoms_in(program.convex, program.region.curved))
        rows = len(program.region.b) + sum(atom.argument.size for atom in atoms)
        return 0 < rows <= _MOST_ROWS and all(atom.polyhedral for atom in atoms)

    def cost(self, program: Program) -> float:
        return 8 + program.data_size / 2e3

    def step(self, program: Program, piece: Piece) -> Array | None:
        compiled = self._conic.compiled(program, piece.anchor)
        if self._basis is None or self._basis.compiled is not compiled:
            self._basis = _Basis(compiled)
        return self._basis.solve(program, piece)


class _Basis:
    """A HiGHS model in which each held entry of z is two columns: up, and down."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled, self.highs = compiled, highspy.Highs()
        options: dict[str, Any] = {
            "output_flag": False,
            "presolve": "off",
            "simplex_strategy": 0,
            "primal_feasibility_tolerance": 1e-10,
            "dual_feasibility_tolerance": 1e-10,
        }
        for name, value in options.items():
            self.highs.setOptionValue(name, value)
        A, b = compiled.A.tocsr(), compiled.b
        A.eliminate_zeros()
        is_own = np.zeros(A.shape[1], bool)
        is_own[compiled.own] = True
        # Sign rows on the auxiliary variables become bounds.
        first = A.indptr[:-1].clip(max=A.nnz - 1)
        sign = (np.diff(A.indptr) == 1) & ~is_own[A.indices[first]]
        sign &= A.data[first] < 0
        sign &= (b == 0) & (np.arange(len(b)) >= compiled.equalities)
        least = np.full(A.shape[1], -np.inf)
        least[A.indices[first[sign]]] = 0.0
        rows = nonzeros(~sign)
        A, b = A[rows].tocsc(), b[rows]
        floor = np.where(rows < compiled.equalities, b, -np.inf)
        self.highs.addRows(len(b), floor, b, 0, np.zeros(len(b), int), [], [])
        self._add(A[:, ~is_own], compiled.c[~is_own], least[~is_own])
        self.A, self.first = A[:, compiled.own], int((~is_own).sum())
        self.held = np.zeros(0, int)

    def _add(self, A: sp.csc_array, cost: Array, least: Array) -> None:
        most = np.full(len(cost), np.inf)
        self.highs.addCols(
            len(cost), cost, least, most, A.nnz, A.indptr[:-1], A.indices, A.data
        )

    def _hold(self, entries: Array) -> Array:
        fresh = entries[~np.isin(entries, self.held)]
        if len(fresh):
            both = self.A[:, fresh.repeat(2)]
            both.data *= np.tile([1.0, -1.0], len(fresh)).repeat(np.diff(both.indptr))
            self._add(both, *np.zeros((2, 2 * len(fresh))))
            self.held = np.concatenate([self.held, fresh])
        return self.held

    def solve(self, program: Program, piece: Piece) -> Array | None:
        compiled, highs, region = self.compiled, self.highs, program.region
        linear, l1 = compiled.terms(program, piece).cost
        linear = linear + compiled.c[compiled.own]
        cost = np.column_stack([l1 + linear, l1 - linear])
        most = np.column_stack([region.upper, -region.lower]) / compiled.units[:, None]
        least, most = np.maximum(-most[:, ::-1], 0.0), np.maximum(most, 0.0)
        entering = nonzeros((piece.anchor != 0) | (len(l1) <= 60))
        while True:
            held = self._hold(entering)
            columns = self.first + np.arange(2 * len(held))
            highs.changeColsCost(len(columns), columns, cost[held].ravel())
            highs.changeColsBounds(
                len(columns), columns, least[held].ravel(), most[held].ravel()
            )
            highs.setOptionValue("time_limit", highs.getRunTime() + program.time_left())
            highs.run()
            status = highs.getModelStatus()
            if status == highspy.HighsModelStatus.kInfeasible:
                if not np.setdiff1d(entering := nonzeros(most.any(axis=1)), held).size:
                    return None
                continue
            if status != highspy.HighsModelStatus.kOptimal:
                raise Unsuited
            solution = highs.getSolution()
            price = np.array(solution.row_dual) @ self.A
            gain = ((np.column_stack([price, -price]) - cost) * (most > 0)).max(axis=1)
            gain[held] = 0.0
            entering = largest_entries(gain - 1e-10, max(20, len(held) // 4))
            if not len(entering):
                break
        moves = np.reshape(solution.col_value[self.first :], (-1, 2))
        x = np.zeros(len(l1))
        x[held] = (moves[:, 0] - moves[:, 1]) * compiled.units[held]
        # At a degenerate vertex, basic entries are zero only to rounding.
        is_degenerate = ((moves != 0) & (np.abs(moves) < 1e-9)).any()
        return polish(program, x) if is_degenerate else x
