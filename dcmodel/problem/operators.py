"""Linear maps as the back ends and the checker see them: by products, and by columns.

Vectors lie along the last axis, so a matrix stands for several of them at once.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, dense, scale_columns
from dcmodel.graph.linear import Linear

_SMALL = 100_000  # a map with fewer entries than this is faster dense


class Operator(Protocol):
    """A linear map A."""

    def apply(self, x: Array) -> Array:
        """Ax."""

    def pull(self, s: Array) -> Array:
        """Aᵀs."""

    def take(self, wanted: Array) -> Columns:
        """The map of x[wanted] alone, in fast storage."""

    @property
    def column_norms(self) -> Array:
        """The 2-norm of each column, or a bound on it."""


@dataclass(frozen=True)
class Design:
    """The linear part of a compiled affine map. It reads the user's data in place."""

    function: Linear

    def apply(self, x: Array) -> Array:
        if x.ndim > 1:
            return np.array([self.apply(row) for row in x])
        return np.sum([block.apply(x) for block in self.function.blocks], axis=0)

    def pull(self, s: Array) -> Array:
        return self.function.pull(s)

    def take(self, wanted: Array) -> Columns:
        function = self.function
        rows = function.columns(wanted)
        is_small = function.size * function.blocks[0].source.size < _SMALL
        return Columns(dense(rows) if is_small else rows)

    @property
    def column_norms(self) -> Array:
        return np.sum([block.column_norms for block in self.function.blocks], axis=0)


@dataclass(eq=False)
class Columns:
    """Some columns of a map, as the rows of a dense or a sparse matrix."""

    rows: Matrix

    def apply(self, x: Array) -> Array:
        return x @ self.rows

    def pull(self, s: Array) -> Array:
        return (self.rows @ s.T).T

    def take(self, wanted: Array | slice) -> Self:
        return replace(self, rows=self.rows[wanted])

    @cached_property
    def column_norms(self) -> Array:
        return np.sqrt(self.squares(np.ones(self.matrix.shape[1])))

    @property
    def matrix(self) -> Matrix:
        """Aᵀ."""
        return self.rows

    @property
    def is_sparse(self) -> bool:
        return sp.issparse(self.rows)

    @property
    def cost(self) -> int:
        """The multiplications in one product."""
        return self.rows.size

    def __abs__(self) -> Self:
        return replace(self, rows=abs(self.rows))

    def gram(self, weights: Array, first: int = 0) -> Array:
        """Aᵀ diag(weights) A, for weights >= 0; only its rows from `first` on."""
        return _gram(self.rows, weights, first)

    def squares(self, weights: Array) -> Array:
        """The diagonal of `gram`."""
        return self._squared.pull(weights)

    @cached_property
    def _squared(self) -> Self:
        return replace(self, rows=self.rows * self.rows)

    def joined(self, other: Self) -> Self:
        """These columns, then the other's. It may reuse storage, so call it once."""
        if self.is_sparse:
            return replace(self, rows=sp.vstack([self.rows, other.rows], format="csr"))
        known, count = len(self.rows), len(self.rows) + len(other.rows)
        store: Array = vars(self).get("_store", self.rows)
        if count > len(store):  # pages that are never written cost nothing
            store = np.empty((4 * count, store.shape[1]))
            store[:known] = self.rows
        store[known:count] = other.rows
        joined = replace(self, rows=store[:count])
        vars(joined)["_store"] = store
        return joined


def _gram(rows: Matrix, weights: Array, first: int) -> Array:
    if weights.min() == weights.max():
        return weights[0] * dense(rows[first:] @ rows.T)
    if first:
        return dense(scale_columns(rows[first:], weights) @ rows.T)
    rows = scale_columns(rows, np.sqrt(weights))
    return dense(rows @ rows.T)  # which BLAS sees to be symmetric, and halves
