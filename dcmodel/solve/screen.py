"""Bounding Aᵀs without a pass over A, from the products already made."""

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.linear import Linear

_REMEMBERED = 16
_ROUNDING = 1e-12  # of a difference of squared lengths


class Screen:
    """Keeps an orthonormal basis of earlier vectors s, and their products with A."""

    def __init__(self, design: Linear, columns: int) -> None:
        self.design, self._count = design, 0
        self._basis = np.empty((_REMEMBERED, design.size))
        self._pulled = np.empty((_REMEMBERED, columns))
        self._overlaps = np.empty((_REMEMBERED, _REMEMBERED))

    def estimate(self, s: Array, factor: float = 1.0) -> tuple[Array, Array]:
        """factor * s @ A, and r: its entry i is off by at most r x column i's norm.

        The part of s outside the basis is bounded by Cauchy-Schwarz. Each row of a
        matrix s gets its own estimate.
        """
        k = self._count
        share, whole = s @ self._basis[:k].T, np.vecdot(s, s)
        # This is the squared length of s - share @ basis, orthonormal or not.
        rest = whole + np.vecdot(share, share @ self._overlaps[:k, :k] - 2 * share)
        radius = np.sqrt(np.maximum(rest, 0.0) + _ROUNDING * whole)
        return factor * share @ self._pulled[:k], factor * radius

    def learn(self, s: Array) -> Array:
        """s @ A, to rounding, by one pass at the most."""
        k = self._count
        share = self._basis[:k] @ s
        remainder, known = s - share @ self._basis[:k], share @ self._pulled[:k]
        radius, length = np.sqrt(remainder @ remainder), np.sqrt(s @ s)
        if radius <= 1e-15 * length:
            return known
        if k == _REMEMBERED or radius < 1e-6 * length:  # start afresh
            k, remainder, radius, known = 0, s, length, np.zeros(len(known))
        pulled = self.design.pull(remainder)
        self._basis[k], self._pulled[k] = remainder / radius, pulled / radius
        overlaps = self._basis[: k + 1] @ self._basis[k]
        self._overlaps[k, : k + 1] = self._overlaps[: k + 1, k] = overlaps
        self._count = k + 1
        return known + pulled
