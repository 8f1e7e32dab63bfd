"""Claims about what happens far away: unboundedness, and divergence."""

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.atoms import Atom
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import atoms_in
from dcmodel.pieces.active import ActivePieces
from dcmodel.problem.problem import Problem
from dcmodel.problem.region import is_in_cone
from dcmodel.tolerances import FEASIBLE, GROWN, NEAR, ROUNDING, TIE

_DISTANCE = 1e100  # in units: where every function has reached its last slope
_FALL = 1e60  # times the objective's size; only a slope that does not fade gets so far


def is_ray(problem: Problem, x: Array, direction: Array) -> bool:
    """Is x + t * direction feasible for all t >= 0, with an objective that tends to -∞?

    Each h is linearised at x. That leaves convex functions that lie above the objective
    and the constraints, and such a function that is no higher far away never rises.
    """
    region, size = problem.region, np.abs(direction / problem.units).max()
    value = problem.value(x)
    if not (0 < size < np.inf and np.isfinite(value) and problem.is_feasible(x)):
        return False
    move = _Move(problem, x, direction * (_DISTANCE / size))
    if np.isfinite(
        np.where(direction > 0, region.upper, region.lower)[direction != 0]
    ).any():
        return False
    linear = move.change(region.linear)
    own, *rows = ActivePieces(problem, x).steepest(direction).parts
    rises = [np.where(region.equal, np.abs(linear), linear), move.change(region.curved)]
    rises += [move.change(part.source.penalty.g, part.slope) for part in rows]
    objective = problem.loss + problem.penalty.g.scaled(problem.gamma)
    fall = -move.change(objective, problem.gamma * own.slope, FEASIBLE)[0]
    return bool(
        all((rise <= 0).all() for rise in rises)
        and all(is_in_cone(c, move.argument(c).ravel(), TIE) for c in region.cones)
        and fall > _FALL * (abs(value) + problem.rounding(x) / ROUNDING)
    )


def grown_part(problem: Problem, x: Array) -> Array:
    """The entries of x that are far beyond their units, and zeros elsewhere."""
    return np.where(np.abs(x) > GROWN * problem.units, x, 0.0)


def is_on_asymptote(problem: Problem, x: Array) -> bool:
    """Is x far out on a curve that falls for ever, with a slope that has faded?"""
    grown = grown_part(problem, x)
    if not grown.any() or all(atom.polyhedral for atom in atoms_in(problem.convex)):
        return False
    nearer = x - (1 - 1 / GROWN) * grown
    value, rounding = problem.value(x), problem.rounding(x)
    has_fallen = value + rounding < problem.value(nearer)
    # Where huge terms cancel, as in √(t² + 1) - t, rounding hides the fall.
    is_hidden = rounding > NEAR * (abs(value) + abs(problem.value(x - grown)))
    return (has_fallen or is_hidden) and keeps_falling(problem, x, grown)


def keeps_falling(problem: Problem, x: Array, direction: Array) -> bool:
    """Do ever longer steps from x stay feasible, and never raise the objective?"""
    value = problem.value(x)
    for length in (1.0, 1e2, 1e4):
        y = x + length * direction
        allowed = value + problem.rounding(x) + problem.rounding(y)
        if (value := problem.value(y)) > allowed or not problem.is_feasible(y):
            return False
    return bool(direction.any())


class _Move:
    """How functions change from x to x + step. Terms that cancel count as 0."""

    def __init__(self, problem: Problem, x: Array, step: Array) -> None:
        self.point, self.step = problem.at(x), step

    def change(
        self, function: Linear, slope: Array | None = None, tolerance: float = TIE
    ) -> Array:
        """The change in function(x) - slope @ x."""
        total, size = np.zeros((2, function.size))
        if slope is not None:
            total, size = total - slope @ self.step, size + abs(slope) @ abs(self.step)
        for block in function.blocks:
            moved = self.step
            if isinstance(atom := block.source, Atom):
                moved = atom.value(self.argument(atom)) - self.point.output(atom)
            total = total + block.apply(moved)
            size = size + block.apply_magnitudes(np.abs(moved))
        return np.where(np.abs(total) < tolerance * size, 0.0, total)

    def argument(self, atom: Atom) -> Array:
        u = self.point.rows(atom)
        return u + self.change(atom.argument).reshape(u.shape)
