"""What one call keeps beside its problem: its caches, and its deadline."""

import sys
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from functools import cached_property
from signal import SIGINT, getsignal, signal
from threading import Thread, current_thread, main_thread
from typing import Any

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.check.screen import screened
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import atoms_in
from dcmodel.problem.problem import Problem
from dcmodel.problem.smooth import Smooth
from dcmodel.solve.reduction import reduce_tall
from dcmodel.solve.working import WorkingSet

_PATIENCE = 0.02  # seconds between looks for Ctrl-C, which may reach another thread
_WIDEST = 100  # with more variables, a working set is cheaper than a factorisation


class OutOfTime(Exception):
    """The time limit has passed."""


@dataclass(eq=False)
class Workspace:
    """A problem, with the caches that make it quick to solve. No verdict reads them."""

    problem: Problem
    deadline: float = np.inf  # by time.monotonic
    options: dict[str, Any] = field(default_factory=dict)  # for Clarabel
    cache: dict[Hashable, Any] = field(default_factory=dict)
    _values: tuple[tuple[Array, float], ...] = field(default=(), init=False)

    def on(self, problem: Problem) -> Workspace:
        """This call's workspace for a related problem, such as a subproblem."""
        return replace(self, problem=problem)

    def time_left(self) -> float:
        """Seconds until the deadline; raises `OutOfTime` once it has passed."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        return left

    def wait_for[T](
        self, call: Callable[[], T], cancel: Callable[[], object] = bool
    ) -> T:
        """Run a solver on another thread, so Ctrl-C and the deadline get through."""
        answer: Future[T] = Future()

        def run() -> None:
            try:
                answer.set_result(call())
            except BaseException as error:
                answer.set_exception(error)

        (thread := Thread(target=run, daemon=True)).start()
        try:
            while not wait([answer], min(self.time_left(), _PATIENCE)).done:
                _reclaim_interrupts(thread)
        finally:
            if not answer.done():
                cancel()
        return answer.result()

    def remembered[T](self, name: str, compute: Callable[[], T]) -> T:
        """What `compute` gave under this name for the same loss, or else its answer."""
        key, known = self.problem.loss, self.cache.get(name)
        if known is None or known[0] != key:
            known = self.cache[name] = key, compute()
        return known[1]

    @property
    def working(self) -> WorkingSet:
        if "working" not in self.cache:
            self.cache["working"] = WorkingSet(self.problem.size)
        return self.cache["working"]

    @property
    def loss(self) -> Linear:
        """The loss, with tall least squares reduced to a square problem."""
        loss = self.problem.loss
        return self.remembered("reduced", lambda: reduce_tall(loss, _WIDEST))

    @cached_property
    def convex(self) -> Linear:
        """`problem.convex`, with that loss."""
        return self.loss + self.problem.penalty.g_rest.scaled(self.problem.gamma)

    @cached_property
    def smooth_loss(self) -> Smooth | None:
        """The loss, if it is a sum of smooth functions of affine maps."""
        return self.remembered("loss", lambda: self._recognise(self.loss))

    @cached_property
    def smooth(self) -> Smooth | None:
        """The same for `convex`."""
        return self._with_loss(self.problem.penalty.g_rest)

    @cached_property
    def smooth_part(self) -> Smooth | None:
        """The same for what is left of `convex` beside the penalty's regulariser."""
        return self._with_loss(self.problem.penalty.blocks.g_rest)

    def _with_loss(self, g: Linear) -> Smooth | None:
        loss, gamma = self.smooth_loss, self.problem.gamma
        if loss is None or not (g.blocks and gamma):
            return loss
        extra = self._recognise(g.scaled(gamma))
        return extra and loss + extra

    def _recognise(self, function: Linear) -> Smooth | None:
        smooth = Smooth.recognise(function, self.problem.size)
        return smooth and screened(smooth, self.working.designs)

    def hessian(
        self, x: Array, columns: Array, function: Smooth | None = None
    ) -> Array:
        """Of `smooth`, or of another of the functions above, in x[columns]."""
        function, working = function or self.smooth, self.working
        assert function is not None
        working.hold(np.union1d(columns, support_of(x)))
        point = working.restrict(function).at(x[working.columns])
        return point.hessian(working.place[columns]).matrix()

    @property
    def can_polish(self) -> bool:
        """Can Newton's method finish a solver's answer? It leaves other cones out."""
        return self.problem.has_derivatives and not self.problem.region.cones

    @cached_property
    def data_size(self) -> int:
        """How many numbers the objective reads: a measure of the cost of one pass."""
        atoms = atoms_in(self.loss, self.problem.combined.g_rest)
        blocks = [block for atom in atoms for block in atom.argument.blocks]
        sizes = (b.size if b.matrix is None else b.matrix.size for b in blocks)
        return self.problem.size + sum(sizes)

    def value(self, x: Array) -> float:
        """`problem.value`, from the working set's columns."""
        for known, value in self._values:
            if known is x:
                return value
        problem = self.problem
        if self.smooth_loss is None:
            value = problem.value(x)
        else:
            value = self.smooth_loss.value(x)
            value += problem.gamma * problem.penalty.value(x) if problem.gamma else 0.0
        self._values = (x, np.inf if np.isnan(value) else value), *self._values[:1]
        return self._values[0][1]


def _reclaim_interrupts(solver: Thread) -> None:
    """SCS takes Ctrl-C for itself, but drops one that comes during its set-up."""
    frame, handler = sys._current_frames().get(solver.ident or 0), getsignal(SIGINT)
    is_setting_up = frame is not None and frame.f_code.co_name == "__init__"
    if is_setting_up and handler is not None and current_thread() is main_thread():
        signal(SIGINT, handler)
