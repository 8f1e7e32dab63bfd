"""X @ W for a matrix W, as a map of W's entries, without forming X ⊗ I."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, dense, nonzeros, selector

_SMALL = 20_000  # a product with fewer entries than this is faster written out
_SLAB = 4_000_000  # entries of the factor copied at a time
_SPARSE = 4  # rows of zeros are skipped if fewer than one row in this many is left


def each_column(factor: Matrix, copies: int) -> Matrix:
    """The map V -> factor @ V, for a V of `copies` columns flattened in C order."""
    if copies == 1:
        return factor
    product = Kronecker(factor, copies)
    # Differences of neighbours take no more room written out than their values do.
    if product.size <= _SMALL or factor.size <= 2 * factor.shape[0]:
        return product[:, :]
    return product


@dataclass(frozen=True, eq=False)
class Kronecker:
    """outer @ (factor ⊗ I) @ inner, where None stands for the identity.

    It multiplies and is indexed as a matrix is. `outer` is sparse, and `inner` is any
    matrix or another of these. With `absolute`, the factor's entries lose their signs.
    """

    factor: Matrix
    copies: int
    outer: Matrix | None = None
    inner: Matrix | None = None
    absolute: bool = False

    ndim = 2
    __array_ufunc__ = None  # so that NumPy leaves array @ self to this class

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = (self.copies * length for length in self.factor.shape)
        return (
            rows if self.outer is None else self.outer.shape[0],
            columns if self.inner is None else self.inner.shape[1],
        )

    @property
    def size(self) -> int:
        """How many multiplications a product takes."""
        return self.factor.size * self.copies

    @property
    def T(self) -> Kronecker:
        outer, inner = (m if m is None else m.T for m in (self.inner, self.outer))
        return replace(self, factor=self.factor.T, outer=outer, inner=inner)

    def __abs__(self) -> Kronecker:
        """The map that adds up the magnitudes of the terms."""
        outer, inner = (m if m is None else abs(m) for m in (self.outer, self.inner))
        return replace(self, outer=outer, inner=inner, absolute=True)

    def __getitem__(self, key: Any) -> Matrix:
        """[rows] is another such map, and [:, columns] is a sparse matrix."""
        if isinstance(key, tuple):
            return self @ selector(np.arange(self.shape[1])[key[1]], self.shape[1]).T
        return compose(selector(np.arange(self.shape[0])[key], self.shape[0]), self)

    def __matmul__(self, operand: Matrix) -> Matrix:
        """The product, written out; sparse if the operand is."""
        v = operand if self.inner is None else self.inner @ operand
        if sp.issparse(v):
            v = self._times_sparse(v)
        else:
            product = self._times(v.reshape(self.factor.shape[1], -1))
            v = product.reshape(len(product) * self.copies, *v.shape[1:])
        v = v if self.outer is None else self.outer @ v
        return sp.csc_array(v) if sp.issparse(operand) else v

    def __rmatmul__(self, seed: Matrix) -> Matrix:
        return (self.T @ seed.T).T

    def _times(self, V: Array) -> Array:
        factor = self.factor
        if _SPARSE * len(used := nonzeros(V.any(axis=1))) < len(V):
            factor, V = factor[:, used], V[used]
        if not self.absolute:
            return factor @ V
        height = max(1, _SLAB * factor.shape[0] // max(factor.size, 1))
        tops = range(0, factor.shape[0], height)
        return np.vstack([abs(factor[top : top + height]) @ V for top in tops])

    def _times_sparse(self, v: Matrix) -> Matrix:
        """Each column of v is a matrix V, most of whose own columns are zero."""
        v, k = sp.coo_array(v), self.copies
        used, row = np.unique(v.row // k, return_inverse=True)
        places = v.col.astype(np.int64) * k + v.row % k
        filled, column = np.unique(places, return_inverse=True)
        V = sp.csc_array((v.data, (row, column)), (len(used), len(filled)))
        factor = self.factor[:, used]
        product = sp.coo_array((abs(factor) if self.absolute else factor) @ V)
        columns, copies = np.divmod(filled[product.col], k)
        rows, height = product.row.astype(np.int64) * k + copies, factor.shape[0] * k
        return sp.csc_array((product.data, (rows, columns)), (height, v.shape[1]))

    def tocoo(self) -> Matrix:
        """Written out after all, for a solver that needs every entry."""
        return self[:, :].tocoo()

    def squared_norms(self, weights: Array) -> Array:
        """weights @ self², if `outer` and `inner` only rearrange; else no less."""
        if self.outer is not None:
            outer = sp.csr_array(self.outer)
            weights = (weights * np.diff(outer.indptr)) @ outer.power(2)
        X, W = self.factor, weights.reshape(-1, self.copies)
        if sp.issparse(X):
            squares = X.power(2).T @ W
        elif not np.ptp(W, axis=1).any():
            squares = np.einsum("i,ij,ij->j", W[:, 0], X, X).repeat(self.copies)
        else:
            parts = np.array_split(X, 1 + X.size // _SLAB, axis=1)
            squares = np.vstack([np.square(part).T @ W for part in parts])
        squares = dense(squares).ravel()
        return squares if self.inner is None else (squares**0.5 @ abs(self.inner)) ** 2


def permutation(matrix: Matrix | None) -> Array | None:
    """The order, if the sparse matrix only reorders: matrix @ v = v[order]."""
    if matrix is None or not matrix.nnz == matrix.shape[0] == matrix.shape[1]:
        return None
    rows = sp.csr_array(matrix)
    is_plain = (rows.data == 1).all() and (np.diff(rows.indptr) == 1).all()
    return rows.indices if is_plain and np.bincount(rows.indices).max() == 1 else None


def compose(left: Matrix, right: Matrix) -> Matrix:
    """left @ right, where a Kronecker product is written out only by a few rows."""
    if isinstance(left, Kronecker):
        inner = right if left.inner is None else compose(left.inner, right)
        return replace(left, inner=inner)
    if isinstance(right, Kronecker) and sp.issparse(left) and left.shape[0] != 1:
        outer = sp.csr_array(left if right.outer is None else left @ right.outer)
        order = permutation(outer)  # two transposes, say, undo each other
        is_identity = order is not None and (np.diff(order) > 0).all()
        return replace(right, outer=None if is_identity else outer)
    return left @ right
