"""A user's own folded penalty, and the checks that catch a typo in it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.terms.formulas import INFINITE_SLOPE, Formula

# The penalty's own scale is unknown, so the checks span twenty-four decades.
_GRID = np.geomspace(1e-12, 1e12, 24 * 100 + 1)
_NEAR_ZERO = 1e-150


class Custom(Formula):
    """p and p' as NumPy functions. The one parameter is each entry's flat position.

    Functions that close over one value per entry only accept the whole array, so
    for those the requested entries are put in their places first.
    """

    kinked = True

    def __init__(self, value: Callable, slope: Callable, shape: tuple[int, ...]):
        self.functions, self.shape = (value, slope), shape
        with np.errstate(all="ignore"):
            try:
                self.per_entry = any(np.size(f(np.ones(1))) > 1 for f in self.functions)
                self._table(np.ones(2))
            except (TypeError, ValueError) as error:
                raise ModelError(
                    "folded_concave: value and slope must be NumPy functions that map "
                    f"an array of t to an array of its shape, but they raised: {error}"
                ) from error
            self._verify()

    def _call(self, function: Callable, t: Array, entry: Any) -> Array:
        if not self.per_entry:
            flat = np.ravel(t)  # and never empty, which np.vectorize refuses
            values = np.asarray(function(flat) if len(flat) else flat, dtype=float)
            return np.broadcast_to(values, flat.shape).reshape(np.shape(t))
        t, entry = np.broadcast_arrays(t, np.asarray(entry, dtype=int))
        values, waiting = np.empty(t.size), np.arange(t.size)
        while len(waiting):  # an entry that is asked for twice needs two calls
            places, first = np.unique(entry.flat[waiting], return_index=True)
            whole = np.zeros(self.shape)
            whole.flat[places] = t.flat[waiting[first]]
            answer = np.broadcast_to(function(whole), self.shape)
            values[waiting[first]] = answer.flat[places]
            waiting = np.delete(waiting, first)
        return values.reshape(t.shape)

    def value(self, t: Array, *parameters: Any) -> Array:
        return self._call(self.functions[0], t, *parameters)

    def slope(self, t: Array, *parameters: Any) -> Array:
        # Just off zero, so that a slope written with sign(t) has its limit there.
        return self._call(self.functions[1], np.maximum(t, _NEAR_ZERO), *parameters)

    def curvature(self, t: Array, *parameters: Any) -> Array:
        step = 1e-6 * np.maximum(t, 1e-6)
        here = self.slope(t, *parameters)
        right = self.slope(t + step, *parameters) - here
        left = here - self.slope(t - step, *parameters)
        # The gentler side, since the other may hold a kink.
        return np.where(t > step, np.maximum(left, right), right) / step

    def _table(self, grid: Array) -> list[Array]:
        """Values and slopes, with a row per grid point and a column per entry."""
        if not self.per_entry:
            return [f(grid, 0)[:, None] for f in (self.value, self.slope)]
        entry = np.arange(np.prod(self.shape, dtype=int))
        return [np.array([f(t, entry) for t in grid]) for f in (self.value, self.slope)]

    def _verify(self) -> None:
        grid = np.r_[0.0, _GRID[:: 20 if self.per_entry else 1]]
        t, (value, slope) = grid[:, None], self._table(grid)

        def require(holds: Array, fault: str) -> None:
            if not holds.all():
                where = grid[np.argwhere(~holds)[0, 0]]
                raise ModelError(f"folded_concave: {fault} (near t = {where:.3g}).")

        if not (np.abs(slope[0]) <= 1e3 * np.abs(slope[1]) + 1e-300).all():
            raise ModelError(f"folded_concave: this penalty {INFINITE_SLOPE}")
        require(np.isfinite(value + slope), "value or slope is NaN or infinite")
        # Formulas such as c - f(t) lose digits in proportion to c.
        noise = 1e-13 * np.abs(value[grid <= 1e6]).max(axis=0) + 1e-13 * np.abs(value)
        noise = np.minimum(noise, 1e-9 * np.abs(slope[0]) * np.maximum(t, 1.0))
        require(np.abs(value[:1]) <= noise[:1], "value(0) must be 0")
        require(slope[:1] >= 0, "the slope at 0 must not be negative")
        slack = 1e-9 * np.abs(slope).max(axis=0)
        require(
            np.diff(slope, axis=0) <= slack,
            "the penalty must be concave in t = |x|, but its slope rises",
        )
        # A concave function's chord is no steeper than its left tangent, and no
        # flatter than its right one. Short chords make that test sharp.
        short = np.r_[grid[1], 1e-5 * grid[1:]]
        for ahead in (np.r_[grid[1:], 2 * grid[-1]], grid + short):
            far, far_slope = self._table(ahead)
            run, rise = ahead[:, None] - t, far - value
            margin = noise + slack * run
            require(
                (rise <= slope * run + margin) & (rise >= far_slope * run - margin),
                "slope is not the derivative of value",
            )
