"""Covering every active piece with first-order tests, cheapest first."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array
from dcmodel.certify.branching import branch_and_bound
from dcmodel.certify.directional import Directional, Slope
from dcmodel.certify.rates import BoxTest, Range, Rates
from dcmodel.certify.rays import extreme_rays
from dcmodel.pieces.active import ActivePieces, Piece

FEW_PIECES = 32  # up to here, listing beats branching
MAX_PIECES = 1000
_AXES = 5
_ROUNDING = 1e-13  # a direction that falls no faster than this is not worth a look


class Evidence(NamedTuple):
    """What a test showed. A failure names a piece, and perhaps a way down on it.

    A pass may name a direction too: one that falls, but within the tolerance.
    """

    passed: bool
    method: str
    residual: float
    covered: Any
    piece: Piece | None = None
    direction: Array | None = None

    @property
    def refutes(self) -> bool:
        return not self.passed and self.direction is not None


class FirstOrder:
    """The tests at one point; `evidence` runs them until one decides."""

    def __init__(self, rates: Rates, tolerance: float) -> None:
        self.rates, self.pieces, self.tolerance = rates, rates.pieces, tolerance

    @cached_property
    def directional(self) -> Directional:
        return Directional(self.rates)

    def evidence(self) -> Evidence:
        rates, pieces, work = self.rates, self.pieces, self.rates.work
        problem = work.problem
        box = rates.box_test(pieces.slope_range, self.tolerance)
        if box.residual <= self.tolerance:
            hint = box.descent * problem.units**2 if box.is_marginal else None
            return Evidence(True, "box test", box.residual, pieces.count, None, hint)
        descent = np.nan_to_num(box.descent) * problem.units
        if rates.is_separable:
            return self._worst_axis(box, descent)
        if pieces.tangent.ties and (problem.gamma or rates.budgeted):
            return self._sufficient_tests() or self._complete_tests(descent)
        evidence = self._piece(pieces.steepest())  # which stands for them all
        return evidence._replace(covered=pieces.count) if evidence.passed else evidence

    def _worst_axis(self, box: BoxTest, descent: Array) -> Evidence:
        """The refutation, where the box test is exact and has failed."""
        falling = np.flatnonzero(descent)
        residuals = np.abs(box.descent[falling]) / self.rates.scale(falling)
        worst = falling[np.argmax(residuals)]
        axis = np.where(np.arange(len(descent)) == worst, descent, 0.0)
        piece = self.pieces.steepest(axis)
        return Evidence(False, "box test", box.residual, 1, piece, axis)

    def _sufficient_tests(self) -> Evidence | None:
        """Convex programs that cover all pieces at once; None if neither decides."""
        pieces = self.pieces
        tests = {"slope ranges": self._ranges, "loss minimum": self._floor}
        for method, test in tests.items():
            slope = test()
            if slope is not None and slope.residual <= self.tolerance:
                return Evidence(True, method, slope.residual, pieces.count)
            if slope is not None:  # its direction is a good guess at the worst piece
                guess = self._piece(pieces.steepest(slope.direction))
                if guess.refutes:
                    return guess
        return None

    def _complete_tests(self, descent: Array) -> Evidence:
        """Tests that decide either way, within their budgets."""
        pieces = self.pieces
        if pieces.count <= FEW_PIECES:
            return each_piece(pieces, self._piece, FEW_PIECES)
        for direction in self._guesses(descent):
            if (guess := self._piece(pieces.steepest(direction))).refutes:
                return guess
        for method, slope in self._exact_tests():
            if slope is not None and slope.residual <= self.tolerance:
                return Evidence(True, method, slope.residual, pieces.count)
            if slope is not None:
                piece = pieces.steepest(slope.direction)
                return Evidence(False, method, slope.found, 1, piece, slope.direction)
        return each_piece(pieces, self._piece, MAX_PIECES)

    def _guesses(self, descent: Array) -> Iterator[Array]:
        """Likely ways down. At a 2-norm's kink, a budget may allow only the axes."""
        yield descent
        if self.rates.budgeted and self.pieces.tangent.is_round.any():
            pull = -self.rates.root_gradients[0] * self.rates.work.problem.units
            pull[np.where(pull > 0, *self.rates.blocked)] = 0.0
            for entry in np.argsort(-np.abs(pull))[:_AXES]:
                yield np.where(np.arange(len(pull)) == entry, pull, 0.0)

    def _ranges(self) -> Slope | None:
        return self.directional.test(self.pieces.slope_range)

    def _floor(self) -> Slope | None:
        """Where P is at its least, it is enough to minimise the loss on W."""
        work, x = self.rates.work, self.rates.x
        problem = work.problem
        if not problem.combined.nonneg or problem.combined.value(x) > 0:
            return None
        loss_alone = work.on(problem.unpenalised())
        return Directional(Rates(loss_alone, ActivePieces(loss_alone.problem, x))).test(
            None
        )

    def _exact_tests(self) -> Iterator[tuple[str, Slope | None]]:
        yield "branch and bound", branch_and_bound(self.directional, self.tolerance)
        if self.pieces.tangent.is_round.any():
            yield "extreme rays", extreme_rays(self.directional)

    def slope(self, piece: Piece, leeway: float = 0.0) -> Slope:
        slopes: Range = piece.slope, piece.slope
        box = self.rates.box_test(slopes, self.tolerance)
        if box.residual <= self.tolerance:
            return Slope(box.residual, 0.0, box.descent, box.multiplier)
        slope = self.directional.test(slopes, leeway)
        assert slope is not None  # one piece always gives a convex problem
        return slope

    def _piece(self, piece: Piece) -> Evidence:
        slope = self.slope(piece)
        if slope.residual <= self.tolerance:
            hint = slope.direction if slope.found > _ROUNDING else None
            return Evidence(True, "enumeration", slope.residual, 1, None, hint)
        if slope.found > self.tolerance / 2:
            found, direction = slope.found, slope.direction
            return Evidence(False, "enumeration", found, 1, piece, direction)
        return Evidence(False, "enumeration", slope.residual, 0, piece)


def each_piece(
    pieces: ActivePieces, test: Callable[[Piece], Evidence], limit: int
) -> Evidence:
    """Test every piece. Past the limit, test a sample, which can only refute."""
    complete, rng = pieces.count <= limit, np.random.default_rng(0)
    tested = pieces if complete else (pieces.sample(rng) for _ in range(FEW_PIECES))
    worst, covered = None, 0
    for piece in tested:
        evidence = test(piece)
        covered += evidence.covered
        if evidence.refutes:
            return evidence._replace(covered=covered)
        if worst is None or _severity(evidence) > _severity(worst):
            worst = evidence
    assert worst is not None
    passed = complete and worst.passed
    return worst._replace(passed=passed, covered=pieces.count if passed else covered)


def _severity(evidence: Evidence) -> tuple[bool, float]:
    return not evidence.passed, evidence.residual
