"""The options of a solve, checked."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from dcmodel.descent.loop import Descent
from dcmodel.errors import ModelError
from dcmodel.results import Iteration, Located
from dcmodel.solve.interior import clarabel_settings
from dcmodel.solve.solver import Solver
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import TOLERANCE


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
    globally: bool = False
    gap: float = 1e-4
    solver_options: Mapping[str, Any] | None = None
    search: bool = field(default=True, kw_only=True)  # along a path
    sense: int = field(default=1, kw_only=True)  # -1 if the user maximises

    def __post_init__(self) -> None:
        for name in ("restarts", "seed", "max_iter"):
            _require_nonnegative(name, getattr(self, name), Integral, "a whole number")
        _require_nonnegative("eps", self.eps, Real, "a number")
        _require_nonnegative("gap", self.gap, Real, "a number")
        if self.globally not in (True, False):
            raise ModelError(f"globally must be True or False, not {self.globally!r}.")
        _require_nonnegative("time_limit", self.time_limit or 0, Real, "a number")
        if not (isinstance(self.tol, Real) and 0 < self.tol < 1):
            raise ModelError(f"tol must be between 0 and 1, not {self.tol!r}.")
        if not isinstance(self.solver_options, Mapping | None):
            raise ModelError("solver_options must be a dict of the solver's settings.")
        if self._clarabel_options:
            clarabel_settings(self._clarabel_options)
        if self.method not in ("pieces", "dca"):
            raise ModelError(f"method must be 'pieces' or 'dca', not {self.method!r}.")

    @property
    def allows_batches(self) -> bool:
        """Is it the default method?"""
        default = self.method == "pieces" and self.solver in (None, "newton")
        extended = self.restarts or self.eps or self.globally
        return default and self.max_iter > 0 and not extended

    def shown[T: Located](self, point: T) -> T:
        """With its objective in the user's own sense."""
        return point if self.sense > 0 else point._negated()

    def report(self, iteration: Iteration) -> None:
        iteration = self.shown(iteration)
        if self.verbose:
            if not iteration.number:
                print(f"{'iter':>4}  {'objective':>16}  {'nonzeros':>8}  move")
            figures = f"{iteration.objective:>16.10g}  {len(iteration.support):>8}"
            print(f"{iteration.number:>4}  {figures}  {iteration.move}")
        if self.callback is not None:
            self.callback(iteration)

    @property
    def _clarabel_options(self) -> dict[str, Any]:
        is_own = self.solver in (None, "newton", "conic")
        return dict(self.solver_options or {}) if is_own else {}

    def new_solver(self) -> Solver:
        return Solver(self.solver, self.solver_options)

    def deadline(self) -> float:
        return np.inf if self.time_limit is None else time.monotonic() + self.time_limit

    def descent(self, work: Workspace, solver: Solver, *stream: int) -> Descent:
        seed, work.options = (self.seed, *stream), self._clarabel_options
        return Descent(
            work, work.problem, solver, seed, self.tol, self.eps, self.method == "dca"
        )


def _require_nonnegative(name: str, value: Any, kind: Any, noun: str) -> None:
    if not (isinstance(value, kind) and value >= 0):
        raise ModelError(f"{name} must be {noun} >= 0, not {value!r}.")
