"""When a d-stationary point is a minimiser: the paper's results, as corrected."""

from collections.abc import Iterator
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.point import Evaluation
from dcmodel.pieces.describe import listed
from dcmodel.problem.problem import Problem
from dcmodel.terms.formulas import CappedL1
from dcmodel.theory.facts import Facts
from dcmodel.theory.folds import RULES, has_rules
from dcmodel.theory.form import PenaltyForm
from dcmodel.theory.report import Finding, Optimality
from dcmodel.tolerances import MARGIN, ROUNDING

GLOBAL, LOCAL = Optimality.GLOBAL, Optimality.LOCAL
UNKNOWN = "the curvature of h is unknown, or only sampled"
NEARBY = "w* is a local minimiser"
CLAIMS = {
    GLOBAL: "w* is a global minimiser",
    LOCAL: f"{NEARBY}, and the best point of W_*",
}


def judged(
    name: str,
    hypothesis: str,
    holds: bool,
    proves: Optimality,
    otherwise: str = "it fails",
    sides: tuple[float, ...] = (),
    says: str | None = None,
    **more: Any,
) -> Finding:
    """A finding on optimality. It has `more` fields only if the hypothesis holds."""
    left, right = (float(side) + 0.0 for side in sides) if sides else (None, None)
    if not holds:
        return Finding(name, hypothesis, False, otherwise, left, right)
    conclusion = says or CLAIMS[proves]
    return Finding(name, hypothesis, True, conclusion, left, right, proves, **more)


def on_shared_pieces(facts: Facts) -> Optimality:
    """What minimising every active piece proves: W_* is W if h has only one."""
    return LOCAL if facts.form.has_pieces else GLOBAL


def convexity(facts: Facts) -> Finding:
    convex = not facts.problem.gamma or facts.problem.penalty.h.is_affine
    mu = facts.constants.strong_convexity
    return judged("Convexity", "h is affine or γ = 0", convex, GLOBAL, growth=mu)


def both_least(facts: Facts) -> Finding:
    """w* minimises ℓ and P separately, as with spare places under K-sparsity."""
    name, hypothesis = "Loss and penalty least", "w* minimises both P and ℓ on W"
    penalty, floor = facts.problem.penalty, facts.form.floor
    if floor is None:
        return Finding(name, hypothesis, False, "no lower bound on P is known")
    rounding = 10 * ROUNDING * Evaluation(facts.x).magnitude(penalty.declared)[0]
    if penalty.value(facts.x) > floor + rounding:
        return Finding(name, hypothesis, False, f"P(w*) is above {floor:g}")
    if not facts.minimises_loss:
        return Finding(name, hypothesis, False, "ℓ can be lowered")
    loss_alone = replace(facts, problem=facts.problem.unpenalised())  # P need not grow
    return judged(name, hypothesis, True, GLOBAL, growth=loss_alone.curvature.modulus())


def piecewise_affine(facts: Facts) -> Finding:
    holds = facts.form.is_piecewise_affine
    return judged("Proposition 2.1", "h is piecewise affine", holds, LOCAL)


def budget_equivalent(facts: Facts) -> Finding:
    beta = facts.problem.penalty.value(facts.x) + 0.0
    conclusion = f"w* is B-stationary under the budget P(w) <= {beta:.6g}"
    return Finding("Proposition 2.4(a)", "β = P(w*)", True, conclusion)


def convex_pieces(facts: Facts) -> Finding:
    name, hypothesis, c = "Proposition 3.1", "γ Lip∇h <= μ", facts.constants
    if c.h_lipschitz is None or c.beta:
        return Finding(name, hypothesis, False, "it needs β = 0" if c.beta else UNKNOWN)
    sides = facts.problem.gamma * c.h_lipschitz, c.strong_convexity
    return judged(
        name,
        hypothesis,
        sides[0] <= sides[1],
        on_shared_pieces(facts),
        sides=sides,
        assumed=facts.assumed and sides[0] > 0,
    )


