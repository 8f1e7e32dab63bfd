"""The numbers behind the pictures. Only this file reads a model's internals."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.descent.settings import Settings
from dcmodel.errors import UnboundedError
from dcmodel.graph.point import Evaluation
from dcmodel.model import BaseModel
from dcmodel.pieces.active import Piece
from dcmodel.plot.canvas import variable_name
from dcmodel.solve.solver import Solver
from dcmodel.solve.workspace import Workspace


class Probe:
    """A model's functions of the flat vector x, at the Parameters' current values."""

    def __init__(self, model: BaseModel) -> None:
        self.model, self._problem = model, model._problem()
        problem = self._problem
        self.gamma, self.beta = (
            problem.gamma,
            problem.budget.beta if problem.budget else None,
        )
        self.size, self.flatten = problem.size, problem.layout.flatten
        self.objective, self.penalty = problem.objective, problem.combined.value

    def name(self, entry: int) -> str:
        """An entry of x as the user would write it, such as "w[3]"."""
        for variable in self.model.variables:
            if entry < variable.size:
                break
            entry -= variable.size
        index = ", ".join(map(str, np.unravel_index(entry, variable.shape)))
        name = variable_name(self._problem.layout, variable)
        return f"{name}[{index}]" if index else name

    def h(self, x: Array) -> float:
        return float(Evaluation(x).value(self._problem.combined.h)[0])

    def violations(self, x: Array) -> Array:
        """For each constraint and the budget, a number that is <= 0 if it holds."""
        region, point = self._problem.region, Evaluation(x)
        rows, equal = region.rows
        excess = point.value(rows)
        parts: list[Any] = [region.lower - x, x - region.upper]
        parts.append(np.where(equal, np.abs(excess), excess))
        if self.beta is not None:
            parts.append([self.penalty(x) - self.beta])
        if region.cones:
            parts.append([0.5 - region.contains(self._problem.at(x))])
        return np.concatenate(parts)

    def pieces(self, point: Any, eps: float, most: int, direction: Any) -> list[Piece]:
        """The first few pieces, and among them the one that a direction descends on."""
        active = self.model.active_pieces(point, eps)
        shown = list(islice(active, most))
        if direction is not None and active.count > len(shown):
            exact = self.model.active_pieces(point)
            worst = exact.steepest(self.flatten(direction))
            if not any(np.allclose(worst.slope, piece.slope) for piece in shown):
                shown = [worst, *shown[: most - 1]]
        return shown

    @np.errstate(all="ignore")
    def minimum(self, piece: Piece) -> tuple[Array | None, float]:
        """The solution of a piece's subproblem, if it has one, and its value."""
        convex = self._problem.linearised(piece.slope, piece.constant)
        try:
            step = (
                Settings().descent(Workspace(convex), Solver()).best_step([piece], "")
            )
        except UnboundedError:
            return None, -np.inf
        x = None if step is None else step.x
        return x, np.nan if x is None else convex.objective(x)


@np.errstate(all="ignore")
def tabulate(function: Callable[[Array], Any], grid: Array) -> Array:
    """A function at each point of a grid whose last axis runs over the entries of x."""
    return np.apply_along_axis(function, -1, grid)


def linearised(piece: Piece, grid: Array) -> Array:
    return piece.constant + grid @ piece.slope
