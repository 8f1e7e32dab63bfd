"""Smooth losses whose terms read many predictions at once, at one predictor u.

Each class has the loss's value and slope there, and is its `Curvature` too.
"""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dpotrf, dpotri

from dcmodel.arrays import Array, Matrix, dense, selector
from dcmodel.graph.spectral import symmetric_part
from dcmodel.problem.operators import Columns, TaskColumns
from dcmodel.terms.cox import Risks


class PartialLikelihood:
    """Cox's loss. Its Hessian is a sum of covariances over the risk sets."""

    def __init__(self, atom: Any, weight: Array, u: Array) -> None:
        self.risks, self.weight = Risks(atom.sets, u), weight[0]
        self.value = self.weight * self.risks.value

    @property
    def slope(self) -> Array:
        return self.weight * (self.risks.expected - self.risks.observed)

    @property
    def diagonal(self) -> Array:
        return self.weight * self.risks.expected

    def times(self, v: Matrix) -> Matrix:
        return self.weight * self.risks.curved(dense(v))

    def on(self, columns: Columns) -> Array:
        means = self.risks.means(dense(columns.matrix))
        means *= np.sqrt(self.weight * self.risks.sets.count)
        return columns.gram(self.diagonal) - means @ means.T


class Softmax:
    """Σ weight log Σ exp over each row of u. A row's Hessian is diag(p) - ppᵀ."""

    def __init__(self, atom: Any, weight: Array, u: Array) -> None:
        # With a row for each class, as NumPy is slow to reduce along short rows.
        scores = np.ascontiguousarray(u.reshape(atom.size, -1).T)
        top = scores.max(axis=0)
        self.chances, self.weight = np.exp(scores - top), weight
        total = self.chances.sum(axis=0)
        self.chances /= total
        self.value = weight @ (top + np.log(total))

    @cached_property
    def slope(self) -> Array:
        return (self.weight * self.chances).T.ravel()

    @cached_property
    def diagonal(self) -> Array:
        p = self.chances
        # Where a class is all but certain, 1 - p would be rounding error.
        others = np.where(p > 0.9, np.where(p > 0.9, 0.0, p).sum(axis=0), 1 - p)
        return self.slope * others.T.ravel()

    def times(self, v: Matrix) -> Matrix:
        p = self.chances.T
        rows = dense(v).reshape(-1, *p.shape)
        centred = rows - np.einsum("kij,ij->ki", rows, p)[..., None]
        return centred.reshape(v.shape) * self.slope

    def on(self, columns: Columns) -> Array:
        roots, (classes, count) = self.chances * self.weight**0.5, self.chances.shape
        if isinstance(columns, TaskColumns) and columns.tasks == classes:
            means = _scaled(columns.rows[columns.feature], roots, columns.task)
            is_across = columns.task[:, None] != columns.task
            return columns.gram(self.diagonal) - dense(means @ means.T) * is_across
        # Measured from each sample's likeliest class, the two terms do not cancel.
        top = self.chances.argmax(axis=0) + classes * np.arange(count)
        moves = columns.matrix - columns.matrix[:, top.repeat(classes)]
        means = moves @ selector(
            np.arange(count).repeat(classes), count, roots.T.ravel()
        )
        return Columns(moves).gram(self.slope) - dense(means @ means.T)


def _scaled(rows: Matrix, factors: Array, kind: Array) -> Matrix:
    """rows * factors[kind], entry by entry."""
    if not sp.issparse(rows):
        return rows * factors[kind]
    at = rows.tocoo()
    return sp.csr_array((at.data * factors[kind[at.row], at.col], at.coords), at.shape)


class Determinant:
    """weight log det U, for weight < 0. Its Hessian is read from the inverse Σ."""

    def __init__(self, atom: Any, weight: Array, u: Array) -> None:
        self.weight = -weight[0]
        self.factor, failed = dpotrf(symmetric_part(u.reshape(atom.shape)))
        logs = np.log(self.factor.diagonal())
        self.value = np.inf if failed else -2 * self.weight * logs.sum()

    @cached_property
    def inverse(self) -> Array:
        upper = dpotri(self.factor)[0]
        return upper + np.triu(upper, 1).T + 0 * self.value  # NaN outside the domain

    @property
    def slope(self) -> Array:
        return -self.weight * self.inverse.ravel()

    @property
    def diagonal(self) -> Array:
        variances = self.inverse.diagonal()
        return self.weight * np.outer(variances, variances).ravel()

    def times(self, v: Matrix) -> Matrix:
        moves = symmetric_part(dense(v).reshape(-1, *self.inverse.shape))
        return self.weight * (self.inverse @ moves @ self.inverse).reshape(v.shape)

    def on(self, columns: Columns) -> Array:
        """Between the entries (i, j) and (k, l), it is (ΣᵢₖΣⱼₗ + ΣᵢₗΣⱼₖ)/2."""
        A, size = sp.coo_array(columns.matrix), len(self.inverse)
        i, j = np.sort(np.divmod(A.col, size), axis=0)
        pairs, place = np.unique_inverse(i * size + j)
        A = sp.csr_array((A.data, (A.row, place)), (A.shape[0], len(pairs)))
        i, j = np.divmod(pairs, size)
        first, second = self.inverse[i], self.inverse[j]
        across = first.take(j, 1)
        H = first.take(i, 1) * second.take(j, 1) + across * across.T
        return (self.weight / 2 * A) @ (A @ H).T
