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
from dcmodel.pieces.tangent import NEAR
from dcmodel.problem.problem import Program
from dcmodel.solve.face import Face, NoStep

_SETTLED = 1e-7  # after a Newton step this short, the error is at rounding level


class _Polished(NamedTuple):
    x: Array
    settled: bool
    size: float  # of the objective


def polish(program: Program, x: Array, strict: bool = False) -> Array:
    """A nearby feasible point that is no worse and exact on its face; else x itself.

    `strict` holds only the kinks and rows that x is on, and none that it is near.
    """
    best, least, merit = x, np.inf, program.merit(x)
    for tolerance in (1e-13,) if strict else (NEAR, 1e-8, 1e-4, 1e-10):
        try:
            y, settled, size = _newton(program, program.region.clip(x), tolerance)
        except NoStep:
            break
        # x may be below the minimum, by being slightly infeasible.
        no_worse = program.merit(y) <= min(merit + 1e-8 * size, least)
        if no_worse and program.is_feasible(y, 1e-11):
            best, least = y, program.merit(y) + program.rounding(y)
            if settled and least <= merit + 1e-12 * size + 2 * program.rounding(y):
                break
            if least < merit - 1e-6 * size:  # far from done, so the next step goes on
                break
        if program.region.cones:  # which the face leaves out, so they must be slack
            break
    return best


def restore(program: Program, x: Array) -> Array:
    """x moved onto the rows that it nearly meets. The loss needs no derivatives."""
    pinned = np.where(x == 0, 0.0, np.inf)
    rows_alone = replace(
        program,
        loss=Linear([], np.zeros(1)),
        gamma=0.0,
        region=program.region.narrowed(-pinned, pinned),
        shared={"units": program.units},
    )
    return polish(rows_alone, x)


def _newton(program: Program, x: Array, tolerance: float) -> _Polished:
    region, units = program.region, program.units
    x = program.snapped(x, tolerance / 100)
    vanishing = program.penalty.groups.norms(x / units) <= tolerance
    x = np.where(vanishing, region.clip(0 * x), x)
    held, size = np.False_, 0.0
    for _ in range(12):
        program.time_left()
        face = Face(program, x, tolerance, held)
        held, size = face.active, max(size, face.size)
        if not len(face.free):
            return _Polished(x, True, size)
        restoring, step = face.newton_steps()
        base = region.clip(x + restoring)
        if (np.abs(step + restoring) <= _SETTLED * units + 1e-14 * np.abs(x)).all():
            y = face.trials(base, step)[0]
            return _Polished(program.snapped(y, 1e-13), True, size)
        ceiling = face.lagrangian(base) + 1e-14 * size + program.rounding(x)
        trials = (y for y in face.trials(base, step) if face.lagrangian(y) <= ceiling)
        if (x := next(trials, base)) is base:
            # Near a saddle, Newton climbs. A convex model points the way down.
            step = face.newton_steps(convex=True)[1]
            x = min(face.trials(base, 1e4 * step, 9), key=face.lagrangian)
            if not face.lagrangian(x) < face.lagrangian(base):
                return _Polished(base, False, size)
    return _Polished(x, False, size)
