"""Ranges of γ in which a property holds at every d-stationary point."""

from dataclasses import replace
from typing import Any

import numpy as np

from dcmodel.graph.linear import Input
from dcmodel.problem.problem import Problem
from dcmodel.theory.curvature import HessianBound
from dcmodel.theory.facts import gradient_at_zero, loss_lipschitz
from dcmodel.theory.form import PenaltyForm
from dcmodel.theory.hessians import loss_bound, lower_bound, upper_bound
from dcmodel.theory.minimisers import UNKNOWN
from dcmodel.theory.report import GammaAdvice


def gamma_advice(problem: Problem, hessian_bound: Any = None) -> GammaAdvice:
    gram = loss_bound(problem, hessian_bound)
    if problem.constraints:
        why = "the constraints are not convex; see guarantees"
        return GammaAdvice(-np.inf, np.inf, None, (why, why), False)
    form = PenaltyForm(replace(problem, gamma=0.0))
    curvature = HessianBound.within(gram, problem.region, problem.units)
    below, why_global = _global_below(form, curvature)
    above, why_sparse = _sparse_above(form, curvature)
    k = form.top.k if form.top and form.is_k_sparsity else None
    reasons = why_global, why_sparse
    return GammaAdvice(below, above, k, reasons, hessian_bound is not None)


def _global_below(form: PenaltyForm, curvature: HessianBound) -> tuple[float, str]:
    """The greatest γ with H - γ diag(Lip∇h - ridge of g) ⪰ 0."""
    if form.has_pieces or form.norm:
        return 0.0, "h has kinks, so it depends on the point; see guarantees"
    if form.lipschitz is None:
        return 0.0, UNKNOWN
    region = form.problem.region
    ridge = lower_bound(form.penalty.g_rest, (region.lower, region.upper)).ridge
    ratio = curvature.ratio(np.maximum(form.lipschitz - ridge, 0.0))
    if not ratio:
        return np.inf, "P is convex"
    if ratio == np.inf:
        return 0.0, "the loss is not known to be strongly convex; a ridge would make it"
    return 1 / ratio, "the objective is then convex"


def _sparse_above(form: PenaltyForm, curvature: HessianBound) -> tuple[float, str]:
    """A nonzero outside the top K needs |∇ₖℓ(w*)| >= γξₖ, so bound that gradient.

    The move from w* towards 0 does not raise P, so it cannot lower ℓ. This gives
    ℓ(w*) <= ℓ(0), and ‖w*‖ <= G/μ.
    """
    problem, region = form.problem, form.problem.region
    if not (form.top and form.is_k_sparsity) or form.penalty.g_rest.blocks:
        return np.inf, "P is not a K-sparsity function"
    zero = np.zeros(problem.size)
    if not region.is_box or region.clip(zero).any():
        return np.inf, "W is not a box that contains 0"
    entries = np.flatnonzero(form.q.xi)
    xi = form.q.xi[entries]
    bounds = [(np.inf, "the gradient of the loss has no known bound")]
    ceiling = upper_bound(problem.loss, (zero - np.inf, zero + np.inf))
    if ceiling and not any(isinstance(b.source, Input) for b in problem.loss.blocks):
        # Such a loss is nonnegative, so (∇ₖℓ)² <= 2Lₖℓ, with Lₖ its curvature along k.
        steepest = np.sqrt(2 * ceiling.diagonal[entries] * problem.value(zero))
        bounds.append((float((steepest / xi).max()), "|∇ₖℓ(w*)|² <= 2Lₖℓ(0)"))
    mu, L, G = curvature.modulus(), loss_lipschitz(problem), gradient_at_zero(problem)
    if mu and L is not None and G is not None:
        bounds.append((float((1 + L / mu) * G / xi.min()), "‖∇ℓ(w*)‖ <= (1 + L/μ)G"))
    return min(bounds)
