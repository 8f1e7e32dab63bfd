"""Finding a witness, of stationarity or against it, and handing it to the verifier."""

from dataclasses import replace

import numpy as np

from dcmodel.arrays import Array
from dcmodel.certify.better import by_line_search, by_newton
from dcmodel.certify.escape import escape_direction
from dcmodel.certify.first_order import Evidence, FirstOrder
from dcmodel.certify.gap import GAP_METHODS, subproblem_test
from dcmodel.certify.qualification import qualified
from dcmodel.check.verifier import Verifier
from dcmodel.check.witness import Multipliers
from dcmodel.results import Certificate, Verdict
from dcmodel.solve.solver import Solver
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import FEASIBLE, GAP_SHARE, GIVEN

SEPARATION = "separation"


def certify_given(work: Workspace, x: Array, tolerance: float) -> Certificate:
    """Certify a point from elsewhere, whose zeros and bounds hold only to rounding."""
    problem, solver = work.problem, Solver()
    if (tidy := problem.snapped(x, GIVEN)) is not x:
        value = problem.value(x)
        change = abs(problem.value(tidy) - value)
        if not change > FEASIBLE * abs(value) + problem.rounding(x):
            found = certify(work, tidy, tolerance, solver)
            better = found.better
            if better is not None and problem.objective(better) < problem.objective(x):
                return replace(found, step=better - x)
            if found.verdict == Verdict.STATIONARY or not problem.is_feasible(x):
                return found
    return certify(work, x, tolerance, solver)


def certify(work: Workspace, x: Array, tolerance: float, solver: Solver) -> Certificate:
    verifier = Verifier(work.problem, x, tolerance)
    if not verifier.is_feasible:
        return verifier.refute(None, "feasibility", np.inf)
    test = FirstOrder(work, verifier)
    evidence, better = _evidence(test, solver.duals_at(work, x)), None
    if evidence.witness is not None and evidence.direction is not None:
        # No tolerance may hide a real gain, as it could where huge terms cancel.
        better = by_line_search(work, verifier, evidence.direction, share=tolerance)
        if better is None:
            better = by_newton(test.rates, verifier, tolerance)
        if better is not None:
            return verifier.refute(better, "line search", evidence.residual, 1)
    if evidence.witness is not None:
        certificate = verifier.verify(evidence.witness, evidence.method)
        if certificate.verdict == Verdict.STATIONARY and work.problem.constraints:
            return qualified(certificate, test)
        return certificate

    if evidence.piece is not None:
        better = solver.step(work, evidence.piece, convexify=True)
        better = better if better is not None and verifier.is_better(better) else None
    if better is None and evidence.direction is not None:
        better = by_line_search(work, verifier, evidence.direction)
    limit = GAP_SHARE * tolerance if evidence.method in GAP_METHODS else tolerance
    figures = evidence.method, evidence.residual, int(evidence.covered), limit
    return verifier.refute(better, *figures)


def _evidence(test: FirstOrder, duals: Multipliers | None) -> Evidence:
    work, verifier = test.rates.work, test.verifier
    if (escape := escape_direction(work, verifier.pieces.point)) is not None:
        return Evidence(SEPARATION, np.nan, direction=escape)
    slope = verifier.pieces.parts[0].tangent.gradient
    if work.problem.gamma and not np.isfinite(slope).all():
        inward = np.where(np.isinf(slope), np.sign(slope), 0.0)
        return Evidence("infinite slope", np.inf, direction=inward)
    if not verifier.has_all_pieces:  # as at a repeated eigenvalue
        return test.loss_minimum() or subproblem_test(work, verifier)
    if not test.rates.has_slopes:
        if (inward := verifier.infinite_descent).any():
            piece = verifier.pieces.steepest(inward)
            return Evidence("infinite slope", np.inf, None, piece, inward)
        return test.loss_minimum() or subproblem_test(work, verifier)
    evidence = test.evidence(duals)
    # First-order tests leave out the other cones, so there they may pass but not fail.
    # A row with no derivative binds only to a solver's accuracy, so it is left out too.
    is_complete = work.problem.has_derivatives and not work.problem.region.cones
    if evidence.witness is not None or is_complete:
        return evidence
    direction, share = evidence.direction, verifier.tolerance
    if (
        direction is not None
        and by_line_search(work, verifier, direction, share) is not None
    ):
        return evidence._replace(method="line search")
    return subproblem_test(work, verifier)
