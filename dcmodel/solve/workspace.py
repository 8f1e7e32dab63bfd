"""What one call keeps beside its problem: its caches, and its deadline."""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import atoms_in
from dcmodel.problem.problem import Problem
from dcmodel.problem.separable import Fold, Separable
from dcmodel.solve.reduction import reduce_tall
from dcmodel.solve.smooth import Smooth
from dcmodel.solve.working import WorkingSet
from dcmodel.terms.functions import Square

WIDEST = 100  # with more variables, a working set is cheaper than a factorisation
_SQUARE: Any = Square()


class OutOfTime(Exception):
    """The time limit has passed."""


@dataclass(eq=False)
class Workspace:
    """A problem, with the caches that make it quick to solve. No verdict reads them."""

    problem: Problem
    deadline: float = np.inf  # by time.monotonic
    cache: dict[Hashable, Any] = field(default_factory=dict)
    widest: int = WIDEST  # tall least squares in this many variables is reduced
    _values: tuple[tuple[Array, float], ...] = field(default=(), init=False)

    def on(self, problem: Problem) -> Workspace:
        """This call's workspace for a related problem, such as a subproblem."""
        return replace(self, problem=problem)

    def time_left(self) -> float:
        """Seconds until the deadline; raises `OutOfTime` once it has passed."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        return left

    def remembered[T](self, name: str, compute: Callable[[], T]) -> T:
        """What `compute` gave under this name for the same loss, or else its answer."""
        key, known = (self.problem.loss, self.widest), self.cache.get(name)
        if known is None or known[0] != key:
            known = self.cache[name] = key, compute()
        return known[1]

    @property
    def working(self) -> WorkingSet:
        if "working" not in self.cache:
            self.cache["working"] = WorkingSet(self.problem.size)
        return self.cache["working"]

    @property
    def loss(self) -> Linear:
        """The loss, with tall least squares reduced to a square problem."""
        loss = self.problem.loss
        return self.remembered("reduced", lambda: reduce_tall(loss, self.widest))

    @cached_property
    def convex(self) -> Linear:
        """`problem.convex`, with that loss."""
        return self.loss + self.problem.penalty.g_rest.scaled(self.problem.gamma)

    @cached_property
    def smooth_loss(self) -> Smooth | None:
        return self.remembered(
            "loss", lambda: Smooth.recognise(self.loss, self.working)
        )

    @cached_property
    def smooth(self) -> Smooth | None:
        """`convex`, if it is a sum of smooth functions of affine maps."""
        loss, gamma = self.smooth_loss, self.problem.gamma
        if loss is None or not ((rest := self.problem.penalty.g_rest).blocks and gamma):
            return loss
        extra = Smooth.recognise(rest, self.working)
        return None if extra is None else loss.plus(gamma, extra)

    @cached_property
    def entrywise(self) -> Separable | None:
        """γP less its constant, as a `Separable` with any ridge in it; or None."""
        penalty = self.problem.penalty
        q = penalty.separable
        if penalty.h_rest.blocks:
            return None
        if penalty.g_rest.blocks:
            rest = Smooth.recognise(penalty.g_rest, self.working)
            if rest is None or rest.fits or rest.linear.any():
                return None
            q = Separable(
                q.xi, q.l1, [*q.folds, Fold(_SQUARE, rest.ridge / 2, 1.0, ())]
            )
        return q.scaled(self.problem.gamma)

    @property
    def can_polish(self) -> bool:
        """Can Newton's method finish a solver's answer? It leaves other cones out."""
        return self.problem.has_derivatives and not self.problem.region.cones

    @cached_property
    def data_size(self) -> int:
        """How many numbers the objective reads: a measure of the cost of one pass."""
        atoms = atoms_in(self.loss, self.problem.combined.g_rest)
        blocks = [block for atom in atoms for block in atom.argument.blocks]
        sizes = (b.size if b.matrix is None else b.matrix.size for b in blocks)
        return self.problem.size + sum(sizes)

    def value(self, x: Array) -> float:
        """`problem.value`, from the working set's columns."""
        for known, value in self._values:
            if known is x:
                return value
        problem = self.problem
        if self.smooth_loss is None:
            value = problem.value(x)
        else:
            value = self.smooth_loss.value(x)
            value += problem.gamma * problem.penalty.value(x) if problem.gamma else 0.0
        self._values = (x, np.inf if np.isnan(value) else value), *self._values[:1]
        return self._values[0][1]
