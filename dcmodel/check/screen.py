"""An operator that remembers its work, so that it seldom needs a pass over the data.

The checker and the solver each make their own, and neither sees the other's.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.problem.operators import Columns, Operator
from dcmodel.problem.smooth import Smooth
from dcmodel.tolerances import NEAR, ROUNDING, TIE

_REMEMBERED = 16  # products; a path of 100 values makes about so many


class Screened:
    """Keeps the columns taken, and Aᵀ times an orthonormal basis of earlier s."""

    def __init__(self, design: Operator, rows: int, columns: int) -> None:
        self.design = design
        self._basis = np.empty((_REMEMBERED, rows))
        self._pulled = np.empty((_REMEMBERED, columns))
        self._overlaps = np.empty((_REMEMBERED, _REMEMBERED))
        self._count, self._last = 0, (np.zeros(0), np.zeros(0))
        self.place = np.full(columns, -1)  # of each column among those held
        self._order = np.zeros(0, int)
        self._held: Any = None

    def keep(self, wanted: Array) -> None:
        """Hold these columns and no others."""
        self._held, self._order, self.place[:] = self.take(wanted), wanted, -1
        self.place[wanted] = np.arange(len(wanted))

    @cached_property
    def column_norms(self) -> Array:
        return self.design.column_norms

    def take(self, wanted: Array) -> Columns:
        if self._held is not None and wanted.tobytes() == self._order.tobytes():
            return self._held
        fresh = wanted[self.place[wanted] < 0]
        if not len(self._order):
            self._held = self.design.take(fresh)
        elif len(fresh):
            self._held = self._held.joined(self.design.take(fresh))
        self.place[fresh] = len(self._order) + np.arange(len(fresh))
        self._order = np.concatenate([self._order, fresh])
        is_all = wanted.tobytes() == self._order.tobytes()
        return self._held if is_all else self._held.take(self.place[wanted])

    def apply(self, x: Array) -> Array:
        part = x[..., self._order]
        if self._held is None or np.count_nonzero(part) < np.count_nonzero(x != 0):
            return self.design.apply(x)
        return self._held.apply(part)

    def pull(self, s: Array) -> Array:
        """Aᵀs to rounding, by one pass at the most."""
        if s.ndim > 1 or len(self._order) == len(self.place):
            return self.design.pull(s)
        if not np.array_equal(s, self._last[0]):
            self._last = s, self._learn(s)
        return self._last[1]

    def _learn(self, s: Array) -> Array:
        k = self._count
        share = self._basis[:k] @ s
        remainder, known = s - share @ self._basis[:k], share @ self._pulled[:k]
        radius, length = np.sqrt(remainder @ remainder), np.sqrt(s @ s)
        if not np.isfinite(length):
            return self.design.pull(s)
        if radius <= ROUNDING * length:
            return known
        if k == _REMEMBERED or radius < NEAR * length:  # start afresh
            k, remainder, radius, known = 0, s, length, np.zeros(len(known))
        pulled = self.design.pull(remainder)
        self._basis[k], self._pulled[k] = remainder / radius, pulled / radius
        overlaps = self._basis[: k + 1] @ self._basis[k]
        self._overlaps[k, : k + 1] = self._overlaps[: k + 1, k] = overlaps
        self._count = k + 1
        return known + pulled

    def estimate(self, s: Array) -> tuple[Array, Array]:
        """Aᵀs without a pass, and r: entry i is off by at most r times column i's norm.

        The part of s outside the basis is bounded by the Cauchy-Schwarz inequality.
        """
        k = self._count
        share, whole = s @ self._basis[:k].T, np.vecdot(s, s)
        # This is the squared length of s - share @ basis, orthonormal or not.
        rest = whole + np.vecdot(share, share @ self._overlaps[:k, :k] - 2 * share)
        radius = np.sqrt(np.maximum(rest, 0.0) + TIE * whole)
        return share @ self._pulled[:k], radius


def screened(function: Smooth, designs: dict[Operator, Screened]) -> Smooth:
    """The function over such operators. It finds them in `designs`, or adds them."""
    terms = []
    for term in function.terms:
        if term.design not in designs:
            shape = len(term.offset), len(function.ridge)
            designs[term.design] = Screened(term.design, *shape)
        terms.append(term._replace(design=designs[term.design]))
    return replace(function, terms=terms)


def estimate_gradients(
    function: Smooth, slopes: list[Array]
) -> Iterator[tuple[Array, Array]]:
    """Where x is zero: a screened function's gradient, and a bound on its error.

    It yields them for each row of the terms' slopes, while that row is in the cache.
    """
    designs: list[Any] = [term.design for term in function.terms]
    pairs = [A.estimate(np.atleast_2d(s)) for A, s in zip(designs, slopes, strict=True)]
    for k in range(len(pairs[0][0])):
        gradient = sum((pulled[k] for pulled, _ in pairs), function.linear)
        errors = (
            r[k] * A.column_norms for A, (_, r) in zip(designs, pairs, strict=True)
        )
        yield gradient, reduce(np.add, errors)
