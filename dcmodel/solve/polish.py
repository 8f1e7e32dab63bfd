"""Newton's method on the face that a point lies on.

An interior-point solver leaves zeros near 1e-9 and is accurate to about 1e-6. With the
nearly active kinks and rows held as equations the objective is smooth, so a few Newton
steps give exact ties and full accuracy, and end the slow tail of DC iterations.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import atoms_in
from dcmodel.pieces.active import Piece
from dcmodel.solve.face import Face, NoStep
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import (
    ACTIVE,
    CLEAR_GAIN,
    DISTINCT,
    GIVEN,
    NEAR,
    NOISE,
    PROGRESS,
    ROUNDING,
)

_SETTLED = 1e-7  # after a Newton step this short, the error is at rounding level
# How near a kink or a row must be to be held: the usual distance first, then others.
_TOLERANCES = NEAR, 1e-8, 1e-4, 1e-10


class Polished(NamedTuple):
    x: Array
    settled: bool
    size: float  # of the objective


def polish(work: Workspace, x: Array, strict: bool = False) -> Array:
    """A nearby feasible point that is no worse and exact on its face; else x itself.

    `strict` holds only the kinks and rows that x is on, and none that it is near.
    """
    problem = work.problem
    best, least, start = x, np.inf, work.value(x)
    for tolerance in (NOISE,) if strict else _TOLERANCES:
        if (found := on_face(work, problem.region.clip(x), tolerance)) is None:
            break
        y, settled, size = found
        # x may be below the minimum, by being slightly infeasible.
        no_worse = work.value(y) <= min(start + DISTINCT * size, least)
        if no_worse and problem.is_feasible(y, ACTIVE):
            best, rounding = y, problem.rounding(y)
            least = work.value(y) + rounding
            if settled and least <= start + PROGRESS * size + 2 * rounding:
                break
            if (
                least < start - CLEAR_GAIN * size
            ):  # far from done: the next step goes on
                break
        if problem.region.cones:  # which the face leaves out, so they must be slack
            break
    return best


def finished(work: Workspace, x: Array, rough: Array) -> Array:
    """An interior-point answer x, made as exact as the problem allows.

    Its exact zeros may lie outside a cone or the objective's domain. `rough` has none.
    """
    problem = work.problem
    for point in (x, rough):
        y = problem.region.clip(polish(work, point))
        y = y if problem.has_derivatives else restore(work, y)
        if np.isfinite(work.value(y)) and problem.is_feasible(y):
            break
    return y


def past_slow_tail(work: Workspace, piece: Piece, x: Array) -> Array:
    """x, polished if the support has settled while curvature of h is being ignored."""
    atoms = atoms_in(work.problem.combined.h_rest)
    is_curved = any(not atom.polyhedral for atom in atoms)
    has_settled = is_curved and np.array_equal(piece.anchor != 0, x != 0)
    return polish(work, x) if has_settled else x


def restore(
    work: Workspace, x: Array, steps: int = 12, keep_zeros: bool = True
) -> Array:
    """x moved onto the rows that it violates or nearly meets, by least-norm steps.

    It is x itself if that fails. The loss needs no derivatives.
    """
    problem = replace(work.problem, loss=Linear.zero(), gamma=0.0)
    if keep_zeros:
        pinned = np.where(x == 0, 0.0, np.inf)
        problem = replace(problem, region=problem.region.narrowed(-pinned, pinned))
    for tolerance in (NEAR, GIVEN):
        found = on_face(Workspace(problem, work.deadline), x, tolerance, steps=steps)
        if found is not None and problem.is_feasible(found.x, ACTIVE):
            return found.x
    return x


def on_face(
    work: Workspace, x: Array, tolerance: float, held: Any = None, steps: int = 12
) -> Polished | None:
    """Newton's method from x, if it applies. `held` marks DC rows to hold."""
    region = work.problem.region
    if held is not None:
        held = np.r_[np.zeros(len(region.b) + region.curved.size, bool), held]
    try:
        return _newton(work, x, tolerance, np.False_ if held is None else held, steps)
    except NoStep:
        return None


def _newton(
    work: Workspace, x: Array, tolerance: float, held: Any, steps: int
) -> Polished:
    problem = work.problem
    region, units, size = problem.region, problem.units, 0.0
    x = problem.snapped(x, tolerance / 100)
    vanishing = problem.combined.in_small_group(x / units, tolerance)
    x = np.where(vanishing, region.clip(0 * x), x)
    for _ in range(steps):
        work.time_left()
        face = Face(work, x, tolerance, held)
        held, size = face.active, max(size, face.size)
        if not len(face.free):
            return Polished(x, True, size)
        restoring, step = face.newton_steps()
        base = region.clip(x + restoring)
        if (
            np.abs(step + restoring) <= _SETTLED * units + 10 * ROUNDING * np.abs(x)
        ).all():
            return Polished(
                problem.snapped(face.trials(base, step)[0], NOISE), True, size
            )
        ceiling = face.lagrangian(base) + 10 * ROUNDING * size + problem.rounding(x)
        trials = (y for y in face.trials(base, step) if face.lagrangian(y) <= ceiling)
        if (x := next(trials, base)) is base:
            # Near a saddle, Newton climbs. A convex model points the way down.
            step = face.newton_steps(convex=True)[1]
            x = min(face.trials(base, 1e4 * step, 9), key=face.lagrangian)
            if not face.lagrangian(x) < face.lagrangian(base):
                return Polished(base, False, size)
    return Polished(x, False, size)
