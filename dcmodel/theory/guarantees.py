"""Try every result at a point, and keep the strongest conclusion."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.certify.verdict import certify_given
from dcmodel.problem.problem import Problem
from dcmodel.results import Certificate, Verdict
from dcmodel.solve.workspace import Workspace
from dcmodel.theory import minimisers, pointwise, sparsity
from dcmodel.theory.conditioning import hides_descent
from dcmodel.theory.curvature import GAP_MARGIN, MARGIN
from dcmodel.theory.facts import Facts
from dcmodel.theory.hessians import loss_bound
from dcmodel.theory.minimisers import CLAIMS, GLOBAL, LOCAL, judged
from dcmodel.theory.report import Finding, Guarantees, Optimality
from dcmodel.tolerances import TIE

# Each growth δ that is proved: on W if global, or else on W_*.
Growths = list[tuple[Optimality | None, float]]
Proofs = tuple[list[Finding], Growths]


def guarantees(
    problem: Problem, x: Array, tolerance: float, hessian_bound: Any = None
) -> Guarantees:
    bound = loss_bound(problem, hessian_bound)
    x, certificate = _certified(problem, x, tolerance)
    first = _stationarity(problem, certificate)
    if not first.holds:
        return Guarantees(Optimality.NONE, (first,), certificate)
    margin = GAP_MARGIN if certificate.method == "subproblems" else MARGIN
    facts = Facts(problem, x, tolerance, bound, hessian_bound is not None, margin)
    if not problem.constraints:
        found, growths = _penalised(facts)
        found += [minimisers.budget_equivalent(facts), *sparsity.findings(facts)]
    else:
        found, growths = _constrained(facts, certificate)
    growth, near = (
        max((delta for scope, delta in growths if scope == wanted), default=0.0)
        for wanted in (GLOBAL, LOCAL)
    )
    claimed = any(finding.optimality == GLOBAL for finding in found)
    if claimed and not growth and hides_descent(facts):
        why = "a Newton step finds a better point, so no theorem is applied"
        refuted = Finding("Conditioning", "the tolerance hides no descent", False, why)
        return Guarantees(
            Optimality.STATIONARY, (first, refuted), certificate, facts.constants
        )
    found = [first, *found, *_consequences(growth, near, facts.assumed)]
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
        restricted_set=minimisers.restricted_set(facts) if restricted else None,
    )


def _certified(
    problem: Problem, x: Array, tolerance: float
) -> tuple[Array, Certificate]:
    """The certificate, and the point that it is for: x, perhaps with exact zeros."""
    certificate = certify_given(Workspace(problem), x, tolerance)
    tidy, merit = problem.snapped(x, TIE), problem.value(x)
    if (
        tidy is not x
        and certificate.verdict == Verdict.STATIONARY
        and abs(problem.value(tidy) - merit) <= 1e-9 * abs(merit)
        and certify_given(Workspace(problem), tidy, tolerance).verdict
        == Verdict.STATIONARY
    ):
        return tidy, certificate
    return x, certificate


def _stationarity(problem: Problem, certificate: Certificate) -> Finding:
    holds = certificate.verdict == Verdict.STATIONARY
    kind = "d-stationary" if not problem.constraints else "B-stationary"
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


def _penalised(facts: Facts) -> Proofs:
    bounds = pointwise.matrix_curvature(facts), pointwise.pointwise_curvature(facts)
    found = [
        *minimisers.findings(facts),
        *(bound.finding for bound in bounds),
        pointwise.second_order(facts),
    ]
    growths: Growths = [
        (finding.optimality, facts.curvature.modulus(bend))
        for finding, bend in bounds
        if finding.holds and bend is not None
    ]
    holding = {finding.name for finding in found if finding.holds}
    if "Convexity" in holding:
        growths.append((GLOBAL, facts.constants.strong_convexity))
    if "Loss and penalty least" in holding:  # then only the loss is known to grow
        alone = replace(facts, problem=facts.problem.unpenalised())
        growths.append((GLOBAL, alone.curvature.modulus()))
    return found, growths


def _constrained(facts: Facts, certificate: Certificate) -> Proofs:
    """Problem (3). Its γ is 0, so `facts.curvature` is that of the loss alone."""
    problem, qualification = facts.problem, certificate.qualification
    sides = (
        problem.combined.value(facts.x) + 0.0,
        float(problem.constraints[0].beta or 0.0),
    )
    slack, affine = qualification == "slack", facts.form.is_piecewise_affine
    local = judged(
        "Proposition 2.5",
        "h is piecewise affine, under a constraint qualification",
        affine and qualification is not None,
        LOCAL,
        "no qualification is established" if affine else "h is not known to be",
    )
    found = [
        minimisers.convexity(facts),
        judged("Proposition 2.2", "P(w*) < β", slack, GLOBAL, "P(w*) = β", sides),
        judged("Loss least", "w* minimises ℓ on W", facts.minimises_loss, GLOBAL),
        replace(local, conclusion="w* is a local minimiser") if local.holds else local,
    ]
    growths: Growths = [
        (f.optimality, facts.constants.strong_convexity)
        for f in found
        if f.optimality == GLOBAL
    ]
    if slack:
        return found, growths
    name, hypothesis = "Multiplier", "P(w*) = β, and w* is d-stationary for ℓ + γP"
    for gamma in _multipliers(facts, certificate):
        if facts.is_stationary_for(penalised := problem.penalised(gamma)):
            more, more_growths = _penalised(replace(facts, problem=penalised))
            link = f"at γ = {gamma:.6g}; a minimiser of ℓ + γP then solves (3) too"
            found.append(Finding(name, hypothesis, True, link))
            found += [replace(f, name=f"{f.name} at γ") for f in more]
            return found, growths + more_growths
    return [*found, Finding(name, hypothesis, False, "no such γ was found")], growths


def _multipliers(facts: Facts, certificate: Certificate) -> Iterator[float]:
    """Values of γ to try. On the feasible set ℓ >= ℓ + γ(P - β), for any of them."""
    rates = facts.rates
    tries = [max(certificate.multipliers, default=0.0)]
    if facts.problem.has_derivatives:
        tries.insert(0, rates.axes(rates.pieces.slope_range).multiplier)
    # Where P is least, any larger γ serves too, and gives the sharper bound.
    factor = 1e3 if facts.problem.constraints[0].beta == facts.form.floor else 1.0
    return (float(factor * gamma) for gamma in tries if 0 < gamma < np.inf)


def _consequences(growth: float, restricted: float, assumed: bool) -> Iterator[Finding]:
    """With several pieces, (23) holds on W_* only, unless a global test passed."""
    where, delta = ("W", growth) if growth else ("W_*", restricted)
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
