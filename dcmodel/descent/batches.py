"""Several values of a path at a time: propose a point for each, then check them all.

Most values need a Newton step or two, which cost far less than a turn of the loop does.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
from scipy.linalg.lapack import dpotrf

from dcmodel.arrays import Array, largest_entries, nonzeros
from dcmodel.check.blocks import pull_from_zero
from dcmodel.check.path import Checked, PathCheck
from dcmodel.check.screen import estimate_gradients
from dcmodel.descent.varying import Stage
from dcmodel.problem.problem import Problem
from dcmodel.problem.regulariser import Regulariser
from dcmodel.results import Iteration, Result, Status
from dcmodel.solve.backend import Failure
from dcmodel.solve.fixed_sign import FixedSignNewton
from dcmodel.solve.newton import nearest_to_entering
from dcmodel.solve.tracker import Tracker
from dcmodel.solve.workspace import OutOfTime, Workspace

_LONGEST = 20  # values in a batch
_MOST_ENTRIES = 2_000_000  # in its gradients, or in its predictors
_SOON = 0.65  # a block past this share of its threshold may enter during a batch
_SPARE = 30  # the fewest idle columns held
_ENTERING = 0.3  # once this share of them has entered, others probably have too

type Move = Callable[[FixedSignNewton, Array], Array | None]


def suits_batches(work: Workspace) -> bool:
    """Is it a smooth loss of data and a regulariser, on a box?"""
    problem, loss = work.problem, work.smooth_loss
    if problem.constraints or not problem.region.is_box or problem.resolution.min() < 1:
        return False
    return bool(loss and loss.terms) and problem.penalty.blocks.is_whole


def seems_convex(work: Workspace) -> bool:
    """Does a small quadratic loss curve more than the penalty, on a grid of sizes?"""
    problem, loss = work.problem, work.smooth_loss
    q = problem.penalty.blocks.regulariser.entries.scaled(problem.gamma)
    if loss is None or loss.samples < problem.size or q.is_kinked:
        return False
    least = q.curvature(np.outer(2.0 ** np.arange(-30, 10), problem.units)).min(axis=0)
    H = work.hessian(np.zeros(problem.size), np.arange(problem.size), loss)
    return not dpotrf(H + np.diag(least))[1]


def in_batches(
    work: Workspace,
    check: PathCheck,
    ahead: Iterator[Stage],
    x: Array,
    length: int,
    move: Move | None,
) -> Iterator[Result]:
    """From x, which solves the workspace's problem: results, until a value is hard.

    The first batch has this `length`, and each point may try one `move` to a lower one.
    """
    problem, working, loss = work.problem, work.working, work.smooth_loss
    assert loss is not None
    longest = int(
        np.clip(_MOST_ENTRIES // max(problem.size, loss.samples), 1, _LONGEST)
    )
    stages: list[Stage] = []
    streak = 0  # of proposals that have passed
    length, entering = min(length, longest), np.zeros(0, int)
    gradient = (
        loss.gradient(x)
        if working.is_whole
        else next(estimate_gradients(loss, loss.at(x).slopes))[0]
    )
    while stages := [*stages, *islice(ahead, max(length - len(stages), 0))]:
        penalties = [stage.penalty for stage in stages[:length]]
        support = penalties[0].whole_blocks(nonzeros(x))
        likely = _likely(work, penalties[0], gradient, support)
        working.refocus(
            penalties[0].whole_blocks(np.unique(np.r_[support, entering, likely]))
        )
        working.hold(penalties[0].whole_blocks(working.columns))
        held = working.columns
        points = [x[held], *_proposals(work, penalties, x[held], move, streak)]
        if len(points) == 1:
            return
        checked = check.verify(penalties[: len(points) - 1], held, np.array(points))
        passed = len(checked.certificates)
        streak = streak + passed if passed == len(points) - 1 else 0
        gradient, entering = checked.gradient, checked.entering
        yield from _results(problem, checked, stages)
        if passed:
            x, stages = working.spread(points[passed]), stages[passed:]
        elif not (working.place[entering] < 0).any():
            return
        length = min(2 + 2 * passed, longest)


def _likely(
    work: Workspace, penalty: Regulariser, gradient: Array, support: Array
) -> Array:
    """Columns outside the support that may enter soon."""
    region, held = work.problem.region, work.working.columns
    bounds = None if region.is_unbounded else (region.lower, region.upper)
    gains = penalty.gains(pull_from_zero(gradient / _SOON, bounds)) * work.problem.units
    gains[support] = -np.inf
    near = largest_entries(gains, 2 * _SPARE + len(support) // 2)
    gains[held] = -np.inf
    lacking = max(_SPARE + len(support) - len(held), 0)
    return np.r_[near, nearest_to_entering(gains, lacking)]


def _proposals(
    work: Workspace,
    penalties: Sequence[Regulariser],
    x: Array,
    move: Move | None,
    streak: int,
) -> Iterator[Array]:
    """For each penalty, a solution on the working set from the one before."""
    assert work.smooth_loss is not None
    newton, tracker = FixedSignNewton(work, work.smooth_loss), None
    can_track = Tracker.suits(newton.smooth, penalties[0])
    crowded = np.count_nonzero(x) + _ENTERING * np.count_nonzero(x == 0)
    # Proposals past a failure are wasted, so they may cost far more than a check only
    # after a long streak without one.
    trail, budget = [x], max(work.data_size, _MOST_ENTRIES) * (1 + streak / 8) / 8
    for penalty in penalties:
        try:
            if can_track:
                tracker = tracker or Tracker(work, newton.smooth, penalty.entries, x)
            if not tracker or (y := tracker.step(penalty.entries)) is None:
                tracker, y = None, newton.minimise(penalty, x, _extrapolated(trail))
            if move and y is not None and (start := move(newton, y)) is not None:
                y = newton.minimise(penalty, y, guess=start)
        except OutOfTime, Failure:
            return
        assert y is not None  # a box has no rows to miss
        trail.append(x := y)
        yield x
        budget -= 0 if tracker else np.count_nonzero(x) ** 2
        if (np.count_nonzero(x) > crowded or budget < 0) and not work.working.is_whole:
            return


def _extrapolated(trail: Sequence[Array]) -> Array | None:
    """Where the path would go next, if its values are evenly spaced on some scale."""
    if len(trail) < 2:
        return None
    x, step = trail[-1], trail[-1] - trail[-2]
    if len(trail) > 2 and np.array_equal(x != 0, trail[-3] != 0):
        step = 2 * step - (trail[-2] - trail[-3])
    return np.where(x != 0, x + step, 0.0)


def _results(
    problem: Problem, checked: Checked, stages: Sequence[Stage]
) -> Iterator[Result]:
    layout, passed = problem.layout, len(checked.certificates)
    points = [
        (checked.columns[x != 0], x[x != 0]) for x in checked.points[: passed + 1]
    ]
    for k, certificate in enumerate(checked.certificates):
        before = float(checked.before[k] + stages[k].constant)
        objective = float(checked.values[k] + stages[k].constant)
        place = layout, *points[k + 1], objective
        history = (
            Iteration(layout, *points[k], before, 0, "start", 1, ()),
            Iteration(*place, 1, "step", 1, (("the only piece", objective),)),
        )
        yield Result(
            *place, Status.CONVERGED, certificate, history, "newton", (objective,)
        )
