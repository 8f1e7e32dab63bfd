"""A safeguard for claims that need no curvature, and so have no margin.

Along a nearly flat direction, a gradient within the tolerance can hide a long descent.
"""

import numpy as np

from dcmodel.arrays import dense, nonzeros
from dcmodel.certify.witness import valley_step
from dcmodel.theory.curvature import LARGEST, Curvature
from dcmodel.theory.facts import Facts


def hides_descent(facts: Facts) -> bool:
    """Does a Newton step on the smooth entries reach a clearly better point?"""
    program, x, rates = facts.program, facts.x, facts.rates
    if facts.gradient is None:
        return False
    local = Curvature.within(facts.local_gram, program.region, program.units)
    smooth = (x != 0) | (program.gamma * facts.form.q.xi == 0)
    at = nonzeros(smooth & ~np.any(rates.blocked, axis=0) & (local.scale > 0))
    ridge, unit = local.gram.ridge[at], local.scale[at] ** -0.5
    if not 0 < len(at) <= LARGEST or ridge.all():
        return False
    root = np.c_[dense(local.gram.factor[at]), np.diag(ridge**0.5)[:, ridge > 0]]
    rise, _ = rates.penalty_rates(rates.pieces.slope_range)
    step = np.zeros(len(x))
    step[at] = valley_step(root, (facts.gradient + program.gamma * rise)[at])
    merit = program.merit(x)
    clearly = 1e-6 * (abs(merit) + (program.units[at] / unit).min() ** 2)
    trials = (program.region.clip(x + length * step) for length in (1, 1e-2, 1e-4))
    return any(
        program.merit(y) < merit - clearly and program.is_feasible(y) for y in trials
    )
