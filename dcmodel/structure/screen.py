"""Bounding Aᵀs without a pass over A, from the products already made."""

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.linear import Linear

_REMEMBERED = 16


class Screen:
    """Keeps an orthonormal basis of earlier vectors s, and their products with A."""

    def __init__(self, design: Linear, columns: int) -> None:
        self.design = design
        self._basis = np.zeros((0, design.size))
        self._pulled = np.zeros((0, columns))

    def estimate(self, s: Array) -> tuple[Array, Array]:
        """s @ A, and r such that entry i is off by at most r times column i's norm.

        The part of s outside the basis is bounded by Cauchy-Schwarz. Each row of a
        matrix s gets its own estimate.
        """
        share = s @ self._basis.T
        remainder = s - share @ self._basis
        return share @ self._pulled, np.sqrt(np.vecdot(remainder, remainder))

    def learn(self, s: Array) -> Array:
        """s @ A, to rounding, by one pass at the most."""
        share = self._basis @ s
        remainder = s - share @ self._basis
        radius, length = np.sqrt(remainder @ remainder), np.sqrt(s @ s)
        if radius <= 1e-15 * length:
            return share @ self._pulled
        if len(share) == _REMEMBERED or radius < 1e-6 * length:
            pulled = self.design.pull(s)
            self._basis, self._pulled = s[None] / length, pulled[None] / length
            return pulled
        pulled = self.design.pull(remainder)
        total = share @ self._pulled + pulled
        self._basis = np.vstack([self._basis, remainder / radius])
        self._pulled = np.vstack([self._pulled, pulled / radius])
        return total
