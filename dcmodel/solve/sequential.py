"""The conic working set for a smooth loss of much data: proximal Newton steps.

The data's rows are what makes a cone program slow, so Clarabel sees the loss only as a
quadratic model: on the working set to move, and with a diagonal Hessian to price.
"""

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, nonzeros, selector
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.pieces.active import Piece
from dcmodel.solve.backend import Backend, Failure, Solution
from dcmodel.solve.conic import FAR, PROXIMAL, Compiled, Conic
from dcmodel.solve.interior import SOLVED
from dcmodel.solve.polish import polish
from dcmodel.solve.pricing import most_gainful, solve_by_pricing
from dcmodel.solve.working import DENSE_LIMIT
from dcmodel.solve.workspace import Workspace

_MUCH = 5000  # stored entries of data
_ITERATIONS = 40
_MOVES = 1e-6  # in units: a column whose proximal gradient step is longer enters
_SETTLED = 1e-3  # and after a Newton step this short, the polish can finish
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
        x = piece.anchor
        in_group, region = problem.combined.in_small_group(0 * x), problem.region
        is_free = (problem.combined.separable.xi == 0) & ~in_group
        is_free &= (region.lower < 0) & (region.upper > 0)
        if np.count_nonzero(x) > _widest(work):  # the solution may yet be sparse
            x = region.clip(np.zeros(len(x)))
        columns = _narrow(work, nonzeros(is_free | (x != 0)))
        model = _Model(self._conic.scaled(work, x, has_loss=False), work, piece, x)
        columns = np.r_[columns, model.choose(model.gains(columns), len(columns))]
        solve_by_pricing(work, columns, model.solve_on, model.gains, model.choose)
        return model.x


def _narrow(work: Workspace, columns: Array) -> Array:
    if len(columns) > _widest(work):
        raise Failure("its working set is too wide for a dense Hessian")
    return columns


def _widest(work: Workspace) -> float:
    """The most columns whose Hessian is small, or not far larger than their data."""
    return np.clip(3 * work.data_size / work.problem.size, 300, DENSE_LIMIT)


class _Model:
    """A piece's subproblem, with the loss replaced by a quadratic about a point."""

    def __init__(
        self, compiled: Compiled, work: Workspace, piece: Piece, x: Array
    ) -> None:
        assert work.smooth_loss is not None
        self.compiled, self.work, self.x = compiled, work, x
        self._is_outside = not work.problem.is_feasible(x)
        self.loss, self.units = work.smooth_loss, compiled.units
        self.groups = work.problem.combined.groups
        self.terms = compiled.terms(work.problem, piece)

    def solve_on(self, columns: Array) -> Array:
        """Move x to the minimiser on these columns, and return them."""
        working = np.isin(np.arange(len(self.x)), _narrow(self.work, columns))
        for _ in range(_ITERATIONS):
            x, y = self.x, self._newton_point(self.x, working)
            if self.loss.is_quadratic or np.abs((y - x) / self.units).max() < _SETTLED:
                self.x, self._is_outside = y, False
                return columns
            self.x = y if self._is_outside else self._damped(x, y)
            self._is_outside = False
        raise Failure("its Newton steps did not settle")

    def gains(self, columns: Array) -> Array:
        """How far a gradient step moves each column outside the working set."""
        x, working = self.x, np.isin(np.arange(len(self.x)), columns)
        if working.all():
            return np.zeros(len(x))
        # Differences and overlaps pass prices along a chain, and admit few at a time.
        rest = atoms_in(self.work.problem.combined.blocks.g_rest)
        is_chained = any(atom.kinked for atom in rest)
        start = working | (len(x) <= _FEW or is_chained)
        y = self._minimiser(x, sp.eye_array(len(x)), start, _ROUNDS)
        move = np.abs(y / self.units) * ~working
        return np.fmax(move, self.groups.norms(move)) * ~working - _MOVES

    def choose(self, gains: Array, _: int) -> Array:
        """Entries that move alike, as fused or grouped ones do, enter together."""
        best = most_gainful(gains, len(nonzeros(self.x)))
        return nonzeros(gains >= 0.999 * gains[best].min(initial=np.inf))

    def _newton_point(self, x: Array, working: Array) -> Array:
        columns = nonzeros(working)
        H, units = self.work.hessian(x, columns, self.loss), self.units[columns]
        H *= np.outer(units, units) / self.compiled.size
        H[np.diag_indices_from(H)] += PROXIMAL
        spread = selector(columns, len(x))
        y = self._minimiser(x, spread.T @ sp.csr_array(H) @ spread, working)
        if np.abs((y - x) / self.units).max() > FAR:
            raise Failure("its step suggests that there is no minimum")
        return y

    def _damped(self, x: Array, y: Array) -> Array:
        """The first point, from y back towards x, that is lower than x."""
        ceiling = self._value(x)
        for _ in range(20):
            if self._value(y) < ceiling:
                return y
            y = (x + y) / 2
        raise Failure("its step does not lower the objective")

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
            raise Failure("its quadratic model was not solved")
        return answer.x
