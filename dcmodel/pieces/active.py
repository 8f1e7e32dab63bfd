"""A(w) as a lazy product of ties, which can count itself, iterate and find extremes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array
from dcmodel.graph.point import Evaluation
from dcmodel.pieces.describe import describe
from dcmodel.pieces.tangent import Tangent, ranks
from dcmodel.problem.problem import Problem
from dcmodel.tolerances import TIE

_COUNTED = 10_000  # with eps > 0, pieces are counted one by one up to this many
_WIDER = 1 + 1e-9  # so that rounding does not drop a piece whose slack is exactly eps


@dataclass(frozen=True, eq=False, repr=False)
class Piece:
    """One smooth piece hᵢ of h, linearised at a point w*.

    hᵢ(w) >= h(w*) - slack + ∇hᵢ(w*)ᵀ(w - w*), and `piece[w]` is that gradient with
    respect to the variable `w`.

    Attributes
    ----------
    slack : float
        h(w*) - hᵢ(w*): zero for an active piece, up to eps for a nearly active one.
    """

    source: ActivePieces
    choice: Array  # the weight of each candidate
    rest: Array  # the slope, but for that of folds that are smooth here
    slack: float

    @cached_property
    def slope(self) -> Array:
        return self.source.with_folds(self.rest)

    @property
    def anchor(self) -> Array:
        return self.source.x

    @property
    def constant(self) -> float:
        """The linearisation's value at 0."""
        h = Evaluation(self.anchor).value(self.source.problem.combined.h)[0]
        return float(h - self.slack - self.slope @ self.anchor)

    def __getitem__(self, variable: cp.Variable) -> Array:
        return self.source.problem.layout.part(self.slope, variable).copy()

    def __repr__(self) -> str:
        return f"Piece({self}, slack={self.slack:.3g})"

    def __str__(self) -> str:
        tangent = self.source.tangent
        penalty = self.source.problem.combined
        phrases = describe(tangent, self.choice) if tangent.visits else []
        if self.source.folds_are_smooth and penalty.capped.blocks:
            capped = Tangent(penalty.capped, tangent.point, None)
            phrases += describe(capped, self.choice)
        return "; ".join(phrases) or "the only piece"


