"""The pair (Q, C). Q is held as a factor, Q = FᵀF, and is never formed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg as la
from scipy.sparse.linalg import aslinearoperator, eigsh

from dcmodel.arrays import Array, Matrix, dense
from dcmodel.eigen.metric import Metric
from dcmodel.tolerances import NOISE

_DIRECT = 400  # the largest Gram matrix to decompose directly


@dataclass(eq=False)
class Pencil:
    """`given` is Q as the user gave it, if not as a factor."""

    F: Matrix
    C: Metric
    given: Array | None = None

    @property
    def size(self) -> int:
        return self.F.shape[1]

    @cached_property
    def diagonal(self) -> Array:
        """The diagonal of Q."""
        if self.given is not None:
            return np.maximum(self.given.diagonal(), 0.0)
        return (self.F * self.F).sum(axis=0)

    def _scores(self, v: Array) -> Array:
        """Fv."""
        if len(v) < 200 or 4 * len(used := np.flatnonzero(v != 0)) > len(v):
            return self.F @ v
        return self.F[:, used] @ v[used]

    def times(self, v: Array) -> Array:
        """Qv."""
        return self._scores(v) @ self.F

    def value(self, v: Array) -> float:
        """vᵀQv."""
        scores = self._scores(v)
        return float(scores @ scores)

    def given_value(self, v: Array) -> float:
        """vᵀQv for Q as it was given, which the factor matches only to rounding."""
        return self.value(v) if self.given is None else float(v @ self.given @ v)

    def rows(self, index: Array) -> Array:
        """Some rows of Q."""
        if self.given is not None:
            return self.given[index]
        return dense(self.F[:, index].T @ self.F)

    @cached_property
    def leading(self) -> Array:
        """The maximiser of vᵀQv subject to vᵀCv <= 1; zero if Q is."""
        return self.leading_on(np.arange(self.size))

    def leading_on(self, support: Array) -> Array:
        """The same, among vectors that vanish outside a sorted support."""
        v = np.zeros(self.size)
        if self.diagonal[support].any():
            F = self.F[:, support]
            scores = _left_singular(self.C.whitened(support, F))
            v[support] = self.C.solve(support, scores @ F)
            size = np.abs(v) * self.C.root
            v[size < NOISE * size.max()] = 0.0
        return self.C.normalised(v)


def _left_singular(G: Matrix) -> Array:
    """A multiple of the leading left singular vector, by the smaller Gram matrix."""
    if G.shape[0] > G.shape[1]:
        return G @ _left_singular(G.T)
    G, rows = G / abs(G).max(), G.shape[0]
    if rows > _DIRECT:
        start = np.random.default_rng(0).standard_normal(rows)
        gram = aslinearoperator(G) @ aslinearoperator(G.T)
        return eigsh(gram, 1, which="LA", v0=start)[1][:, 0]
    gram = dense(G @ G.T)
    return la.eigh(gram, driver="evd", check_finite=False)[1][:, -1]
