"""The Karush-Kuhn-Tucker conditions at a point, recomputed from the data.

Any multipliers of the right signs give a Lagrangian that lies below the objective on
the feasible set and meets it at the point. If no direction lowers the Lagrangian, then
no feasible direction lowers the objective. That needs no constraint qualification.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array, Matrix, nonzeros, support_of
from dcmodel.check.box import Range, axis_descent, one_sided_rates
from dcmodel.check.scales import Scales
from dcmodel.check.witness import Multipliers
from dcmodel.graph.atoms import Atom, Kinks, Opaque
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import atoms_in
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.pieces.branches import Branches, Linearisation
from dcmodel.problem.problem import Problem
from dcmodel.results import Duals
from dcmodel.tolerances import FEASIBLE, NOISE, ROUNDED_SLOPE, TIE


class Test(NamedTuple):
    residual: float  # the steepest descent, relative to the gradient's terms
    descent: Array  # along each axis, as `axis_descent` gives it
    duals: Duals | None = None


def rates_of(branches: Branches, piece: Linearisation | None = None) -> Range:
    """How fast g's l1 norm less h rises along each axis: on a piece, or on the worst.

    Smooth folds give their own slope, since g - h would cancel its digits away.
    """
    low, high = branches.slope_range if piece is None else (piece.rest, piece.rest)
    if low.ndim > 1:
        return -high, low
    q, x = branches.penalty.separable, branches.point.x
    l1 = q.xi
    if branches.folds_are_smooth and q.folds and len(support := support_of(x)):
        l1 = l1.copy()
        l1[support] = q.take(support).slope(np.abs(x[support]))
    return one_sided_rates(x, l1, (low, high))


def rounding_in_rows(pieces: ActivePieces, weights: list[Array]) -> Array:
    """The rounding error in the DC rows' part of the Lagrangian's gradient.

    Where a row's gradient is 0 but for rounding, a huge multiplier could make that
    error cancel any slope.
    """
    total = np.zeros(len(pieces.x))
    for constraint, weight in zip(pieces.problem.constraints, weights, strict=True):
        for part in (constraint.penalty.g_rest, constraint.penalty.h_rest):
            if not all(atom.polyhedral for atom in atoms_in(part)):
                total += pieces.point.sensitivity(part, weight)
    return ROUNDED_SLOPE * np.where(np.isfinite(total), total, 0.0)


class Conditions:
    """Tests multipliers at a feasible x."""

    def __init__(self, problem: Problem, x: Array) -> None:
        self.problem, self.x = problem, x
        self.pieces = ActivePieces(problem, x, binding_only=True)
        self.point, self.scales = self.pieces.point, Scales(self.pieces)
        self._kinks: dict[Atom, Kinks | None] = {}
        self._smooth_gradient: Array | None = None

    @cached_property
    def value(self) -> float:
        return self.problem.value_at(self.point)

    def test(self, multipliers: Multipliers, piece: Piece | None = None) -> Test:
        """The box test on the Lagrangian: for one piece, or else for all at once."""
        problem, region, pieces = self.problem, self.problem.region, self.pieces
        linear = _admissible(multipliers.linear, pieces.linear_rows, region.equal)
        curved = np.zeros(region.curved.size, bool)
        curved = _admissible(multipliers.curved, pieces.curved_rows, curved)
        binding = np.concatenate([np.zeros(0, bool), *pieces.binding])
        nonconvex = _admissible(
            multipliers.nonconvex, nonzeros(binding), binding & False
        )
        ends = np.cumsum([constraint.size for constraint in problem.constraints])
        weights = [np.array([problem.gamma]), *np.split(nonconvex, ends)[:-1]]

        chosen = multipliers.subgradients
        gradient = of_loss = self._loss_gradient(chosen)
        if linear.any():
            gradient = gradient + linear @ region.A
        if curved.any():
            gradient = gradient + self._pull(region.curved, curved, chosen)
        rise, fall, of_penalty = np.zeros((3, len(self.x)))
        for k, (part, weight) in enumerate(zip(pieces.parts, weights, strict=True)):
            if not weight.any():
                continue
            if not part.is_complete[weight > 0].all():
                return Test(np.inf, np.zeros(len(self.x)))
            up, down = rates_of(part, piece.parts[k] if piece else None)
            # g and h cancel first, or they would swallow a tiny slope of the loss.
            rest = self._pull(part.penalty.g_rest, weight, chosen)
            rise = rise + (_weighted(weight, up) + rest)
            fall = fall + (_weighted(weight, down) - rest)
            of_penalty = of_penalty if k else np.maximum(np.abs(rise), np.abs(fall))

        bounds = region.lower, region.upper
        descent = axis_descent(self.x, gradient, (rise, fall), bounds)
        if not np.isfinite(gradient + rise + fall)[bounds[0] < bounds[1]].all():
            return Test(np.inf, descent)
        residual = self.scales.residual(descent, of_loss)
        if linear.any() or curved.any() or nonconvex.any():
            residual = max(residual, self._slackness(linear, curved, weights[1:]))
        if nonconvex.any():
            error = rounding_in_rows(pieces, weights[1:])
            if np.count_nonzero(nonconvex) == 1:  # it hides no more slope than there is
                error = np.minimum(error, np.abs(gradient) + of_penalty)
            doubt = self.scales.residual(error, of_loss)
            residual = max(residual, doubt if doubt > FEASIBLE else 0.0)
        rows = np.concatenate([linear, curved, nonconvex])
        return Test(residual, descent, self._duals(rows, gradient, rise, fall))

    def _slackness(self, linear: Array, curved: Array, nonconvex: list[Array]) -> float:
        """The share of the objective that rests on the tolerance of the constraints."""
        point, region = self.point, self.problem.region
        excesses = [
            *(
                (point.value(f), point.magnitude(f))
                for f in (region.linear, region.curved)
            ),
            *(constraint.excess(point) for constraint in self.problem.constraints),
        ]
        pairs = zip((linear, curved, *nonconvex), excesses, strict=True)
        worth = sum(
            np.abs(weight)
            @ np.where(weight, np.abs(excess) - NOISE * size, 0.0).clip(0)
            for weight, (excess, size) in pairs
        )
        return float(worth / np.abs(self.value)) if worth else 0.0

    def _duals(self, rows: Array, gradient: Array, rise: Array, fall: Array) -> Duals:
        """With the bounds' multipliers: the descent that each one alone prevents."""
        if self.problem.region.is_unbounded:
            return Duals(rows, np.zeros(0, int), np.zeros(0))
        region = self.problem.region
        above = np.maximum(-rise - gradient, 0.0) * (self.x >= region.upper)
        below = np.maximum(gradient - fall, 0.0) * (self.x <= region.lower)
        return Duals(rows, held := nonzeros(above - below), (above - below)[held])

    def _loss_gradient(self, chosen: Mapping[Atom, Array]) -> Array:
        if self._smooth_gradient is not None:
            return self._smooth_gradient
        gradient = self._pull(self.problem.loss, np.ones(1), chosen)
        if all(kinks is None for kinks in self._kinks.values()):
            self._smooth_gradient = gradient
        return gradient

    def _pull(
        self, function: Linear, seed: Array, chosen: Mapping[Atom, Array]
    ) -> Array:
        """A subgradient of seed @ function, which is convex; NaN if none is known."""
        total = np.zeros(len(self.x))
        for block in function.blocks:
            pulled, atom = block.pull(seed), block.source
            if not isinstance(atom, Atom):
                total += pulled
            elif pulled.any():
                spread = pulled.repeat(atom.width)
                inner = spread * self._subgradient(atom, chosen.get(atom))
                total += self._pull(atom.argument, np.where(spread, inner, 0.0), chosen)
        return total

    def _subgradient(self, atom: Atom, proposed: Array | None) -> Any:
        """The atom's own, as near to the one proposed as is quick to find."""
        if isinstance(atom, Opaque):
            return np.nan
        u = self.point.rows(atom)
        if atom.kinked and atom not in self._kinks:
            reach, live = (
                TIE * self.point.row_magnitudes(atom),
                np.ones(atom.size, bool),
            )
            self._kinks[atom] = atom.kinks(u, reach, np.zeros(atom.size), live)
        if (kinks := self._kinks.get(atom)) is None:
            return atom.gradient(u).ravel()
        shares = np.zeros(u.size) if proposed is None else np.ravel(proposed)
        shares = _projected(shares[kinks.entry], kinks) * kinks.factor
        return kinks.sure.ravel() + np.bincount(kinks.entry, shares, u.size)


def _admissible(given: Array | None, binding: Array, is_equality: Array) -> Array:
    """Multipliers that are zero off the binding rows, and >= 0 on inequalities."""
    multipliers = np.zeros(len(is_equality))
    if given is not None:
        multipliers[binding] = np.nan_to_num(given[binding], posinf=0.0, neginf=0.0)
    return np.where(is_equality, multipliers, np.maximum(multipliers, 0.0))


def _weighted(weight: Array, rates: Matrix) -> Array:
    if rates.ndim == 1:
        return weight[0] * rates
    used = nonzeros(weight)  # a row that does not bind may have an infinite slope
    return weight[used] @ rates[used]


def _projected(shares: Array, kinks: Kinks) -> Array:
    """Into the unit ball at a norm's kink; at a maximum's, into [0, 1] with sum k."""
    owner, take = kinks.owner, kinks.take[kinks.owner]
    if not take.any():
        return shares / np.maximum(np.sqrt(np.bincount(owner, shares**2)), 1.0)[owner]
    shares = shares.clip(0.0, 1.0)
    total, count = np.bincount(owner, shares)[owner], np.bincount(owner)[owner]
    raised = 1 - (1 - shares) * (count - take) / (count - total)
    return np.where(total < take, raised, shares * take / total)
