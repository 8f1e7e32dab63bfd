"""The subproblem test, for atoms and cones that have no first-order rule."""

from functools import partial

import numpy as np

from dcmodel.certify.first_order import Evidence, each_piece
from dcmodel.certify.rates import Rates
from dcmodel.errors import UnboundedError
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.solve.cone import SOLVED
from dcmodel.solve.conic import Conic
from dcmodel.solve.workspace import Workspace

MAX_SUBPROBLEMS = 200
GAP_METHODS = "subproblems", "loss subproblem"


def gap_tolerance(tolerance: float) -> float:
    return tolerance / 10


def subproblem_test(rates: Rates, tolerance: float, conic: Conic) -> Evidence:
    """Does x solve (4) for every piece, to within a share of the objective's size?"""
    work, pieces, x = rates.work, rates.pieces, rates.x
    problem = work.problem
    test = partial(_solves, conic, gap_tolerance(tolerance))
    is_slack = problem.constraints and not rates.budgeted
    at_floor = problem.combined.nonneg and problem.combined.value(x) <= 0
    if is_slack or (at_floor and pieces.count > 1):
        loss_alone = work.on(problem.unpenalised())
        evidence = test(loss_alone, ActivePieces(loss_alone.problem, x).steepest())
        if evidence.passed:
            return evidence._replace(method="loss subproblem", covered=pieces.count)
        if is_slack:
            return evidence._replace(piece=pieces.steepest())
    return each_piece(pieces, partial(test, work), MAX_SUBPROBLEMS)


def _solves(conic: Conic, tolerance: float, work: Workspace, piece: Piece) -> Evidence:
    convex, x = (
        work.on(work.problem.linearised(piece.slope, piece.constant)),
        piece.anchor,
    )
    try:
        answer = conic.answer(convex, piece)
    except UnboundedError:
        answer = None
    if answer is None or answer.status not in SOLVED:
        return Evidence(False, "subproblems", np.inf, 0, piece)
    merit = convex.value(x)
    gain = merit - convex.value(answer.x)
    # An answer worse than x is as inaccurate as it is worse.
    residual = (abs(gain) + answer.error) / answer.size
    # One huge entry inflates the size, so the objective's own value counts too.
    if gain > min(tolerance * answer.size, 10 * answer.error + tolerance * abs(merit)):
        return Evidence(False, "subproblems", residual, 1, piece, answer.x - x)
    # A pass needs a solver error small beside the objective, unless that is about 0.
    resolved = answer.error <= 1e-4 * abs(merit) or abs(merit) <= 1e-12 * answer.size
    if residual <= tolerance and resolved:
        return Evidence(True, "subproblems", residual, 1)
    return Evidence(False, "subproblems", residual, 0, piece)
