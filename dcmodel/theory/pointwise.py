"""Tests that are sharper than the paper's, because they look at the point itself.

Each finds a diagonal K with Z(w* + d) >= Z(w*) + ½dᵀ(H - K)d, and asks for K ≺ H.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dcmodel.arrays import Array
from dcmodel.problem.separable import Separable
from dcmodel.terms.custom import Custom
from dcmodel.terms.formulas import Chain
from dcmodel.terms.functions import Function, Power
from dcmodel.theory.curvature import Gram, HessianBound
from dcmodel.theory.facts import Facts
from dcmodel.theory.folds import concavities, has_rules
from dcmodel.theory.hessians import local_bound
from dcmodel.theory.minimisers import (
    GLOBAL,
    LOCAL,
    NEARBY,
    UNKNOWN,
    judged,
    on_shared_pieces,
)
from dcmodel.theory.report import Finding, Optimality
from dcmodel.tolerances import SECOND_ORDER

_LOCAL_LIMIT = 1 - 10 * SECOND_ORDER
_KINK = "the 2-norm has a kink at w*"


def findings(facts: Facts) -> list[Finding]:
    # ‖u‖ lies below its tangent at u* plus ‖u - u*‖² / 2‖u*‖.
    of_norm: Array | None = np.zeros(len(facts.x))
    if norm := facts.form.norm:
        length = np.linalg.norm(norm.scale * facts.x[norm.entries])
        own = norm.weight * norm.scale**2 / length
        of_norm = np.bincount(norm.entries, own, len(facts.x)) if length else None
    tests = matrix_curvature, pointwise_curvature, second_order
    return [test(facts, of_norm) for test in tests]


def _compared(
    facts: Facts, name: str, what: str, proves: Optimality, concavity: Array | str
) -> Finding:
    """Is K = γ diag(concavity) below H? A string says why no K is known."""
    hypothesis = f"λmax(H⁻¹γ diag({what})) < 1"
    if isinstance(concavity, str):
        return Finding(name, hypothesis, False, concavity)
    K = facts.problem.gamma * concavity
    ratio = facts.curvature.ratio(K)
    why = "it fails" if ratio < np.inf else "H is singular, or nearly so, where P bends"
    return judged(
        *(name, hypothesis, ratio < 1, proves, why, (ratio, 1)),
        assumed=facts.assumed and ratio > 0,
        growth=facts.curvature.modulus(K) if ratio < 1 else 0.0,
    )


def matrix_curvature(facts: Facts, of_norm: Array | None) -> Finding:
    """Proposition 3.1 with a constant for each entry, and M_γ evaluated at w*."""
    name, what, lipschitz = "Matrix curvature", "Lip∇h", facts.form.lipschitz
    if facts.form.norm:
        name, what = "Norm curvature", "Lip∇h + 2β/‖w*‖"
    compared = partial(_compared, facts, name, what, on_shared_pieces(facts))
    if of_norm is None:
        return compared(_KINK)
    return compared(UNKNOWN if lipschitz is None else lipschitz + of_norm)


def pointwise_curvature(facts: Facts, of_norm: Array | None) -> Finding:
    """Support each pᵢ at w*ᵢ by the flattest concave parabola with slope σᵢ."""
    form, tried = facts.form, []
    compared = partial(_compared, facts, "Pointwise curvature", "k", GLOBAL)
    if of_norm is None:
        return compared(_KINK)
    if form.other_lipschitz is None or not has_rules(form.q):
        return compared(UNKNOWN)
    if form.has_other_pieces:
        return compared("h has pieces that are not separable")
    for q in _minorants(facts):
        own = concavities(q, facts.x, facts.zero_slopes)
        tried.append(compared(own + of_norm + form.other_lipschitz))
        if tried[-1].holds:
            break
    if not tried:
        return compared("no cap separates the K largest entries from the rest")
    return min(tried, key=lambda finding: finding.left or 0.0)


def _minorants(facts: Facts) -> Iterator[Separable]:
    """Separable functions that lie below P and equal it near w*, but for a constant."""
    form, top = facts.form, facts.form.top
    if top is None:
        yield form.q
        return
    u = top.magnitudes(facts.x)
    last_in, first_out = np.sort(u)[[-top.k, -top.k - 1]]
    if not last_in > first_out:
        return
    caps = first_out + (last_in - first_out) * np.array([0.5, 0.25, 0.75, 0.1, 0.9])
    # The cap `even` gives the worst zero, and the worst of the top K, equal ratios.
    root = np.sqrt(facts.curvature.scale[top.entries]) / top.scale
    slopes = facts.zero_slopes[top.entries]
    worst = np.where((u == 0) & (slopes > 0), slopes / root, 0.0)
    even = (worst / top.scale).max() * (u * root)[u >= last_in].min() / (2 * top.weight)
    for cap in np.r_[even * np.array([1, 0.7, 1.4, 0.5, 2]), caps]:
        if first_out < cap < last_in and has_rules(q := form.capped_at(cap)):
            yield q


def second_order(facts: Facts, of_norm: Array | None) -> Finding:
    """A local minimiser, if H outweighs h'' on the entries that can move at no cost."""
    name = "Second order"
    hypothesis = f"λmax(H⁻¹γ∇²h) < {_LOCAL_LIMIT} near w*, on the free entries"
    problem, form, x, q = facts.problem, facts.form, facts.x, facts.form.q
    if of_norm is None:
        return Finding(name, hypothesis, False, _KINK)
    if form.other_lipschitz is None or any(map(_is_doubtful, q.formulas)):
        return Finding(name, hypothesis, False, UNKNOWN)
    curved_kinks = any(p.kinked and not p.straight for p in q.formulas)
    if curved_kinks and q.has_kink(x, SECOND_ORDER):
        return Finding(name, hypothesis, False, "h has a kink at w*")
    sides = (np.abs(x) * (1 + side * SECOND_ORDER) for side in (-1, 0, 1))
    own = np.max([-q.curvature(t) for t in sides], axis=0) * (q.xi > q.l1)
    gram = local_bound(problem, x, free := facts.free)
    if norm := form.norm:  # the 2-norm is flat along w*
        along = of_norm * x / np.linalg.norm(norm.scale * x[norm.entries]) ** 0.5
        gram += Gram.of_columns(along[:, None], np.array([problem.gamma / norm.weight]))
    bound = HessianBound.within(gram, problem.region, problem.units, facts.margin)
    ratio = bound.on(free).ratio(problem.gamma * (own + of_norm + form.other_lipschitz))
    holds, figures = ratio < _LOCAL_LIMIT, (ratio, _LOCAL_LIMIT)
    return judged(name, hypothesis, holds, LOCAL, sides=figures, says=NEARBY)


def _is_doubtful(f: Function) -> bool:
    """Is its curvature only sampled, or infinite somewhere?"""
    if isinstance(f, Chain):
        return any(map(_is_doubtful, f.stages))
    return isinstance(f, Custom) or (isinstance(f, Power) and 1 < f.p < 2)
