"""Try every result at a point, and keep the strongest conclusion."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dcmodel.arrays import Array
from dcmodel.certify.gap import GAP_METHODS
from dcmodel.problem.problem import Problem
from dcmodel.results import Bounds, Certificate, Verdict
from dcmodel.theory import constrained, minimisers, pointwise, sparsity
from dcmodel.theory.facts import Facts, certify
from dcmodel.theory.hessians import loss_bound
from dcmodel.theory.minimisers import CLAIMS, GLOBAL, LOCAL
from dcmodel.theory.report import Finding, Guarantees, Optimality
from dcmodel.tolerances import DISTINCT, GAP_MARGIN, GIVEN, MARGIN


def guarantees(
    problem: Problem, x: Array, hessian_bound: Any = None, proved: Bounds | None = None
) -> Guarantees:
    bound = loss_bound(problem, hessian_bound)
    x, certificate = _certified(problem, x)
    first = _stationarity(problem, certificate)
    if not first.holds:
        return Guarantees(
            Optimality.NONE, (first, *_branch_and_bound(proved)), certificate
        )
    margin = GAP_MARGIN if certificate.method in GAP_METHODS else MARGIN
    relaxed = constrained.lagrangian(problem)
    facts = Facts(relaxed, x, bound, hessian_bound is not None, margin)
    if problem.constraints:
        found = [*constrained.findings(problem, facts, certificate)]
    else:
        found = [*minimisers.findings(facts), *pointwise.findings(facts)]
        found += [minimisers.budget_equivalent(facts), *sparsity.findings(facts)]
    if (shear := problem.layout.shear) is not None:
        # A column was centred, so the user's variables move this much further than x.
        stretch = (1 + float((shear * shear).sum()) ** 0.5) ** 2
        found = [replace(f, growth=f.growth / stretch) for f in found]
    growth, local_growth = (
        max((f.growth for f in found if f.optimality == scope), default=0.0)
        for scope in (GLOBAL, LOCAL)
    )
    found = [first, *found, *_consequences(growth, local_growth, facts.assumed)]
    found += _branch_and_bound(proved)
    best = next(o for o in Optimality if any(f.optimality == o for f in found))
    proofs = [f for f in found if f.optimality == best]
    restricted = any(f.conclusion == CLAIMS[LOCAL] for f in proofs)
    return Guarantees(
        best,
        tuple(found),
        certificate,
        facts.constants,
        assumed=facts.assumed and (growth > 0 or all(f.assumed for f in proofs)),
        growth=growth,
        restricted_set=minimisers.restricted_set(problem, x) if restricted else None,
    )


def _certified(problem: Problem, x: Array) -> tuple[Array, Certificate]:
    """The theorems tell zeros from nonzeros, so prefer x with its zeros made exact."""
    tidy, value = problem.snapped(x, GIVEN), problem.value(x)
    if tidy is not x and abs(problem.value(tidy) - value) <= DISTINCT * abs(value):
        certificate = certify(problem, tidy)
        if certificate.verdict == Verdict.STATIONARY:
            return tidy, certificate
    return x, certify(problem, x)


def _stationarity(problem: Problem, certificate: Certificate) -> Finding:
    holds = certificate.verdict == Verdict.STATIONARY
    kind = "B-stationary" if problem.constraints else "d-stationary"
    refusal = f"the verdict is '{certificate.verdict}', so no theorem applies"
    return Finding(
        "Stationarity",
        "residual <= tolerance",
        holds,
        f"w* is {kind}" if holds else refusal,
        certificate.residual,
        certificate.tolerance,
        Optimality.STATIONARY if holds else None,
    )


def _branch_and_bound(proved: Bounds | None) -> Iterator[Finding]:
    if proved is not None:
        yield Finding(
            "Branch and bound",
            "gap <= the gap asked for",
            proved.is_closed,
            f"no feasible point has a better objective than {proved.bound:.10g}",
            proved.gap,
            proved.wanted_gap,
            GLOBAL if proved.is_closed else None,
        )


def _consequences(growth: float, local: float, assumed: bool) -> Iterator[Finding]:
    """With several pieces, (23) holds on W_* only, unless a global test passed."""
    where, delta = ("W", growth) if growth else ("W_*", local)
    conclusions = {
        "Uniqueness": f"no other point of {where} is as good as w*",
        "Error bound (23)": f"the objective rises by ½δ‖w - w*‖₂² or more, on {where}",
    }
    for name, conclusion in conclusions.items():
        yield Finding(
            name,
            "0 < δ = λmin(H - γK)",
            delta > 0,
            conclusion if delta else "no test leaves any curvature",
            0.0,
            delta,
            assumed=assumed and delta > 0,
        )
