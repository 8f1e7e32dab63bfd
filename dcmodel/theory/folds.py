"""The constants of each folded penalty, which drive every separable theorem.

The *concavity* of p at x with slope σ is the least k with
p(|t|) >= p(|x|) + σ(t - x) - ½k(t - x)² for all real t.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array
from dcmodel.problem.separable import Fold, Separable
from dcmodel.terms.formulas import (
    CappedL1,
    Chain,
    Formula,
    LogPenalty,
    Mcp,
    Scad,
    TransformedL1,
)
from dcmodel.terms.functions import Clip, Log


class Rule(NamedTuple):
    """Each function takes the formula's parameters last."""

    theorem: str
    lipschitz: Callable[..., Any]  # of the gradient of each piece of h
    knee: Callable[..., Any]  # the sparsity clause keeps nonzeros above this
    concavity_at_zero: Callable[..., Any]  # of |σ|
    concavity: Callable[..., Any]  # of x > 0, where σ = p'(x)


def _scad_concavity(x: Array, lam: Any, a: Any) -> Array:
    t = np.clip((a + 1) * lam - x, 0, lam)
    beyond = ((a + 1) * lam**2 - 2 * lam * t) / (x - t) ** 2
    below = lam / ((a + 1) * lam - 2 * x)
    return np.where(x < lam, below, np.where(x <= a * lam, 1 / (a - 1), beyond))


def _ratio_concavity(sigma: Array, top: Any, half: Any) -> Array:
    """The concavity at 0 of top * t / (half + t)."""
    spare = np.maximum(top - sigma * half, 0.0)
    reach = spare + np.sqrt(spare * (spare + sigma * half))
    return 2 * sigma**2 / (sigma * half + 2 * reach)


RULES: dict[type, Rule] = {
    Scad: Rule(
        "Theorem 6.1",
        lambda lam, a: 1 / (a - 1),
        lambda lam, a: lam,
        lambda sigma, lam, a: (sigma / lam) ** 2 / (a + 1),
        _scad_concavity,
    ),
    Mcp: Rule(
        "Theorem 6.1 for MCP",
        lambda lam, a: 1 / a,
        lambda lam, a: a * lam / 2,
        lambda sigma, lam, a: (sigma / lam) ** 2 / a,
        lambda x, lam, a: np.minimum(1 / a, a * (lam / x) ** 2),
    ),
    CappedL1: Rule(
        "Theorem 6.2",
        lambda a: 0.0,
        lambda a: a,
        lambda sigma, a: sigma**2 / 2,
        lambda x, a: np.where(x < 2 * a, 1 / (2 * a * np.abs(x - a)), 2 / x**2),
    ),
    TransformedL1: Rule(
        "Theorem 6.3",
        lambda a: 2 * (a + 1) / a**2,
        lambda a: a,
        lambda sigma, a: _ratio_concavity(sigma, a + 1, a),
        lambda x, a: 2 * (a + 1) / (a + x) ** 2,
    ),
    LogPenalty: Rule(
        "Theorem 6.4",
        lambda lam, eps: lam / eps**2,
        lambda lam, eps: eps,
        # An upper bound, since log(1 + u) >= 2u / (2 + u).
        lambda sigma, lam, eps: _ratio_concavity(sigma, 2 * lam, 2 * eps),
        lambda x, lam, eps: lam / eps**2 * _log_concavity(x / eps),
    ),
}


def _log_concavity(u: Array) -> Array:
    # For small u the difference cancels, and the limit 1 is an upper bound.
    return np.where(u < 1e-4, 1.0, 2 * (np.log1p(u) - u / (1 + u)) / u**2)


def as_built_in(fold: Fold) -> Fold:
    """A typed min(t, c) or log(c + t) as the built-in formula that it equals."""
    p = fold.formula
    if not (isinstance(p, Chain) and p.factor == 1 and len(p.stages) == 1):
        return fold
    (stage,), (a, b) = p.stages, fold.parameters
    if isinstance(stage, Clip) and np.all((a > 0) & (b < 0)):
        return Fold(CappedL1(), -b * fold.weight, fold.scale, (-b / a,))
    if isinstance(stage, Log) and np.all(a > 0):
        return Fold(LogPenalty(), fold.weight, fold.scale, (1.0, (stage.shift + b) / a))
    return fold


def lipschitz(p: Formula, parameters: tuple[Any, ...]) -> Any:
    """Lip∇h of each piece of p's excess, or None if it is not known."""
    if type(p) not in RULES:
        return 0.0 if p.straight else None
    return RULES[type(p)].lipschitz(*parameters) * (p.initial_slope(*parameters) > 0)


def has_rules(q: Separable) -> bool:
    return all(type(fold.formula) in RULES for fold in q.folds) and q.l1.min() >= 0


def _live(q: Separable) -> Iterator[tuple[Array, Fold, Rule]]:
    """Each fold, cut down to the entries that it penalises."""
    for fold in q.folds:
        entries = np.flatnonzero(np.broadcast_to(fold.initial_slope(), len(q.xi)))
        yield entries, fold.take(entries), RULES[type(fold.formula)]


def concavities(q: Separable, x: Array, slopes: Array) -> Array:
    """A bound on the concavity of q at each entry; at the zeros, |σ| is `slopes`.

    They add. The l1 part has none, so it takes what it can of σ, and the folds
    share the rest in proportion to their slopes.
    """
    total = np.zeros(len(x))
    share = np.clip((slopes - q.l1) / (q.xi - q.l1), 0.0, 1.0)
    share = np.where(np.isnan(share), 1.0, share)
    for entries, (p, weight, scale, parameters, _), rule in _live(q):
        t, sigma = scale * np.abs(x[entries]), p.initial_slope(*parameters)
        at_zero = rule.concavity_at_zero(share[entries] * sigma, *parameters)
        concavity = np.where(t > 0, rule.concavity(t, *parameters), at_zero)
        total[entries] += weight * scale**2 * concavity
    return total


def knees(q: Separable) -> Array:
    """For each entry the least knee of its folds; infinite if it has none."""
    least = np.full(len(q.xi), np.inf)
    for entries, fold, rule in _live(q):
        knee = rule.knee(*fold.parameters) / fold.scale
        least[entries] = np.minimum(least[entries], knee)
    return least
