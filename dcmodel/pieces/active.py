"""A(w): a choice of piece for the penalty, and one for each DC constraint."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array, nonzeros
from dcmodel.graph.linear import Linear
from dcmodel.pieces.branches import COUNTED, Branches, Linearisation, is_within
from dcmodel.problem.problem import Problem
from dcmodel.tolerances import ACTIVE, TIE


@dataclass(frozen=True, eq=False, repr=False)
class Piece:
    """One smooth piece hᵢ of h, linearised at a point w*.

    hᵢ(w) >= h(w*) - slack + ∇hᵢ(w*)ᵀ(w - w*), and `piece[w]` is that gradient with
    respect to the variable `w`. h is the penalty's or, in a model that has one DC
    constraint and no penalty, the constraint's. A piece also picks one piece of every
    other DC constraint, as `model.subproblem(piece)` shows.

    Attributes
    ----------
    slack : float
        h(w*) - hᵢ(w*): zero for an active piece, up to eps for a nearly active one.
    """

    source: ActivePieces
    parts: Sequence[Linearisation]  # the penalty's, then each constraint's
    main: Linearisation

    @property
    def anchor(self) -> Array:
        return self.source.x

    @property
    def slope(self) -> Array:
        return self.main.slope

    @property
    def rest(self) -> Array:
        return self.main.rest

    @property
    def folds_are_smooth(self) -> bool:
        return self.main.source.folds_are_smooth

    @property
    def constant(self) -> float:
        return self.main.constant

    @property
    def slack(self) -> float:
        return float(sum(np.sum(part.slack) for part in self.parts))

    def __getitem__(self, variable: cp.Variable) -> Array:
        return self.source.problem.layout.part(self.slope, variable).copy()

    def __repr__(self) -> str:
        return f"Piece({self}, slack={self.slack:.3g})"

    def __str__(self) -> str:
        phrases = [phrase for part in self.parts for phrase in part.phrases()]
        return "; ".join(phrases) or "the only piece"


class ActivePieces:
    """A_ε(w) = {i : hᵢ(w) >= h(w) - ε}. Iterating yields one `Piece` at a time.

    With DC constraints, it is the product of that set and the constraints' own.

    Attributes
    ----------
    count : int or float
        How many pieces there are, found without listing them. It is infinite at the
        kink of a 2-norm, where iteration yields only the pieces along the axes.
    """

    def __init__(
        self,
        problem: Problem,
        x: Array,
        tolerance: float = TIE,
        eps: float = 0.0,
        binding_only: bool = False,
    ) -> None:
        self.problem, self.x, self.eps = problem, x, eps
        self.point = point = problem.at(x)
        self.parts = [Branches(problem.penalty, point, tolerance, eps)]
        for k, constraint in enumerate(problem.constraints):
            live = 1.0 * self.binding[k] if binding_only else None
            self.parts.append(Branches(constraint.penalty, point, tolerance, eps, live))
        self._main = 1 if problem.budget else 0

    @cached_property
    def binding(self) -> list[Array]:
        """For each DC constraint, which of its rows bind."""
        excesses = (c.excess(self.point) for c in self.problem.constraints)
        return [excess >= -ACTIVE * size for excess, size in excesses]

    @cached_property
    def linear_rows(self) -> Array:
        """Those of W that bind."""
        region = self.problem.region
        return nonzeros(region.equal | self._binds(region.linear))

    @cached_property
    def curved_rows(self) -> Array:
        return nonzeros(self._binds(self.problem.region.curved))

    def _binds(self, rows: Linear) -> Array:
        if not rows.size:
            return np.zeros(0, bool)
        return self.point.value(rows) >= -ACTIVE * self.point.magnitude(rows)

    @property
    def has_ties(self) -> bool:
        return any(part.tangent.ties for part in self.parts)

    def _piece(self, parts: Sequence[Linearisation]) -> Piece:
        return Piece(self, parts, parts[self._main])

    def steepest(self, direction: Array | None = None) -> Piece:
        """The piece that rises fastest along `direction`; with none, the highest."""
        return self._piece([part.steepest(direction) for part in self.parts])

    def critical(self) -> Piece:
        """What plain DCA linearises: slope 0 at a norm's kink, else branch one."""
        return self._piece([part.critical() for part in self.parts])

    def untied(self) -> Piece:
        """The slopes without the ties' share, which favour no piece."""
        parts = self.parts
        return self._piece([p.piece(np.zeros(p.tangent.candidates)) for p in parts])

    def sample(self, rng: np.random.Generator) -> Piece:
        """A random piece; each one that is not redundant has a positive chance."""
        return self.steepest(rng.standard_cauchy(len(self.x)) * self.problem.units)

    @cached_property
    def count(self) -> Any:
        counts = [part.count for part in self.parts]
        if math.inf in counts:
            return math.inf
        if self.eps and len(counts) > 1:  # the parts share eps
            met = sum(1 for _ in islice(self, COUNTED))
            return met if met < COUNTED else math.prod(counts)
        return math.prod(counts)

    def __iter__(self) -> Iterator[Piece]:
        for parts in _product(self.parts):
            piece = self._piece(parts)
            if not self.eps or is_within(piece.slack, self.eps):
                yield piece


def _product(factors: Sequence[Branches]) -> Iterator[list[Linearisation]]:
    """`itertools.product`, which would list each factor first."""
    for first in factors[0]:
        for others in _product(factors[1:]) if factors[1:] else [[]]:
            yield [first, *others]
