"""Following a path: each value by the usual loop, or a batch of them at once."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from dcmodel.arrays import Array
from dcmodel.check.path import PathCheck
from dcmodel.descent.batches import in_batches, seems_convex, suits_batches
from dcmodel.descent.settings import Settings
from dcmodel.descent.varying import Varying
from dcmodel.driver.solve import Driver
from dcmodel.errors import ModelError
from dcmodel.results import Iteration, Result, Status
from dcmodel.search.moves import promising_start
from dcmodel.search.search import moves_along_path


def follow(
    varying: Varying,
    values: Array,
    x: Array | None,
    settings: Settings,
    until: Callable[[Result], bool] | None,
) -> Iterator[Result]:
    """A result for each value, warm-started from the one before."""
    if settings.callback is not None:
        settings = replace(settings, callback=_guarded(settings.callback, varying))
    deadline, solver, done = settings.deadline(), settings.new_solver(), 0
    checks: dict[object, PathCheck] = {}

    def from_here() -> Iterator[Result]:
        """The loop's result for the next value, then those of any batches."""
        work = varying.at(values[done])
        driver = Driver(varying.declaration, work, settings, solver)
        start = None if x is None else work.problem.layout.coordinates(x)
        yield (result := driver.solve(start, deadline, warm=done > 0))
        is_routine = settings.allows_batches and result.status == Status.CONVERGED
        if not (is_routine and work.smooth_loss and suits_batches(work)):
            return
        is_moving = settings.search and moves_along_path(driver.descent)
        move = promising_start if is_moving else None
        if move and work.smooth_loss.is_quadratic:
            if not seems_convex(work):  # it is tiny, and can afford the loop's search
                return
            move = None
        length = 2  # after a hard value, the next may be hard too
        if (key := (work.problem.loss, work.problem.region)) not in checks:
            checks.clear()
            checks[key], length = PathCheck(work.problem, settings.tol), 10
        ahead = varying.stages(work.problem, values[done:])
        for result in in_batches(work, checks[key], ahead, driver.x, length, move):
            if settings.verbose or settings.callback:
                varying.assign(values[done])
                for iteration in result.history:
                    settings.report(iteration)
            if settings.verbose:
                print(result)
            yield result

    while done < len(values):
        for result in from_here():
            yield result
            done += 1
            if until is not None:
                varying.assign(values[done - 1])  # which the path may have run ahead of
                others = varying.others()
                if until(result):
                    return
                if varying.have_changed(others):  # so the values ahead are out of date
                    varying.reread()
                    break
        x = result.x


def _guarded(callback: Callable, varying: Varying) -> Callable[[Iteration], None]:
    """The callback, refused if it changes the problem that is being solved."""

    def call(iteration: Iteration) -> None:
        own, others = varying.parameter.value, varying.others()
        callback(iteration)
        if varying.parameter.value is not own or varying.have_changed(others):
            raise ModelError(
                "The callback changed a Parameter in the middle of a solve. "
                "Change it in `until`, which runs between the values of a path."
            )

    return call
