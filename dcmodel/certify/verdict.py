"""From evidence to a verdict. `improvable` is earned only by a better feasible point."""

from dataclasses import replace
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.certify.escape import escape_direction
from dcmodel.certify.first_order import Evidence, FirstOrder
from dcmodel.certify.gap import gap_tolerance, subproblem_test
from dcmodel.certify.qualification import multipliers, qualification
from dcmodel.certify.rates import Rates
from dcmodel.errors import UnboundedError
from dcmodel.pieces.active import ActivePieces
from dcmodel.results import Certificate, Verdict
from dcmodel.structure.program import Program
from dcmodel.subproblems.solver import Solver

SEPARATION = "separation"


def certify_given(program: Program, x: Array, tolerance: float) -> Certificate:
    """Certify a point from elsewhere, whose zeros and bounds may hold only to rounding."""
    solver, tidy = Solver(), program.snapped(x, 1e-10)
    if tidy is not x:
        objective = program.objective(x)
        same = abs(program.merit(tidy) - program.merit(x)) <= 1e-9 * abs(
            program.merit(x)
        )
        found = certify(program, ActivePieces(program, tidy), tolerance, solver)
        if found.verdict == Verdict.STATIONARY and same:
            return found
        if found.better is not None and program.objective(found.better) < objective:
            return replace(found, step=found.better - x)
        if not program.is_feasible(x):
            return found
    return certify(program, ActivePieces(program, x), tolerance, solver)


def certify(
    program: Program, pieces: ActivePieces, tolerance: float, solver: Solver
) -> Certificate:
    x = pieces.x

    def certificate(verdict: Verdict, evidence: Evidence, **more: Any) -> Certificate:
        by_gap = evidence.method == "subproblems"
        return Certificate(
            verdict,
            evidence.residual,
            gap_tolerance(tolerance) if by_gap else tolerance,
            evidence.method,
            pieces.count,
            evidence.covered,
            program.layout,
            **more,
        )

    def refuted(evidence: Evidence, better: Array | None) -> Certificate:
        if better is None:
            return certificate(Verdict.UNDECIDED, evidence)
        return certificate(Verdict.IMPROVABLE, evidence, better=better, step=better - x)

    if not program.is_feasible(x) or not np.isfinite(program.merit(x)):
        return certificate(
            Verdict.INFEASIBLE, Evidence(False, "feasibility", np.inf, 0)
        )
    if (escape := escape_direction(program, x)) is not None:
        evidence = Evidence(False, SEPARATION, np.nan, 0)
        return refuted(evidence, _line_search(program, x, escape))

    rates = Rates(program, pieces)
    test = FirstOrder(rates, tolerance)
    evidence: Evidence | None = None
    if not np.isfinite(pieces.tangent.gradient).all():
        return refuted(
            Evidence(False, "infinite slope", np.inf, 0),
            _inward(program, pieces, solver),
        )
    if program.has_derivatives and (
        rates.is_plain or np.isfinite(rates.root_gradients).all()
    ):
        evidence = test.evidence()
    # First-order tests leave out the other cones, so they may pass but not fail.
    by_gap = evidence is None or (not evidence.passed and bool(program.region.cones))
    if evidence is None or by_gap:
        problem = (
            program if rates.budgeted or program.beta is None else program.unpenalised()
        )
        try:
            own = pieces if problem is program else ActivePieces(problem, x)
            evidence = subproblem_test(problem, own, tolerance, solver.conic)
        except UnboundedError:
            evidence = Evidence(False, "subproblems", np.inf, 0, pieces.steepest())
    if not evidence.passed:
        return refuted(evidence, _better_point(program, x, evidence, solver))
    if program.beta is None:
        return certificate(Verdict.STATIONARY, evidence)
    holds = qualification(program, pieces) if rates.budgeted else "slack"
    if by_gap and holds is None and evidence.method != "loss minimum":
        # A subproblem's feasible set shows all tangent directions only under one.
        return certificate(Verdict.UNDECIDED, evidence)
    found = () if by_gap else multipliers(test) if rates.budgeted else (0.0,)
    return certificate(
        Verdict.STATIONARY, evidence, qualification=holds, multipliers=found
    )


def _is_better(program: Program, x: Array, y: Array | None) -> bool:
    if y is None or not program.is_feasible(y):
        return False
    objective = program.objective(x)
    return program.objective(y) < objective - 4 * np.spacing(abs(objective))


def _better_point(
    program: Program, x: Array, evidence: Evidence, solver: Solver
) -> Array | None:
    piece = evidence.piece
    if piece is None:
        return None
    convex = program.linearised(piece.slope, piece.constant)
    try:
        y = solver.step(convex, piece)
    except UnboundedError:
        y = None
    if _is_better(program, x, y):
        return y
    return (
        None
        if evidence.direction is None
        else _line_search(program, x, evidence.direction)
    )


def _line_search(program: Program, x: Array, direction: Array) -> Array | None:
    length = np.abs(direction / np.maximum(program.units, np.abs(x))).max()
    for shrink in 0.25 ** np.arange(24) if length > 0 else ():
        y = program.region.clip(x + shrink / length * direction)
        # A gain that comes from the tolerance on the rows is no gain.
        if _is_better(program, x, y) and program.is_feasible(y, 1e-14):
            return y
    return None


def _inward(program: Program, pieces: ActivePieces, solver: Solver) -> Array | None:
    return _line_search(
        program,
        pieces.x,
        np.where(np.isinf(pieces.gradient), np.sign(pieces.gradient), 0.0),
    )
