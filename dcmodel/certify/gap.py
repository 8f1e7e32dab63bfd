"""The subproblem test, for atoms and cones that have no first-order rule."""

from functools import partial

import numpy as np

from dcmodel.certify.first_order import Evidence, each_piece
from dcmodel.check.cones import Subproblem
from dcmodel.check.verifier import Verifier
from dcmodel.check.witness import LossMinimum, Optima
from dcmodel.pieces.active import Piece
from dcmodel.solve.interior import SOLVED, solve_form
from dcmodel.solve.models import split_off_custom
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import EXACT_PRICE, GAP_SHARE

MAX_SUBPROBLEMS = 200
GAP_METHODS = "subproblems", "loss subproblem"


def subproblem_test(work: Workspace, verifier: Verifier) -> Evidence:
    """Does x solve (4) for every piece, to within a share of the objective's size?"""
    problem, pieces = verifier.problem, verifier.pieces
    if split_off_custom(problem.convex, problem.size)[1] is not None:
        return Evidence("subproblems", np.inf, None, pieces.steepest())
    if (pieces.count > 1 or problem.constraints or not verifier.has_all_pieces) and (
        relaxed := verifier.relaxed
    ):
        evidence = _on_each_piece(work, relaxed, None)
        if evidence.witness is not None:
            witness = LossMinimum(evidence.witness)
            return evidence._replace(method="loss subproblem", witness=witness)
    if problem.is_piecewise_affine or not any(rows.any() for rows in pieces.binding):
        return _on_each_piece(work, verifier, None)
    for price in (EXACT_PRICE, 10 * EXACT_PRICE):
        if (evidence := _on_each_piece(work, verifier, price)).witness is not None:
            break
    return evidence


def _on_each_piece(
    work: Workspace, verifier: Verifier, price: float | None
) -> Evidence:
    def test(piece: Piece) -> Evidence:
        if not all(np.isfinite(part.rest.sum()) for part in piece.parts):
            return Evidence("subproblems", np.inf, None, piece)
        subproblem = Subproblem(verifier.problem, piece, price)
        status, solution = solve_form(work, subproblem.form)
        if status not in SOLVED:
            return Evidence("subproblems", np.inf, None, piece)
        gap = subproblem.gap(solution, limit := GAP_SHARE * verifier.tolerance)
        if gap.residual <= limit:
            return Evidence("subproblems", gap.residual, solution, covered=1)
        direction = gap.point - verifier.x if gap.is_lower else None
        return Evidence(
            "subproblems", gap.residual, None, piece, direction, gap.is_lower
        )

    joined = partial(Optima, price=price)
    return each_piece(verifier.pieces, test, joined, MAX_SUBPROBLEMS)
