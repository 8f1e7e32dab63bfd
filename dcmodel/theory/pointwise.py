"""Tests that are sharper than the paper's, because they look at the point itself.

Each finds a diagonal K with Z(w* + d) >= Z(w*) + ½dᵀ(H - K)d, and asks for K ≺ H.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dcmodel.arrays import Array
from dcmodel.problem.separable import Separable
from dcmodel.terms.custom import Custom
from dcmodel.terms.formulas import Chain
from dcmodel.terms.functions import Function, Power
from dcmodel.theory.curvature import Curvature, Gram
from dcmodel.theory.facts import Facts
from dcmodel.theory.folds import bends, has_rules
from dcmodel.theory.minimisers import (
    CLAIMS,
    GLOBAL,
    LOCAL,
    UNKNOWN,
    judged,
    on_shared_pieces,
)
from dcmodel.theory.report import Finding

_NEAR = 1e-3  # knots and kinks within this relative distance count as met
# Near an inflection, a residual r moves the curvature by about √r.
_LOCAL_LIMIT = 0.99


class Bound(NamedTuple):
    """A finding, and the K behind it if one was found."""

    finding: Finding
    bend: Array | None = None


def _compared(facts: Facts, name: str, what: str, bend: Array | str) -> Bound:
    hypothesis = f"λmax(H⁻¹γ diag({what})) < 1"
    if isinstance(bend, str):
        return Bound(Finding(name, hypothesis, False, bend))
    bend = facts.problem.gamma * bend
    load = facts.curvature.load(bend)
    why = "it fails" if load < np.inf else "H is singular, or nearly so, where P bends"
    assumed = facts.assumed and load > 0
    return Bound(
        judged(name, hypothesis, load < 1, GLOBAL, why, (load, 1), assumed), bend
    )


def _norm_bend(facts: Facts) -> Array | str:
    """‖u‖ lies below its tangent at u* plus ‖u - u*‖² / 2‖u*‖."""
    bend = np.zeros(len(facts.x))
    if norm := facts.form.norm:
        if not (length := np.linalg.norm(norm.scale * facts.x[norm.entries])):
            return "the 2-norm has a kink at w*"
        bend[norm.entries] = norm.weight * norm.scale**2 / length
    return bend


def matrix_curvature(facts: Facts) -> Bound:
    """Proposition 3.1 with a constant for each entry, and M_γ evaluated at w*."""
    form, bend = facts.form, _norm_bend(facts)
    if not isinstance(bend, str):
        bend = UNKNOWN if form.lipschitz is None else bend + form.lipschitz
    if form.norm:
        bound = _compared(facts, "Norm curvature", "Lip∇h + 2β/‖w*‖", bend)
    else:
        bound = _compared(facts, "Matrix curvature", "Lip∇h", bend)
    found = bound.finding
    if found.holds and on_shared_pieces(facts) == LOCAL:
        found = replace(found, optimality=LOCAL, conclusion=CLAIMS[LOCAL])
    return Bound(found, bound.bend)


def pointwise_curvature(facts: Facts) -> Bound:
    """Support each pᵢ at w*ᵢ by the flattest concave parabola with slope σᵢ."""
    form, rest = facts.form, _norm_bend(facts)

    def compared(bend: Array | str) -> Bound:
        return _compared(facts, "Pointwise curvature", "k", bend)

    if isinstance(rest, str):
        return compared(rest)
    if form.other_lipschitz is None or not has_rules(form.q):
        return compared(UNKNOWN)
    if form.has_other_pieces:
        return compared("h has pieces that are not separable")
    pull, tried = _pull(facts), []
    for q in _minorants(facts, pull):
        tried.append(compared(bends(q, facts.x, pull) + rest + form.other_lipschitz))
        if tried[-1].finding.holds:
            break
    if not tried:
        return compared("no cap separates the K largest entries from the rest")
    return min(tried, key=lambda bound: bound.finding.left or 0.0)


def _pull(facts: Facts) -> Array:
    """|σᵢ| at each zero, for a σ with -∇ℓ - γσ normal to W.

    Stationarity says that such a σ exists, so where it is not found ξ bounds it.
    """
    form, gradient, gamma = facts.form, facts.gradient, facts.problem.gamma
    if gradient is None or not gamma or facts.rates.pieces.count != 1:
        return form.q.xi
    # At a zero the folds and the top-K sum add nothing to h's slope; other terms may.
    sigma = facts.rates.pieces.gradient - gradient / gamma
    cannot_rise, cannot_fall = facts.rates.blocked
    return np.maximum(np.where(cannot_rise, 0, sigma), np.where(cannot_fall, 0, -sigma))


def _minorants(facts: Facts, pull: Array) -> Iterator[Separable]:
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
    # This cap loads H equally at the worst zero and at the worst of the top K.
    root = np.sqrt(facts.curvature.scale[top.entries]) / top.scale
    worst = np.where((u == 0) & (pull[top.entries] > 0), pull[top.entries] / root, 0.0)
    even = (worst / top.scale).max() * (u * root)[u >= last_in].min() / (2 * top.weight)
    for cap in np.r_[even * np.array([1, 0.7, 1.4, 0.5, 2]), caps]:
        if first_out < cap < last_in and has_rules(q := form.capped_at(cap)):
            yield q


def second_order(facts: Facts) -> Finding:
    """A local minimiser, if H outweighs h'' on the entries that can move at no cost."""
    name = "Second order"
    hypothesis = f"λmax(H⁻¹γ∇²h) < {_LOCAL_LIMIT} near w*, on the free entries"
    problem, form, x, q = facts.problem, facts.form, facts.x, facts.form.q
    rest = _norm_bend(facts)
    if isinstance(rest, str):
        return Finding(name, hypothesis, False, rest)
    if form.other_lipschitz is None or any(_is_doubtful(f.formula) for f in q.folds):
        return Finding(name, hypothesis, False, UNKNOWN)
    if any(f.formula.kinked and not f.formula.straight for f in q.folds) and (
        q.has_kink(x, _NEAR)
    ):
        return Finding(name, hypothesis, False, "h has a kink at w*")
    sides = (np.abs(x) * (1 + shift) for shift in (-_NEAR, 0, _NEAR))
    own = np.max([-q.curvature(t) for t in sides], axis=0) * (q.xi > q.l1)
    gram = facts.local_gram
    if norm := form.norm:  # the 2-norm is flat along w*
        along = rest * x / np.linalg.norm(norm.scale * x[norm.entries]) ** 0.5
        gram += Gram.of_columns(along[:, None], np.array([problem.gamma / norm.weight]))
    curvature = Curvature.within(gram, problem.region, problem.units, facts.margin)
    bend = problem.gamma * (own + rest + form.other_lipschitz)
    load = curvature.on(_free(facts)).load(bend)
    found = judged(
        name, hypothesis, load < _LOCAL_LIMIT, LOCAL, sides=(load, _LOCAL_LIMIT)
    )
    if found.holds:
        return replace(found, conclusion="w* is a local minimiser")
    return found


def _is_doubtful(f: Function) -> bool:
    """Is its curvature only sampled, or infinite somewhere?"""
    if isinstance(f, Chain):
        return any(map(_is_doubtful, f.stages))
    return isinstance(f, Custom) or (isinstance(f, Power) and 1 < f.p < 2)


def _free(facts: Facts) -> Array:
    """The entries that are not clearly held, by a kink or by a bound."""
    rates, gamma, gradient = facts.rates, facts.problem.gamma, facts.gradient
    if gradient is None:
        return np.ones(len(facts.x), bool)
    rise, fall = rates.penalty_rates(rates.pieces.slope_range)
    up = np.where(rates.blocked[0], np.inf, gamma * rise + gradient)
    down = np.where(rates.blocked[1], np.inf, gamma * fall - gradient)
    return ~(np.minimum(up, down) > max(1e-4, 10 * facts.tolerance) * rates.scales)
