"""What the loop needs in floating point, and on problems that have no minimiser."""

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.certify.escape import end_of_escape
from dcmodel.certify.verdict import SEPARATION
from dcmodel.check.recession import grown_part, keeps_falling
from dcmodel.descent.steps import Step
from dcmodel.results import Certificate, Status
from dcmodel.solve.polish import polish
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import FEASIBLE, NOISE, PROGRESS, RUNAWAY

_IDLE_ROUNDS = 10  # that gain nothing, before the descent is called stalled


def is_progress(work: Workspace, x: Array, step: Step | None) -> bool:
    before = work.value(x)
    ceiling = before - PROGRESS * abs(before) if np.isfinite(before) else np.inf
    return step is not None and work.value(step.x) < ceiling


def is_safe(work: Workspace, x: Array, step: Step, is_first: bool) -> bool:
    """Does the step move, and raise the objective by rounding error at the most?

    A start may be slightly infeasible, and so too low. A first step may correct that.
    """
    before = work.value(x)
    rise = work.value(step.x) - before - (FEASIBLE if is_first else NOISE) * abs(before)
    is_higher = rise > 0 and rise > work.problem.rounding(x)
    return not (is_higher or np.array_equal(step.x, x))


def has_run_away(work: Workspace, x: Array) -> bool:
    support = support_of(x)
    return bool((np.abs(x[support]) > RUNAWAY * work.problem.units[support]).any())


class Recovery:
    """Called at a point that is not certified, it gives the next step or the status."""

    def __init__(self, work: Workspace, start: Array, may_go_on: bool) -> None:
        self.work, self.start, self.may_go_on = work, start, may_go_on
        self.is_unused, self.has_just_polished, self._idle = True, False, 0

    def __call__(self, x: Array, certificate: Certificate) -> Step | Status:
        if certificate.method == SEPARATION:
            if (edge := end_of_escape(self.work, x)) is None:
                return Status.DIVERGING
            step: Step | None = Step(edge, "escape")
        elif has_run_away(self.work, x):
            step = None
        else:
            step = self._step(x, certificate.better)
        if step is None or not self.may_go_on or self._idle == _IDLE_ROUNDS:
            return Status.DIVERGING if self._is_diverging(x) else Status.STALLED
        self._idle += not is_progress(self.work, x, step)
        self.is_unused, self.has_just_polished = False, step.move == "polish"
        return step

    def _step(self, x: Array, better: Array | None) -> Step | None:
        """To the certificate's better point or, if that gains nothing, a polish."""
        step = None if better is None else Step(better, "certificate")
        if self.has_just_polished or is_progress(self.work, x, step):
            return step
        # What is left may be rounding error in the ties, which no step removes. If
        # polishing keeps failing, it may be closing a gap that belongs open.
        is_strict = self._idle % 4 == 2
        base = better if is_strict and better is not None else x
        polished = polish(self.work, base, is_strict)
        return step if polished is x else Step(polished, "polish")

    def _is_diverging(self, x: Array) -> bool:
        """Have some entries grown huge, with the objective no higher further on?"""
        problem = self.work.problem
        directions = (grown := grown_part(problem, x)), x - self.start
        return bool(grown.any()) and any(
            keeps_falling(problem, x, direction) for direction in directions
        )
