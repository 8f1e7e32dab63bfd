"""Several values of a least-squares path at a time: propose points, then test them all.

Most values need one Newton step, which costs far less than a turn of the loop does.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from dcmodel.arrays import Array, nonzeros
from dcmodel.certify.stretch import Stretch
from dcmodel.results import Certificate, Iteration, Result, Status, Verdict
from dcmodel.structure.program import OutOfTime, Program
from dcmodel.subproblems.orthants import Orthants
from dcmodel.subproblems.quadratic import Unsuited
from dcmodel.subproblems.tracker import Tracker

_LONGEST = 20  # values in a stretch
_MOST_ENTRIES = 2_000_000  # in its gradients, or in its residuals


def in_stretches(
    first: Program, x: Array, ahead: Iterator[Program], tolerance: float
) -> Iterator[Result]:
    """From x, which solves `first`: results for those ahead, until one is hard."""
    assert first.smooth is not None
    working, ((_, fit),) = first.working, first.smooth.fits
    longest = np.clip(_MOST_ENTRIES // max(first.size, fit.design.size), 1, _LONGEST)
    programs: list[Program] = []
    length = 1  # short at first, in case they come to nothing
    while programs := [*programs, *islice(ahead, length - len(programs))]:
        working.refocus(nonzeros(x))
        held = working.columns
        if not len(held) or fit.gram is None:
            return
        points = np.array([x[held], *_proposals(first, programs, x[held])])
        if len(points) == 1:
            return
        stretch = Stretch(programs[: len(points) - 1], points)
        residuals = stretch.residuals(tolerance).tolist()
        if not residuals and len(working.columns) == len(held):
            return
        for k, residual in enumerate(residuals):
            yield _result(programs[k], stretch, k, residual, tolerance)
        working.hold(stretch.next_in_line)
        x = _whole(first, held, points[len(residuals)])
        programs, length = programs[len(residuals) :], min(3 * length, longest)


def _proposals(first: Program, programs: list[Program], x: Array) -> Iterator[Array]:
    """For each program, a solution on the working set from the one before."""
    tracker, columns = Tracker(first), first.working.columns
    for program in programs:
        program.deadline = first.deadline
        try:
            program.time_left()
            if (y := tracker.step(program, x)) is None:
                y = Orthants(program).minimise(_whole(program, columns, x))
                assert y is not None  # a box has no rows to miss
                y = y[columns]
        except (OutOfTime, Unsuited):
            return
        yield (x := y)


def _whole(program: Program, columns: Array, entries: Array) -> Array:
    x = np.zeros(program.size)
    x[columns] = entries
    return x


def _result(
    program: Program, stretch: Stretch, k: int, residual: float, tolerance: float
) -> Result:
    layout, penalty = program.layout, program.penalty
    constant = program.gamma * (penalty.g_rest.offset[0] - penalty.h_rest.offset[0])
    constant += program.loss.offset[0]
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
