"""Choosing a back end, and turning its answer into an exact feasible point."""

from dataclasses import replace

import numpy as np

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.graph.point import atoms_in
from dcmodel.pieces.active import Piece
from dcmodel.problem.problem import Program
from dcmodel.solve.backend import Backend
from dcmodel.solve.conic import Conic
from dcmodel.solve.literal import Literal
from dcmodel.solve.newton import Newton
from dcmodel.solve.polish import polish, restore
from dcmodel.solve.quadratic import Unsuited
from dcmodel.solve.sequential import Sequential
from dcmodel.solve.simplex import Simplex

NOISE = 1e-13  # an entry this many units from zero or a bound is rounding error


class Solver:
    """The back ends of one call. `choice` is None, a back end, or the name of one."""

    def __init__(self, choice: str | Backend | None = None) -> None:
        self.conic = Conic()
        self._simplex, self._newton = Simplex(), Newton()
        self._sequential = Sequential(self.conic)
        is_foreign = isinstance(choice, str) and choice not in ("newton", "conic")
        self.choice = Literal(str(choice)) if is_foreign else choice
        self.last: Backend = self.conic

    def backend(self, program: Program) -> Backend:
        if isinstance(self.choice, Backend):
            return self.choice
        if self.choice != "conic" and Newton.suits(program):
            return self._newton
        if self.choice == "newton":
            raise ModelError(
                "solver='newton' needs a smooth loss of an affine map, a polyhedron W, "
                "and a penalty on the variable itself. Leave the solver out."
            )
        if self.choice is None and Sequential.suits(program):
            return self._sequential
        return self._simplex if Simplex.suits(program) else self.conic

    def step(self, program: Program, piece: Piece) -> Array | None:
        """A feasible point that solves the piece's subproblem, if one was found."""
        program.time_left()
        for problem in _formulations(program, piece):
            self.last = self.backend(problem if self.choice is None else program)
            try:
                x = self._finished(program, problem, piece)
            except Unsuited:
                self.last = self.conic
                x = self._finished(program, problem, piece)
            if x is not None:
                return x
        return None

    def _finished(
        self, program: Program, problem: Program, piece: Piece
    ) -> Array | None:
        x = self.last.step(problem, piece)
        if x is None or not np.isfinite(x).all():
            return None
        if self.last.settles:
            return x
        if isinstance(self.last, Literal) and not _is_settled(problem, piece, x):
            x = polish(problem.linearised(piece.slope, piece.constant), x)
        elif not self.last.is_exact or _has_slow_tail(problem, piece, x):
            x = polish(problem, x)
        x = program.region.clip(x)
        if not program.has_derivatives:
            x = restore(program, x)
        if (tidy := program.snapped(x, NOISE)) is not x:
            rise = program.merit(tidy) - program.merit(x)
            x = tidy if rise <= 0 or rise <= 100 * program.rounding(x) else x
        if program.is_feasible(x):
            return x
        if self.last in (self._newton, self._simplex, self._sequential):
            raise Unsuited
        return None


def _is_settled(program: Program, piece: Piece, x: Array) -> bool:
    """Is the step from the piece's point short enough for Newton's method to finish?"""
    reach = np.maximum(np.abs(x), 1e-2 * program.units)
    return bool((np.abs(x - piece.anchor) <= 0.1 * reach).all())


def _has_slow_tail(program: Program, piece: Piece, x: Array) -> bool:
    """Has the support settled, while curvature of h is still being ignored?"""
    curved = any(not atom.polyhedral for atom in atoms_in(program.penalty.h_rest))
    return curved and np.array_equal(piece.anchor != 0, x != 0)


def _formulations(program: Program, piece: Piece) -> list[Program]:
    """The subproblem, restated if its budget leaves a solver no interior to work in."""
    if program.beta is None:
        return [program]
    penalty, xi = program.penalty, program.penalty.separable.xi
    if penalty.g_rest.blocks:
        if not (penalty.nonneg and program.beta == 0):
            return [program]
        # A large enough weight makes the penalty exact.
        weight = program.remembered("exact", lambda: program.balance(piece.anchor))
        return [program.penalised(factor * weight) for factor in (1e2, 1e5)]
    slope, room = piece.slope, program.beta + piece.constant - penalty.g.offset[0]
    has_room = abs(room) > 1e-13 * (xi @ np.abs(piece.anchor))
    if has_room or (np.abs(slope) > xi * (1 + 1e-13)).any():
        return [program]
    xi, slope = penalty.without_signs(xi, slope)
    # Every term of Σ ξ|x| - slope @ x is nonnegative, so each must be zero.
    lower = np.where(xi + slope > 1e-13 * xi, 0.0, -np.inf)
    upper = np.where(xi - slope > 1e-13 * xi, 0.0, np.inf)
    region = program.region.narrowed(lower, upper)
    if (region.lower > region.upper).any():
        return []
    return [replace(program.unpenalised(), region=region)]
