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
        self.sense = model._declaration.sense  # -1 if the user maximises
        self.size, self.flatten = self._problem.size, self._problem.layout.flatten
        self.is_centred = self._problem.layout.shear is not None  # so x is not w
        self.is_constrained = bool(self._problem.constraints)

    def objective(self, x: Array) -> float:
        """In the user's own sense."""
        return self.sense * self._problem.objective(x)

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
        return float(Evaluation(x).value(self._problem.penalty.h)[0])

    def violations(self, x: Array) -> Array:
        """For each row of each constraint, a number that is <= 0 if it holds."""
        region, point = self._problem.region, Evaluation(x)
        rows, equal = region.rows
        excess = point.value(rows)
        parts: list[Any] = [region.lower - x, x - region.upper]
        parts.append(np.where(equal, np.abs(excess), excess))
        for constraint in self._problem.constraints:
            excess = constraint.values(point)
            parts.append(np.maximum(excess, excess[constraint.opposite]))
        if region.cones:
            parts.append([0.5 - region.contains(self._problem.at(x))])
        return np.concatenate(parts)

    def subproblem(self, piece: Piece, x: Array) -> tuple[float, float]:
        """At x, the piece's convex objective, and its greatest convex constraint."""
        problem, point = self._problem, Evaluation(x)
        own, *gaps = (
            point.value(part.source.penalty.h) - part.constant - part.slope @ x
            for part in piece.parts
        )
        pairs = zip(problem.constraints, gaps, strict=True)
        excess = max(((c.values(point) + gap).max() for c, gap in pairs), default=0.0)
        return self.objective(x) + self.sense * problem.gamma * own[0], excess

    def pieces(self, point: Any, eps: float, most: int, direction: Any) -> list[Piece]:
        """The first few pieces, and among them the one that a direction descends on."""
        active = self.model.active_pieces(point, eps)
        shown = list(islice(active, most))
        if direction is not None and active.count > len(shown):
            exact = self.model.active_pieces(point)
            worst = exact.steepest(self.flatten(direction))
            if str(worst) not in map(str, shown):
                shown = [worst, *shown[: most - 1]]
        return shown

    @np.errstate(all="ignore")
    def minimum(self, piece: Piece) -> tuple[Array | None, float]:
        """The solution of a piece's subproblem, if it has one, and its value."""
        convex = self._problem.linearised(piece.slope, piece.constant)
        descent = Settings().descent(Workspace(convex), Solver())
        try:
            step = descent.best_step([piece], "step")
        except UnboundedError:
            return None, -self.sense * np.inf
        if step is None:
            return None, np.nan
        return step.x, self.subproblem(piece, step.x)[0]


@np.errstate(all="ignore")
def tabulate(function: Callable[[Array], Any], grid: Array) -> Array:
    """A function at each point of a grid whose last axis runs over the entries of x."""
    return np.apply_along_axis(function, -1, grid)
