"""The box test for a stretch of a path: many points of one least-squares loss at once.

It can only pass a point. One that it does not pass goes to the full certifier.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg.blas import dger

from dcmodel.arrays import Array, largest_entries, nonzeros
from dcmodel.certify.rates import MARGINAL
from dcmodel.problem.separable import Separable
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NEAR

_FEW = 30  # looking at one column in this many costs less than a pass over them all
_SMALL = 100_000  # with fewer numbers in the data, a pass costs less than the screen
_LESSONS = 2  # passes for single points, before one pass is made for all of them
_CLOSE = 0.35  # a column within this share of its threshold may enter soon
LINE = 40  # so many of those are named, or as many as the support has
_SUMMED = 1e-10  # a product through the Gram matrix is good to this share of its terms


class Stretch:
    """The loss and the box of one program, under a sequence of separable penalties.

    `points` holds a start, then a point for each penalty, all on the working set.
    """

    def __init__(
        self, work: Workspace, penalties: Sequence[Separable], points: Array
    ) -> None:
        problem = work.problem
        assert work.smooth_loss is not None
        self.smooth, self.region = work.smooth_loss, problem.region
        self.working, self.units = work.working, problem.units
        ((self.factor, self.fit),) = self.smooth.fits
        self.penalties, self.next_in_line = penalties, np.zeros(0, int)
        self.is_large = work.data_size > _SMALL
        self._nearness = np.zeros(problem.size)  # of each column to entering
        self.used = nonzeros(points.any(axis=0))
        self.support, x = self.working.columns[self.used], points[:, self.used]
        self.sparse = [(self.support[row != 0], row[row != 0]) for row in x]

        self.rows, weight = self.fit.rows[self.used], self.fit.weight
        residuals = x @ self.rows
        residuals += self.fit.design.offset
        weighted = residuals if (weight == 1).all() else residuals * weight
        # The gradient of the squares is 2 * factor * weighted @ the design.
        self.x, self.weighted = x[1:], weighted[1:]
        direct = self.smooth.ridge[self.support] * x / 2
        direct += self.smooth.linear[self.support]
        losses = self.factor * np.vecdot(residuals, weighted) + np.vecdot(direct, x)
        self.q = Separable.stacked(penalties, self.support)
        self.merits_before, self.merits = (
            losses[at] + self.q.value(np.abs(x[at])).sum(axis=1)
            for at in (slice(-1), slice(1, None))
        )

    def residuals(self, tolerance: float) -> Array:
        """Those of the points that pass, up to the first that does not."""
        columns, x, limit = self.support, self.x, min(tolerance, MARGINAL)
        descends = self.merits <= self.merits_before + 1e-13 * np.abs(self.merits)
        inside = (self.region.lower[columns] <= x) & (x <= self.region.upper[columns])
        eligible = descends & inside.all(axis=1)
        if self.q.is_kinked:
            eligible &= ~self.q.jumps(np.abs(x), NEAR).any(axis=1)
        residuals = self._test(columns, self.rows, x, self.q.slope(np.abs(x)))
        if not (count := _leading(eligible & (residuals <= limit))):
            return residuals[:0]

        xi = np.array([own.xi for own in self.penalties[:count]])
        ties, count = self._ties(xi)
        if len(ties):
            rows = self.fit.design.columns(ties)
            own = self._test(ties, rows, np.zeros((count, len(ties))), xi[:count, ties])
            residuals = np.maximum(residuals[:count], own)
        return residuals[: _leading(residuals[:count] <= limit)]

    def _test(self, columns: Array, rows: Any, x: Array, rates: Array) -> Array:
        """Each point's steepest descent, over a lower bound on the gradient's terms."""
        weighted = self.weighted[: len(x)]
        gradient = 2 * self.factor * (rows @ weighted.T).T
        gradient += self.smooth.ridge[columns] * x + self.smooth.linear[columns]
        up = np.where(x < 0, -rates, rates) + gradient
        down = np.where(x > 0, -rates, rates) - gradient
        least = np.minimum(
            np.where(x < self.region.upper[columns], up, np.inf),
            np.where(x > self.region.lower[columns], down, np.inf),
        )
        scale = 2 * self.factor * (abs(rows) @ np.abs(weighted).T).T
        return np.where(least >= 0, 0.0, -least / scale).max(axis=1, initial=0.0)

    def _ties(self, xi: Array) -> tuple[Array, int]:
        """Off the support: the columns at their thresholds, and for how many of the
        points no column is clearly past its own. All the others are clear of them.
        """
        columns, gradient = self._gradients(xi)
        own = xi[:, columns]
        excess = self._pull(gradient + self.smooth.linear[columns], columns) - own
        error = self._rounding(len(xi))[:, None] * self.fit.column_norms[columns]
        count = _leading((excess <= error).all(axis=1))
        ties = ~(excess[:count] <= -error[:count]).all(axis=0)

        urge = self._nearness.copy()
        urge[columns] = np.maximum(excess[-1] + _CLOSE * own[-1], 0.0)
        urge[columns] += excess[count:].max(axis=0, initial=0.0)
        urge[self.working.columns] = 0.0
        self.next_in_line = largest_entries(
            urge * self.units, max(LINE, len(self.used))
        )
        return columns[ties], count

    def _gradients(self, xi: Array) -> tuple[Array, Array]:
        """The columns off the support that may matter, and their squares' gradients."""
        held = self.working.columns
        assert self.fit.gram is not None
        gram, at_zero = self.fit.gram
        idle = np.delete(np.arange(len(held)), self.used)
        gradient = self.factor * (self.x[: len(xi)] @ gram[self.used] + at_zero)
        if self.working.is_whole:
            return held[idle], gradient[:, idle]
        doubtful, products = self._outside(xi)
        columns = np.concatenate([held[idle], doubtful])
        return columns, np.hstack([gradient[:, idle], products])

    def _outside(self, xi: Array) -> tuple[Array, Array]:
        """The same outside the working set, by as few passes as will do."""
        design, screen, factor = self.fit.design, self.fit.screen, 2 * self.factor
        few, weighted = len(self.units) // _FEW, self.weighted[: len(xi)]
        # The last point is the furthest from those that the screen has seen.
        tried, lessons = slice(-1, None), 0
        while self.is_large and lessons <= _LESSONS:
            excess = self._excess(*screen.estimate(weighted[tried], factor), xi[tried])
            if len(doubtful := nonzeros(~(excess.max(axis=0) <= 0))) > few:
                if (lessons := lessons + 1) <= _LESSONS:
                    screen.learn(weighted[tried][(excess > 0).sum(axis=1).argmax()])
            elif len(excess) == len(xi):
                return doubtful, factor * (design.columns(doubtful) @ weighted.T).T
            tried = slice(None)
        products = factor * design.pull(weighted)
        excess = self._excess(products.copy(), self._rounding(len(xi)), xi)
        doubtful = nonzeros(~(excess.max(axis=0) <= 0))
        return doubtful, products[:, doubtful]

    def _excess(self, gradient: Array, radii: Array, xi: Array) -> Array:
        """At most how far each column outside the working set is past its threshold.

        It overwrites the gradient, since these arrays are large, and notes how near
        each column is at the last point.
        """
        if self.smooth.has_direct_terms:
            gradient += self.smooth.linear
        excess = self._pull(gradient, slice(None))
        excess -= xi
        self._nearness = excess[-1] + _CLOSE * xi[-1]
        excess = dger(1.0, self.fit.column_norms, radii, a=excess.T, overwrite_a=True).T
        excess[:, self.working.columns] = -np.inf
        return excess

    def _pull(self, gradient: Array, columns: Any) -> Array:
        """How fast the loss can fall as each entry leaves zero."""
        if not self.region.is_unbounded:
            lower, upper = self.region.lower[columns], self.region.upper[columns]
            return np.maximum(gradient * (lower < 0), -gradient * (upper > 0))
        return np.abs(gradient, out=gradient)

    def _rounding(self, count: int) -> Array:
        """For each point, a bound on a gradient's error over its column's norm."""
        terms = np.abs(self.x[:count]) @ self.fit.column_norms[self.support]
        return _SUMMED * self.factor * (terms + np.linalg.norm(self.fit.design.offset))


def _leading(passed: Any) -> int:
    """How many are true, before the first that is not."""
    return len(passed) if passed.all() else int(passed.argmin())
