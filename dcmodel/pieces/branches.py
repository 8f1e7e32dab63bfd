"""The active pieces of one convex function h, as a lazy product of its ties."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, by_rows, scale_columns
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.pieces.describe import describe
from dcmodel.pieces.tangent import Tangent, ranks
from dcmodel.problem.penalty import Penalty
from dcmodel.tolerances import FEASIBLE, NEAR

COUNTED = 10_000  # with eps > 0, pieces are counted one by one up to this many


@dataclass(frozen=True, eq=False)
class Linearisation:
    """constant + slope @ x, which lies below h, and `slack` below it at the point.

    If h has several rows, so has each of these.
    """

    source: Branches
    choice: Array  # the weight of each candidate
    rest: Matrix  # the slope, but for that of folds that are smooth here
    slack: Any

    @cached_property
    def slope(self) -> Matrix:
        q = self.source.penalty.separable
        if self.source.folds_are_smooth and q.folds:
            return self.rest + q.excess_gradient(self.source.point.x)
        return self.rest

    @cached_property
    def constant(self) -> Any:
        point, h = self.source.point, self.source.penalty.h
        constant = point.value(h) - self.slack - self.slope @ point.x
        return constant if h.size > 1 else float(constant[0])

    def phrases(self) -> list[str]:
        tangent, penalty = self.source.tangent, self.source.penalty
        phrases = describe(tangent, self.choice) if tangent.visits else []
        if self.source.folds_are_smooth and penalty.capped.blocks:
            capped = Tangent(penalty.capped, tangent.point, None)
            phrases += describe(capped, self.choice)
        return phrases


class Branches:
    """The pieces of a penalty's h within `eps` of it. Only `live` rows have ties."""

    def __init__(
        self,
        penalty: Penalty,
        point: Evaluation,
        tolerance: float,
        eps: float = 0.0,
        live: Array | None = None,
    ) -> None:
        self.penalty, self.point, self.eps = penalty, point, eps
        # Folds that are smooth here skip the graph, which would visit every entry.
        has_kink = penalty.separable.has_kink(point.x, tolerance)
        self.folds_are_smooth = not (eps or has_kink)
        self.function = h = penalty.h_rest if self.folds_are_smooth else penalty.h
        seed = None if h.size == 1 else sp.eye_array(h.size, format="csr")
        self.tangent = Tangent(h, point, tolerance, seed, eps, live)

    @cached_property
    def is_complete(self) -> Array:
        """For each row, do the ties describe every kink of h?

        They do not at a repeated eigenvalue, say, which has a continuum of pieces.
        """
        if all(atom.has_derivatives for atom in atoms_in(self.function)):
            return np.ones(self.function.size, bool)
        return self.point.is_differentiable(self.function, NEAR)

    @cached_property
    def _weights(self) -> Array:
        """Of each tie, in the sum of the rows."""
        return self.tangent.weights.sum(axis=0)

    def piece(self, choice: Array) -> Linearisation:
        t = self.tangent
        if not t.ties:
            return Linearisation(self, choice, t.gradient, 0.0)
        if t.roots > 1:
            return self._piece_of_rows(choice)
        weight, share = self._weights, np.zeros(t.candidates)
        for _, layer in t.layers:
            share[layer] = choice[layer] * weight[t.owner[layer]]
            weight = self._weights + share @ t.inner if t.inner.nnz else weight
        slack = max(float(share @ t.gap - weight @ t.floor), 0.0)
        return Linearisation(self, choice, t.gradient + share @ t.rows, slack)

    def _piece_of_rows(self, choice: Array) -> Linearisation:
        t = self.tangent
        weight = t.weights
        for _ in t.layers:  # each pass settles the weights of one more layer
            share = scale_columns(weight[:, t.owner], choice)
            weight = t.weights + share @ t.inner
        slack = np.maximum(share @ t.gap - weight @ t.floor, 0.0)
        return Linearisation(self, choice, by_rows(t.gradient) + share @ t.rows, slack)

    def steepest(self, direction: Array | None = None) -> Linearisation:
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

    def critical(self) -> Linearisation:
        t = self.tangent
        place = ranks(t.owner, np.zeros(t.candidates))
        return self.piece(1.0 * (place < t.take[t.owner]))

    @cached_property
    def slope_range(self) -> tuple[Matrix, Matrix]:
        """The least and the greatest `rest` of any piece, entry by entry."""
        t = self.tangent
        if not t.ties:
            return t.gradient, t.gradient
        axes = sp.eye_array(len(self.point.x), format="csr")
        down, up = (t.tie_moves(sign * axes) for sign in (-1, 1))
        if t.roots == 1:
            down, up = down.toarray()[0], up.toarray()[0]
        return t.gradient - down, t.gradient + up

    @cached_property
    def count(self) -> Any:
        t = self.tangent
        if not t.ties:
            return 1
        if t.is_round.any():
            return math.inf
        if self.eps and (met := sum(1 for _ in islice(self, COUNTED))) < COUNTED:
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

    def __iter__(self) -> Iterator[Linearisation]:
        for choice in self._choices():
            piece = self.piece(choice)
            if not self.eps or is_within(np.sum(piece.slack), self.eps):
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
                if self.eps and not is_within(spent[-1] + cost, self.eps):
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


def is_within(slack: float, eps: float) -> bool:
    """Rounding must not drop a piece whose slack is exactly eps."""
    return slack <= eps * (1 + FEASIBLE)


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
