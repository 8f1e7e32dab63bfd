"""A safeguard for claims that need no curvature, and so have no margin.

Along a nearly flat direction, a gradient within the tolerance can hide a long descent.
"""

import numpy as np

from dcmodel.arrays import dense, nonzeros
from dcmodel.certify.better import valley_step
from dcmodel.theory.curvature import LARGEST, HessianBound
from dcmodel.theory.facts import Facts
from dcmodel.theory.hessians import local_bound


def hides_descent(facts: Facts) -> bool:
    """Does a Newton step on the smooth entries reach a clearly better point?"""
    problem, x, rates = facts.problem, facts.x, facts.rates
    if facts.gradient is None:
        return False
    gram = local_bound(problem, x, facts.free)
    local = HessianBound.within(gram, problem.region, problem.units)
    smooth = (x != 0) | (problem.gamma * facts.form.q.xi == 0)
    at = nonzeros(smooth & ~np.any(rates.blocked, axis=0) & (local.scale > 0))
    ridge, unit = local.gram.ridge[at], local.scale[at] ** -0.5
    if not 0 < len(at) <= LARGEST or ridge.all():
        return False
    root = np.c_[dense(local.gram.factor[at]), np.diag(ridge**0.5)[:, ridge > 0]]
    rise, _ = rates.penalty_rates()
    step = np.zeros(len(x))
    step[at] = valley_step(root, (facts.gradient + problem.gamma * rise)[at])
    merit = problem.value(x)
    clearly = 1e-6 * (abs(merit) + (problem.units[at] / unit).min() ** 2)
    trials = (problem.region.clip(x + length * step) for length in (1, 1e-2, 1e-4))
    return any(
        problem.value(y) < merit - clearly and problem.is_feasible(y) for y in trials
    )
