"""The coordinates in which the penalty sees the coefficients."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, dense
from dcmodel.estimators.groups import Groups
from dcmodel.estimators.samples import Samples, measure

_COLLINEAR = 1e-13  # an eigenvalue of a group's correlations, over the largest


class Scaling:
    """v = Rw, where the norm of a group's entries of v is what the penalty measures.

    For a column on its own, R holds its standard deviation. For a group, it makes
    ‖R_g w_g‖ = ‖X_g w_g‖/√n on centred columns.

    Attributes
    ----------
    X, shift
        The columns less `shift`, which the intercept takes up.
    scale : numpy.ndarray
        R's diagonal, if it has no more than that; see `matrices`.
    idle : numpy.ndarray of bool
        The entries whose columns can explain nothing, or are excluded.
    redundant : numpy.ndarray of bool
        The entries of v that the rest of their group makes needless.
    factor : numpy.ndarray
        For each entry of v: what multiplies λ in its group, and 0 if it is unpenalised.
    """

    def __init__(self, estimator: Any, samples: Samples, groups: Groups) -> None:
        shifted, shift, spread, mean = measure(samples.X, samples.weights)
        is_centred, standardize = estimator._is_centred, estimator.standardize
        self.X, self.shift = (shifted, shift) if is_centred else (samples.X, 0 * shift)
        self.scale = np.where(standardize & (spread > 0), spread, 1.0)
        self.factor = groups.factor.copy()
        self.idle = (spread == 0) | np.isinf(groups.factor)
        if not (is_centred or standardize):  # A constant is an ordinary predictor.
            self.idle = ((spread == 0) & (shift == 0)) | np.isinf(groups.factor)
        self.redundant = np.zeros(len(spread), bool)
        self._blocks: list[tuple[Array, Array, Array]] = []

        level = shift / self.scale  # of each entry's column, where that is constant
        for columns in () if groups.are_single else _by_size(groups.label, ~self.idle):
            if standardize:
                scale = self.scale[columns]
                metric = _covariances(shifted, mean, samples.weights, columns)
                metric /= scale[:, :, None] * scale[:, None, :]
            else:
                metric = _contrasts(groups.source[columns], is_centred)
                if (metric == np.eye(columns.shape[1])).all():
                    continue
            inverse = self._add_blocks(columns, metric)
            level[columns] = np.einsum("gj,gjk->gk", (mean + shift)[columns], inverse)
            level[columns] *= np.abs(level[columns]) > np.sqrt(_COLLINEAR)

        constant = ((spread == 0) | self.redundant) & np.isfinite(groups.factor)
        if standardize and not is_centred:
            # The user's own intercept has no spread, so no penalty. One is enough.
            own = np.flatnonzero(constant & (level != 0))[:1]
            self.idle[own] = self.redundant[own] = False
            self.factor[own], self.scale[own] = 0, spread[own]

        self.factor[self.idle] = 0
        counts = (self.factor > 0) & ~self.redundant if standardize else None
        self.factor *= np.sqrt(np.bincount(groups.label, counts))[groups.label]

    @property
    def is_diagonal(self) -> bool:
        return not self._blocks

    def matrices(self) -> tuple[Matrix, Matrix]:
        """R and its inverse, both sparse."""
        size = len(self.scale)
        alone = np.ones(size, bool)
        for columns, *_ in self._blocks:
            alone[columns] = False
        scale = np.where(self.scale > 0, self.scale, 1.0)[alone, None, None]
        blocks = [*self._blocks, (np.flatnonzero(alone)[:, None], scale, 1 / scale)]
        rows = np.concat([c.repeat(c.shape[1]) for c, *_ in blocks])
        columns = np.concat([np.tile(c, c.shape[1]).ravel() for c, *_ in blocks])
        root, inverse = (np.concat([b[k].ravel() for b in blocks]) for k in (1, 2))
        return (
            sp.csr_array((root, (rows, columns)), (size, size)),
            sp.csc_array((inverse, (rows, columns)), (size, size)),
        )

    def _add_blocks(self, columns: Array, metric: Array) -> Array:
        """Keep a root of each group's metric, made invertible. Return the inverses."""
        values, vectors = np.linalg.eigh(metric)
        self.redundant[columns] = null = values < _COLLINEAR * values[:, -1:]
        roots = np.sqrt(np.where(null, 1.0, values))[:, None, :]
        scale = self.scale[columns][:, :, None]
        inverse = vectors / roots / scale
        self._blocks.append((columns, (vectors * roots * scale).mT, inverse))
        return inverse


def members(label: Array, chosen: Array) -> list[Array]:
    """The chosen entries of each group that has any, in the order of the labels."""
    entries = np.flatnonzero(chosen)
    entries = entries[np.argsort(label[entries], kind="stable")]
    return np.split(entries, np.flatnonzero(np.diff(label[entries])) + 1)


def _by_size(label: Array, chosen: Array) -> list[Array]:
    """For each size above 1, a matrix with the columns of one group in each row."""
    stacks: dict[int, list[Array]] = {}
    for group in members(label, chosen):
        stacks.setdefault(len(group), []).append(group)
    return [np.array(stack) for size, stack in stacks.items() if size > 1]


def _covariances(X: Any, mean: Array, weights: Array | None, columns: Array) -> Array:
    share = np.ones(X.shape[0]) if weights is None else weights
    if sp.issparse(X):
        parts = (X[:, group] for group in columns)
        products = np.array([dense(A.T @ (A * share[:, None])) for A in parts])
    else:
        A = X.take(columns, axis=1).transpose(1, 0, 2)
        products = A.mT @ (A if weights is None else A * share[:, None])
    return (
        products / share.sum() - mean[columns][:, :, None] * mean[columns][:, None, :]
    )


def _contrasts(source: Array, has_reference: bool) -> Array:
    """The metric without standardising: 1 for a numeric column.

    Dummies are measured by their effects' distance from the mean effect, the reference
    level's included, so that it does not matter which level that is.
    """
    same = source[:, :, None] == source[:, None, :]
    identity = np.broadcast_to(np.eye(source.shape[1]), same.shape)
    if not has_reference:
        return identity
    return 2 * (identity - same / (1 + same.sum(axis=2, keepdims=True)))
