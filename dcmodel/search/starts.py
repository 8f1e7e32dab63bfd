"""Ways to reach a new local minimum: a relaxation, continuation and random starts."""

from dataclasses import replace
from itertools import islice

import numpy as np

from dcmodel.arrays import Array, nonzeros
from dcmodel.descent.loop import Descent
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.problem.problem import Problem
from dcmodel.tolerances import PROGRESS

_STEPS = 30  # in a descent that is only one of many


def settle(descent: Descent, x: Array, used: Piece | None = None) -> Array:
    """Descend, unless x is where an earlier descent ended."""
    value = descent.work.value(x)
    if any(abs(value - known) <= PROGRESS * abs(known) for known in descent.settled):
        return x
    for step in islice(descent.steps(x, used=used), _STEPS):
        x = step.x
        if descent.subproblems >= descent.patience:
            break
    descent.settled.append(descent.work.value(x))
    return x


def land(descent: Descent, anchor: Array) -> Array | None:
    """Where the descent from a piece at the anchor ends, if it gets into W at all."""
    step = descent.step_from(anchor)
    return None if step is None else settle(descent, step.x, step.trials[0][0])


def from_relaxation(descent: Descent, x: Array) -> Array | None:
    """Descend from the minimiser of the convex relaxation, which leaves h out."""
    convex = descent.work.problem.linearised(np.zeros(len(x)), 0.0)
    descent.subproblems += 1
    relaxed = descent.solver.step(
        descent.work.on(convex), ActivePieces(convex, x).steepest()
    )
    return None if relaxed is None else settle(descent, relaxed)


def by_continuation(descent: Descent, x: Array, gammas: list[float]) -> Array | None:
    """Descend at each γ in turn, and then on the problem itself."""
    for gamma in gammas:
        stage = replace(
            descent, work=descent.work.on(descent.work.problem.penalised(gamma))
        )
        x = settle(stage, x)
        descent.subproblems = stage.subproblems
    return land(descent, x)


def random_anchor(problem: Problem, x: Array, rng: np.random.Generator) -> Array:
    """x with some of its support exchanged, or shaken; or a point drawn afresh."""
    penalty, region, units = problem.combined, problem.region, problem.units
    if not penalty.favours_zeros and rng.random() < 0.7:
        return random_point(problem, rng)
    # What enters and leaves is a group if there are any, or else a penalised entry.
    label = penalty.groups.label
    if label.max() < 0:
        label = np.where(penalty.separable.xi > 0, np.arange(len(x)), -1)
    if (
        label.max() < 0
        or not penalty.favours_zeros
        or (penalty.g_rest.blocks and rng.random() < 0.3)
    ):
        return x + rng.choice([0.1, 0.5, 1.5]) * units * rng.standard_normal(len(x))
    member = label >= 0
    used = np.unique(label[member & (x != 0)])
    unused = np.setdiff1d(label[member], used)
    leaving = rng.integers(min(2, len(used)), len(used) + 1)
    # Where the count of nonzeros is free, let it vary.
    entering = max(leaving + (rng.integers(-1, 3) if penalty.separable.folds else 0), 1)

    anchor = np.where(np.isin(label, rng.permutation(used)[:leaving]), 0.0, x)
    new = nonzeros(np.isin(label, rng.permutation(unused)[:entering]))
    sign = rng.choice([-1.0, 1.0], len(new))
    sign[region.lower[new] >= 0], sign[region.upper[new] <= 0] = 1.0, -1.0
    anchor[new] = sign * units[new] * (np.abs(x / units)[member].max() or 1.0)
    return anchor


def random_point(problem: Problem, rng: np.random.Generator) -> Array:
    """Uniform between bounds that are near, and otherwise normal, at a random scale."""
    region, units = problem.region, problem.units
    centre = region.clip(np.zeros(problem.size))
    x = centre + rng.choice([0.3, 1.0, 3.0]) * units * rng.standard_normal(problem.size)
    x = np.where((x < region.lower) | (x > region.upper), 2 * centre - x, x)
    width = region.upper - region.lower
    within = region.lower + width * rng.random(problem.size)
    return region.clip(np.where(width <= 100 * units, within, x))
