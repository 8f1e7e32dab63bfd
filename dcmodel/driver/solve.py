"""One call of `solve`: the start, the descent, the search, and the record of them."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.bounds.exploring import explored, suits_exploring
from dcmodel.bounds.proof import Proof
from dcmodel.descent.loop import Ending
from dcmodel.descent.settings import Settings
from dcmodel.descent.steps import Step
from dcmodel.errors import InfeasibleError
from dcmodel.results import Certificate, Iteration, Result, Status, Verdict
from dcmodel.search.curvature import seems_global
from dcmodel.search.feasible import feasible_start
from dcmodel.search.restarts import restarts
from dcmodel.search.search import (
    DIVERGED,
    Search,
    improvements,
    is_lower,
    moves_along_path,
)
from dcmodel.solve.projection import nearness_to, project, sparse_point
from dcmodel.solve.solver import Solver
from dcmodel.solve.workspace import OutOfTime, Workspace
from dcmodel.structure.checks import domain_note
from dcmodel.structure.declaration import Declaration

_GRACE = 1.0  # seconds


class Driver:
    """Holds the best point so far, so that it survives a time limit or Ctrl-C."""

    def __init__(
        self,
        declaration: Declaration,
        work: Workspace,
        settings: Settings,
        solver: Solver,
    ) -> None:
        self.declaration, self.work, self.settings = declaration, work, settings
        self.descent = settings.descent(work, solver)
        self.history: list[Iteration] = []
        self.met: list[float] = []
        self.certificate: Certificate | None = None
        self.proof = Proof(declaration, work, settings) if settings.globally else None

    def solve(self, start: Array | None, deadline: float, warm: bool = False) -> Result:
        """`warm` marks a start that is only the previous point of a path."""
        work, descent = self.work, self.descent
        backend = descent.solver.backend(work)
        known = descent.solver.fallbacks.copy()
        self.x = x = self._start(start, deadline, warm)
        work.deadline = deadline
        try:
            self._record(Step(x, "start"))
            status = self._descend()
            if status in (Status.CONVERGED, Status.STALLED):
                status = self._improve(self._found(start is None, warm), status)
            for x in (
                self.proof.points(self.descent, self.x, status) if self.proof else ()
            ):
                status = self._improve([x], Status.STALLED)  # certified or not
        except KeyboardInterrupt:
            if not self.history:
                raise
            status = Status.INTERRUPTED
        except OutOfTime:
            status = Status.TIME_LIMIT
        name = (descent.solver.last or backend).name
        result = self._result(status, name, tuple(descent.solver.fallbacks - known))
        result = self.proof.attach(result) if self.proof else result
        if self.settings.verbose:
            print(
                self.settings.shown(result),
                *(f"  fall-back: {f}" for f in result.fallbacks),
                sep="\n",
            )
        return result

    def _start(self, given: Array | None, deadline: float, warm: bool) -> Array:
        """Only a feasible point may be returned, so finding one gets a little grace."""
        work, descent, is_given = self.work, self.descent, given is not None
        work.deadline = max(deadline, time.monotonic()) + _GRACE / 2
        try:
            try:
                x = sparse_point(work) if given is None else project(work, given)
            except InfeasibleError as error:
                note = domain_note(self.declaration.restricted)
                raise InfeasibleError(f"{error}{note}") from None
            with suppress(OutOfTime):
                return feasible_start(descent, self.declaration, x, is_given)
            # The loss is what makes that slow, and any feasible point will do.
            nearest = Workspace(
                nearness_to(work.problem, x), work.deadline + _GRACE / 2
            )
            quick = replace(descent, work=nearest, solver=Solver())
            x = feasible_start(quick, self.declaration, x, is_given)
            if not np.isfinite(work.value(x)):
                raise OutOfTime
            return x
        except OutOfTime:
            if warm:
                raise
            raise InfeasibleError(
                "No feasible point was found within time_limit, which says nothing of "
                "whether one exists. Raise the limit, or give a feasible start."
            ) from None

    def _result(
        self, status: Status, backend: str, fallbacks: tuple[str, ...]
    ) -> Result:
        work, last = self.work, self.history[-1]
        problem = work.problem
        certificate = self.certificate or Certificate(
            Verdict.UNDECIDED, np.nan, self.settings.tol, "none", 0, 0, problem.layout
        )
        ends: list[float] = []
        for value in sorted([*self.met, work.value(self.x)]):
            if not ends or is_lower(ends[-1], value):
                ends.append(value)
        place = problem.layout, last.support, last.entries, last.objective
        met = tuple(value + float(problem.loss.offset[0]) for value in ends)
        return Result(
            *place,
            status,
            certificate,
            tuple(self.history),
            backend,
            met,
            fallbacks=fallbacks,
        )

    def _descend(self) -> Status:
        for step in self.descent.run(self.x):
            if isinstance(step, Ending):
                self.certificate = step.certificate
                self.met.append(self.work.value(self.x))
                return step.status
            if len(self.history) > self.settings.max_iter:
                break
            self._record(step)
        self.certificate = self.descent.certify(self.x)
        certified = self.certificate.verdict == Verdict.STATIONARY
        return Status.CONVERGED if certified else Status.ITERATION_LIMIT

    def _found(self, searching: bool, warm: bool) -> Iterable[Array]:
        """Candidates for a better point: from the search, then from the restarts."""
        descent, plain = self.descent, self.descent.plain
        warm = warm and self.settings.search
        # A warm start is a poor guide when the penalty picks out a subset.
        if (
            searching or (warm and self.work.problem.combined.ranks_terms)
        ) and not plain:
            best: Array | None = self.x
            if suits_exploring(self.work):
                best = None if self.proof else (yield from explored(descent, self.x))
            if best is not None:
                yield from (search := Search(descent, best))
                self.met += search.ends
        elif warm and not plain:
            moves = moves_along_path(descent)
            if moves and not seems_global(self.work, self.x):
                yield from improvements(descent, self.x, descent.subproblems + moves)
        if self.settings.restarts:
            for x in restarts(self.declaration, self.work, self.settings, self.x):
                self.met.append(self.work.value(x))
                yield x

    def _improve(self, candidates: Iterable[Array], status: Status) -> Status:
        """Move to the best candidate, unless that trades a certified point for none."""
        work, best = self.work, self.x
        try:
            for x in candidates:
                best = x if is_lower(work.value(x), work.value(best)) else best
        except KeyboardInterrupt, OutOfTime:
            if best is not self.x:
                self._record(Step(best, "search"))
            raise
        allowed = self.settings.max_iter + 1 - len(self.history)
        if best is self.x or allowed <= 0:
            return status
        *steps, ending = islice(self.descent.run(best), allowed)
        if not isinstance(ending, Ending):
            return status
        if ending.status == Status.DIVERGING:
            work.cache[DIVERGED] = True
        if status == Status.CONVERGED and ending.status != Status.CONVERGED:
            self.met = [m for m in self.met if not is_lower(m, work.value(self.x))]
            return status
        for step in (Step(best, "search"), *steps):
            assert isinstance(step, Step)
            self._record(step)
        self.certificate = ending.certificate
        return ending.status

    def _record(self, step: Step) -> None:
        work, support = self.work, support_of(step.x)
        problem = work.problem
        constant = float(problem.loss.offset[0])
        iteration = Iteration(
            *(problem.layout, support, step.x[support], work.value(step.x) + constant),
            len(self.history),
            step.move,
            1 if step.pieces is None else step.pieces.count,
            tuple((str(piece), value + constant) for piece, value in step.trials),
        )
        self.certificate = None  # first, so that Ctrl-C cannot leave it on a new point
        self.history.append(iteration)
        self.x = step.x
        self.settings.report(iteration)
