"""One numeric problem: a declaration at the Parameters' current values."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.graph.atoms import Opaque
from dcmodel.graph.export import Exporter
from dcmodel.graph.linear import Block, Linear
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.problem.penalty import Penalty
from dcmodel.problem.region import FEASIBLE, Region
from dcmodel.problem.separable import Fold, Separable
from dcmodel.problem.units import natural_units, resolution
from dcmodel.solve.smooth import Smooth
from dcmodel.solve.working import WorkingSet
from dcmodel.structure.layout import Layout
from dcmodel.terms.functions import Square

_FLOOR = 1e-3  # in units: added to the magnitudes of x, so that 0 has a size too
_SQUARE: Any = Square()


class OutOfTime(Exception):
    """The time limit has passed."""


@dataclass(eq=False)
class Program:
    """Minimise loss + γP over W; or, if `beta` is set, the loss subject to P <= β.

    Arrays x are never changed in place, so results may be remembered by identity.
    """

    layout: Layout
    loss: Linear
    penalty: Penalty
    region: Region
    gamma: float
    beta: float | None = None
    # What programs that differ only in their penalty or bounds can share.
    shared: dict[Any, Any] = field(default_factory=dict)
    deadline: float = np.inf
    _merits: tuple[tuple[Array, float], ...] = field(default=(), init=False)

    def time_left(self) -> float:
        """Seconds until the deadline; raises `OutOfTime` once it has passed."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        return left

    def remembered(self, key: Any, compute: Callable[[], Any]) -> Any:
        if key not in self.shared:
            self.shared[key] = compute()
        return self.shared[key]

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def units(self) -> Array:
        parts = self.loss, self.penalty, self.region
        return self.remembered("units", lambda: natural_units(*parts))

    @property
    def resolution(self) -> Array:
        return self.remembered("resolution", lambda: resolution(self.loss, self.size))

    @property
    def working(self) -> WorkingSet:
        return self.remembered("working", lambda: WorkingSet(self.size))

    @property
    def smooth_loss(self) -> Smooth | None:
        return self.remembered(
            "loss", lambda: Smooth.recognise(self.loss, self.working)
        )

    @cached_property
    def convex(self) -> Linear:
        """The convex part of the objective, but for the l1 norm of x."""
        return self.loss + self.penalty.g_rest.scaled(self.gamma)

    @cached_property
    def smooth(self) -> Smooth | None:
        """`convex`, if it is a sum of smooth functions of affine maps."""
        loss, rest = self.smooth_loss, self.penalty.g_rest
        if loss is None or not (rest.blocks and self.gamma):
            return loss
        extra = Smooth.recognise(rest, self.working)
        return None if extra is None else loss.plus(self.gamma, extra)

    @cached_property
    def entrywise(self) -> Separable | None:
        """γP less its constant, as a `Separable` with any ridge in it; or None."""
        penalty, q = self.penalty, self.penalty.separable
        if penalty.h_rest.blocks:
            return None
        if penalty.g_rest.blocks:
            rest = Smooth.recognise(penalty.g_rest, self.working)
            if rest is None or rest.fits or rest.linear.any():
                return None
            q = Separable(
                q.xi, q.l1, [*q.folds, Fold(_SQUARE, rest.ridge / 2, 1.0, ())]
            )
        return q.scaled(self.gamma)

    @cached_property
    def has_derivatives(self) -> bool:
        """Is there a rule for every atom of the loss, of g and of W's rows?"""
        region = self.region
        if self.smooth is not None and self.beta is None and not region.curved.size:
            return True
        functions = self.loss, self.penalty.g_rest, region.curved
        return not any(isinstance(atom, Opaque) for atom in atoms_in(*functions))

    @property
    def can_polish(self) -> bool:
        """Can Newton's method finish a solver's answer? It leaves other cones out."""
        return self.has_derivatives and not self.region.cones

    @property
    def data_size(self) -> int:
        """How many numbers the loss reads: a measure of the cost of one pass."""
        return self.remembered("data size", self._count_data)

    def _count_data(self) -> int:
        atoms = atoms_in(self.loss, self.penalty.g_rest)
        blocks = [block for atom in atoms for block in atom.argument.blocks]
        sizes = (b.size if b.matrix is None else b.matrix.size for b in blocks)
        return self.size + sum(sizes)

    def merit(self, x: Array) -> float:
        """The objective less the loss's constant; infinite outside its domain."""
        for known, merit in self._merits:
            if known is x:
                return merit
        self._merits = (x, self._evaluate(x)), *self._merits[:1]
        return self._merits[0][1]

    def _evaluate(self, x: Array) -> float:
        if self.smooth_loss is not None:
            loss = self.smooth_loss.value(x)
        else:
            loss = Evaluation(x).value(self.loss.without_offset())[0]
        total = float(loss + self.gamma * self.penalty.value(x) if self.gamma else loss)
        return np.inf if np.isnan(total) else total

    def rounding(self, x: Array) -> float:
        """How far `merit` may be off through rounding."""
        terms = self.loss.without_offset() + self.penalty.declared.scaled(self.gamma)
        # Where the fit is exact the terms vanish, so its size at the origin counts too.
        origin = abs(self.merit(self.region.clip(np.zeros(self.size))))
        floor = 1e-24 * origin if np.isfinite(origin) else 0.0
        return 1e-15 * float(Evaluation(x).magnitude(terms)[0]) + floor

    def objective(self, x: Array) -> float:
        return self.merit(x) + float(self.loss.offset[0])

    def at(self, x: Array) -> Evaluation:
        return Evaluation(x, _FLOOR * self.units)

    def spare(self, x: Array) -> tuple[float, float]:
        """β - P(x), and the size of its terms (or 0, if it is exactly 0)."""
        assert self.beta is not None
        spare = self.beta - self.penalty.value(x)
        if not spare:
            return 0.0, 0.0
        return spare, Evaluation(x).magnitude(self.penalty.declared)[0] + abs(self.beta)

    def is_feasible(self, x: Array, tolerance: float = FEASIBLE) -> bool:
        point = Evaluation(x) if self.region.is_box else self.at(x)
        return self.region.contains(point, tolerance) and self.affords(x, tolerance)

    def affords(self, x: Array, tolerance: float = FEASIBLE) -> bool:
        """Is x within the budget, if there is one?"""
        if self.beta is None:
            return True
        spare, size = self.spare(x)
        return bool(spare >= -tolerance * size)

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

    def balance(self, x: Array) -> float:
        """The γ at which loss and penalty change alike over a typical move from x."""
        probes = Exporter(self.units, x)
        loss, g, h = map(probes.spread, (self.loss, self.penalty.g, self.penalty.h))
        return (loss or 1.0) / (g or h or 1.0)

    def penalised(self, gamma: float) -> Program:
        return replace(self, gamma=gamma, beta=None)

    def unpenalised(self) -> Program:
        zero = Linear.zero()
        penalty = Penalty(zero, zero, zero, self.size)
        return replace(self.penalised(0.0), penalty=penalty)

    def linearised(self, slope: Array, constant: float) -> Program:
        """The convex problem with h replaced by constant + slope @ x."""
        g = self.penalty.g
        h = Linear([Block(self.region.source, None, slope[None])], np.array([constant]))
        return replace(self, penalty=Penalty(g - h, g, h, self.size))
