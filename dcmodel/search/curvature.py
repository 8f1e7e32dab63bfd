"""Seeing that a search would be wasted, because the loss's curvature leaves no rival.

No claim rests on this, so a grid will do where `guarantees` needs exact suprema.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf

from dcmodel.arrays import Array
from dcmodel.certify.multipliers import guess_multipliers
from dcmodel.certify.rates import Rates
from dcmodel.pieces.active import ActivePieces
from dcmodel.solve.workspace import Workspace

_MOST_ENTRIES = 100  # past this the test seldom passes, and is no longer cheap
_LENGTHS = np.geomspace(1e-4, 1e3, 57)  # in units
_GRID = np.r_[-_LENGTHS, 0.0, _LENGTHS][:, None]
_MARGIN = 1.05  # for what lies between the points of the grid


def seems_global(work: Workspace, x: Array) -> bool:
    """For a quadratic loss: does its Hessian outweigh the penalty's concavity about x?

    If each entry's penalty lies above its tangent at the stationary x, less ½kᵢd² for a
    move d, then Z(x + d) - Z(x) >= ½dᵀ(H - diag(k))d.
    """
    problem, smooth = work.problem, work.smooth
    is_plain = problem.region.is_polyhedron and not problem.constraints
    is_plain &= problem.size <= _MOST_ENTRIES and not problem.penalty.h_rest.blocks
    is_plain &= not problem.penalty.separable.is_kinked  # a grid would miss the kink
    if not (is_plain and smooth and smooth.is_quadratic):
        return False
    guess = guess_multipliers(Rates(work, ActivePieces(problem, x)))
    q = problem.penalty.separable.scaled(problem.gamma)
    t = problem.region.clip(_GRID * problem.units)
    gain = q.value(np.abs(x)) - q.value(np.abs(t)) - guess.gradient * (t - x)
    is_move = np.abs(t - x) > _LENGTHS[0] * problem.units / 2
    k = np.where(is_move, 2 * gain / (t - x) ** 2, 0.0).max(axis=0).clip(min=0)
    H = work.hessian(x, np.arange(problem.size))
    return guess.multipliers is not None and not dpotrf(H - np.diag(_MARGIN * k))[1]
