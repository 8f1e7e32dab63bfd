"""The first-order picture of a function at a point, ties included.

Near x, a function f with rows ("roots") moves by

    f(x + d) - f(x) ≈ gradient @ d + weights @ t,

where t holds the moves of the tied atoms. Each tie owns some *candidates*, which move
by `rows @ d + inner @ t - gap`. Its own move is `floor` plus the sum of its `take`
largest candidates or, if `take` is 0 (a *ball*), plus their 2-norm. Ties come in
*layers*, outermost first, and a candidate reads only ties of later layers.

All of it comes from one reverse-mode pass that branches at the ties.
"""

from collections import deque
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, by_rows, scale_columns, selector
from dcmodel.graph.atoms import Atom, Kinks
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import Evaluation

_SMALL = 20_000  # matrices with no more entries than this are faster dense


class Visit(NamedTuple):
    """An atom met in the pass, with its outputs' weights in rows from `first` on."""

    atom: Atom
    seed: Matrix
    first: int
    kinks: Kinks | None
    first_candidate: int


class Tangent:
    """The moves of `seed @ function` near a point; `seed` is one row, or sparse rows.

    Values within `tolerance` of each other tie, and so do those that differ by at most
    `eps` in the function's own units. Only convex kinks tie: at a concave one, or if
    `tolerance` is None, or in a row that is not `live`, one branch is taken.
    """

    def __init__(
        self,
        function: Linear,
        point: Evaluation,
        tolerance: float | None,
        seed: Matrix | None = None,
        eps: float = 0.0,
        live: Array | None = None,
    ) -> None:
        self.point, self.tolerance, self.eps = point, tolerance, eps
        seed = np.ones(1) if seed is None else seed
        self.roots = 1 if seed.ndim == 1 else seed.shape[0]
        self.visits: list[Visit] = []
        self.layers: list[tuple[slice, slice]] = []  # of ties, and of candidates
        self.ties = self.candidates = 0
        self._links: list[tuple[Array, Array, Array]] = []
        self._waiting: deque[tuple[Linear, Matrix, int, Array]] = deque()
        live = np.ones(self.roots) if live is None else live
        self.gradient = self._pull(function, seed, 0, live)
        self._rows = []
        while self._waiting:
            self._rows.append(self._pull(*self._waiting.popleft()))

    def _pull(self, function: Linear, seed: Matrix, first: int, worth: Array) -> Matrix:
        shape = (*seed.shape[:-1], len(self.point.x))
        if sp.issparse(seed) and shape[0] * max(shape[1], function.size) <= _SMALL:
            seed = seed.toarray()
        elif seed.ndim == 2 and shape[0] * max(shape[1], function.size) > _SMALL:
            seed = by_rows(seed)
        total = sp.csr_array(shape) if sp.issparse(seed) else np.zeros(shape)
        for block in function.blocks:
            pulled = block.pull(seed)
            if isinstance(block.source, Atom):
                pulled = self._through(block.source, pulled, first, worth)
            total = total + pulled
        return total

    def _through(self, atom: Atom, seed: Matrix, first: int, worth: Array) -> Matrix:
        u, kinks = self.point.rows(atom), None
        if atom.kinked and self.tolerance is not None:
            signed = atom.sign * seed
            if seed.ndim == 1:
                weight = worth[0] * signed
            else:  # a kink is convex if it is so in any row
                weight = worth @ (signed + abs(signed)) / 2
            reach = self.tolerance * self.point.row_magnitudes(atom)
            slack = self.eps / np.where(weight > 0, weight, np.inf)
            kinks = atom.kinks(u, reach, slack, weight > 0)
        self.visits.append(Visit(atom, seed, first, kinks, self.candidates))
        if kinks is not None:
            self._branch(atom, kinks, seed, first, weight[kinks.outputs])
        partials = (atom.gradient(u) if kinks is None else kinks.sure).ravel()
        if not sp.issparse(seed):
            spread = seed.repeat(atom.width, axis=-1)
            inner = np.where(spread != 0, spread * partials, 0.0)
        else:
            owner = np.arange(atom.size).repeat(atom.width)
            inner = scale_columns(seed @ selector(owner, atom.size).T, partials)
            inner.eliminate_zeros()
        return self._pull(atom.argument, inner, first, worth)

    def _branch(
        self, atom: Atom, kinks: Kinks, seed: Matrix, first: int, weight: Array
    ) -> None:
        ties, candidates = len(kinks.outputs), len(kinks.entry)
        if sp.issparse(seed):
            row, tie, value = sp.find(sp.csr_array(seed)[:, kinks.outputs])
        else:
            tied = np.atleast_2d(seed)[:, kinks.outputs]
            row, tie = tied.nonzero()
            value = tied[row, tie]
        self._links.append((first + row, self.ties + tie, value))
        inner = selector(kinks.entry, atom.argument.size, kinks.factor)
        start = self.roots + self.candidates
        self._waiting.append((atom.argument, inner, start, weight[kinks.owner]))
        own_ties = slice(self.ties, self.ties + ties)
        own_candidates = slice(self.candidates, self.candidates + candidates)
        self.layers.append((own_ties, own_candidates))
        self.ties += ties
        self.candidates += candidates

    def _joined(self, field: str, dtype: Any = float) -> Array:
        parts = [getattr(v.kinks, field) for v in self.visits if v.kinks is not None]
        return np.concatenate([np.zeros(0, dtype), *parts])

    @cached_property
    def take(self) -> Array:
        return self._joined("take", int)

    @cached_property
    def floor(self) -> Array:
        return self._joined("floor")

    @cached_property
    def gap(self) -> Array:
        return self._joined("gap")

    @cached_property
    def owner(self) -> Array:
        """The tie of each candidate, in ascending order."""
        starts = [ties.start for ties, _ in self.layers]
        lengths = [candidates.stop - candidates.start for _, candidates in self.layers]
        return self._joined("owner", int) + np.repeat(starts, lengths).astype(int)

    @cached_property
    def sizes(self) -> Array:
        """How many candidates each tie has."""
        return np.bincount(self.owner, minlength=self.ties)

    @cached_property
    def is_round(self) -> Array:
        """Which ties are balls with a continuum of branches."""
        return (self.take == 0) & (self.sizes > 1)

    @cached_property
    def rows(self) -> Matrix:
        if not any(map(sp.issparse, self._rows)):
            empty = np.zeros((0, len(self.point.x)))
            return by_rows(np.vstack([empty, *self._rows]))
        return sp.vstack(list(map(by_rows, self._rows)), format="csr")

    @cached_property
    def _reads(self) -> Matrix:
        empty = np.zeros(0, int), np.zeros(0, int), np.zeros(0)
        row, tie, value = map(np.concatenate, zip(empty, *self._links, strict=True))
        shape = self.roots + self.candidates, self.ties
        return sp.csr_array((value, (row, tie)), shape)

    @cached_property
    def weights(self) -> Matrix:
        return self._reads[: self.roots]

    @cached_property
    def inner(self) -> Matrix:
        return self._reads[self.roots :]

    def tie_moves(self, directions: Matrix) -> Matrix:
        """weights @ t with the gaps left out, for each column d of a sparse matrix."""
        moves = sp.csr_array((self.ties, directions.shape[1]))
        direct = self.rows @ directions
        for ties, layer in reversed(self.layers):
            stored = sp.coo_array(direct[layer] + self.inner[layer] @ moves)
            tie, value = self.owner[layer][stored.row], stored.data
            if self.take[ties.start]:
                key = tie.astype(np.int64) * moves.shape[1] + stored.col
                _, group, count = np.unique(
                    key, return_inverse=True, return_counts=True
                )
                # The candidates that this direction leaves at 0 outrank the falling.
                unmoved = self.sizes[tie] - count[group]
                rank = ranks(group, value) + np.where(value < 0, unmoved, 0)
                value = value * (rank < self.take[tie])
                moved = sp.csr_array((value, (tie, stored.col)), moves.shape)
            else:
                moved = sp.csr_array((value**2, (tie, stored.col)), moves.shape).sqrt()
            moves = moves + moved
        return self.weights @ moves

    def subgradients(self, roots: Array, shares: Array) -> dict[Atom, Array]:
        """Each tied atom's subgradient, from the roots' and candidates' multipliers."""
        weights = roots @ self.weights + shares @ self.inner
        sums: dict[Atom, Array] = {}
        for atom, _, _, kinks, first in self.visits:
            if kinks is not None:
                own = slice(first, first + len(kinks.entry))
                total = sums.setdefault(atom, np.zeros((2, atom.argument.size)))
                total[:, kinks.entry] += [shares[own], weights[self.owner[own]]]
        return {a: np.where(w > 0, s / w, 0.0) for a, (s, w) in sums.items()}

    def jacobian(self, function: Linear, rows: Array, columns: Array) -> Matrix:
        """Part of the Jacobian of an atom's argument, along one branch of each kink."""
        if function.is_affine and function.size * len(self.point.x) <= _SMALL:
            return function.written_out(len(self.point.x))[np.ix_(rows, columns)]
        if function.blocks and function.is_affine:
            return function.columns(columns).T[rows]
        seed = selector(rows, function.size)
        return Tangent(function, self.point, None, seed).gradient[:, columns]

    def hessian(
        self, multipliers: Array, columns: Array, convex: bool = False
    ) -> Matrix:
        """Part of the Hessian of multipliers @ (the roots, then the candidates).

        `convex` leaves out the concave terms.
        """
        shape = len(columns), len(columns)
        total = np.zeros(shape) if len(columns) ** 2 <= _SMALL else sp.csr_array(shape)
        for atom, seed, first, kinks, _ in self.visits:
            if seed.ndim == 1:
                weight = multipliers[first] * seed
            else:
                weight = multipliers[first : first + seed.shape[0]] @ seed
            if kinks is not None:
                weight[kinks.outputs] = 0.0
            if convex:
                weight[atom.sign * weight < 0] = 0.0
            if atom.polyhedral or not weight.any():
                continue
            inner = atom.hessian(self.point.rows(atom), weight)
            if inner is not None:
                rows = np.arange(atom.argument.size)
                J = self.jacobian(atom.argument, rows, columns)
                total = total + J.T @ (inner @ J)
        return total


def ranks(group: Array, value: Array) -> Array:
    """Each value's place within its group, from 0 for the largest."""
    order = np.lexsort((-value, group))
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    return ranks
