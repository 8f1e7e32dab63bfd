"""The one outer loop: proximal steps over ε-active pieces, then the certificate.

The method is Pang, Razaviyayn and Alvarado's. Most iterations need one piece, so the
others are tried, and the certifier is asked, only when that one makes no progress.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.certify.escape import end_of_escape
from dcmodel.certify.rates import Rates
from dcmodel.certify.verdict import SEPARATION, certify
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.results import Certificate, Status, Verdict
from dcmodel.solve.polish import polish
from dcmodel.solve.solver import Solver
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NEAR

_ALL_PIECES = 8  # with more ε-active pieces than this, draw some at random
_DRAWN = 2
_PROGRESS = 1e-12
# The share by which the objective may rise in a first step, and in later ones.
_SHARPENING, _ROUNDING = 1e-9, 1e-13
_SMALL_STEPS = 10  # from certificates, before the descent is called stalled
_RUNAWAY = 1e20  # in natural units


class Step(NamedTuple):
    x: Array
    move: str
    pieces: ActivePieces | None = None
    trials: tuple[tuple[Piece, float], ...] = ()


class Ending(NamedTuple):
    status: Status
    certificate: Certificate


@dataclass
class Descent:
    """With `plain` set this is classical DCA: one subgradient, and no way past ties."""

    work: Workspace
    solver: Solver
    seed: tuple[int, ...]
    tolerance: float
    eps: float = 0.0
    plain: bool = False
    subproblems: int = 0  # solved so far
    patience: float = np.inf  # the count at which a search abandons its descent
    settled: list[float] = field(default_factory=list, init=False)  # at these merits
    _last_near: ActivePieces | None = field(default=None, init=False)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def run(self, x: Array) -> Iterator[Step | Ending]:
        """Yield each step from a feasible x, and last of all how the descent ended."""
        small_steps, sharpened, allowance = 0, False, _SHARPENING
        while True:
            steps = self.steps(x, thorough=not self.plain, allowance=allowance)
            for step in () if sharpened else steps:
                x = step.x
                yield step
            certificate = self.certify(x)
            # A polish that keeps failing may be closing a gap that belongs open.
            strict = small_steps % 4 == 2
            onward = self._way_on(x, certificate, not sharpened, strict)
            if isinstance(onward, Status):
                yield Ending(onward, certificate)
                return
            if self.plain or small_steps == _SMALL_STEPS:
                yield Ending(Status.STALLED, certificate)
                return
            small_steps += not self._gains(x, onward.x)
            x, sharpened = onward.x, onward.move == "polish"
            allowance = _ROUNDING  # or the next step could undo a small gain, for ever
            yield onward

    def _way_on(
        self, x: Array, certificate: Certificate, sharpen: bool, strict: bool
    ) -> Step | Status:
        """The step that the certificate points to, or the reason to stop."""
        work, better = self.work, certificate.better
        if certificate.verdict == Verdict.STATIONARY:
            return Status.CONVERGED
        if certificate.method == SEPARATION:
            edge = end_of_escape(work, x)
            return Status.DIVERGING if edge is None else Step(edge, "escape")
        if self._has_run_away(x):
            return Status.DIVERGING
        # What is left may be rounding error in the ties, which no step removes.
        stuck = better is None or not self._gains(x, better)
        base = better if strict and better is not None else x
        if stuck and sharpen and (sharper := polish(work, base, strict)) is not x:
            return Step(sharper, "polish")
        return Status.STALLED if better is None else Step(better, "certificate")

    def steps(
        self,
        x: Array,
        thorough: bool = False,
        used: Piece | None = None,
        allowance: float = _SHARPENING,
    ) -> Iterator[Step]:
        """Steps until none makes progress. `thorough` tries all the ε-active pieces.

        `used` is the piece whose subproblem x solves, if there is one.
        """
        work = self.work
        while not self._has_run_away(x):
            near, exact, merit = self._near(x), self.pieces(x), work.value(x)
            leading = exact.critical() if self.plain else self._leading(exact)
            step = None
            if used is None or not self._repeats(used, leading):
                step = self._best(exact, [leading], "step")
            progress = step is not None and self._gains(x, step.x)
            if not progress and thorough and near.tangent.ties:
                wider = self._best(near, self._some(near), "near piece")
                if wider is not None and self._gains(x, wider.x):
                    step, progress = wider, True
            # The safeguard. A step that only sharpens x may cost a rounding error.
            if step is None:
                return
            rise = work.value(step.x) - merit - allowance * abs(merit)
            if rise > 0 and rise > work.problem.rounding(x):
                return
            if progress or not np.array_equal(step.x, x):
                yield step
            if not progress:
                return
            x, used = step.x, min(step.trials, key=lambda trial: trial[1])[0]
            allowance = _ROUNDING

    def step_from(self, anchor: Array) -> Step | None:
        """Solve the subproblem of a piece at any point, feasible or not."""
        pieces = ActivePieces(self.work.problem, self.work.problem.region.clip(anchor))
        return self._best(pieces, [pieces.steepest()], "search")

    def certify(self, x: Array) -> Certificate:
        return certify(self.work, self.pieces(x), self.tolerance, self.solver)

    def pieces(self, x: Array) -> ActivePieces:
        near = self._near(x)
        return ActivePieces(self.work.problem, x) if near.tangent.ties else near

    def _near(self, x: Array) -> ActivePieces:
        if self._last_near is None or self._last_near.x is not x:
            self._last_near = ActivePieces(self.work.problem, x, NEAR, self.eps)
        return self._last_near

    def _leading(self, pieces: ActivePieces) -> Piece:
        """Among tied pieces, the one that best rewards moving down the gradient."""
        if not (pieces.tangent.ties and self.work.problem.has_derivatives):
            return pieces.steepest()
        rates = Rates(self.work, pieces)
        downhill = -np.nan_to_num(rates.axes((pieces.gradient,) * 2).gradient)
        downhill[np.where(downhill > 0, *rates.blocked)] = 0.0
        return pieces.steepest(downhill * self.work.problem.units)

    def _some(self, pieces: ActivePieces) -> Iterable[Piece]:
        if pieces.count <= _ALL_PIECES:
            return pieces
        return [pieces.sample(self.rng) for _ in range(_DRAWN)]

    def _best(
        self, pieces: ActivePieces, tried: Iterable[Piece], move: str
    ) -> Step | None:
        work, best, least, trials = self.work, None, np.inf, []
        for piece in tried:
            self.subproblems += 1
            subproblem, y = work, None
            if self.plain:
                subproblem = work.on(
                    work.problem.linearised(piece.slope, piece.constant)
                )
            if np.isfinite(piece.rest).all():
                y = self.solver.step(subproblem, piece)
            trials.append((piece, np.inf if y is None else work.value(y)))
            if trials[-1][1] < least:
                best, least = y, trials[-1][1]
        return None if best is None else Step(best, move, pieces, tuple(trials))

    def _repeats(self, used: Piece, piece: Piece) -> bool:
        """Would the piece pose the subproblem that has just been solved?"""
        if (backend := self.solver.last) is None:
            return False
        if self.plain:
            return self.work.can_polish and np.array_equal(used.slope, piece.slope)
        old, new = (list(backend.inputs(self.work, each)) for each in (used, piece))
        return len(old) == len(new) and all(map(np.array_equal, old, new, strict=True))

    def _gains(self, x: Array, y: Array) -> bool:
        before = self.work.value(x)
        return self.work.value(y) < before - _PROGRESS * abs(before)

    def _has_run_away(self, x: Array) -> bool:
        support = support_of(x)
        return bool(
            (np.abs(x[support]) > _RUNAWAY * self.work.problem.units[support]).any()
        )
