"""The objective's one-sided rates of change at a point, and the box test.

Every rate is judged against `scale`: the size of the terms that add up to that entry
of the gradient. The verdict therefore does not change with the units of the objective,
of a column or of a row.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, dense, nonzeros, row_maxima
from dcmodel.graph.linear import Linear, stack
from dcmodel.graph.point import Evaluation
from dcmodel.pieces.active import ActivePieces
from dcmodel.pieces.tangent import TIE, Tangent
from dcmodel.structure.program import Program

# g and h may cancel, so their terms count only as far as they cause rounding error.
_CANCELLED = 1e-7
_ACTIVE = 10 * TIE  # the slack below which a row binds, relative to its terms

Range = tuple[Array, Array]  # the least and the greatest slope of h, per entry


class Axes(NamedTuple):
    descent: Array  # for each entry, the signed rate of the better axis move, if any
    multiplier: float  # of the budget; NaN if the ties and rows could not be priced
    gradient: Array  # of the convex part, with the prices of rows and ties


class BoxTest(NamedTuple):
    residual: float
    descent: Array
    multiplier: float


class Rates:
    """First-order facts at x. If `budgeted`, P(x) = β, and P must not rise."""

    def __init__(self, program: Program, pieces: ActivePieces) -> None:
        self.program, self.pieces, self.x = program, pieces, pieces.x
        region, x = program.region, self.x
        self.budgeted = False
        if program.beta is not None:
            spare, size = program.spare(x)
            self.budgeted = bool(spare <= _ACTIVE * size)
        self.rows, self.curved = np.zeros(0, int), region.curved
        if len(region.b):
            self.rows = nonzeros(region.equal | self._is_active(region.linear))
        if region.curved.size:
            self.curved = region.curved.take(nonzeros(self._is_active(region.curved)))
        self.rest_of_g = self.budgeted and bool(program.penalty.g_rest.blocks)
        # Is the convex part smooth, with linear rows at most?
        self.is_plain = program.smooth is not None and not (
            self.curved.size or self.rest_of_g
        )

    def _is_active(self, rows: Linear) -> Array:
        return self.point.value(rows) >= -_ACTIVE * self.point.magnitude(rows)

    @cached_property
    def point(self) -> Evaluation:
        return self.program.at(self.x)

    @cached_property
    def tangent(self) -> Tangent:
        """Of the convex part, then the active curved rows, then the budget's rest of g."""
        roots = [self.program.convex, *[self.curved] * (self.curved.size > 0)]
        roots += [self.program.penalty.g_rest] * self.rest_of_g
        if len(roots) == 1:
            return Tangent(roots[0], self.point, TIE)
        function = stack(roots)
        return Tangent(
            function, self.point, TIE, sp.eye_array(function.size, format="csr")
        )

    @cached_property
    def root_gradients(self) -> Array:
        if self.is_plain:
            return self.program.smooth.gradient(self.x)[None]  # type: ignore[union-attr]
        return np.atleast_2d(dense(self.tangent.gradient))

    @property
    def is_separable(self) -> bool:
        """Is the box test exact here, rather than only sufficient?"""
        coupled = len(self.rows) or self.curved.size or self.budgeted
        return not coupled and (self.is_plain or not self.tangent.ties)

    def penalty_rates(self, slopes: Range) -> Range:
        """How fast ξ|x| - h rises as each entry goes up, and as it goes down."""
        xi, support = self.program.penalty.separable.xi, nonzeros(self.x)
        rise, fall = xi - slopes[1], xi + slopes[0]
        signed = np.copysign(xi[support], self.x[support])
        rise[support], fall[support] = (
            signed - slopes[1][support],
            slopes[0][support] - signed,
        )
        return rise, fall

    @cached_property
    def blocked(self) -> Range:
        region = self.program.region
        return self.x >= region.upper, self.x <= region.lower

    def scale(self, wanted: Array) -> Array:
        program = self.program
        if not self.is_plain or program.penalty.g_rest.blocks or len(wanted) > 2000:
            return self.scales[wanted]
        own = program.smooth.sensitivity(self.x, wanted)  # type: ignore[union-attr]
        if len(self.rows) or not own.all():
            return self.scales[wanted]
        return own + _CANCELLED * program.gamma * program.penalty.separable.xi[wanted]

    @cached_property
    def scales(self) -> Array:
        program, point, one = self.program, self.point, np.ones(1)
        penalty = program.penalty
        scale = point.sensitivity(program.loss, one)
        if program.gamma:
            lossless = scale == 0
            if lossless.any():
                scale[lossless] = (
                    program.gamma * point.sensitivity(penalty.declared, one)[lossless]
                )
            terms = penalty.separable.xi + point.sensitivity(penalty.g_rest, one)
            scale += _CANCELLED * program.gamma * terms
        scale = np.where(np.isfinite(scale), scale, 0.0)
        # An entry with little effect of its own matters through the rows that hold it.
        A = abs(sp.csr_array(program.region.A[self.rows]))
        if A.nnz and scale.any():
            known = A.copy()
            known.data = 1.0 * (scale[A.indices] > 0)
            logs = known.copy()
            logs.data = np.where(known.data > 0, np.log(scale[A.indices] / A.data), 0.0)
            count = known.sum(axis=1)
            price = np.where(count > 0, np.exp(logs.sum(axis=1) / count), 0.0)
            carried = price @ A
            scale = np.where(scale > 0, np.maximum(scale, 1e-3 * carried), carried)
        worth = (scale * program.units)[scale > 0]
        return np.where(
            scale > 0, scale, (worth.min() if len(worth) else 1.0) / program.units
        )

    def box_test(self, slopes: Range, tolerance: float = 0.0) -> BoxTest:
        """Test all pieces with slopes in the range at once, one entry at a time.

        Active rows are priced by least squares on the entries that are free to move.
        Whatever the prices, a pass proves stationarity.
        """
        descent, multiplier, gradient = self.axes(slopes)
        falling, smooth = nonzeros(descent), self.program.smooth
        if np.isnan(multiplier) or not len(falling):
            return BoxTest(np.inf if np.isnan(multiplier) else 0.0, descent, multiplier)
        rate, residual = np.abs(descent[falling]), np.inf
        if (
            self.is_separable
            and smooth is not None
            and not self.program.penalty.g_rest.blocks
        ):
            residual = (
                rate / smooth.least_sensitivity(self.x, falling, gradient)
            ).max()
        if not residual <= tolerance / 10:
            residual = (rate / self.scale(falling)).max()
        return BoxTest(
            float(residual) if residual < np.inf else np.inf, descent, multiplier
        )

    def axes(self, slopes: Range) -> Axes:
        program = self.program
        rise, fall = self.penalty_rates(slopes)
        up, down = program.gamma * rise, program.gamma * fall
        if not program.region.is_unbounded:
            up, down = (
                np.where(self.blocked[0], np.inf, up),
                np.where(self.blocked[1], np.inf, down),
            )
        multiplier = 0.0
        if self.is_plain and self.is_separable:
            gradient = program.smooth.gradient(
                self.x, lambda g: np.minimum(up + g, down - g)
            )  # type: ignore[union-attr]
        else:
            gradient, multiplier = self._priced(up, down, rise, fall)
            if multiplier > 0:
                up, down = up + multiplier * rise, down + multiplier * fall
        up, down = up + gradient, down - gradient
        falling = nonzeros(~(np.minimum(up, down) >= 0))
        up, down, descent = up[falling], down[falling], np.zeros(len(gradient))
        descent[falling] = np.where(up < down, -up, down)
        return Axes(descent, multiplier, gradient)

    def _priced(
        self, up: Array, down: Array, rise: Array, fall: Array
    ) -> tuple[Array, float]:
        """The gradient of the Lagrangian, but for the budget's l1 part; and its price.

        Ties of the convex part are priced too if they are plain absolute values.
        """
        region, gradient = self.program.region, self.root_gradients[0]
        rows = [dense(region.A[self.rows])] if len(self.rows) <= 500 else []
        least = [np.where(region.equal[self.rows], -np.inf, 0.0)] * len(rows)
        most = [np.full(len(self.rows), np.inf)] * len(rows)
        if not self.is_plain:
            t = self.tangent
            simple = t.roots == 1 and not t.inner.nnz and (t.sizes <= 1 + t.take).all()
            if not (
                simple
                and (t.take <= 1).all()
                and t.ties * len(up) < 1e7
                and t.ties < 500
            ):
                return gradient, np.nan
            # |a| has slopes [-a, a]; max(a, b) has slopes (a + b)/2 + [-1, 1](a - b)/2.
            weight, first = t.weights.toarray()[0], np.cumsum(t.sizes) - t.sizes
            a, b = t.rows[first].toarray(), t.rows[first + t.take].toarray()
            b[t.take == 0] *= -1
            gradient = gradient + weight @ (a + b) / 2
            rows, least, most = [*rows, (a - b) / 2], [*least, -weight], [*most, weight]
        free = np.isfinite(up + down) & (np.abs(rise + fall) <= 1e-12 * np.abs(rise))
        if not (self.program.gamma or self.budgeted):
            free = np.isfinite(up + down)
        spends = self.budgeted and bool(rise[free].any())
        matrix = np.vstack([*rows, *[rise] * spends, np.zeros((0, len(up)))])
        prices = np.zeros(len(matrix))
        if len(matrix) and free.any():
            system = matrix[:, free] * self.program.units[free]
            size = row_maxima(system)
            target = -(gradient + up)[free] * self.program.units[free]
            if np.isfinite(target).all():
                prices = np.linalg.lstsq((system / size[:, None]).T, target)[0] / size
        own = len(matrix) - spends
        lowest, highest = (
            np.concatenate([np.zeros(0), *side]) for side in (least, most)
        )
        gradient = gradient + prices[:own].clip(lowest, highest) @ matrix[:own]
        if spends or not self.budgeted:
            return gradient, max(float(prices[-1]), 0.0) if spends else 0.0
        # The least price that outweighs every move that spends the budget.
        needed = np.r_[-(up + gradient) / rise, -(down - gradient) / fall][
            np.r_[rise, fall] > 0
        ]
        return gradient, float(needed.max(initial=0.0))
