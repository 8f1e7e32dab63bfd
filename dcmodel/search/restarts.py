"""Seeded restarts. They share nothing, so any process gives the same answer."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from joblib import Parallel, delayed

from dcmodel.arrays import Array
from dcmodel.descent.settings import Settings
from dcmodel.numerics import numerics
from dcmodel.problem.problem import OutOfTime, Program
from dcmodel.search.search import improvements
from dcmodel.search.starts import kicked, land
from dcmodel.solve.solver import Solver
from dcmodel.structure.declaration import Declaration

_MOVES = 20  # subproblems spent on moves after each restart


def restarts(
    declaration: Declaration, program: Program, settings: Settings, x: Array
) -> Iterator[Array]:
    """Where each restart from about x ends, in the order of their seeds."""
    job = replace(settings, callback=None)
    tasks = (
        delayed(_restart)(declaration, job, x, number, program.time_left())
        for number in range(settings.restarts)
    )
    for y in Parallel(settings.n_jobs, return_as="generator")(tasks):
        if y is not None:
            yield y
    program.time_left()


@numerics()
def _restart(
    declaration: Declaration, settings: Settings, x: Array, number: int, seconds: float
) -> Array | None:
    program = declaration.program()
    program.deadline = replace(settings, time_limit=seconds).deadline()
    descent = settings.descent(program, Solver(settings.solver), 1, number)
    y = None
    with suppress(OutOfTime):
        y = land(descent, kicked(program, x, descent.rng))
        if y is not None and not descent.plain:
            *_, y = y, *improvements(descent, y, descent.subproblems + _MOVES)
    return y
