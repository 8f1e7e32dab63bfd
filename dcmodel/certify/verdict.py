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
from dcmodel.problem.problem import Program
from dcmodel.results import Certificate, Verdict
from dcmodel.solve.solver import Solver

SEPARATION = "separation"
_SNAP = 1e-10  # in units: this near to zero or to a bound is rounding error
_UNCHANGED = 1e-9  # snapping may move the objective by this share of itself


def certify_given(program: Program, x: Array, tolerance: float) -> Certificate:
    """Certify a point from elsewhere, whose zeros and bounds hold only to rounding."""
    solver, tidy = Solver(), program.snapped(x, _SNAP)
    merit = program.merit(x)
    if tidy is not x:
        change = abs(program.merit(tidy) - merit)
        if not change > _UNCHANGED * abs(merit) + program.rounding(x):
            found = certify(program, ActivePieces(program, tidy), tolerance, solver)
            better = found.better
            if better is not None and program.objective(better) < program.objective(x):
                return replace(found, step=better - x)
            if found.verdict == Verdict.STATIONARY or not program.is_feasible(x):
                return found
    return certify(program, ActivePieces(program, x), tolerance, solver)


def certify(
    program: Program, pieces: ActivePieces, tolerance: float, solver: Solver
) -> Certificate:
    x = pieces.x

    def certificate(verdict: Verdict, evidence: Evidence, **more: Any) -> Certificate:
        is_gap = evidence.method in GAP_METHODS
        limit = gap_tolerance(tolerance) if is_gap else tolerance
        figures = evidence.residual, limit, evidence.method, pieces.count
        return Certificate(verdict, *figures, evidence.covered, program.layout, **more)

    def refuted(evidence: Evidence, better: Array | None = None) -> Certificate:
        if better is None and evidence.piece is not None:
            better = by_subproblem(program, evidence.piece, solver)
        if better is None and evidence.direction is not None:
            better = by_line_search(program, x, evidence.direction)
        if better is None:
            return certificate(Verdict.UNDECIDED, evidence)
        return certificate(Verdict.IMPROVABLE, evidence, better=better, step=better - x)

    if not program.is_feasible(x) or not np.isfinite(program.merit(x)):
        outside = Evidence(False, "feasibility", np.inf, 0)
        return certificate(Verdict.INFEASIBLE, outside)
    if (escape := escape_direction(program, x)) is not None:
        return refuted(Evidence(False, SEPARATION, np.nan, 0, direction=escape))
    if not np.isfinite(slope := pieces.tangent.gradient).all():
        inward = np.where(np.isinf(slope), np.sign(slope), 0.0)
        return refuted(Evidence(False, "infinite slope", np.inf, 0, direction=inward))

    rates = Rates(program, pieces)
    test = FirstOrder(rates, tolerance)
    evidence = test.evidence() if rates.has_slopes else None
    # First-order tests leave out the other cones, so there they may pass but not fail.
    if evidence is not None and not (evidence.passed or program.region.cones):
        return refuted(evidence)
    # No tolerance may hide a real gain, as it could where huge terms cancel.
    if evidence is not None and evidence.direction is not None:
        better = by_line_search(program, x, evidence.direction, share=tolerance)
        if better is None:
            better = by_valley(rates, tolerance)
        if better is not None:
            return refuted(evidence._replace(method="line search", covered=1), better)
    if evidence is None or not evidence.passed:
        evidence = subproblem_test(rates, tolerance, solver.conic)
    if not evidence.passed:
        return refuted(evidence)

    if program.beta is None:
        return certificate(Verdict.STATIONARY, evidence)
    if not rates.budgeted:
        slack = {"qualification": "slack", "multipliers": (0.0,)}
        return certificate(Verdict.STATIONARY, evidence, **slack)
    holds = qualification(program, pieces)
    if evidence.method == "subproblems" and holds is None:
        # A subproblem's feasible set shows all tangent directions only under one.
        return certificate(Verdict.UNDECIDED, evidence)
    least = () if evidence.method in GAP_METHODS else multipliers(test)
    return certificate(
        Verdict.STATIONARY, evidence, qualification=holds, multipliers=least
    )
