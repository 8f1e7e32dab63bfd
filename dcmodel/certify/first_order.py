"""Looking for multipliers that cover every active piece, cheapest means first."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array, dense, nonzeros
from dcmodel.certify.branching import branch_and_bound
from dcmodel.certify.directional import Directional, Steepest
from dcmodel.certify.multipliers import guess_multipliers
from dcmodel.certify.rates import Rates
from dcmodel.certify.rays import extreme_rays
from dcmodel.check.conditions import Test
from dcmodel.check.verifier import Verifier
from dcmodel.check.witness import Bound, ForAll, ForEach, LossMinimum, Multipliers
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import MARGINAL, NOISE, ROUNDING

FEW_PIECES = 32  # up to here, listing beats branching
MAX_PIECES = 1000
_AXES = 5


class Evidence(NamedTuple):
    """What a test found: a witness of stationarity, or else a piece that is in doubt.

    Either may come with a direction that falls, if only within the tolerance.
    """

    method: str
    residual: float
    witness: Any = None
    piece: Piece | None = None
    direction: Array | None = None
    covered: Any = 0  # how many pieces were decided

    @property
    def refutes(self) -> bool:
        return self.witness is None and self.direction is not None


class FirstOrder:
    """The tests at the verifier's point. `evidence` runs them until one decides."""

    def __init__(self, work: Workspace, verifier: Verifier) -> None:
        self.verifier, self.tolerance = verifier, verifier.tolerance
        self.pieces, self.units = verifier.pieces, work.problem.units
        self.rates = Rates(work, self.pieces)

    @cached_property
    def directional(self) -> Directional:
        return Directional(self.rates)

    def evidence(self, duals: Multipliers | None = None) -> Evidence:
        """`duals` are a back end's, if it has just found this point."""
        rates, pieces = self.rates, self.pieces
        multipliers, box = self._box_test(None, duals)
        if box.residual <= self.tolerance:
            return Evidence(
                "box test", box.residual, ForAll(multipliers), None, self._hint(box)
            )
        descent = np.nan_to_num(box.descent) * self.units
        if rates.is_separable and descent.any():
            return self._worst_axis(box, descent)
        if pieces.has_ties and (rates.problem.gamma or rates.rests):
            return self._sufficient_tests() or self._complete_tests(descent)
        evidence = self.of_piece(pieces.steepest())  # which stands for them all
        if evidence.witness is None:
            return evidence
        return evidence._replace(witness=ForAll(evidence.witness))

    def _box_test(
        self, piece: Piece | None, duals: Multipliers | None = None
    ) -> tuple[Multipliers, Test]:
        if self.rates.is_separable:
            duals = Multipliers()
        elif duals is None or self.verifier.test(duals, piece).residual > MARGINAL:
            duals = guess_multipliers(self.rates, piece).multipliers or duals
        duals = duals or Multipliers()
        return duals, self.verifier.test(duals, piece)

    def _hint(self, box: Test) -> Array | None:
        """The direction of a test that passed, if it falls by more than rounding."""
        if box.residual <= ROUNDING:
            return None
        # A slope may be tiny beside terms that cancel, yet large beside their sum.
        share = ROUNDING if box.residual > MARGINAL else self.tolerance
        rates, value = box.descent * self.units, self.verifier.conditions.value
        return rates * self.units if np.abs(rates).max() > share * abs(value) else None

    def _worst_axis(self, box: Test, descent: Array) -> Evidence:
        """The refutation, where the box test is exact and has failed."""
        falling = nonzeros(descent)
        scales = self.verifier.conditions.scales.of_objective(falling)[falling]
        worst = falling[np.argmax(np.abs(box.descent[falling]) / scales)]
        axis = np.where(np.arange(len(descent)) == worst, descent, 0.0)
        return Evidence(
            "box test", box.residual, None, self.pieces.steepest(axis), axis, 1
        )

    def _sufficient_tests(self) -> Evidence | None:
        """Convex programs that cover all pieces at once; None if neither decides."""
        for method in ("slope ranges", "loss minimum"):
            test = self if method == "slope ranges" else self._relaxed()
            if test is None or (steepest := test.directional.solve(None)) is None:
                continue
            residual = test.verifier.test(steepest.multipliers).residual
            if residual <= self.tolerance:
                witness = ForAll(steepest.multipliers)
                return Evidence(
                    method, residual, witness if test is self else LossMinimum(witness)
                )
            # Its direction is a good guess at the worst piece.
            if (
                guess := self.of_piece(self.pieces.steepest(steepest.direction))
            ).refutes:
                return guess
        return None

    def _relaxed(self) -> FirstOrder | None:
        """The tests for the loss alone, if the penalty is at its least."""
        if (verifier := self.verifier.relaxed) is None:
            return None
        return FirstOrder(self.rates.work.on(verifier.problem), verifier)

    def loss_minimum(self) -> Evidence | None:
        """A witness that the loss and the penalty are both at their least, if any."""
        if (relaxed := self._relaxed()) is None or not relaxed.rates.has_slopes:
            return None
        if (evidence := relaxed.evidence()).witness is None:
            return None
        return evidence._replace(
            method="loss minimum", witness=LossMinimum(evidence.witness)
        )

    def _complete_tests(self, descent: Array) -> Evidence:
        """Tests that decide either way, within their budgets."""
        pieces = self.pieces
        if pieces.count <= FEW_PIECES:
            return each_piece(pieces, self.of_piece, ForEach, FEW_PIECES)
        for direction in self._guesses(descent):
            if (guess := self.of_piece(pieces.steepest(direction))).refutes:
                return guess
        for method, source, steepest in self._exact_tests():
            if steepest is not None and steepest.bound <= self.tolerance:
                return Evidence(method, steepest.bound, Bound(steepest.bound, source))
            if steepest is not None:
                piece = pieces.steepest(steepest.direction)
                return Evidence(
                    method, steepest.rate, None, piece, steepest.direction, 1
                )
        return each_piece(pieces, self.of_piece, ForEach, MAX_PIECES)

    def _guesses(self, descent: Array) -> Iterator[Array]:
        """Likely ways down. At a 2-norm's kink, only the axes may be feasible."""
        yield descent
        if self.rates.rests and self.pieces.count == np.inf:
            pull = -dense(self.rates.gradients[:1])[0] * self.units
            pull[np.where(pull > 0, *self.rates.blocked)] = 0.0
            for entry in np.argsort(-np.abs(pull))[:_AXES]:
                yield np.where(np.arange(len(pull)) == entry, pull, 0.0)

    def _exact_tests(self) -> Iterator[tuple[str, str, Steepest | None]]:
        bound = branch_and_bound(self.directional, self.tolerance)
        yield "branch and bound", "the bound that HiGHS reports", bound
        if self.pieces.count == np.inf:
            rays = extreme_rays(self.directional)
            yield "extreme rays", "an enumeration outside the verifier", rays

    def least_multipliers(self, piece: Piece, leeway: float) -> Multipliers:
        multipliers, box = self._box_test(piece)
        is_found = box.residual <= self.tolerance
        steepest = None if is_found else self.directional.solve(piece, leeway)
        return multipliers if steepest is None else steepest.multipliers

    def of_piece(self, piece: Piece) -> Evidence:
        """Its witness, if it has one, is the piece's multipliers."""
        multipliers, box = self._box_test(piece)
        if box.residual <= self.tolerance:
            return Evidence(
                "enumeration", box.residual, multipliers, None, self._hint(box), 1
            )
        if (steepest := self.directional.solve(piece)) is None:
            return Evidence("enumeration", np.inf, None, piece)
        residual = self.verifier.test(steepest.multipliers, piece).residual
        if residual <= self.tolerance:
            hint = steepest.direction if steepest.rate > NOISE else None
            return Evidence(
                "enumeration", residual, steepest.multipliers, None, hint, 1
            )
        if steepest.rate > self.tolerance / 2:
            return Evidence(
                "enumeration", steepest.rate, None, piece, steepest.direction, 1
            )
        return Evidence("enumeration", residual, None, piece)


def each_piece(
    pieces: ActivePieces,
    test: Callable[[Piece], Evidence],
    joined: Callable[[list[Any]], Any],
    limit: int,
) -> Evidence:
    """Test every piece, and join their witnesses.

    Past the limit, test a sample, which can only refute.
    """
    complete, rng = pieces.count <= limit, np.random.default_rng(0)
    tested = pieces if complete else (pieces.sample(rng) for _ in range(FEW_PIECES))
    found, covered = [], 0
    for piece in tested:
        found.append(evidence := test(piece))
        covered += evidence.covered
        if evidence.refutes:
            return evidence._replace(covered=covered)
    worst = max(
        found, key=lambda evidence: (evidence.witness is None, evidence.residual)
    )
    if complete and worst.witness is not None:
        return worst._replace(witness=joined([evidence.witness for evidence in found]))
    return worst._replace(witness=None, direction=None, covered=covered)
