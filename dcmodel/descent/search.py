"""The search for a good stationary point: a few starts, each improved by moves.

Effort is a count of subproblems, set by the size of the problem and never by the clock.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from dcmodel.arrays import Array
from dcmodel.descent.loop import Descent
from dcmodel.descent.moves import neighbours
from dcmodel.errors import InfeasibleError
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.structure.program import Program

_BUDGET = 70  # subproblems, for a tiny problem on the Newton back end
_STEPS = 30  # in one descent of the search
DISTINCT = 1e-8


def affordable(descent: Descent) -> int:
    """How many subproblems the search may solve."""
    program = descent.program
    # A penalty that couples its entries, as K-sparsity does, has far more local minima.
    budget = _BUDGET * (
        1 if program.penalty.is_separable else 2 + 2 * (not program.region.is_box)
    )
    return int(budget / descent.solver.backend(program).cost(program))


def is_lower(value: float, other: float) -> bool:
    return value < other - DISTINCT * abs(other)


def settle(descent: Descent, x: Array, used: Piece | None = None) -> Array:
    for step in islice(descent.steps(x, used=used), _STEPS):
        x = step.x
    return x


def land(descent: Descent, anchor: Array) -> Array | None:
    """Where the descent from a piece at the anchor ends, if it gets into W at all."""
    step = descent.step_from(anchor)
    return None if step is None else settle(descent, step.x, step.trials[0][0])


def improvements(
    descent: Descent, x: Array, limit: int, doubtful: int = 0
) -> Iterator[Array]:
    """Take moves while they lower the objective, until `limit` subproblems in all."""
    program = descent.program
    while descent.subproblems < limit:
        merit = program.merit(x)
        own = descent.solver.backend(program).neighbours(program, x)
        for anchor in (
            neighbours(descent.pieces(x), 4, doubtful) if own is None else own
        ):
            y = land(descent, anchor)
            if y is not None and is_lower(program.merit(y), merit):
                yield (x := y)
                break
            if descent.subproblems >= limit:
                return
        else:
            return


def search(descent: Descent, x: Array, met: list[float]) -> Iterator[Array]:
    """Yield ever better points, and note in `met` the merit at which each start ends."""
    program, budget = descent.program, affordable(descent)
    if not program.penalty.h.blocks or not (program.gamma or program.beta is not None):
        return
    # Even the largest problem gets about as much again as its first descent took.
    limit = descent.subproblems + max(budget, min(descent.subproblems, 3) + 1)
    doubtful = 2 if budget > 50 and program.penalty.separable.folds else 0
    best, least, ends = x, program.merit(x), []
    outcomes: list[tuple[float, float]] = []  # each merit met, and where it led
    starts = _starts(descent, x, lambda: best)
    y: Array | None = x
    for attempt in range(40):
        if y is not None:
            trail = []
            for point in chain([y], improvements(descent, y, limit, doubtful)):
                merit = program.merit(point)
                if is_lower(merit, least):
                    best, least = point, merit
                    yield best
                known = [
                    end for m, end in outcomes if abs(m - merit) <= DISTINCT * abs(m)
                ]
                trail.append(known[0] if known else merit)
                if known:  # the moves from here have been tried before
                    break
            outcomes += [(merit, trail[-1]) for merit in trail]
            ends.append(trail[-1])
            met.append(trail[-1])
        # The more starts disagree, the more must agree before the best is believed.
        hits = sum(not is_lower(least, end) for end in ends)
        if (
            hits >= 4 + 3 * (len(ends) - hits)
            or attempt >= budget // 3
            or descent.subproblems >= limit
        ):
            return
        y = next(starts)


def _starts(descent: Descent, x: Array, best) -> Iterator[Array | None]:  # type: ignore[no-untyped-def]
    program = descent.program
    if program.beta is None:
        yield _continued(descent, _relaxed(descent, program, x), [])
        if program.size <= 200:
            yield _continued(descent, x, [program.gamma * f for f in (0.0, 0.3)])
    else:
        balance = program.balance(x)
        yield _continued(descent, x, [0.01 * balance, 0.1 * balance])
        if program.size <= 200:
            yield _continued(descent, x, [0.0])
    while True:
        yield land(descent, kicked(program, best(), descent.rng))


def _relaxed(descent: Descent, program: Program, x: Array) -> Array:
    """The minimiser of the convex relaxation, which leaves h out."""
    convex = program.linearised(np.zeros(program.size), 0.0)
    descent.subproblems += 1
    y = descent.solver.step(convex, ActivePieces(convex, x).steepest())
    return x if y is None else y


def _continued(descent: Descent, x: Array, gammas: list[float]) -> Array | None:
    """Descend at each γ in turn, and then on the problem itself."""
    for gamma in gammas:
        stage = replace(descent, program=descent.program.penalised(gamma))
        x = settle(stage, x)
        descent.subproblems = stage.subproblems
    return land(descent, x)


def kicked(program: Program, x: Array, rng: np.random.Generator) -> Array:
    """A random anchor: x with some of its support exchanged, or else shaken."""
    units, entries = program.units, np.flatnonzero(program.penalty.separable.xi)
    members = program.penalty.groups.members() or entries[:, None]
    size = np.abs(x / units)[entries if len(entries) else slice(None)].max()
    if not len(members) or (program.penalty.g_rest.blocks and rng.random() < 0.3):
        return x + rng.choice([0.1, 0.5, 1.5]) * units * rng.standard_normal(len(x))
    on = (
        np.array([x[m].any() for m in members])
        if isinstance(members, list)
        else x[entries] != 0
    )
    used, unused = (
        rng.permutation(np.flatnonzero(on)),
        rng.permutation(np.flatnonzero(~on)),
    )
    count = rng.integers(min(2, len(used)), len(used) + 1)
    # Where the count of nonzeros is free, let it vary.
    added = max(
        count + (rng.integers(-1, 3) if program.penalty.separable.folds else 0), 1
    )
    anchor, region = x.copy(), program.region
    for k in used[:count]:
        anchor[members[k]] = 0.0
    for k in unused[:added]:
        at = members[k]
        sign = np.where(
            region.lower[at] >= 0,
            1,
            np.where(region.upper[at] <= 0, -1, rng.choice([-1, 1], len(at))),
        )
        anchor[at] = sign * (size or 1.0) * units[at]
    return anchor


def enter_budget(descent: Descent, x: Array) -> Array:
    """From a point of W to one that also has P <= β, by ever heavier penalties."""
    program = descent.program
    if program.is_feasible(x):
        return x
    if step := descent.step_from(x):
        return step.x
    gamma, least = program.balance(x), np.inf
    for attempt in range(20):
        # After the continuation, the loss hardly counts, and starts are random.
        stage = replace(
            descent, program=program.penalised(gamma * 10.0 ** min(attempt - 1, 4))
        )
        start = x if attempt < 6 else land(stage, kicked(program, x, descent.rng))
        for step in islice(stage.run(x if start is None else start), 100):
            x = getattr(step, "x", x)
            if program.is_feasible(x):
                return x
        if step := descent.step_from(x):
            return step.x
        least = min(least, program.penalty.value(x))
    raise InfeasibleError(
        f"No point of W with P(w) <= {program.beta:g} was found; the least P met is "
        f"{least:g}. This is no proof that none exists: give a feasible start, or raise beta."
    )
