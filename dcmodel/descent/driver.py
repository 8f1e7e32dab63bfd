"""One call of `solve`: the start, the descent, the search, and the record of them."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.descent.loop import Descent, Ending, Step
from dcmodel.descent.search import (
    affordable,
    enter_budget,
    improvements,
    is_lower,
    kicked,
    land,
    search,
)
from dcmodel.errors import ModelError
from dcmodel.results import Certificate, Iteration, Result, Status, Verdict
from dcmodel.structure.declaration import Declaration
from dcmodel.structure.program import OutOfTime, Program
from dcmodel.subproblems.projection import project, sparse_point
from dcmodel.subproblems.solver import Solver

TOLERANCE = 1e-7


@dataclass(frozen=True)
class Settings:
    """The options of `Model.solve`, which documents them."""

    restarts: int = 0
    seed: int = 0
    tol: float = TOLERANCE
    max_iter: int = 1000
    time_limit: float | None = None
    solver: Any = None
    verbose: bool = False
    callback: Callable[[Iteration], object] | None = None
    n_jobs: int | None = None
    method: str = "pieces"
    eps: float = 0.0

    def __post_init__(self) -> None:
        kinds = {"restarts": Integral, "seed": Integral, "max_iter": Integral}
        for name, kind in (kinds | {"eps": Real, "time_limit": Real}).items():
            value = getattr(self, name)
            if not (
                (isinstance(value, kind) and value >= 0)
                or (name, value) == ("time_limit", None)
            ):  # type: ignore[operator]
                noun = "a whole number" if kind is Integral else "a number"
                raise ModelError(f"{name} must be {noun} >= 0, not {value!r}.")
        if not (isinstance(self.tol, Real) and 0 < self.tol < 1):
            raise ModelError(f"tol must be between 0 and 1, not {self.tol!r}.")
        if self.method not in ("pieces", "dca"):
            raise ModelError(f"method must be 'pieces' or 'dca', not {self.method!r}.")

    def deadline(self) -> float:
        return np.inf if self.time_limit is None else time.monotonic() + self.time_limit

    def descent(self, program: Program, solver: Solver, *stream: int) -> Descent:
        seed = (self.seed, *stream)
        return Descent(program, solver, seed, self.tol, self.eps, self.method == "dca")


class Driver:
    """Holds the best point so far, so that it survives a time limit or Ctrl-C."""

    def __init__(
        self,
        declaration: Declaration,
        program: Program,
        settings: Settings,
        solver: Solver,
    ) -> None:
        self.declaration, self.program, self.settings = declaration, program, settings
        self.descent = settings.descent(program, solver)
        self.history: list[Iteration] = []
        self.met: list[float] = []
        self.certificate: Certificate | None = None

    def solve(self, start: Array | None, deadline: float, warm: bool = False) -> Result:
        """`warm` marks a start that is only the previous point of a path."""
        program, descent = self.program, self.descent
        backend = descent.solver.backend(program)
        x = sparse_point(program) if start is None else project(program, start)
        self.x = x = enter_budget(descent, x) if program.beta is not None else x
        program.deadline = deadline
        try:
            self._record(Step(x, "start"))
            status = self._descend()
            if status in (Status.CONVERGED, Status.STALLED):
                status = self._improve(self._found(start is None, warm), status)
        except KeyboardInterrupt:
            status = Status.INTERRUPTED
        except OutOfTime:
            status = Status.TIME_LIMIT
        unknown = Certificate(
            Verdict.UNDECIDED, np.nan, self.settings.tol, "none", 0, 0, program.layout
        )
        last, ends = self.history[-1], []
        for merit in sorted([*self.met, program.merit(self.x)]):
            ends += [merit] * (not ends or is_lower(ends[-1], merit))
        result = Result(
            *(program.layout, last.support, last.entries, last.objective),
            status,
            self.certificate or unknown,
            tuple(self.history),
            (descent.solver.last if descent.subproblems else backend).name,
            tuple(merit + float(program.loss.offset[0]) for merit in ends),
        )
        if self.settings.verbose:
            print(result)
        return result

    def _descend(self) -> Status:
        for step in self.descent.run(self.x):
            if isinstance(step, Ending):
                self.certificate = step.certificate
                self.met.append(self.program.merit(self.x))
                return step.status
            if len(self.history) > self.settings.max_iter:
                break
            self._record(step)
        self.certificate = self.descent.certify(self.x)
        certified = self.certificate.verdict == Verdict.STATIONARY
        return Status.CONVERGED if certified else Status.ITERATION_LIMIT

    def _found(self, searching: bool, warm: bool) -> Iterable[Array]:
        """Candidates for a better point: from the search, then from the restarts."""
        descent, penalty = self.descent, self.program.penalty
        if not descent.plain and (
            searching
            or (warm and not penalty.is_separable and not penalty.g_rest.blocks)
        ):
            yield from search(descent, self.x, self.met)
        elif warm and not descent.plain and (budget := affordable(descent)) > 50:
            yield from improvements(descent, self.x, descent.subproblems + budget // 4)
        if self.settings.restarts:
            from joblib import Parallel, delayed

            job = replace(
                self.settings,
                callback=None,
                time_limit=min(self.program.time_left(), 1e9),
            )
            tasks = (
                delayed(_restart)(self.declaration, job, self.x, k)
                for k in range(job.restarts)
            )
            for x in Parallel(job.n_jobs)(tasks):
                if x is not None:
                    self.met.append(self.program.merit(x))
                    yield x
            self.program.time_left()

    def _improve(self, candidates: Iterable[Array], status: Status) -> Status:
        """Move to the best candidate, unless that trades a certified point for none."""
        program, best = self.program, self.x
        try:
            for x in candidates:
                best = x if is_lower(program.merit(x), program.merit(best)) else best
        except (KeyboardInterrupt, OutOfTime):
            if best is not self.x:
                self._record(Step(best, "search"))
            raise
        if best is self.x or len(self.history) > self.settings.max_iter:
            return status
        steps: list[Any] = [Step(best, "search")]
        for step in self.descent.run(best):
            steps.append(step)
            if len(self.history) + len(steps) > self.settings.max_iter + 2:
                return status
        ending = steps.pop()
        if status == Status.CONVERGED and ending.status != Status.CONVERGED:
            self.met = [m for m in self.met if not is_lower(m, program.merit(self.x))]
            return status
        for step in steps:
            self._record(step)
        self.certificate = ending.certificate
        return ending.status

    def _record(self, step: Step) -> None:
        program, support = self.program, support_of(step.x)
        constant = float(program.loss.offset[0])
        iteration = Iteration(
            *(program.layout, support, step.x[support], program.objective(step.x)),
            len(self.history),
            step.move,
            1 if step.pieces is None else step.pieces.count,
            tuple((str(piece), merit + constant) for piece, merit in step.trials),
        )
        self.history.append(iteration)
        self.x, self.certificate = step.x, None
        if self.settings.verbose:
            if not iteration.number:
                print(f"{'iter':>4}  {'objective':>16}  {'nonzeros':>8}  move")
            print(
                f"{iteration.number:>4}  {iteration.objective:>16.10g}  {len(support):>8}  {step.move}"
            )
        if self.settings.callback is not None:
            self.settings.callback(iteration)


@np.errstate(all="ignore")
def _restart(
    declaration: Declaration, settings: Settings, x: Array, number: int
) -> Array | None:
    """One seeded start. It shares nothing, so any process gives the same answer."""
    program = declaration.program()
    program.deadline = settings.deadline()
    descent = settings.descent(program, Solver(settings.solver), 1, number)
    y = None
    try:
        y = land(descent, kicked(program, x, descent.rng))
        if y is not None and not descent.plain:
            for y in improvements(descent, y, descent.subproblems + 20):  # noqa: B007, B020
                pass
    except OutOfTime:
        pass
    return y
