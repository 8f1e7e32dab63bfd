"""Affine maps, kept in factored form so that a user's X is never copied."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import (
    Array,
    Matrix,
    by_rows,
    combine,
    dense,
    gather,
    nonzeros,
    scale_columns,
    scale_rows,
    selector,
)
from dcmodel.graph.kronecker import Kronecker, compose, permutation

_LARGE = 50_000  # entries of a matrix, past which it pays to skip the zeros of v
_SPARSE = 16  # provided that fewer than one entry of v in this many is nonzero
_SLAB = 4_000_000  # entries of a matrix copied at a time


@dataclass(eq=False)
class Node:
    """A vector that affine maps may read: the input x itself, or an atom's output."""

    size: int


class Input(Node):
    """x: all the variables, flattened and joined."""


@dataclass(eq=False)
class Block:
    """v -> scale * (matrix @ v[index]), where v is the value of `source`.

    No index means all of v, and no matrix means the identity. Under a matrix the
    index has no repeats.
    """

    source: Node
    index: Array | None = None
    matrix: Matrix | None = None
    scale: Any = 1.0

    @property
    def entries(self) -> Array:
        return np.arange(self.source.size) if self.index is None else self.index

    @property
    def size(self) -> int:
        if self.matrix is not None:
            return self.matrix.shape[0]
        return self.source.size if self.index is None else len(self.index)

    def apply(self, v: Array) -> Array:
        v = v if self.index is None else v[self.index]
        if self.matrix is None:
            return self.scale * v
        is_large = self.matrix.size > _LARGE and self.size > 1
        has_columns = isinstance(self.matrix, np.ndarray | sp.csc_array)  # at hand
        if is_large and has_columns and _SPARSE * len(used := nonzeros(v)) < len(v):
            return self.scale * (self.matrix[:, used] @ v[used])
        return self.scale * (self.matrix @ v)

    def apply_magnitudes(self, v: Array) -> Array:
        """|block| @ v, for v >= 0."""
        v = v if self.index is None else v[self.index]
        if self.matrix is not None:
            slabs = self._slabs(nonzeros(v))
            v = reduce(np.add, (abs(part) @ v[at] for at, part in slabs))
        return abs(self.scale) * v

    def pull(self, seed: Matrix) -> Matrix:
        """seed @ block, for one row or several; sparse if the seed is."""
        if isinstance(self.scale, np.ndarray) or self.scale != 1:
            seed = scale_columns(seed, self.scale)
        if self.matrix is not None:
            product = combine(seed, self.matrix)
            seed = by_rows(product) if sp.issparse(seed) else product
        return self._scatter(seed)

    def pull_magnitudes(self, seed: Array) -> Array:
        """seed @ |block|, for seed >= 0."""
        seed = seed * abs(self.scale)
        if self.matrix is not None:
            slabs = self._slabs(np.arange(self.matrix.shape[1]))
            seed = np.concatenate([seed @ abs(part) for _, part in slabs])
        return self._scatter(seed)

    def _slabs(self, columns: Array) -> Iterable[tuple[Array, Matrix]]:
        """Columns of the matrix, a few million entries at a time."""
        matrix: Any = self.matrix
        if isinstance(matrix, Kronecker):  # which copies no more than that itself
            return [(np.arange(matrix.shape[1]), matrix)]
        if matrix.size < _SLAB and len(columns) == matrix.shape[1]:
            return [(columns, matrix)]
        parts = np.array_split(columns, 1 + matrix.size // _SLAB)
        return ((at, matrix[:, at]) for at in parts)

    def _scatter(self, seed: Matrix) -> Matrix:
        if self.index is None:
            return seed
        if seed.ndim == 1:
            return np.bincount(self.index, seed, self.source.size)
        if sp.issparse(seed):
            return seed @ selector(self.index, self.source.size)
        whole = np.zeros((len(seed), self.source.size))
        np.add.at(whole.T, self.index, seed.T)
        return whole

    def scaled(self, factor: Any) -> Block:
        return Block(self.source, self.index, self.matrix, self.scale * factor)

    def take(self, rows: Array) -> Block:
        scale = self.scale[rows] if np.ndim(self.scale) else self.scale
        if self.matrix is None:
            return Block(self.source, self.entries[rows], None, scale)
        return Block(self.source, self.index, self.matrix[rows], scale)

    def left(self, matrix: Matrix) -> Block:
        """matrix @ block."""
        scale, index = self.scale, self.index
        if np.ndim(scale) and isinstance(matrix, Kronecker):
            matrix, scale = compose(matrix, sp.diags_array(scale, format="csr")), 1.0
        elif np.ndim(scale):
            matrix, scale = scale_columns(matrix, scale), 1.0
        if self.matrix is not None:
            matrix = compose(matrix, self.matrix)
        elif index is not None and np.bincount(index, minlength=1).max() > 1:
            index, place = np.unique(index, return_inverse=True)
            matrix = compose(matrix, selector(place, len(index)))
        return Block(self.source, index, matrix, scale)

    def triplets(self) -> tuple[Array, Array, Array]:
        """The rows, columns and values of the entries."""
        scale = np.broadcast_to(self.scale, self.size)
        if self.matrix is None:
            return np.arange(self.size), self.entries, scale
        if isinstance(self.matrix, np.ndarray):
            rows, columns = np.nonzero(self.matrix)
            values = self.matrix[rows, columns]
        else:
            stored = self.matrix.tocoo()
            rows, columns, values = stored.row, stored.col, stored.data
        columns = columns if self.index is None else self.index[columns]
        return rows, columns, scale[rows] * values

    def columns(self, wanted: Array, is_dense: bool = False) -> Matrix:
        """The columns that multiply v[wanted], as rows, for a dense or a sparse sum."""
        if self.matrix is None and is_dense:
            return (self.entries == wanted[:, None]) * self.scale
        if self.matrix is None:
            return self._transposed[wanted]
        place = wanted if self.index is None else self.place[wanted]
        if isinstance(self.matrix, np.ndarray):
            rows = gather(self.matrix, place)
        else:
            rows = sp.csr_array(self.matrix[:, place].T)
        if np.ndim(self.scale) or self.scale != 1:
            rows = scale_columns(rows, self.scale)
        return rows if (place >= 0).all() else scale_rows(place >= 0, rows)

    @cached_property
    def _transposed(self) -> Matrix:
        return assemble([(0, self)], self.size).T.tocsr()

    @cached_property
    def place(self) -> Array:
        """Where each entry of v is in the index, or -1."""
        place = np.full(self.source.size, -1)
        place[self.entries] = np.arange(len(self.entries))
        return place

    @cached_property
    def column_norms(self) -> Array:
        matrix: Any = self.matrix
        squares = np.broadcast_to(self.scale**2, self.size)
        if isinstance(matrix, Kronecker):
            squares = matrix.squared_norms(squares)
        elif sp.issparse(matrix):
            matrix = matrix.tocsc()
            entries = np.zeros(matrix.nnz + 1)  # the last keeps every start in range
            np.square(matrix.data, out=entries[:-1])
            entries[:-1] *= squares[matrix.indices] if np.ptp(squares) else squares[0]
            filled = np.diff(matrix.indptr) > 0
            squares = np.add.reduceat(entries, matrix.indptr[:-1]) * filled
        elif matrix is not None and np.ptp(squares) == 0:
            squares = squares[0] * np.einsum("ij,ij->j", matrix, matrix)
        elif matrix is not None:
            squares = np.einsum("i,ij,ij->j", squares, matrix, matrix)
        return np.sqrt(self._scatter(squares))


def assemble(placed: Sequence[tuple[int, Block]], size: int) -> Matrix:
    """The sparse sum of blocks of one source, each starting at the row given."""
    parts = [(start, *block.triplets()) for start, block in placed]
    rows = np.concatenate([start + rows for start, rows, _, _ in parts])
    columns, values = (np.concatenate([part[k] for part in parts]) for k in (2, 3))
    return sp.csr_array((values, (rows, columns)), (size, placed[0][1].source.size))


@dataclass(eq=False)
class Linear:
    """offset + Σ block(source). Every compiled expression is one of these."""

    blocks: Sequence[Block]
    offset: Array

    @staticmethod
    def of(source: Node, index: Array | None = None) -> Linear:
        block = Block(source, index)
        return Linear([block], np.zeros(block.size))

    @staticmethod
    def zero(size: int = 1) -> Linear:
        return Linear([], np.zeros(size))

    @property
    def size(self) -> int:
        return len(self.offset)

    @property
    def is_affine(self) -> bool:
        return all(isinstance(block.source, Input) for block in self.blocks)

    @property
    def is_dense(self) -> bool:
        return any(isinstance(block.matrix, np.ndarray) for block in self.blocks)

    def scaled(self, factor: Any) -> Linear:
        if np.ndim(factor) == 0 and factor == 0:
            return Linear.zero(self.size)
        return Linear([b.scaled(factor) for b in self.blocks], self.offset * factor)

    def take(self, rows: Array) -> Linear:
        if len(rows) == self.size and (rows == np.arange(self.size)).all():
            return self
        return Linear([block.take(rows) for block in self.blocks], self.offset[rows])

    def unshuffled(self) -> Linear:
        """The same entries in the order that is fastest: (X @ W).T as X @ W."""
        for block in self.blocks:
            outer = block.matrix.outer if isinstance(block.matrix, Kronecker) else None
            if (order := permutation(outer)) is not None:
                return self.take(np.argsort(order))
        return self

    def without_offset(self) -> Linear:
        return Linear(self.blocks, np.zeros(self.size))

    def pruned(self) -> Linear:
        """Without the blocks that have no entries."""
        return Linear([b for b in self.blocks if b.triplets()[2].any()], self.offset)

    def left(self, matrix: Matrix) -> Linear:
        if self.offset.any():
            offset = matrix @ self.offset
        else:
            offset = np.zeros(matrix.shape[0])
        return Linear([block.left(matrix) for block in self.blocks], offset)

    def total(self) -> Linear:
        return self.left(np.ones((1, self.size)))

    def __add__(self, other: Linear) -> Linear:
        return Linear([*self.blocks, *other.blocks], self.offset + other.offset)

    def __sub__(self, other: Linear) -> Linear:
        return self + other.scaled(-1.0)

    def pull(self, seed: Matrix) -> Matrix:
        """seed @ the matrix of an affine map of x."""
        return sum(block.pull(seed) for block in self.blocks)

    def matrix(self, width: int) -> Matrix:
        """The sparse matrix of an affine map of x."""
        if not self.blocks:
            return sp.csr_array((self.size, width))
        return assemble([(0, block) for block in self.blocks], self.size)

    def written_out(self, width: int) -> Array:
        """The same as a dense array, which is kept: for small maps."""
        if "_written_out" not in vars(self):
            self._written_out = self.matrix(width).toarray()
        return self._written_out

    def columns(self, wanted: Array) -> Matrix:
        """The columns of an affine map of x that multiply x[wanted], as rows."""
        if not self.is_dense:
            first, *others = (block.columns(wanted) for block in self.blocks)
            return sum(others, first)
        # An intercept's block would otherwise cost as much as the data's.
        main = next(b for b in self.blocks if isinstance(b.matrix, np.ndarray))
        rows = main.columns(wanted)
        for block in self.blocks:
            if block is not main and len(own := nonzeros(block.place[wanted] >= 0)):
                rows[own] += dense(block.columns(wanted[own], is_dense=True))
        return rows

    @cached_property
    def selection(self) -> tuple[Array, Any] | None:
        """(index, scale), if this is scale * x[index]."""
        if not self.blocks or not self.is_affine or self.offset.any():
            return None
        first = self.blocks[0]
        if len(self.blocks) == 1 and first.matrix is None:
            return first.entries, first.scale
        if any(isinstance(block.matrix, Kronecker) for block in self.blocks):
            return None
        matrix = self.matrix(first.source.size)
        if (np.diff(matrix.indptr) != 1).any():  # else zeros stay, as in W - diag(W)
            matrix.eliminate_zeros()
        if (np.diff(matrix.indptr) == 1).all():
            return matrix.indices, matrix.data
        return None
