"""Evaluating graphs at one x, without touching any cvxpy variable's value."""

from collections.abc import Iterator

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.atoms import Atom, Opaque
from dcmodel.graph.kronecker import Kronecker
from dcmodel.graph.linear import Linear, Node


class Evaluation:
    """The values of nodes at x, each computed once.

    A node's *magnitude* is the size of the terms that were added up to make it. It is
    what "small" is measured against, so that no test depends on units. `floor` is
    added to the magnitudes of x.
    """

    def __init__(self, x: Array, floor: Array | float = 0.0) -> None:
        self.x, self.floor = x, floor
        self._arguments: dict[Linear, Array] = {}
        self._values: dict[Node, Array] = {}
        self._magnitudes: dict[Linear, Array] = {}

    def value(self, function: Linear) -> Array:
        total = function.offset
        for block in function.blocks:
            total = total + block.apply(self.output(block.source))
        return total

    def output(self, node: Node) -> Array:
        if not isinstance(node, Atom):
            return self.x
        if node not in self._values:
            self._values[node] = node.value(self.rows(node))
        return self._values[node]

    def rows(self, atom: Atom) -> Array:
        """The atom's argument, with a row for each of its outputs."""
        if atom.argument not in self._arguments:
            self._arguments[atom.argument] = self.value(atom.argument)
        return _as_rows(atom, self._arguments[atom.argument])

    def magnitude(self, function: Linear) -> Array:
        if function not in self._magnitudes:
            total = np.abs(function.offset)
            for block in function.blocks:
                total = total + block.apply_magnitudes(self._size(block.source))
            self._magnitudes[function] = total
        return self._magnitudes[function]

    def row_magnitudes(self, atom: Atom) -> Array:
        return _as_rows(atom, self.magnitude(atom.argument))

    def _size(self, node: Node) -> Array:
        if not isinstance(node, Atom):
            return np.abs(self.x) + self.floor
        if isinstance(node, Opaque):
            return np.abs(self.output(node)) + self.row_magnitudes(node).mean()
        inner = self.row_magnitudes(node)
        carried = (node.sensitivity(self.rows(node), 1e-10 * inner) * inner).sum(axis=1)
        carried = np.where(np.isfinite(carried), carried, 0.0)
        return np.maximum(np.abs(self.output(node)), carried)

    def is_differentiable(self, function: Linear, tolerance: float) -> Array:
        """For each row: is every kink within a relative `tolerance` a listed tie?"""
        rough = np.zeros(function.size)
        for block in function.blocks:
            if isinstance(atom := block.source, Atom):
                inner = self.is_differentiable(atom.argument, tolerance)
                smooth = _as_rows(atom, inner).all(axis=1)
                if not atom.has_derivatives:
                    reach = tolerance * self.row_magnitudes(atom)
                    smooth = smooth & atom.is_differentiable(self.rows(atom), reach)
                if not smooth.all():
                    rough += block.apply_magnitudes(1.0 * ~smooth)
        return rough == 0

    def sensitivity(
        self, function: Linear, weight: Array, wanted: Array | None = None
    ) -> Array:
        """For each entry of x, the size of the terms that add up to the gradient.

        Entries that are not `wanted` may be left short, to save a pass over the data.
        """
        total = np.zeros(len(self.x))
        for block in function.blocks:
            atom, is_data = block.source, block.size > 1 and block.matrix is not None
            is_data &= not isinstance(block.matrix, Kronecker)  # its columns are slow
            is_few = wanted is not None and 2 * len(wanted) < len(total)
            if wanted is not None and is_few and is_data and not isinstance(atom, Atom):
                total[wanted] += abs(block.columns(wanted)) @ weight
                continue
            pulled = block.pull_magnitudes(weight)
            if isinstance(atom, Atom):
                inner = atom.sensitivity(self.rows(atom), self.row_magnitudes(atom))
                inner = np.where(pulled[:, None] > 0, pulled[:, None] * inner, 0.0)
                pulled = self.sensitivity(atom.argument, inner.ravel(), wanted)
            total += pulled
        return total


def _as_rows(atom: Atom, flat: Array) -> Array:
    return flat[None] if isinstance(atom, Opaque) else flat.reshape(atom.size, -1)


def atoms_in(*functions: Linear) -> Iterator[Atom]:
    """Every atom that the functions read, directly or not, once each."""
    seen, waiting = set(), list(functions)
    while waiting:
        for block in waiting.pop().blocks:
            if isinstance(block.source, Atom) and block.source not in seen:
                seen.add(block.source)
                waiting.append(block.source.argument)
                yield block.source
