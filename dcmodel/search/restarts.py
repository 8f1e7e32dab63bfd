"""Seeded restarts. They share nothing, so any process gives the same answer."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from joblib import Parallel, delayed

from dcmodel.arrays import Array
from dcmodel.descent.settings import Settings
from dcmodel.numerics import numerics
from dcmodel.problem.reading import Reader
from dcmodel.search.search import improvements
from dcmodel.search.starts import land, random_anchor
from dcmodel.solve.workspace import OutOfTime, Workspace
from dcmodel.structure.declaration import Declaration

_MOVES = 20  # subproblems spent on moves after each restart


def restarts(
    declaration: Declaration, work: Workspace, settings: Settings, x: Array
) -> Iterator[Array]:
    """Where each restart from about x ends, in the order of their seeds."""
    job = replace(settings, callback=None)
    tasks = (
        delayed(_restart)(declaration, job, x, number, work.time_left())
        for number in range(settings.restarts)
    )
    try:  # so that a time limit or Ctrl-C keeps the restarts that have ended
        parallel = Parallel(settings.n_jobs, return_as="generator")
    except ValueError:  # joblib's "multiprocessing" back end returns only lists
        parallel = Parallel(settings.n_jobs)
    for y in parallel(tasks):
        if y is not None:
            yield y
    work.time_left()


@numerics()
def _restart(
    declaration: Declaration, settings: Settings, x: Array, number: int, seconds: float
) -> Array | None:
    work = Workspace(Reader(declaration).problem(), time.monotonic() + seconds)
    descent = settings.descent(work, settings.new_solver(), 1, number)
    y = None
    with suppress(OutOfTime):
        y = land(descent, random_anchor(work.problem, x, descent.rng))
        if y is not None and not descent.plain:
            *_, y = y, *improvements(descent, y, descent.subproblems + _MOVES)
    return y
