"""The search for a good stationary point: several starts, each improved by moves.

Effort is a count of subproblems, set by the size of the problem and never by the clock.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from math import inf

from dcmodel.arrays import Array
from dcmodel.descent.loop import Descent
from dcmodel.pieces.scaled import balance
from dcmodel.search.concave import eigenvector_starts
from dcmodel.search.curvature import seems_global
from dcmodel.search.moves import neighbours
from dcmodel.search.smooth import SmoothProgram
from dcmodel.search.starts import (
    by_continuation,
    from_relaxation,
    land,
    random_anchor,
)
from dcmodel.search.stiff import unweighted_starts
from dcmodel.search.terms import term_moves
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import DISTINCT

DIVERGED = "diverged"  # a key of `Workspace.cache`, set once a descent has done so
_BUDGET = 70  # subproblems, for a tiny problem on the Newton back end
_AMPLE = 50  # with this many to spend, the search can afford long shots
_HOPEFUL_MOVES = 4
_HEAVIER = 1.4  # times γ
_SLOW_STEP = 100_000  # numbers in the data, past which a logistic step outweighs a move
_ALWAYS_DENSE, _DENSE_START_LIMIT = 80, 200  # entries
_START_WORK = 300  # starts, times the entries and constraints
_FEWEST_STARTS, _MOST_STARTS = 3, 24  # where there are no moves to spend effort on


def affordable(descent: Descent) -> int:
    """How many subproblems the search may solve."""
    work = descent.work
    budget = _BUDGET / descent.solver.backend(work).cost(work)
    # A penalty that couples its entries, as K-sparsity does, has far more local minima.
    if not work.problem.combined.couples_entries:
        return int(budget)
    return int(min(2 * budget, _BUDGET) if work.problem.region.is_box else 4 * budget)


def is_lower(value: float, other: float) -> bool:
    return value < other - DISTINCT * abs(other)


def improvements(
    descent: Descent, x: Array, limit: float, doubtful: int = 0
) -> Iterator[Array]:
    """Take moves while they lower the objective, until `limit` subproblems in all."""
    work = descent.work
    while descent.subproblems < limit:
        value = work.value(x)
        anchors = descent.solver.backend(work).neighbours(work, x)
        if anchors is None:
            if not work.problem.combined.favours_zeros:
                return
            nearby = neighbours(work, descent.pieces(x), _HOPEFUL_MOVES, doubtful)
            anchors = chain(term_moves(work, x, descent.rng), nearby)
        for anchor in anchors:
            if descent.subproblems >= limit:
                return
            y = land(descent, anchor)
            if y is not None and is_lower(work.value(y), value):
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


class Search:
    """Multistart. `best` is the lowest point met, and `ends` where each start led."""

    def __init__(self, descent: Descent, x: Array) -> None:
        self.descent, self.work = descent, descent.work
        self.best, self.least = x, descent.work.value(x)
        self.ends: list[float] = []
        self._outcomes: dict[float, float] = {}  # from each value met, to where it led

    def over(
        self,
        starts: Iterable[Array | None],
        limit: float,
        agreeing: float = 4,
        doubtful: int = 0,
    ) -> Iterator[Array]:
        """Improve each local minimum by moves, and yield every new best point.

        It stops after `limit` subproblems in all, or once `agreeing` starts have led to
        the best point, and three more for each that has not.
        """
        for start in starts:
            if start is not None:
                yield from self._follow(start, limit, doubtful)
            misses = sum(is_lower(self.least, end) for end in self.ends)
            has_agreed = len(self.ends) - misses >= agreeing + 3 * misses
            if has_agreed or self.descent.subproblems >= limit:
                return

    def _follow(self, start: Array, limit: float, doubtful: int) -> Iterator[Array]:
        trail = []
        for x in chain([start], improvements(self.descent, start, limit, doubtful)):
            value = self.work.value(x)
            if is_lower(value, self.least):
                self.best, self.least = x, value
                yield x
            same = [
                outcome
                for known, outcome in self._outcomes.items()
                if not (is_lower(known, value) or is_lower(value, known))
            ]
            trail.append(same[0] if same else value)
            if same:  # the moves from here have been tried before
                break
        self._outcomes |= dict.fromkeys(trail, trail[-1])
        self.ends.append(trail[-1])

    def __iter__(self) -> Iterator[Array]:
        """The default search, with the starts and the effort that suit the problem."""
        descent, work, problem = self.descent, self.work, self.work.problem
        penalties = [constraint.penalty for constraint in problem.constraints]
        penalties += [problem.penalty] if problem.gamma else []
        if all(penalty.h.is_affine for penalty in penalties):
            return
        if not problem.combined.favours_zeros:
            is_constant = not (problem.loss.blocks or problem.gamma)
            yield from () if is_constant else self._from_random_points()
            return
        if seems_global(work, self.best):
            return
        budget, spent = affordable(descent), descent.subproblems
        is_rough = descent.solver.backend(work).is_rough(work)
        if is_rough:
            budget = max(budget, min(3 * spent // 2, _AMPLE))
        # Even the largest problem gets about as much again as its first descent took.
        limit = spent + max(budget, min(spent, 3) + 1)
        descent.patience = limit + spent
        starts = chain(self._sparse_starts(is_rough), self._random_starts())
        has_long_shots = budget > _AMPLE and bool(problem.combined.separable.folds)
        yield from self.over(
            islice(starts, 1 + budget // 3), limit, 4, 2 * has_long_shots
        )

    def _from_random_points(self) -> Iterator[Array]:
        """Without sparsity there are no moves, so all the effort goes into starts."""
        work, problem, rng = self.work, self.work.problem, self.descent.rng
        size = problem.size + len(problem.opposite) + work.data_size // 50
        count = min(max(_START_WORK // size, _FEWEST_STARTS), _MOST_STARTS)
        if program := SmoothProgram.of(work):
            anchors = (random_anchor(problem, self.best, rng) for _ in range(3 * count))
            yield from self.over(map(program.minimum, anchors), inf, agreeing=12)
            if sum(not is_lower(self.least, end) for end in self.ends) > 1:
                return
            count, self.ends = _FEWEST_STARTS, []
        starts = chain([self.best], islice(self._random_starts(), count))
        yield from self.over(starts, inf, agreeing=6 - 2 * bool(problem.constraints))

    def _sparse_starts(self, is_rough: bool) -> Iterator[Array | None]:
        descent, work, x = self.descent, self.work, self.best
        problem = work.problem
        anchors = (
            eigenvector_starts(problem, x, descent.rng),
            unweighted_starts(work, x),
        )
        for anchor in chain(*anchors):
            yield land(descent, anchor)
        if is_rough:  # shed the weakest entries, and let the rest settle again
            yield by_continuation(descent, x, [_HEAVIER * problem.gamma])
        yield x
        if not problem.constraints:
            yield from_relaxation(descent, x)
        if _has_dense_start(work):
            gamma = problem.gamma or 0.3 * balance(problem, x)
            yield by_continuation(descent, x, [0.0, 0.3 * gamma])
            if problem.constraints:
                yield by_continuation(descent, x, [0.0])

    def _random_starts(self) -> Iterator[Array | None]:
        while True:
            anchor = random_anchor(self.work.problem, self.best, self.descent.rng)
            yield land(self.descent, anchor)


def _has_dense_start(work: Workspace) -> bool:
    """Is the unpenalised fit quick to find? One that interpolates many rows is not."""
    rows = (work.smooth_loss and work.smooth_loss.samples) or work.problem.size
    return work.problem.size <= min(_DENSE_START_LIMIT, max(rows, _ALWAYS_DENSE))
