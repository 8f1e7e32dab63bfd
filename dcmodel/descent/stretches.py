"""Several values of a least-squares path at a time: propose points, then test them all.

Most values need one Newton step, which costs far less than a turn of the loop does.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from dcmodel.arrays import Array, largest_entries, nonzeros
from dcmodel.certify.stretch import LINE, Stretch
from dcmodel.descent.varying import Stage, Varying
from dcmodel.results import Certificate, Iteration, Result, Status, Verdict
from dcmodel.solve.backend import Failure
from dcmodel.solve.orthants import Orthants
from dcmodel.solve.tracker import Tracker
from dcmodel.solve.workspace import OutOfTime, Workspace

_FIRST, _LONGEST = 10, 20  # values in a stretch

_ENTERING = 0.3  # the share of its idle columns that a stretch may use up
_MOST_ENTRIES = 2_000_000  # in its gradients, or in its residuals


def in_stretches(
    varying: Varying, first: Workspace, x: Array, values: Array, tolerance: float
) -> Iterator[Result]:
    """From x, which solves `first`: results for further values, until one is hard."""
    assert first.smooth_loss is not None
    working, ((_, fit),) = first.working, first.smooth_loss.fits
    longest = np.clip(
        _MOST_ENTRIES // max(first.problem.size, fit.design.size), 1, _LONGEST
    )
    ahead, length = varying.stages(first, values), min(_FIRST, longest)
    stages: list[Stage] = []
    working.refocus(nonzeros(x))
    line = largest_entries(
        np.abs(fit.gradient(x, False)[0]) * first.problem.units, LINE
    )
    while stages := [*stages, *islice(ahead, max(length - len(stages), 0))]:
        working.hold(line)
        held = working.columns
        if not len(held) or fit.gram is None:
            return
        points = [x[held], *_proposals(varying, first, stages[:length], x[held])]
        if len(points) == 1:
            return
        penalties = [stage.penalty for stage in stages[: len(points) - 1]]
        stretch = Stretch(first, penalties, np.array(points))
        residuals, line = stretch.residuals(tolerance).tolist(), stretch.next_in_line
        for k, residual in enumerate(residuals):
            yield _result(first, stages[k].constant, stretch, k, residual, tolerance)
        if passed := len(residuals):
            x, stages = _whole(first, held, points[passed]), stages[passed:]
            working.refocus(nonzeros(x))
        elif not len(line):
            return
        # Proposals past the first that fails are wasted.
        length = min(2 + 2 * passed, longest)


def _proposals(
    varying: Varying, first: Workspace, stages: list[Stage], x: Array
) -> Iterator[Array]:
    """For each stage, a solution on the working set from the one before."""
    tracker, columns = None, first.working.columns
    # Once this many entries are in use, columns outside have probably joined them.
    crowded = np.count_nonzero(x) + _ENTERING * np.count_nonzero(x == 0)
    for value, penalty, _ in stages:
        try:
            tracker = tracker or Tracker(first, penalty, x)
            if (y := tracker.step(penalty)) is None:
                work = varying.at(value)
                y = Orthants(work).minimise(_whole(work, columns, x))
                assert y is not None  # a box has no rows to miss
                tracker, y = None, y[columns]
        except OutOfTime, Failure:
            return
        yield (x := y)
        if np.count_nonzero(x) > crowded and not first.working.is_whole:
            return


def _whole(work: Workspace, columns: Array, entries: Array) -> Array:
    x = np.zeros(work.problem.size)
    x[columns] = entries
    return x


def _result(
    work: Workspace,
    constant: float,
    stretch: Stretch,
    k: int,
    residual: float,
    tolerance: float,
) -> Result:
    layout = work.problem.layout
    before = float(stretch.merits_before[k] + constant)
    objective = float(stretch.merits[k] + constant)
    place = layout, *stretch.sparse[k + 1], objective
    history = (
        Iteration(layout, *stretch.sparse[k], before, 0, "start", 1, ()),
        Iteration(*place, 1, "step", 1, (("the only piece", objective),)),
    )
    certificate = Certificate(
        Verdict.STATIONARY, residual, tolerance, "box test", 1, 1, layout
    )
    return Result(
        *place, Status.CONVERGED, certificate, history, "newton", (objective,)
    )
