"""Following a path: each value by the usual loop, or a stretch of them at once."""

from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

from dcmodel.arrays import Array
from dcmodel.descent.driver import Driver
from dcmodel.descent.search import moves_along_path
from dcmodel.descent.settings import Settings
from dcmodel.descent.stretches import in_stretches
from dcmodel.results import Result, Status
from dcmodel.structure.declaration import Declaration
from dcmodel.structure.program import Program
from dcmodel.subproblems.solver import Solver


def follow(
    declaration: Declaration,
    program_at: Callable[[Any], Program],
    values: Array,
    x: Array | None,
    settings: Settings,
) -> Iterator[Result]:
    """A result for each value, warm-started from the one before."""
    deadline, solver, done = settings.deadline(), Solver(settings.solver), 0
    while done < len(values):
        driver = Driver(declaration, program_at(values[done]), settings, solver)
        yield (result := driver.solve(x, deadline, warm=done > 0))
        x, done = driver.x, done + 1
        if result.status == Status.CONVERGED and _is_routine(driver):
            ahead = _alike(driver.program, map(program_at, values[done:]))
            for result in in_stretches(driver.program, x, ahead, settings.tol):
                yield result
                done += 1
            x = result.x


def _is_routine(driver: Driver) -> bool:
    """Would the loop only take Newton steps on one sum of squares, and certify them?"""
    program = driver.program
    return (
        driver.settings.allows_stretches
        and program.beta is None
        and program.region.is_box
        and program.penalty.is_separable
        and program.smooth is not None
        and [fit.is_squares for _, fit in program.smooth.fits] == [True]
        and program.resolution.min() == 1
        and not moves_along_path(driver.descent)
    )


def _alike(first: Program, programs: Iterator[Program]) -> Iterator[Program]:
    """Programs, while they differ only in γ and the settings of a separable penalty."""

    def form(program: Program) -> tuple[Any, ...]:
        formulas = (fold.formula for fold in program.penalty.separable.folds)
        return id(program.shared), program.penalty.is_separable, *formulas

    return takewhile(lambda program: form(program) == form(first), programs)
