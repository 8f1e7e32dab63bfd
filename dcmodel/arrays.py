"""Array types, and the reading of users' numbers."""

from typing import Any

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from numpy.typing import NDArray

from dcmodel.errors import ModelError
from dcmodel.tolerances import MARGINAL

Array = NDArray[Any]
Matrix = Any  # a dense array or a SciPy sparse array

_CACHED_ROWS = 512  # transposing is fast within the cache
_UNCACHED, _SHORT = 2_000_000, 1000  # entries of a matrix, and of a row
_CROWDED = 14  # past one column in this many, reading whole rows is faster


def finite_array(value: Any, name: str) -> Array:
    """Return `value` as a new array of finite floats, or say why it is not one."""
    if is_masked(value):
        raise ModelError(f"{name} has masked entries; fill or remove them.")
    if np.iscomplexobj(value):
        raise ModelError(f"{name} is complex; only real numbers are supported.")
    try:
        array = np.array(dense(value), dtype=float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{name} is not an array of numbers: {error}") from None
    if not np.isfinite(array).all():
        raise ModelError(f"{name} contains NaN or infinity.")
    return array


def is_masked(value: Any) -> bool:
    """Has it masked entries? Making an array of a list would drop its rows' masks."""
    if isinstance(value, list | tuple):
        return any(map(is_masked, value))
    return isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value)


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if sp.issparse(matrix) else matrix


def by_rows(matrix: Matrix) -> Matrix:
    """`sp.csr_array`, which takes several times as long over a full matrix."""
    if sp.issparse(matrix):
        return sp.csr_array(matrix)
    stored = matrix != 0
    columns = np.broadcast_to(np.arange(matrix.shape[1]), matrix.shape)
    starts = np.append(0, stored.sum(axis=1).cumsum())
    return sp.csr_array((matrix[stored], columns[stored], starts), matrix.shape)


def nonzeros(vector: Any) -> Array:
    """`np.flatnonzero`, which is several times slower on floats than this."""
    return (vector if vector.dtype == bool else vector != 0).nonzero()[0]


_last_support: list[Any] = [(None, None)]


def support_of(x: Array) -> Array:
    """`nonzeros` of a point, which is asked about often and never changes."""
    known, support = _last_support[0]
    if known is not x:
        support = nonzeros(x)
        _last_support[0] = x, support
    return support


def compact(matrix: Matrix) -> Matrix:
    """Store a sparse matrix densely when that is no larger, and so faster."""
    rows, columns = matrix.shape
    return matrix.toarray() if 3 * matrix.nnz > 2 * rows * columns else matrix


def combine(seed: Matrix, matrix: Matrix) -> Matrix:
    """seed @ matrix. On very many short rows, BLAS takes twice as long as einsum."""
    is_tall = matrix.size > _UNCACHED and matrix.shape[1] <= _SHORT
    if (
        is_tall
        and seed.ndim == 1
        and not sp.issparse(matrix)
        and matrix.flags.c_contiguous
    ):
        return np.einsum("i,ij->j", seed, matrix)
    return seed @ matrix


def gather(matrix: Array, columns: Array) -> Array:
    """matrix[:, columns].T as a new array, read in the order that memory likes."""
    if not matrix.flags.c_contiguous:
        return matrix.T[columns]
    rows, order = np.empty((len(columns), len(matrix))), np.argsort(columns)
    is_crowded = _CROWDED * len(columns) > matrix.shape[1]
    for start in range(0, len(matrix), _CACHED_ROWS):
        slab = slice(start, start + _CACHED_ROWS)
        if is_crowded:
            rows[order, slab] = matrix[slab].take(columns[order], 1, mode="wrap").T
        else:
            rows[:, slab] = matrix[slab][:, columns].T
    return rows


def selector(index: Array, width: int, factor: Array | float = 1.0) -> Matrix:
    """The sparse matrix of v -> factor * v[index]."""
    entries = np.broadcast_to(factor, len(index)).astype(float)
    rows = np.arange(len(index) + 1)
    return sp.csr_array((entries, index, rows), shape=(len(index), width))


def scale_rows(factor: Array, matrix: Matrix) -> Matrix:
    scaled = matrix * factor[:, None]
    return scaled.tocsr() if sp.issparse(scaled) else scaled


def scale_columns(matrix: Matrix, factor: Array | float) -> Matrix:
    scaled = matrix * factor
    return scaled.tocsr() if sp.issparse(scaled) else scaled


def row_maxima(matrix: Matrix) -> Array:
    """The largest magnitude in each row, or 1 for a row of zeros."""
    if 0 in matrix.shape:
        return np.ones(matrix.shape[0])
    largest = dense(abs(matrix).max(axis=1)).ravel()
    return np.where(largest > 0, largest, 1.0)


def semidefinite_root(
    matrix: Array, tolerance: float, floor: Array | float = 0.0
) -> Array | None:
    """F with FᵀF = matrix and as few rows as its rank; None if it is indefinite.

    It works at unit diagonal, but takes diagonal entries below `floor` for rounding
    error. An eigenvalue that is negative by a relative `tolerance` counts as zero.
    """
    scale = np.sqrt(np.maximum(np.abs(matrix.diagonal()), floor))
    unit = np.where(scale > 0, scale, 1.0)
    scaled = matrix / unit / unit[:, None]
    R, pivots, rank, _ = la.lapack.dpstrf(scaled)
    F = np.triu(R[:rank])[:, np.argsort(pivots)] if rank else 0 * matrix[:1]
    if rank < len(matrix) and np.abs(F.T @ F - scaled).max() > MARGINAL:
        values, vectors = la.eigh(scaled)
        if values[0] < -tolerance * values[-1]:
            return None
        F = (vectors * np.sqrt(np.abs(values)))[:, values > 0].T
    return F * scale


def largest_entries(score: Array, count: int) -> Array:
    """Indices of the `count` largest scores, leaving out those not above zero."""
    positive = nonzeros(score > 0)
    if len(positive) <= count:
        return positive
    return positive[np.argpartition(score[positive], -count)[-count:]]
