"""Choosing a back end for each subproblem, and falling back when one fails."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.pieces.active import Piece
from dcmodel.problem.problem import Problem
from dcmodel.solve.backend import Backend, Failure, Solution
from dcmodel.solve.conic import Conic
from dcmodel.solve.fused import Fused
from dcmodel.solve.literal import Literal
from dcmodel.solve.newton import Newton
from dcmodel.solve.scaled import balance
from dcmodel.solve.sequential import Sequential
from dcmodel.solve.simplex import Simplex
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NOISE

# From the most specialised to the most general. The first that suits is used.
BACKENDS: tuple[type[Backend], ...] = Newton, Fused, Sequential, Simplex, Conic
_CHOICES = {None: BACKENDS, "newton": (Newton, Conic), "conic": (Simplex, Conic)}


class Solver:
    """The back ends of one call: those that `choice` names, or the one that it is."""

    def __init__(
        self, choice: Any = None, options: Mapping[str, Any] | None = None
    ) -> None:
        self.backends: list[Backend]
        if isinstance(choice, Backend):
            self.backends = [choice]
        elif isinstance(choice, str | None) and choice in _CHOICES:
            self.backends = [backend() for backend in _CHOICES[choice]]
        else:
            self.backends = [Literal(choice, options or {})]
        self._needs_first = choice == "newton"
        self.last: Backend | None = None  # which solved the latest subproblem
        self.fallbacks: Counter[str] = Counter()

    def backend(self, work: Workspace) -> Backend:
        """The first that suits."""
        backend = next(self._suited(work))
        if self._needs_first and backend is not self.backends[0]:
            raise ModelError(
                "solver='newton' needs a smooth loss of an affine map, a polyhedron W, "
                "and a penalty on the variable itself. Leave the solver out."
            )
        return backend

    def _suited(self, work: Workspace) -> Iterator[Backend]:
        return (backend for backend in self.backends if backend.suits(work))

    def solve(self, work: Workspace, piece: Piece) -> Solution | None:
        """A feasible point that solves the piece's subproblem, if one was found."""
        work.time_left()
        for problem in _formulations(work, piece):
            posed = work if problem is work.problem else work.on(problem)
            for backend in self._suited(posed):
                self.last = backend
                try:
                    if (solution := backend.solve(posed, piece)) is None:
                        break
                    return solution._replace(x=_tidied(work, solution.x))
                except Failure as failure:
                    reason = str(failure) or "it could not finish"
                    self.fallbacks[f"{type(backend).__name__} failed: {reason}"] += 1
        return None

    def step(self, work: Workspace, piece: Piece) -> Array | None:
        """The same, as a point alone."""
        solution = self.solve(work, piece)
        return None if solution is None else solution.x


def _tidied(work: Workspace, x: Array) -> Array:
    """x within its bounds and with exact zeros, provided that it is feasible."""
    problem = work.problem
    if not np.isfinite(x).all():
        raise Failure("its point is not finite")
    x = problem.region.clip(x)
    if (tidy := problem.snapped(x, NOISE)) is not x:
        rise = work.value(tidy) - work.value(x)
        is_harmless = rise <= 0 or rise <= 100 * problem.rounding(x)
        if is_harmless and problem.is_feasible(tidy):
            return tidy
    if not problem.is_feasible(x):
        raise Failure("its point is not feasible")
    return x


def _formulations(work: Workspace, piece: Piece) -> list[Problem]:
    """The subproblem, restated if its budget leaves a solver no interior to work in."""
    problem = work.problem
    if not (budget := problem.budget):
        return [problem]
    penalty, xi = budget.penalty, budget.penalty.separable.xi
    if penalty.g_rest.blocks:
        if not (penalty.nonneg and budget.beta == 0):
            return [problem]
        # A large enough weight makes the penalty exact.
        weight = work.remembered("exact", lambda: balance(problem, piece.anchor))
        return [problem.penalised(factor * weight) for factor in (1e2, 1e5)]
    slope, room = piece.slope, budget.beta + piece.constant - penalty.g.offset[0]
    has_room = abs(room) > 1e-13 * (xi @ np.abs(piece.anchor))
    if has_room or (np.abs(slope) > xi * (1 + 1e-13)).any():
        return [problem]
    xi, slope = penalty.without_signs(xi, slope)
    # Every term of Σ ξ|x| - slope @ x is nonnegative, so each must be zero.
    lower = np.where(xi + slope > 1e-13 * xi, 0.0, -np.inf)
    upper = np.where(xi - slope > 1e-13 * xi, 0.0, np.inf)
    region = problem.region.narrowed(lower, upper)
    if (region.lower > region.upper).any():
        return []
    return [replace(problem, region=region, constraints=())]
