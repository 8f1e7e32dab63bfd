"""The box test for a stretch of a path: many points of one least-squares loss at once.

It can only pass a point. One that it does not pass goes to the full certifier.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dcmodel.arrays import Array, Matrix, largest_entries, nonzeros
from dcmodel.certify.rates import MARGINAL
from dcmodel.pieces.tangent import NEAR
from dcmodel.structure.penalty import Separable
from dcmodel.structure.program import Program
from dcmodel.subproblems.newton import most_urgent

_FEW = 30  # looking at one column in this many costs less than a pass over them all
_CLOSE = 0.35  # a column within this share of its threshold is kept at hand
_LINE = 40  # and up to this many such columns are named for the next stretch


class Stretch:
    """Programs that share a loss and a box, and whose penalties are separable.

    `points` holds a start, then a point for each program, all on the working set.
    """

    def __init__(self, programs: Sequence[Program], points: Array) -> None:
        first = programs[0]
        assert first.smooth is not None
        self.smooth, self.region = first.smooth, first.region
        self.working, self.units = first.working, first.units
        ((factor, self.fit),) = self.smooth.fits
        self.next_in_line = np.zeros(0, int)  # columns that may enter soon after
        self._learnt: set[int] = set()  # once each, since the screen may forget
        self.used = nonzeros(points.any(axis=0))
        self.support, x = self.working.columns[self.used], points[:, self.used]
        self.sparse = [(self.support[row != 0], row[row != 0]) for row in x]
        predictors = x @ self.fit.rows[self.used] + self.fit.design.offset
        self.x, self.slopes = x[1:], factor * self.fit.slope(predictors[1:])

        separables = [program.penalty.separable for program in programs]
        gamma = np.array([[program.gamma] for program in programs])
        q = Separable.stacked([own.take(self.support) for own in separables])
        self.xi = np.array([own.xi for own in separables])
        self.xi *= gamma
        self.rates = gamma * q.slope(np.abs(self.x))
        self.is_tied: Any = np.zeros(len(programs), bool)
        if q.is_kinked:
            self.is_tied = q.jumps(np.abs(self.x), NEAR).any(axis=1)

        direct = self.smooth.ridge[self.support] * x / 2
        direct += self.smooth.linear[self.support]
        losses = factor * predictors**2 @ self.fit.weight + (direct * x).sum(axis=1)
        self.merits_before, self.merits = (
            losses[at] + (gamma * q.value(np.abs(x[at]))).sum(axis=1)
            for at in (slice(-1), slice(1, None))
        )

    def residuals(self, tolerance: float) -> Array:
        """Those of the points that pass, up to the first that does not.

        The working set grows by the columns that are in doubt or about to enter.
        """
        descends = self.merits <= self.merits_before + 1e-13 * np.abs(self.merits)
        columns, x = self.support, self.x
        inside = (self.region.lower[columns] <= x) & (x <= self.region.upper[columns])
        eligible = descends & inside.all(axis=1) & ~self.is_tied
        residuals = np.where(eligible, self._on_support(), np.inf)
        checked, bounded = 0, self.working.is_whole
        while True:
            if checked < len(self.working.columns):
                residuals = np.maximum(residuals, self._at_zero(checked))
                checked = len(self.working.columns)
            count = np.append(residuals <= min(tolerance, MARGINAL), False).argmin()
            if bounded or not count:
                return residuals[:count]
            bounded = self._bound_others(int(count))

    def _on_support(self) -> Array:
        columns, x, rows = self.support, self.x, self.fit.rows[self.used]
        gradient = self.slopes @ rows.T + self.smooth.linear[columns]
        gradient += self.smooth.ridge[columns] * x
        up, down = (np.where(sign * x < 0, -self.rates, self.rates) for sign in (1, -1))
        return self._relative(self._least(gradient, up, down, x, columns), rows)

    def _at_zero(self, first: int) -> Array:
        """The residuals of the working columns from `first` on, less the support."""
        columns, rows = self.working.columns[first:], self.fit.rows[first:]
        gradient = self.slopes @ rows.T + self.smooth.linear[columns]
        xi = self.xi[:, columns]
        rates = self._least(gradient, xi, xi, 0.0, columns)
        rates[:, self.used[self.used >= first] - first] = 0.0
        return self._relative(rates, rows)

    def _least(self, gradient: Array, up: Array, down: Array, x: Any, at: Any) -> Array:
        """The objective's rate along the better of each entry's feasible moves."""
        return np.minimum(
            np.where(x < self.region.upper[at], up + gradient, np.inf),
            np.where(x > self.region.lower[at], down - gradient, np.inf),
        )

    def _relative(self, rates: Array, rows: Matrix) -> Array:
        """Each point's steepest descent, over a lower bound on the gradient's terms."""
        falling = nonzeros(~(rates >= 0).all(axis=0))
        rates, scale = rates[:, falling], np.abs(self.slopes) @ abs(rows[falling]).T
        return np.where(rates >= 0, 0.0, -rates / scale).max(axis=1, initial=0.0)

    def _bound_others(self, count: int) -> bool:
        """Is every column that might move at the first `count` points now held?

        If not, this has made a pass over the data or fetched columns: ask again.
        """
        xi, slopes, screen = self.xi[:count], self.slopes[:count], self.fit.screen
        gradient, radii = screen.estimate(slopes)
        if self.smooth.has_direct_terms:
            gradient += self.smooth.linear
        if self.region.is_unbounded:  # in place, since these arrays are large
            spare = np.subtract(xi, np.abs(gradient, out=gradient), out=gradient)
        else:
            spare = self._least(gradient, xi, xi, 0.0, slice(None))
        spare[:, self.working.columns] = np.inf
        doubt = ~(spare >= radii[:, None] * self.fit.column_norms)
        doubtful = nonzeros(doubt.any(axis=0))
        if len(doubtful) <= len(self.units) // _FEW:
            gradient = slopes @ self.fit.design.columns(doubtful).T
            gradient += self.smooth.linear[doubtful]
            xi = xi[:, doubtful]
            rests = self._least(gradient, xi, xi, 0.0, doubtful) >= _CLOSE * xi
            self.working.hold(doubtful[~rests.all(axis=0)])
            margin = _CLOSE * self.xi[count - 1] - spare[-1]
            self.next_in_line = largest_entries(margin, _LINE)
            return True
        last = nonzeros(doubt.any(axis=1))[-1]
        is_exact = radii[last] <= 1e-12 * np.linalg.norm(slopes[last])
        if not (is_exact or last in self._learnt):
            self._learnt.add(last)
            screen.learn(slopes[last])
        else:
            room = np.where(doubt[last], np.fmin(spare[last], 0.0), spare[last])
            self.working.hold(most_urgent(room * self.units, len(self.used)))
        return False
