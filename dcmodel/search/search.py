"""The search for a good stationary point: a few starts, each improved by moves.

Effort is a count of subproblems, set by the size of the problem and never by the clock.
"""

from collections.abc import Iterator
from itertools import chain, islice

from dcmodel.arrays import Array
from dcmodel.descent.loop import Descent
from dcmodel.pieces.scaled import balance
from dcmodel.search.moves import neighbours
from dcmodel.search.starts import by_continuation, from_relaxation, kicked, land
from dcmodel.search.terms import term_moves
from dcmodel.solve.workspace import Workspace

DIVERGED = "diverged"  # a key of `Workspace.shared`, set once a descent has done so
_BUDGET = 70  # subproblems, for a tiny problem on the Newton back end
_AMPLE = 50  # with this many to spend, the search can afford long shots
_HOPEFUL_MOVES = 4
_HEAVIER = 1.4  # times γ
_SLOW_STEP = 100_000  # numbers in the data, past which a logistic step outweighs a move
_ALWAYS_DENSE, _DENSE_START_LIMIT = 80, 200  # entries


def affordable(descent: Descent) -> int:
    """How many subproblems the search may solve."""
    work = descent.work
    budget = _BUDGET / descent.solver.backend(work).cost(work)
    # A penalty that couples its entries, as K-sparsity does, has far more local minima.
    if not work.problem.combined.couples_entries:
        return int(budget)
    return int(min(2 * budget, _BUDGET) if work.problem.region.is_box else 4 * budget)


def is_lower(value: float, other: float) -> bool:
    return value < other - 1e-8 * abs(other)


def _is_same(value: float, other: float) -> bool:
    return not (is_lower(value, other) or is_lower(other, value))


def improvements(
    descent: Descent, x: Array, limit: int, doubtful: int = 0
) -> Iterator[Array]:
    """Take moves while they lower the objective, until `limit` subproblems in all."""
    work = descent.work
    while descent.subproblems < limit:
        merit = work.value(x)
        anchors = descent.solver.backend(work).neighbours(work, x)
        if anchors is None:
            nearby = neighbours(work, descent.pieces(x), _HOPEFUL_MOVES, doubtful)
            anchors = chain(term_moves(work, x, descent.rng), nearby)
        for anchor in anchors:
            if descent.subproblems >= limit:
                return
            y = land(descent, anchor)
            if y is not None and is_lower(work.value(y), merit):
                yield (x := y)
                break
        else:
            return


def moves_along_path(descent: Descent) -> int:
    """How many to try from a warm-started point, at little cost beside its step."""
    work = descent.work
    if work.cache.get(DIVERGED):  # moves would lead there again
        return 0
    if (budget := affordable(descent)) > _AMPLE:
        return budget // 4
    is_iterative = work.smooth is not None and not work.smooth.is_quadratic
    return 3 if is_iterative and work.data_size > _SLOW_STEP else 0


def _has_dense_start(work: Workspace) -> bool:
    """Is the unpenalised fit quick to find? One that interpolates many rows is not."""
    rows = (work.smooth_loss and work.smooth_loss.samples) or work.problem.size
    return work.problem.size <= min(_DENSE_START_LIMIT, max(rows, _ALWAYS_DENSE))


class Search:
    """Iterating yields ever better points. `ends` holds the merit each start led to."""

    def __init__(self, descent: Descent, x: Array) -> None:
        self.descent, self.work = descent, descent.work
        self.best, self.least = x, descent.work.value(x)
        self.ends: list[float] = []
        self.budget, spent = affordable(descent), descent.subproblems
        self.is_rough = descent.solver.backend(self.work).is_rough(self.work)
        if self.is_rough:
            self.budget = max(self.budget, min(3 * spent // 2, _AMPLE))
        # Even the largest problem gets about as much again as its first descent took.
        self.limit = spent + max(self.budget, min(spent, 3) + 1)
        descent.patience = self.limit + spent
        self._outcomes: dict[float, float] = {}  # from each merit met, to where it led

    def __iter__(self) -> Iterator[Array]:
        work = self.work
        problem = work.problem
        is_in_force = problem.gamma or problem.constraints
        if not (is_in_force and problem.combined.h.blocks):  # the problem is convex
            return
        for start in islice(self._starts(), 1 + self.budget // 3):
            if start is not None:
                yield from self._follow(start)
            # The more starts disagree, the more must agree before the best is believed.
            misses = sum(is_lower(self.least, end) for end in self.ends)
            agreed = len(self.ends) - misses >= 4 + 3 * misses
            if agreed or self.descent.subproblems >= self.limit:
                return

    def _follow(self, start: Array) -> Iterator[Array]:
        long_shots = self.budget > _AMPLE and bool(
            self.work.problem.combined.separable.folds
        )
        moves = improvements(self.descent, start, self.limit, 2 * long_shots)
        trail = []
        for x in chain([start], moves):
            merit = self.work.value(x)
            if is_lower(merit, self.least):
                self.best, self.least = x, merit
                yield x
            same = [known for known in self._outcomes if _is_same(known, merit)]
            trail.append(self._outcomes[same[0]] if same else merit)
            if same:  # the moves from here have been tried before
                break
        self._outcomes |= dict.fromkeys(trail, trail[-1])
        self.ends.append(trail[-1])

    def _starts(self) -> Iterator[Array | None]:
        descent, work, x = self.descent, self.work, self.best
        problem = work.problem
        if self.is_rough:  # shed the weakest entries, and let the rest settle again
            yield by_continuation(descent, x, [_HEAVIER * problem.gamma])
        yield x
        if not problem.constraints:
            yield from_relaxation(descent, x)
        if _has_dense_start(work):
            gamma = problem.gamma or 0.3 * balance(problem, x)
            yield by_continuation(descent, x, [0.0, 0.3 * gamma])
            if problem.constraints:
                yield by_continuation(descent, x, [0.0])
        while True:
            yield land(descent, kicked(work, self.best, descent.rng))
