"""How sparse a d-stationary point must be. Each result bounds the gradient at w*."""

from collections.abc import Iterator
from dataclasses import astuple

import numpy as np

from dcmodel.theory.facts import Facts
from dcmodel.theory.folds import knees
from dcmodel.theory.minimisers import missing_for_gradient_bound, separable_theorem
from dcmodel.theory.report import Finding
from dcmodel.tolerances import MARGIN, TIE

_CLEARANCE = 1 + MARGIN


def findings(facts: Facts) -> Iterator[Finding]:
    tests = [("Proposition 3.4", "γ(ξ_min√m - ζ)", _any_penalty)]
    if facts.form.is_k_sparsity:
        tests.append(("Theorem 5.1(b)", "γξ_min", _k_sparsity))
    if name := separable_theorem(facts):
        tests.append((f"{name}, sparsity", "γν", _separable))
    missing = missing_for_gradient_bound(facts)
    for name, limit, test in tests:
        hypothesis = f"L‖w*‖ + G < {limit}"
        if missing:
            yield Finding(name, hypothesis, False, missing)
            continue
        _, L, G, *_ = astuple(facts.constants)
        left = float(L * np.linalg.norm(facts.x) + G)
        slope, count, conclusion = test(facts, _CLEARANCE * left / facts.problem.gamma)
        right = float(facts.problem.gamma * slope)
        if _CLEARANCE * left < right:
            yield Finding(name, hypothesis, True, conclusion, left, right, None, count)
        else:
            yield Finding(name, hypothesis, False, "it fails", left, right)


def _count(root: float, size: int) -> int:
    """The greatest whole number whose square root is at most `root`."""
    return int(min(_CLEARANCE * np.square(root), size))


def _any_penalty(facts: Facts, gradient: float) -> tuple[float, int, str]:
    """With c eliminated: L‖w*‖ + G < γ(ξ_min√(n + 1) - ζ) gives at most n nonzeros."""
    xi, zeta = facts.constants.xi_min, facts.form.zeta or 0.0
    size = int(np.count_nonzero(facts.form.q.xi))
    count = _count((gradient + zeta) / xi, size)
    return xi * size**0.5 - zeta, count, f"at most {count} penalised nonzeros"


def _k_sparsity(facts: Facts, gradient: float) -> tuple[float, int, str]:
    """A nonzero outside the top K has the whole slope ξ, not only √(K + 1) - √K."""
    top = facts.form.top
    assert top is not None
    return facts.constants.xi_min, top.k, f"at most {top.k} penalised nonzeros"


def _separable(facts: Facts, gradient: float) -> tuple[float, int, str]:
    """Below its knee t an entry has slope at least ν. No curvature is needed."""
    q = facts.form.q.take(np.flatnonzero(facts.form.q.xi))
    knee = knees(q)
    nu = q.slope(np.minimum(knee * (1 - TIE), 1e100)).min()
    count = _count(np.linalg.norm(facts.x) / knee.min(), len(knee))
    conclusion = (
        f"each penalised entry is 0 or at least {knee.min():.4g} in size, so at most "
        f"{count} are nonzero"
    )
    return nu, count, conclusion