class ActivePieces:
    """A_ε(w) = {i : hᵢ(w) >= h(w) - ε}. Iterating yields one `Piece` at a time.

    Attributes
    ----------
    count : int or float
        How many pieces there are, found without listing them. It is infinite at the
        kink of a 2-norm, where iteration yields only the pieces along the axes.
    """

    def __init__(
        self, problem: Problem, x: Array, tolerance: float = TIE, eps: float = 0.0
    ) -> None:
        self.problem, self.x, self.eps = problem, x, eps
        penalty = problem.combined
        # Folds that are smooth here skip the graph, which would visit every entry.
        self.folds_are_smooth = not (eps or penalty.separable.has_kink(x, tolerance))
        h = penalty.h_rest if self.folds_are_smooth else penalty.h
        point = problem.at(x) if h.blocks else Evaluation(x)
        self.tangent = Tangent(h, point, tolerance, eps=eps)

    @cached_property
    def gradient(self) -> Array:
        """The slope of h, less the share of its ties."""
        return self.with_folds(self.tangent.gradient)

    def with_folds(self, slope: Array) -> Array:
        q = self.problem.combined.separable
        if self.folds_are_smooth and q.folds:
            return slope + q.excess_gradient(self.x)
        return slope

    @cached_property
    def _weights(self) -> Array:
        return self.tangent.weights.toarray()[0]

    def piece(self, choice: Array) -> Piece:
        t = self.tangent
        if not t.ties:
            return Piece(self, choice, t.gradient, 0.0)
        weight, share = self._weights, np.zeros(t.candidates)
        for _, layer in t.layers:
            share[layer] = choice[layer] * weight[t.owner[layer]]
            weight = self._weights + share @ t.inner if t.inner.nnz else weight
        slack = max(float(share @ t.gap - weight @ t.floor), 0.0)
        return Piece(self, choice, t.gradient + share @ t.rows, slack)

    def steepest(self, direction: Array | None = None) -> Piece:
        """The piece that rises fastest along `direction`; with none, the highest."""
        t = self.tangent
        choice, moves = np.zeros(t.candidates), np.zeros(t.ties)
        if t.ties:
            direct = -t.gap if direction is None else t.rows @ direction
        for ties, layer in reversed(t.layers):
            value = (direct + t.inner @ moves if t.inner.nnz else direct)[layer]
            owner = t.owner[layer] - ties.start
            if t.take[ties.start]:
                chosen = 1.0 * (ranks(owner, value) < t.take[ties][owner])
            else:
                chosen = _unit_vectors(owner, value)
            choice[layer], moves[ties] = chosen, np.bincount(owner, chosen * value)
            if direction is None:
                moves[ties] += t.floor[ties]
        return self.piece(choice)

    def critical(self) -> Piece:
        """What plain DCA linearises: slope 0 at a norm's kink, else branch one."""
        t = self.tangent
        place = ranks(t.owner, np.zeros(t.candidates))
        return self.piece(1.0 * (place < t.take[t.owner]))

    def sample(self, rng: np.random.Generator) -> Piece:
        """A random piece; each one that is not redundant has a positive chance."""
        return self.steepest(rng.standard_cauchy(len(self.x)) * self.problem.units)

    @cached_property
    def slope_range(self) -> tuple[Array, Array]:
        """The least and the greatest slope of any piece, entry by entry."""
        if not self.tangent.ties:
            return self.gradient, self.gradient
        axes = sp.eye_array(len(self.x), format="csr")
        down, up = (self.tangent.tie_moves(sign * axes)[0] for sign in (-1, 1))
        return self.gradient - down, self.gradient + up

    @cached_property
    def count(self) -> Any:
        t = self.tangent
        if not t.ties:
            return 1
        if t.is_round.any():
            return math.inf
        if self.eps and (met := sum(1 for _ in islice(self, _COUNTED))) < _COUNTED:
            return met
        counts = np.full(t.ties, 2, dtype=object)
        starts, nested = np.r_[0, np.cumsum(t.sizes)], np.diff(t.inner.indptr) > 0
        for tie in np.flatnonzero(t.take)[::-1]:
            below = np.ones(t.sizes[tie], dtype=object)
            own = slice(starts[tie], starts[tie + 1])
            if nested[own].any():
                pointers = t.inner.indptr[starts[tie] : starts[tie + 1] + 1]
                reads = counts[t.inner.indices[pointers[0] : pointers[-1]]]
                firsts = (pointers[:-1] - pointers[0])[nested[own]]
                below[nested[own]] = np.multiply.reduceat(reads, firsts)
            counts[tie] = _subsets(below.tolist(), int(t.take[tie]))
        return math.prod(counts[self._weights != 0])

    def __iter__(self) -> Iterator[Piece]:
        for choice in self._choices():
            piece = self.piece(choice)
            if not self.eps or piece.slack <= self.eps * _WIDER:
                yield piece

    def _choices(self) -> Iterator[Array]:
        """Depth first, over just those ties that the choices so far make relevant."""
        t = self.tangent
        choice, spent = np.zeros(t.candidates), [0.0]
        agenda = np.flatnonzero(self._weights).tolist()
        queued, starts = set(agenda), np.r_[0, np.cumsum(t.sizes)]

        def branches(tie: int) -> Iterator[bool]:
            for picked, sign in _options(t, tie, range(starts[tie], starts[tie + 1])):
                cost = self._weights[tie] * (sign * t.gap[picked].sum() - t.floor[tie])
                if self.eps and spent[-1] + cost > self.eps * _WIDER:
                    continue
                fresh = sorted(_ties_read(t, picked) - queued)
                choice[picked] = sign
                agenda.extend(fresh)
                queued.update(fresh)
                spent.append(spent[-1] + cost)
                yield True
                choice[picked] = 0
                del agenda[len(agenda) - len(fresh) :], spent[-1]
                queued.difference_update(fresh)

        path: list[Iterator[bool]] = []
        while True:
            if len(path) == len(agenda):
                yield choice.copy()
            else:
                path.append(branches(agenda[len(path)]))
            while path and not next(path[-1], False):
                path.pop()
            if not path:
                return


def _unit_vectors(owner: Array, value: Array) -> Array:
    """Each owner's values over their 2-norm; its first axis, if they are all zero."""
    length = np.sqrt(np.bincount(owner, value**2))[owner]
    first = np.r_[True, np.diff(owner) > 0]
    return np.where(length > 0, value / np.where(length, length, 1), first)


def _options(t: Tangent, tie: int, own: range) -> Iterator[tuple[list[int], int]]:
    """Each branch of a tie: which of its `own` candidates it picks, and their sign."""
    if not t.take[tie]:
        return (([candidate], sign) for candidate in own for sign in (1, -1))
    order = (own.start + np.argsort(t.gap[own], kind="stable")).tolist()
    return ((list(picked), 1) for picked in combinations(order, t.take[tie]))


def _ties_read(t: Tangent, candidates: list[int]) -> set[int]:
    ties, starts = t.inner.indices, t.inner.indptr
    return {int(tie) for c in candidates for tie in ties[starts[c] : starts[c + 1]]}


def _subsets(counts: list[int], take: int) -> int:
    """In how many ways `take` candidates can be picked, each with its own branches."""
    ways = [1] + [0] * take
    for count in set(counts):
        alike = counts.count(count)
        if alike == len(counts):
            return math.comb(alike, take) * count**take
        own = [math.comb(alike, j) * count**j for j in range(min(alike, take) + 1)]
        ways = [
            sum(ways[k - j] * way for j, way in enumerate(own[: k + 1]))
            for k in range(take + 1)
        ]
    return ways[take]
