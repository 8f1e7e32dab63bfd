"""Choosing a back end for each subproblem, and falling back when one fails."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.check.witness import Multipliers
from dcmodel.errors import ModelError
from dcmodel.pieces.active import Piece
from dcmodel.solve.backend import Backend, Failure, Solution
from dcmodel.solve.conic import Conic
from dcmodel.solve.elastic import Elastic
from dcmodel.solve.fused import Fused
from dcmodel.solve.literal import Literal
from dcmodel.solve.newton import Newton
from dcmodel.solve.restating import restatements
from dcmodel.solve.sequential import Sequential
from dcmodel.solve.simplex import Simplex
from dcmodel.solve.symmetric import Symmetric
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NOISE

# From the most specialised to the most general. The first that suits is used.
BACKENDS: tuple[type[Backend], ...] = (
    Newton,
    Symmetric,
    Elastic,
    Fused,
    Sequential,
    Simplex,
    Conic,
)
_CHOICES = {
    None: BACKENDS,
    "newton": (Newton, Conic),
    "conic": (Elastic, Simplex, Conic),
}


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
            self.backends = [
                Elastic(literal := Literal(choice, options or {})),
                literal,
                Conic(),
            ]
        self._needs_first = choice == "newton"
        self.last: Backend | None = None  # which solved the latest subproblem
        self._solution: Solution | None = None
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

    def solve(
        self, work: Workspace, piece: Piece, convexify: bool = False
    ) -> Solution | None:
        """A feasible point that solves the piece's subproblem, if one was found.

        A back end may do better by keeping part of h whole, unless told to `convexify`.
        """
        work.time_left()
        if not all(np.isfinite(part.rest.sum()) for part in piece.parts):
            return None
        if convexify:
            work = work.on(work.problem.linearised(piece.slope, piece.constant))
        for problem, restated in restatements(work, piece):
            posed = work if problem is work.problem else work.on(problem)
            for backend in self._suited(posed):
                self.last = backend
                try:
                    if (solution := backend.solve(posed, restated)) is None:
                        break
                    # A constraint posed as a penalty may need the next, heavier one.
                    is_penalised = problem.gamma != work.problem.gamma
                    if is_penalised and not work.problem.is_feasible(solution.x):
                        break
                    self._solution = solution._replace(x=_tidied(work, solution))
                    return self._solution
                except Failure as failure:
                    reason = str(failure) or "it could not finish"
                    self.fallbacks[f"{type(backend).__name__} failed: {reason}"] += 1
        return None

    def step(
        self, work: Workspace, piece: Piece, convexify: bool = False
    ) -> Array | None:
        """The same, as a point alone; None if the subproblem has no minimum."""
        solution = self.solve(work, piece, convexify)
        return None if solution is None or solution.ray is not None else solution.x

    def duals_at(self, work: Workspace, x: Array) -> Multipliers | None:
        """Those of the latest solution, if that is x; or else a back end's guess."""
        if (last := self._solution) is not None and np.array_equal(last.x, x):
            return last.duals
        if not work.problem.penalty.g_rest.blocks:  # only its kinks are hard to price
            return None
        backend = next(self._suited(work), None)
        return None if backend is None else backend.multipliers(work, x)


def _tidied(work: Workspace, solution: Solution) -> Array:
    """Its point within the bounds and with exact zeros, provided that it will do."""
    problem, x = work.problem, solution.x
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
    if not np.isfinite(work.value(x)):
        raise Failure("its point is outside the objective's domain")
    return x
