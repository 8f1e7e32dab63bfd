"""Following a path: each value by the usual loop, or a stretch of them at once."""

from collections.abc import Iterator
from itertools import count

from dcmodel.arrays import Array
from dcmodel.descent.settings import Settings
from dcmodel.descent.stretches import in_stretches
from dcmodel.descent.varying import Varying
from dcmodel.driver.solve import Driver
from dcmodel.results import Result, Status
from dcmodel.search.search import moves_along_path
from dcmodel.solve.solver import Solver

# Past so many nonzeros, or values taken by the loop, a reduced loss is cheaper.
_MANY, _HARD = 60, 4


def follow(
    varying: Varying, values: Array, x: Array | None, settings: Settings
) -> Iterator[Result]:
    """A result for each value, warm-started from the one before."""
    deadline, solver, done = settings.deadline(), Solver(settings.solver), 0
    loops = count(1)
    while done < len(values):
        work = varying.at(values[done])
        driver = Driver(varying.declaration, work, settings, solver)
        yield (result := driver.solve(x, deadline, warm=done > 0))
        x, done = driver.x, done + 1
        if result.status == Status.CONVERGED and _is_routine(driver):
            rest = values[done:]
            for result in in_stretches(varying, work, x, rest, settings.tol):
                yield result
                done += 1
                if len(result.support) > _MANY and varying.may_reduce_more:
                    break
            x = result.x
        if next(loops) >= _HARD or len(result.support) > _MANY:
            varying.reduce_more()


def _is_routine(driver: Driver) -> bool:
    """Would the loop only take Newton steps on one sum of squares, and certify them?"""
    work = driver.work
    problem = work.problem
    return (
        driver.settings.allows_stretches
        and not problem.constraints
        and problem.region.is_box
        and work.entrywise is not None
        and work.smooth_loss is not None
        and [fit.is_squares for _, fit in work.smooth_loss.fits] == [True]
        and problem.resolution.min() == 1
        and not moves_along_path(driver.descent)
    )
