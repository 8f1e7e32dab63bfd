"""Bounding Aᵀs without a pass over A, from the products already made."""

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.linear import Linear

_REMEMBERED = 16
_ROUNDING = 1e-12  # of a difference of squared lengths


class Screen:
    """Keeps an orthonormal basis of earlier vectors s, and their products with A."""

    def __init__(self, design: Linear, columns: int) -> None:
        self.design = design
        self._basis = np.zeros((0, design.size))
        self._pulled, self._overlaps = np.zeros((0, columns)), np.zeros((0, 0))

    def estimate(self, s: Array, factor: float = 1.0) -> tuple[Array, Array]:
        """factor * s @ A, and r: its entry i is off by at most r x column i's norm.

        The part of s outside the basis is bounded by Cauchy-Schwarz. Each row of a
        matrix s gets its own estimate.
        """
        share, whole = s @ self._basis.T, np.vecdot(s, s)
        # This is the squared length of s - share @ basis, orthonormal or not.
        rest = whole + np.vecdot(share, share @ self._overlaps - 2 * share)
        radius = np.sqrt(np.maximum(rest, 0.0) + _ROUNDING * whole)
        return factor * share @ self._pulled, factor * radius

    def learn(self, s: Array) -> Array:
        """s @ A, to rounding, by one pass at the most."""
        share = self._basis @ s
        remainder = s - share @ self._basis
        radius, length = np.sqrt(remainder @ remainder), np.sqrt(s @ s)
        if radius <= 1e-15 * length:
            return share @ self._pulled
        if len(share) == _REMEMBERED or radius < 1e-6 * length:
            pulled = self.design.pull(s)
            self._keep(s[None] / length, pulled[None] / length)
            return pulled
        pulled = self.design.pull(remainder)
        total = share @ self._pulled + pulled
        basis = np.vstack([self._basis, remainder / radius])
        self._keep(basis, np.vstack([self._pulled, pulled / radius]))
        return total

    def _keep(self, basis: Array, pulled: Array) -> None:
        self._basis, self._pulled, self._overlaps = basis, pulled, basis @ basis.T