def missing_for_gradient_bound(facts: Facts) -> str | None:
    """Why γ|∂P/∂wₖ| <= |∇ₖℓ(w*)| <= L‖w*‖ + G cannot be used at the nonzeros."""
    c = facts.constants
    if c.loss_lipschitz is None or c.gradient_at_zero is None:
        return "∇ℓ has no known Lipschitz constant"
    if not (c.xi_min and facts.problem.gamma):
        return "γg has no weighted l1 norm"
    if c.zeta is None:
        return "ζ is unknown"
    return None if facts.can_shrink else "assumption (B) fails"


def sparse_or_minimal(facts: Facts) -> Finding:
    """Theorem 3.2, with γ >= cG restored, at the c that makes (17) tightest."""
    name, hypothesis = "Theorem 3.2", "2(ζ + 1/c)/ξ_min < √‖w*‖₀"
    if missing := missing_for_gradient_bound(facts):
        return Finding(name, hypothesis, False, missing)
    norm, gamma = facts.form.norm, facts.problem.gamma
    if norm and len(norm.entries) < facts.problem.size:
        return Finding(name, hypothesis, False, "the 2-norm leaves out some entries")
    mu, L, G, xi, lipschitz, beta, zeta, _ = astuple(facts.constants)
    room = mu - gamma * lipschitz
    if room < 0 or (beta and not room):
        return Finding(name, hypothesis, False, "no c > 0 satisfies (16)")
    inverse_c = max(G / gamma, 2 * beta * L / room - zeta if beta else 0.0)
    sides = 2 * (zeta + inverse_c) / xi, facts.nonzeros**0.5
    return judged(
        name,
        hypothesis,
        (1 + MARGIN) * sides[0] < sides[1],
        on_shared_pieces(facts),
        "w* is on the sparse branch (17), which says nothing of optimality",
        sides,
        assumed=facts.assumed and bool(beta or lipschitz),
    )


def separable_theorem(facts: Facts) -> str | None:
    """The name of the theorem of section 6 that covers this penalty, if any."""
    form = facts.form
    if form.rest or not (form.q.folds and has_rules(form.q)):
        return None
    names = {RULES[type(fold.formula)].theorem for fold in form.q.folds}
    return names.pop() if len(names) == 1 else "Theorems 6.1-6.4"


def findings(facts: Facts) -> Iterator[Finding]:
    """The general results, then the special cases that have names of their own."""
    form = facts.form
    yield convexity(facts)
    yield both_least(facts)
    yield (affine := piecewise_affine(facts))
    yield (pieces := convex_pieces(facts))
    yield (dichotomy := sparse_or_minimal(facts))
    if facts.constants.h_lipschitz == 0:
        yield replace(dichotomy, name="Corollary 3.3")
    if form.is_k_sparsity:
        yield replace(affine, name="Theorem 5.1(a)")
    if form.is_max_of_linear:
        yield replace(affine, name="Theorem 5.1(a) for P_V")
    if form.is_alone and form.norm:
        yield replace(dichotomy, name="Theorem 5.2")
    if name := separable_theorem(facts):
        yield replace(pieces, name=name)


def restricted_set(problem: Problem, x: Array) -> str:
    """W_*, in words. Signs can be dropped where that leaves a convex function."""
    if problem.constraints and not problem.budget:
        return "the feasible points that share an active piece of every h with w*"
    form = PenaltyForm(problem.penalised(0.0))
    if form.top and form.is_k_sparsity:
        order = np.argsort(-form.top.magnitudes(x), kind="stable")[: form.top.k]
        top = listed(np.sort(form.top.entries[order]))
        return f"the feasible points whose {form.top.k} largest entries are {top}"
    if not form.rest and [type(fold.formula) for fold in form.q.folds] == [CappedL1]:
        capped = listed(np.flatnonzero(form.q.excess_gradient(x)))
        return f"the feasible points whose capped entries are {capped}"
    return "the feasible points that share an active piece of h with w*"
