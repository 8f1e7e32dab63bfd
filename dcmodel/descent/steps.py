"""One step: choosing pieces at a point, and solving their subproblems."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dcmodel.arrays import Array
from dcmodel.certify.multipliers import guess_multipliers
from dcmodel.certify.rates import Rates
from dcmodel.certify.unbounded import refuse_if_unbounded
from dcmodel.certify.verdict import certify
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.problem.problem import Problem
from dcmodel.results import Certificate
from dcmodel.solve.solver import Solver
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NEAR

_ALL_PIECES = 8  # with more ε-active pieces than this, draw some at random
_DRAWN = 2


class Step(NamedTuple):
    x: Array
    move: str
    pieces: ActivePieces | None = None
    trials: tuple[tuple[Piece, float], ...] = ()  # each piece tried, and its value

    @property
    def piece(self) -> Piece:
        """The one whose subproblem x solves."""
        return min(self.trials, key=lambda trial: trial[1])[0]


@dataclass
class Stepper:
    """With `plain` set this is classical DCA: one subgradient, and no way past ties.

    A search may put an auxiliary problem in `work`. `original` stays the user's.
    """

    work: Workspace
    original: Problem
    solver: Solver
    seed: tuple[int, ...]
    tolerance: float
    eps: float = 0.0
    plain: bool = False
    subproblems: int = 0  # solved so far
    patience: float = np.inf  # the count at which a search abandons its descent
    settled: list[float] = field(default_factory=list, init=False)  # at these values
    _last_near: ActivePieces | None = field(default=None, init=False)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def pieces(self, x: Array) -> ActivePieces:
        """A(x)."""
        near = self.near_pieces(x)
        return ActivePieces(self.work.problem, x) if near.has_ties else near

    def near_pieces(self, x: Array) -> ActivePieces:
        """A_ε(x)."""
        if self._last_near is None or self._last_near.x is not x:
            self._last_near = ActivePieces(self.work.problem, x, NEAR, self.eps)
        return self._last_near

    def leading(self, pieces: ActivePieces) -> Piece:
        """Among tied pieces, the one that best rewards moving down the gradient."""
        if self.plain:
            return pieces.critical()
        if not (pieces.has_ties and (rates := Rates(self.work, pieces)).has_slopes):
            return pieces.steepest()
        downhill = -np.nan_to_num(guess_multipliers(rates, pieces.untied()).gradient)
        downhill[np.where(downhill > 0, *rates.blocked)] = 0.0
        return pieces.steepest(downhill * self.work.problem.units)

    def some(self, pieces: ActivePieces) -> Iterable[Piece]:
        if pieces.count <= _ALL_PIECES:
            return pieces
        return [pieces.sample(self.rng) for _ in range(_DRAWN)]

    def best_step(self, tried: Iterable[Piece], move: str) -> Step | None:
        """The lowest of the solutions of these pieces' subproblems."""
        points = [(piece, self._solve(piece)) for piece in tried]
        trials = tuple(
            (p, np.inf if y is None else self.work.value(y)) for p, y in points
        )
        piece, best = points[int(np.argmin([value for _, value in trials]))]
        return None if best is None else Step(best, move, piece.source, trials)

    def step_from(self, anchor: Array) -> Step | None:
        """Solve the subproblem of a piece at any point, feasible or not."""
        problem = self.work.problem
        pieces = ActivePieces(problem, problem.region.clip(anchor))
        return self.best_step([pieces.steepest()], "search")

    def repeats(self, used: Piece | None, piece: Piece) -> bool:
        """Would the piece pose the subproblem that has just been solved?"""
        if used is None or (backend := self.solver.last) is None:
            return False
        if self.plain:
            pairs = zip(used.parts, piece.parts, strict=True)
            is_same = all(not abs(old.slope - new.slope).sum() for old, new in pairs)
            return is_same and self.work.can_polish
        old, new = (list(backend.inputs(self.work, each)) for each in (used, piece))
        return len(old) == len(new) and all(map(np.array_equal, old, new, strict=True))

    def certify(self, x: Array) -> Certificate:
        return certify(self.work, x, self.tolerance, self.solver)

    def _solve(self, piece: Piece) -> Array | None:
        self.subproblems += 1
        if (solution := self.solver.solve(self.work, piece, self.plain)) is None:
            return None
        if solution.ray is None:
            return solution.x
        for x in (piece.anchor, solution.x):
            refuse_if_unbounded(self.original, x, solution.ray)
        # An auxiliary problem without a minimum says nothing of the user's.
        return solution.x if self.work.problem is self.original else None
