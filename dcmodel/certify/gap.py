"""The subproblem test, for atoms and cones that have no first-order rule."""

import numpy as np

from dcmodel.certify.first_order import Evidence, each_piece
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.structure.program import Program
from dcmodel.subproblems.conic import Conic

MAX_SUBPROBLEMS = 200


def gap_tolerance(tolerance: float) -> float:
    return tolerance / 10


def subproblem_test(
    program: Program, pieces: ActivePieces, tolerance: float, conic: Conic
) -> Evidence:
    """Does x solve (4) for every piece, to within a share of the objective's size?"""
    x, tolerance = pieces.x, gap_tolerance(tolerance)

    def test(problem: Program, piece: Piece) -> Evidence:
        convex = problem.linearised(piece.slope, piece.constant)
        answer = conic.solve(convex, piece)
        if answer.status not in ("solved", "inaccurate"):
            return Evidence(False, "subproblems", np.inf, 0, piece)
        gain = (convex.merit(x) - convex.merit(answer.x)) / answer.size
        # An answer worse than x is as inaccurate as it is worse.
        residual = abs(gain) + answer.error / answer.size
        if gain > tolerance:
            return Evidence(False, "subproblems", gain, 1, piece, answer.x - x)
        passed = residual <= tolerance
        return Evidence(
            passed, "subproblems", residual, int(passed), None if passed else piece
        )

    penalty = program.penalty
    if pieces.count > 1 and penalty.nonneg and penalty.value(x) <= 0:
        loss_alone = program.unpenalised()
        evidence = test(loss_alone, ActivePieces(loss_alone, x).steepest())
        if evidence.passed:
            return evidence._replace(method="loss minimum", covered=pieces.count)
    return each_piece(pieces, lambda piece: test(program, piece), MAX_SUBPROBLEMS)
