"""Newton's method on the face that a point lies on.

An interior-point solver leaves zeros near 1e-9 and is accurate to about 1e-6. With the
nearly active kinks and rows held as equations the objective is smooth, so a few Newton
steps give exact ties and full accuracy, and end the slow tail of DC iterations.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import atoms_in
from dcmodel.pieces.active import Piece
from dcmodel.solve.face import Face, NoStep
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NEAR

_SETTLED = 1e-7  # after a Newton step this short, the error is at rounding level


class _Polished(NamedTuple):
    x: Array
    settled: bool
    size: float  # of the objective


def polish(work: Workspace, x: Array, strict: bool = False) -> Array:
    """A nearby feasible point that is no worse and exact on its face; else x itself.

    `strict` holds only the kinks and rows that x is on, and none that it is near.
    """
    problem = work.problem
    best, least, merit = x, np.inf, work.value(x)
    for tolerance in (1e-13,) if strict else (NEAR, 1e-8, 1e-4, 1e-10):
        try:
            y, settled, size = _newton(work, problem.region.clip(x), tolerance)
        except NoStep:
            break
        # x may be below the minimum, by being slightly infeasible.
        no_worse = work.value(y) <= min(merit + 1e-8 * size, least)
        if no_worse and problem.is_feasible(y, 1e-11):
            best, least = y, work.value(y) + problem.rounding(y)
            if settled and least <= merit + 1e-12 * size + 2 * problem.rounding(y):
                break
            if least < merit - 1e-6 * size:  # far from done, so the next step goes on
                break
        if problem.region.cones:  # which the face leaves out, so they must be slack
            break
    return best


def finished(work: Workspace, x: Array) -> Array:
    """An interior-point answer, made as exact as the problem allows."""
    x = work.problem.region.clip(polish(work, x))
    return x if work.problem.has_derivatives else restore(work, x)


def past_slow_tail(work: Workspace, piece: Piece, x: Array) -> Array:
    """x, polished if the support has settled while curvature of h is being ignored."""
    atoms = atoms_in(work.problem.combined.h_rest)
    is_curved = any(not atom.polyhedral for atom in atoms)
    has_settled = is_curved and np.array_equal(piece.anchor != 0, x != 0)
    return polish(work, x) if has_settled else x


def restore(work: Workspace, x: Array) -> Array:
    """x moved onto the rows that it nearly meets. The loss needs no derivatives."""
    pinned = np.where(x == 0, 0.0, np.inf)
    region = work.problem.region.narrowed(-pinned, pinned)
    rows_alone = replace(work.problem, loss=Linear.zero(), gamma=0.0, region=region)
    return polish(Workspace(rows_alone, work.deadline), x)


def _newton(work: Workspace, x: Array, tolerance: float) -> _Polished:
    problem = work.problem
    region, units = problem.region, problem.units
    x = problem.snapped(x, tolerance / 100)
    vanishing = problem.combined.groups.norms(x / units) <= tolerance
    x = np.where(vanishing, region.clip(0 * x), x)
    held, size = np.False_, 0.0
    for _ in range(12):
        work.time_left()
        face = Face(work, x, tolerance, held)
        held, size = face.active, max(size, face.size)
        if not len(face.free):
            return _Polished(x, True, size)
        restoring, step = face.newton_steps()
        base = region.clip(x + restoring)
        if (np.abs(step + restoring) <= _SETTLED * units + 1e-14 * np.abs(x)).all():
            y = face.trials(base, step)[0]
            return _Polished(problem.snapped(y, 1e-13), True, size)
        ceiling = face.lagrangian(base) + 1e-14 * size + problem.rounding(x)
        trials = (y for y in face.trials(base, step) if face.lagrangian(y) <= ceiling)
        if (x := next(trials, base)) is base:
            # Near a saddle, Newton climbs. A convex model points the way down.
            step = face.newton_steps(convex=True)[1]
            x = min(face.trials(base, 1e4 * step, 9), key=face.lagrangian)
            if not face.lagrangian(x) < face.lagrangian(base):
                return _Polished(base, False, size)
    return _Polished(x, False, size)
