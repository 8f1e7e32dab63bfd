"""One numeric problem: a declaration at the Parameters' current values."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.graph.linear import Block, Linear
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.problem.penalty import Penalty
from dcmodel.problem.region import Region
from dcmodel.structure.layout import Layout
from dcmodel.tolerances import FEASIBLE, FLOOR, ROUNDING


@dataclass(frozen=True, eq=False)
class Constraint:
    """P(x) <= beta, for each row of a difference of convex functions P.

    An equality is two rows, and `opposite` gives each row's twin, or else the row.
    """

    penalty: Penalty
    beta: float = 0.0
    opposite: Array = field(default_factory=lambda: np.zeros(1, int))

    @property
    def size(self) -> int:
        return len(self.opposite)

    @cached_property
    def favours_zeros(self) -> bool:
        """Is it one row, and a sparsity penalty?"""
        return self.size == 1 and self.penalty.favours_zeros

    def values(self, point: Evaluation) -> Array:
        """P(x) - beta."""
        if self.favours_zeros:
            return np.array([self.penalty.value(point.x) - self.beta])
        return point.value(self.penalty.declared) - self.beta

    def excess(self, point: Evaluation) -> tuple[Array, Array]:
        """`values`, and the size of their terms."""
        excess = self.values(point)
        if self.favours_zeros:
            if not excess.any():  # no tolerance is needed, and the size is slow to find
                return excess, excess
            point = Evaluation(point.x)  # its zeros must be exact, so they get no size
        return excess, point.magnitude(self.penalty.declared) + abs(self.beta)

    def holds(self, point: Evaluation, tolerance: float = FEASIBLE) -> bool:
        excess, size = self.excess(point)
        return bool((excess <= tolerance * size).all())


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise loss + gamma * penalty over the convex `region`, within `constraints`.

    `units` holds how far each entry must move to matter, and `resolution` the share of
    its column that an intercept leaves. Points x are never changed in place.
    """

    layout: Layout
    loss: Linear
    penalty: Penalty
    gamma: float
    region: Region
    constraints: tuple[Constraint, ...]
    units: Array
    resolution: Array

    @property
    def size(self) -> int:
        return self.layout.size

    @cached_property
    def convex(self) -> Linear:
        """The convex part of the objective, but for the l1 norm of x."""
        return self.loss + self.penalty.g_rest.scaled(self.gamma)

    @cached_property
    def has_derivatives(self) -> bool:
        """Is there a rule for every atom of the loss, of each g and of W's rows?"""
        convex = [c.penalty.g_rest for c in self.constraints]
        functions = self.loss, self.penalty.g_rest, self.region.curved, *convex
        return all(atom.has_derivatives for atom in atoms_in(*functions))

    @property
    def is_piecewise_affine(self) -> bool:
        """Are W and each DC constraint's g polyhedral?"""
        convex = (constraint.penalty.g_rest for constraint in self.constraints)
        atoms = atoms_in(self.region.curved, *convex)
        return not self.region.cones and all(atom.polyhedral for atom in atoms)

    @cached_property
    def opposite(self) -> Array:
        """`Constraint.opposite`, for the rows of all the constraints end to end."""
        twins = np.zeros(0, int)
        for constraint in self.constraints:
            twins = np.r_[twins, len(twins) + constraint.opposite]
        return twins

    @property
    def budget(self) -> Constraint | None:
        """The constraint, if this is the paper's problem (3): one, and no penalty."""
        if len(self.constraints) != 1 or self.gamma:
            return None
        return self.constraints[0] if self.constraints[0].size == 1 else None

    @cached_property
    def combined(self) -> Penalty:
        """The sum of the penalty and the scalar constraints: all that favours zeros."""
        parts = [
            c.penalty for c in self.constraints if c.favours_zeros or c is self.budget
        ]
        if self.gamma or not parts:
            parts.append(self.penalty)
        if len(parts) == 1:
            return parts[0]
        declared, g, h = (
            sum((getattr(part, name) for part in parts), Linear.zero())
            for name in ("declared", "g", "h")
        )
        return Penalty(declared, g, h, self.size, all(part.nonneg for part in parts))

    def value(self, x: Array) -> float:
        """The objective less the loss's constant, which could hide every change."""
        return self.value_at(Evaluation(x))

    def value_at(self, point: Evaluation) -> float:
        total = point.value(self.loss.without_offset())[0]
        total += self.gamma * self.penalty.value(point.x) if self.gamma else 0.0
        return np.inf if np.isnan(total) else float(total)

    def objective(self, x: Array) -> float:
        """Infinite outside its domain."""
        return self.value(x) + float(self.loss.offset[0])

    def rounding(self, x: Array) -> float:
        """How far `value` may be off through rounding."""
        terms = self.loss.without_offset() + self.penalty.declared.scaled(self.gamma)
        # Where the fit is exact the terms vanish, so its size at the origin counts too.
        origin = abs(self.value(self.region.clip(np.zeros(self.size))))
        floor = 1e-24 * origin if np.isfinite(origin) else 0.0
        return ROUNDING * float(Evaluation(x).magnitude(terms)[0]) + floor

    def at(self, x: Array) -> Evaluation:
        return Evaluation(x, self._floor)

    @cached_property
    def _floor(self) -> Array:
        return FLOOR * self.units

    def is_feasible(self, x: Array, tolerance: float = FEASIBLE) -> bool:
        point = self.at(x)
        return self.region.contains(point, tolerance) and all(
            constraint.holds(point, tolerance) for constraint in self.constraints
        )

    def snapped(self, x: Array, tolerance: float) -> Array:
        """x with entries within `tolerance` units of zero or of a bound put there."""
        region, y = self.region, x
        if region.is_unbounded:
            support = support_of(x)
            if (np.abs(x[support]) > tolerance * self.units[support]).all():
                return x
        reach = tolerance * np.maximum(self.units, np.abs(x))
        for target in (region.lower, region.upper, 0.0):
            near = (np.abs(x - target) <= reach) & (x != target)
            if near.any():
                y = region.clip(np.where(near, target, y))
        return y

    def penalised(self, gamma: float) -> Problem:
        """With `combined` as the penalty, in place of the scalar constraints."""
        kept = tuple(
            c for c in self.constraints if not (c.favours_zeros or c is self.budget)
        )
        return replace(self, penalty=self.combined, gamma=gamma, constraints=kept)

    def unpenalised(self) -> Problem:
        """The loss alone, on W."""
        zero = Linear.zero()
        penalty = Penalty(zero, zero, zero, self.size)
        return replace(self, penalty=penalty, gamma=0.0, constraints=())

    def linearised(self, slope: Array, constant: float) -> Problem:
        """With the h of the penalty, or of the budget, as constant + slope @ x."""
        g = (self.budget.penalty if self.budget else self.penalty).g
        h = Linear([Block(self.region.source, None, slope[None])], np.array([constant]))
        penalty = Penalty(g - h, g, h, self.size)
        if self.budget:
            return replace(self, constraints=(Constraint(penalty, self.budget.beta),))
        return replace(self, penalty=penalty)
