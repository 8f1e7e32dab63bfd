"""Recognising a penalty on rank, such as the nuclear norm less the top singular values.

It is never negative. So where it is 0 it is at its least, even if the singular values
tie there and no finite list of pieces describes it.
"""

from typing import NamedTuple

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.atoms import Atom
from dcmodel.graph.joining import stack
from dcmodel.graph.linear import Block, Linear
from dcmodel.graph.spectral import LargestEigenvalues, LargestSingularValues
from dcmodel.problem.problem import Problem
from dcmodel.tolerances import TIE


def rank_terms(problem: Problem, penalty: Linear) -> list[Block] | None:
    """The terms of the loss, if any, with which the penalty is a penalty on rank."""
    sources = [block.source for block in (*penalty.blocks, *problem.loss.blocks)]
    atoms = [s for s in sources if isinstance(s, LargestEigenvalues) and s.size == 1]
    if not atoms or penalty.offset.any():
        return None
    atom = max(atoms, key=lambda atom: isinstance(atom, LargestSingularValues))
    cones = (cone.argument for cone in problem.region.cones)
    is_psd = any(are_equal(cone, atom.argument) for cone in cones)
    matrix = _Matrix(atom.argument, atom.shape, is_psd)
    shared = [b for b in problem.loss.blocks if matrix.weights(b) is not None]
    weights = [matrix.weights(block) for block in (*penalty.blocks, *shared)]
    if any(own is None for own in weights):
        return None
    # The singular values descend, so it is enough that no partial sum is negative.
    table = np.array(weights)
    is_nonneg = table.sum(axis=0).cumsum() >= -TIE * np.abs(table).sum()
    return shared if is_nonneg.all() else None


def are_equal(one: Linear, other: Linear) -> bool:
    """Are they one function, or the same affine map?"""
    if one is other:
        return True
    if not (
        one.is_affine and other.is_affine and np.array_equal(one.offset, other.offset)
    ):
        return False
    width = max((b.source.size for b in (*one.blocks, *other.blocks)), default=1)
    return not (one.matrix(width) != other.matrix(width)).nnz


class _Matrix(NamedTuple):
    entries: Linear
    shape: tuple[int, int]
    is_psd: bool  # everywhere in W

    def weights(self, block: Block) -> Array | None:
        """a, such that the block is at least a @ (the singular values, descending)."""
        atom, weight, order = block.source, block.pull(np.ones(1)), min(self.shape)
        if not isinstance(atom, Atom):
            if not self.is_psd:
                return None
            trace = self.entries.take(np.arange(order) * (order + 1)).total()
            multiple = weight.max() / trace.matrix(len(weight)).max()
            is_trace = are_equal(Linear([block], np.zeros(1)), trace.scaled(multiple))
            return np.full(order, multiple) if is_trace else None
        if not (isinstance(atom, LargestEigenvalues) and atom.size == 1):
            return None
        fits = atom.shape == self.shape and are_equal(atom.argument, self.entries)
        if not isinstance(atom, LargestSingularValues):  # eigenvalues are no larger
            fits = weight[0] < 0 and (
                fits or are_equal(atom.argument, self._dilation())
            )
        return weight * (np.arange(order) < atom.k) if fits else None

    def _dilation(self) -> Linear:
        """[[0, X], [Xᵀ, 0]], whose largest eigenvalues are X's singular values."""
        (m, n), zero = self.shape, self.entries.size
        places = np.full((m + n, m + n), zero)
        places[:m, m:] = np.arange(m * n).reshape(m, n)
        places = np.minimum(places, places.T)
        return stack([self.entries, Linear.zero()]).take(places.ravel())
