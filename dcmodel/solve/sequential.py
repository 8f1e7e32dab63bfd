"""The conic working set for a smooth loss of much data: proximal Newton steps.

The data's rows are what makes a cone program slow, so Clarabel sees the loss only as a
quadratic model: on the working set to move, and with a diagonal Hessian to price.
"""

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, largest_entries, nonzeros, selector
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.pieces.active import Piece
from dcmodel.solve.backend import Backend, Failure, Solution
from dcmodel.solve.conic import FAR, PROXIMAL, Compiled, Conic
from dcmodel.solve.interior import SOLVED
from dcmodel.solve.polish import polish
from dcmodel.solve.working import DENSE_LIMIT
from dcmodel.solve.workspace import Workspace

_MUCH = 5000  # stored entries of data
_ITERATIONS = 40
_MOVES = 1e-6  # in units: a column whose proximal gradient step is longer enters
_SETTLED = 1e-3  # and after a Newton step this short, the polish can finish
_BATCH = 20
_FEW = 600  # columns, which a gradient step takes all at once
_ROUNDS = 5  # of pricing in a gradient step, before it takes every column


class Sequential(Backend):
    name = "conic"

    def __init__(self) -> None:
        self._conic = Conic()

    def suits(self, work: Workspace) -> bool:
        terms = work.smooth_loss.terms if work.smooth_loss else []
        matrices = (b.matrix for term in terms for b in term.loss.atom.argument.blocks)
        entries = sum(matrix.size for matrix in matrices if matrix is not None)
        return (
            entries >= _MUCH and work.can_polish and work.problem.resolution.min() == 1
        )

    def solve(self, work: Workspace, piece: Piece) -> Solution:
        return Solution(polish(work, self._minimise(work, piece)))

    def _minimise(self, work: Workspace, piece: Piece) -> Array:
        problem = work.problem
        assert work.smooth_loss is not None
        x, is_quadratic = piece.anchor, work.smooth_loss.is_quadratic
        in_group, region = problem.combined.in_small_group(0 * x), problem.region
        is_free = (problem.combined.separable.xi == 0) & ~in_group
        is_free &= (region.lower < 0) & (region.upper > 0)
        widest, settled = _widest(work), False
        if np.count_nonzero(x) > widest:  # the solution may yet be sparse
            x = region.clip(np.zeros(len(x)))
        if (working := is_free | (x != 0)).sum() > widest:
            raise Failure
        model = _Model(self._conic.scaled(work, x, has_loss=False), work, piece)
        for iteration in range(_ITERATIONS):
            if settled or not iteration:
                entering = model.entering(x, working)
                if settled and not entering.any():
                    return x
                if (working := working | entering).sum() > widest:
                    break
            y = model.newton_point(x, working)
            settled = is_quadratic or np.abs((y - x) / model.units).max() < _SETTLED
            is_outside = not iteration and not problem.is_feasible(x)
            x = y if settled or is_outside else model.damped(x, y)
        raise Failure


def _widest(work: Workspace) -> float:
    """The most columns whose Hessian is small, or not far larger than their data."""
    return np.clip(3 * work.data_size / work.problem.size, 300, DENSE_LIMIT)


class _Model:
    """A piece's subproblem, with the loss replaced by a quadratic about a point."""

    def __init__(self, compiled: Compiled, work: Workspace, piece: Piece) -> None:
        assert work.smooth_loss is not None
        self.compiled, self.work = compiled, work
        self.loss, self.units = work.smooth_loss, compiled.units
        self.groups = work.problem.combined.groups
        self.terms = compiled.terms(work.problem, piece)

    def entering(self, x: Array, working: Array) -> Array:
        """The columns outside the working set that a gradient step moves the most."""
        if working.all():
            return ~working
        # Differences and overlaps pass prices along a chain, and admit few at a time.
        rest = atoms_in(self.work.problem.combined.blocks.g_rest)
        is_chained = any(atom.kinked for atom in rest)
        start = working | (len(x) <= _FEW or is_chained)
        y = self._minimiser(x, sp.eye_array(len(x)), start, _ROUNDS)
        move = np.abs(y / self.units) * ~working
        move = np.fmax(move, self.groups.norms(move)) * ~working
        chosen = largest_entries(move - _MOVES, max(_BATCH, len(nonzeros(x))))
        # Entries that move alike, as fused or grouped ones do, enter together.
        return move >= 0.999 * move[chosen].min(initial=np.inf)

    def newton_point(self, x: Array, working: Array) -> Array:
        columns = nonzeros(working)
        H, units = self.work.hessian(x, columns, self.loss), self.units[columns]
        H *= np.outer(units, units) / self.compiled.size
        H[np.diag_indices_from(H)] += PROXIMAL
        spread = selector(columns, len(x))
        y = self._minimiser(x, spread.T @ sp.csr_array(H) @ spread, working)
        if np.abs((y - x) / self.units).max() > FAR:
            raise Failure
        return y

    def damped(self, x: Array, y: Array) -> Array:
        """The first point, from y back towards x, that is lower than x."""
        ceiling = self._value(x)
        for _ in range(20):
            if self._value(y) < ceiling:
                return y
            y = (x + y) / 2
        raise Failure

    def _value(self, x: Array) -> float:
        work, z = self.work, x / self.units
        linear, l1 = self.terms.cost
        rest = work.problem.gamma * Evaluation(x).value(work.problem.combined.g_rest)[0]
        entrywise = self.compiled.size * (linear @ z + l1 @ abs(z))
        return self.loss.value(x) + rest + entrywise

    def _minimiser(self, x: Array, H: Matrix, working: Array, rounds: int = 0) -> Array:
        slope = self.loss.gradient(x) * self.units / self.compiled.size
        linear = slope - H @ (x / self.units)
        answer = self.compiled.solve_on(
            self.work, self.terms, H, linear, working, rounds
        )
        if answer.status not in SOLVED:
            raise Failure
        return answer.x
