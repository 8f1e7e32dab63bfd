"""A polyhedral function under polyhedral rows, as a maximum over multipliers.

Each kink is a maximum of linear functions: W|a| is the largest d * a with |d| <= W. So
the Lagrangian is affine in x for fixed multipliers d, which range over a polyhedron.
"""

from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, selector
from dcmodel.graph.atoms import Atom, Largest, Norm
from dcmodel.graph.linear import Linear, Node
from dcmodel.graph.point import atoms_in
from dcmodel.problem.region import Region


def has_dual(atom: Atom) -> bool:
    return isinstance(atom, Largest | Norm) and atom.polyhedral


class Dual:
    """max of d @ offsets + slopes(d) @ x over lower <= d <= upper, within `couplings`.

    d[0] is 1, and multiplies the objective itself. `sizes` is how large the term is
    that each of the others multiplies, when x is about its units.
    """

    def __init__(self, objective: Linear, region: Region, units: Array) -> None:
        self._units = units
        atoms = _outer_first(objective, region.curved)
        self.count = 1 + len(region.b) + region.curved.size
        self.count += sum(a.size if _is_two_way(a) else a.argument.size for a in atoms)
        self.lower, self.upper = np.zeros(self.count), np.full(self.count, np.inf)
        self.offsets, self.sizes = np.zeros(self.count), np.ones(self.count)
        self.is_optional = np.zeros(self.count, bool)  # may it be 0, at no cost?
        self.couplings: list[tuple[Matrix, bool]] = []  # M @ d <= 0, or = 0 if true
        # Each function of x is multiplied by seed @ d; and each atom by weights @ d.
        self._terms: list[tuple[Linear, Matrix]] = []
        self._weights: dict[Node, Matrix] = {}
        self._used = 1

        self.lower[0] = self.upper[0] = 1.0
        self._multiply(objective, selector(np.zeros(1, int), self.count))
        self.lower[1 : 1 + len(region.b)][region.equal] = -np.inf
        for rows in (region.linear, region.curved):
            if rows.size:
                own = self._new(self._size(rows))
                self._multiply(rows, selector(own, self.count))
        for atom in atoms:
            self._open(atom)

    def slopes(self, d: Array) -> Array:
        zero = np.zeros(len(self._units))
        return sum((function.pull(seed @ d) for function, seed in self._terms), zero)

    def slope_rows(self, entries: Array) -> Matrix:
        """The matrix of d -> slopes(d)[entries]."""
        parts = (function.columns(entries) @ seed for function, seed in self._terms)
        first, *others = [*parts] or [np.zeros((len(entries), self.count))]
        return sum(others, first)

    def _new(self, sizes: Array) -> Array:
        own = self._used + np.arange(len(sizes))
        self.sizes[own], self._used = np.where(sizes > 0, sizes, 1.0), int(own[-1]) + 1
        return own

    def _multiply(self, function: Linear, seed: Matrix) -> None:
        self.offsets += function.offset @ seed
        direct = [b for b in function.blocks if not isinstance(b.source, Atom)]
        if direct:
            self._terms.append((Linear(direct, function.offset), seed))
        for block in function.blocks:
            if isinstance(atom := block.source, Atom):
                pulled = Linear([block], function.offset).matrix(atom.size).T @ seed
                known = self._weights.get(atom)
                self._weights[atom] = pulled if known is None else known + pulled

    def _open(self, atom: Any) -> None:
        """Give an atom's argument its multipliers, which the atom's weights limit."""
        W, width = sp.csr_array(self._weights[atom]), atom.width
        sizes, owner = self._size(atom.argument), np.arange(atom.size).repeat(width)
        if _is_two_way(atom):
            own = self._new(sizes.reshape(-1, width).max(axis=1))
            self._limit(own, W, is_signed=True)
            if width == 1:
                seed = selector(own, self.count)
                self.is_optional[own] = atom.argument.is_affine & (
                    atom.argument.offset == 0
                )
            else:  # max(a, b) = (a + b)/2 + |a - b|/2
                halves = np.tile([0.5, -0.5], atom.size)
                seed = W[owner] / 2 + selector(own[owner], self.count, halves)
        else:
            seed = selector(own := self._new(sizes), self.count)
            if atom.k > 1:
                self._limit(own, W[owner], is_signed=False)
            totals = selector(owner, atom.size).T @ seed
            self.couplings.append((totals - atom.k * W, True))
        self._multiply(atom.argument, seed)

    def _limit(self, own: Array, W: Matrix, is_signed: bool) -> None:
        """d[own] <= W @ d, and if it is signed, -d[own] too."""
        if W.indices.any():
            picked = selector(own, self.count)
            self.couplings += [
                (s * picked - W, False) for s in (1, -1)[: 1 + is_signed]
            ]
        else:
            self.upper[own] = W.sum(axis=1)
        if is_signed:
            self.lower[own] = -self.upper[own]

    def _size(self, function: Linear) -> Array:
        """For each row, the mean size of the terms that x or an atom puts in it."""
        total = np.zeros(function.size)
        for block in function.blocks:
            source, matrix = block.source, block.matrix
            sizes = self._units
            if isinstance(source, Atom):
                sizes = self._size(source.argument).reshape(source.size, -1).max(axis=1)
            terms = 1.0 if matrix is None else max(matrix.size / block.size, 1.0)
            total += block.apply_magnitudes(sizes) / terms
        return total


def _is_two_way(atom: Atom) -> bool:
    return atom.width <= 2


def _outer_first(*functions: Linear) -> list[Atom]:
    inner = {
        atom: [b.source for b in atom.argument.blocks if isinstance(b.source, Atom)]
        for atom in atoms_in(*functions)
    }
    return list(TopologicalSorter(inner).static_order())[::-1]
