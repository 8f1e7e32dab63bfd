"""Weighted rows of data, and the spread of their columns."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils import assert_all_finite

from dcmodel.arrays import Array

_ROUNDING = 4 * np.finfo(float).eps


class Samples(NamedTuple):
    """X is dense or a sparse array. `weights` is None if all are equal."""

    X: Any
    y: Any
    weights: Array | None
    offset: Array | None = None

    def take(self, rows: Any) -> Samples:
        X, y, *rest = self
        return Samples(X[rows], y[rows], *(a if a is None else a[rows] for a in rest))

    def predictor(self, coef: Array, intercept: Any) -> Array:
        """Xw + b + offset, with a column for each row of a matrix `coef`."""
        used = np.flatnonzero(np.atleast_2d(coef).any(axis=0))
        scores = self.X[:, used] @ coef[..., used].T + intercept
        return scores if self.offset is None else (scores.T + self.offset.T).T

    def counts(self) -> Array:
        """How many samples each row stands for in a likelihood.

        Whole weights are repetitions. Others can only be relative, so they average 1.
        """
        if self.weights is None:
            return np.ones(len(self.y))
        return self.weights / (self.weights.mean() if (self.weights % 1).any() else 1)

    def counted(self) -> Samples:
        """Without the rows of weight zero."""
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))

    def weighting(self) -> dict[str, Array]:
        """Keywords for a loss or a scorer, which need not take weights unless given."""
        return {} if self.weights is None else {"sample_weight": self.weights}

    def distinct(self) -> int:
        """How many rows of X differ: the same for a weight as for a repetition."""
        mixture = np.random.default_rng(0).standard_normal(self.X.shape[1])
        # Unlike BLAS, this rounds equal rows equally wherever they lie.
        return len(np.unique((self.counted().X * mixture).sum(axis=1)))


class Columns(NamedTuple):
    """X - shift, and each column's standard deviation: exactly 0 if it is constant."""

    shifted: Any
    shift: Array
    spread: Array
    mean: Array  # of the shifted column


def measure(X: Any, weights: Array | None) -> Columns:
    """Read X twice; copy it only if some column's mean exceeds its spread.

    Such a column loses digits in its variance and is nearly parallel to the intercept,
    so it is centred. It is mostly nonzero, so a sparse X stays sparse.
    """
    mean, variance = _moments(X, weights)
    if not np.isfinite(variance).all():
        assert_all_finite(X, input_name="X")
        raise ValueError("The squares of X overflow. Rescale its columns.")
    shift, left = np.where(mean**2 > variance, mean, 0.0), mean
    if shift.any():
        ones = sp.csr_array(np.ones((X.shape[0], 1)))
        X = X - (ones @ sp.csr_array(shift[None]) if sp.issparse(X) else shift)
        left, variance = _moments(X, weights)
    varies = variance > (_ROUNDING * mean) ** 2
    return Columns(X, shift, np.sqrt(np.where(varies, variance, 0.0)), left)


@np.errstate(invalid="ignore", over="ignore")
def _moments(X: Any, weights: Array | None) -> tuple[Array, Array]:
    n = X.shape[0]
    share = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    if sp.issparse(X):
        square = share @ X.multiply(X)
    elif weights is None:
        square = np.einsum("ij,ij->j", X, X) / n
    else:
        square = np.einsum("i,ij,ij->j", share, X, X)
    mean = share @ X
    return mean, square - mean**2
