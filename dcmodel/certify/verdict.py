"""From evidence to a verdict. Only a better feasible point earns `improvable`."""

from dataclasses import replace
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.certify.escape import escape_direction
from dcmodel.certify.first_order import Evidence, FirstOrder
from dcmodel.certify.gap import GAP_METHODS, gap_tolerance, subproblem_test
from dcmodel.certify.qualification import multipliers, qualification
from dcmodel.certify.rates import Rates
from dcmodel.certify.witness import by_line_search, by_subproblem, by_valley
from dcmodel.pieces.active import ActivePieces
from dcmodel.results import Certificate, Verdict
from dcmodel.solve.conic import Conic
from dcmodel.solve.solver import Solver
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NEAR

SEPARATION = "separation"
_SNAP = 1e-10  # in units: this near to zero or to a bound is rounding error
_UNCHANGED = 1e-9  # snapping may move the objective by this share of itself


def certify_given(work: Workspace, x: Array, tolerance: float) -> Certificate:
    """Certify a point from elsewhere, whose zeros and bounds hold only to rounding."""
    problem = work.problem
    solver, tidy = Solver(), problem.snapped(x, _SNAP)
    merit = work.value(x)
    if tidy is not x:
        change = abs(work.value(tidy) - merit)
        if not change > _UNCHANGED * abs(merit) + problem.rounding(x):
            found = certify(work, ActivePieces(problem, tidy), tolerance, solver)
            better = found.better
            if better is not None and problem.objective(better) < problem.objective(x):
                return replace(found, step=better - x)
            if found.verdict == Verdict.STATIONARY or not problem.is_feasible(x):
                return found
    return certify(work, ActivePieces(problem, x), tolerance, solver)


def certify(
    work: Workspace, pieces: ActivePieces, tolerance: float, solver: Solver
) -> Certificate:
    problem = work.problem
    x = pieces.x

    def certificate(verdict: Verdict, evidence: Evidence, **more: Any) -> Certificate:
        is_gap = evidence.method in GAP_METHODS
        limit = gap_tolerance(tolerance) if is_gap else tolerance
        figures = evidence.residual, limit, evidence.method, pieces.count
        return Certificate(verdict, *figures, evidence.covered, problem.layout, **more)

    def refuted(evidence: Evidence, better: Array | None = None) -> Certificate:
        if better is None and evidence.piece is not None:
            better = by_subproblem(work, evidence.piece, solver)
        if better is None and evidence.direction is not None:
            better = by_line_search(work, x, evidence.direction)
        if better is None:
            return certificate(Verdict.UNDECIDED, evidence)
        return certificate(Verdict.IMPROVABLE, evidence, better=better, step=better - x)

    if not problem.is_feasible(x) or not np.isfinite(work.value(x)):
        outside = Evidence(False, "feasibility", np.inf, 0)
        return certificate(Verdict.INFEASIBLE, outside)
    if (escape := escape_direction(work, x)) is not None:
        return refuted(Evidence(False, SEPARATION, np.nan, 0, direction=escape))
    if not np.isfinite(slope := pieces.tangent.gradient).all():
        inward = np.where(np.isinf(slope), np.sign(slope), 0.0)
        return refuted(Evidence(False, "infinite slope", np.inf, 0, direction=inward))

    if not problem.at(x).is_differentiable(problem.combined.h_rest, NEAR).all():
        return refuted(Evidence(False, "unlisted kink", np.inf, 0, pieces.steepest()))

    rates = Rates(work, pieces)
    test = FirstOrder(rates, tolerance)
    evidence = test.evidence() if rates.has_slopes else None
    # First-order tests leave out the other cones, so there they may pass but not fail.
    if evidence is not None and not (evidence.passed or problem.region.cones):
        return refuted(evidence)
    # No tolerance may hide a real gain, as it could where huge terms cancel.
    if evidence is not None and evidence.direction is not None:
        better = by_line_search(work, x, evidence.direction, share=tolerance)
        if better is None:
            better = by_valley(rates, tolerance)
        if better is not None:
            return refuted(evidence._replace(method="line search", covered=1), better)
    if evidence is None or not evidence.passed:
        evidence = subproblem_test(rates, tolerance, Conic())
    if not evidence.passed:
        return refuted(evidence)

    if not problem.constraints:
        return certificate(Verdict.STATIONARY, evidence)
    if not rates.budgeted:
        slack = {"qualification": "slack", "multipliers": (0.0,)}
        return certificate(Verdict.STATIONARY, evidence, **slack)
    holds = qualification(work, pieces)
    if evidence.method == "subproblems" and holds is None:
        # A subproblem's feasible set shows all tangent directions only under one.
        return certificate(Verdict.UNDECIDED, evidence)
    least = () if evidence.method in GAP_METHODS else multipliers(test)
    return certificate(
        Verdict.STATIONARY, evidence, qualification=holds, multipliers=least
    )
