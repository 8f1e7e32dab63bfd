"""The objective's one-sided rates of change at a point, and the box test."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, dense, nonzeros, support_of
from dcmodel.certify.prices import MOST, fit_prices, two_way_kinks
from dcmodel.certify.scales import cancelled_terms, gradient_scales
from dcmodel.graph.joining import stack
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import Evaluation
from dcmodel.pieces.active import ActivePieces
from dcmodel.pieces.tangent import Tangent
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NEAR, TIE

_ACTIVE = 10 * TIE  # the slack below which a row binds, relative to its terms
MARGINAL = 1e-11  # a residual above this is more than rounding error
_FEW_ENTRIES = 2000  # up to here, fetching columns beats a pass over all the data

Range = tuple[Array, Array]  # the least and the greatest slope of h, per entry


class Axes(NamedTuple):
    descent: Array  # for each entry, the signed rate of the better axis move, if any
    multiplier: float  # of the budget; NaN if the ties and rows could not be priced
    gradient: Array  # of the convex part, with the prices of rows and ties


class BoxTest(NamedTuple):
    residual: float
    descent: Array
    multiplier: float
    is_marginal: bool = False  # is the residual well above rounding error?


class Rates:
    """First-order facts at x. If `budgeted`, P(x) = β, and P must not rise."""

    def __init__(self, work: Workspace, pieces: ActivePieces) -> None:
        problem = work.problem
        self.work, self.pieces, self.x = work, pieces, pieces.x
        region, x = problem.region, self.x
        self.budgeted = False
        if problem.constraints:
            excess, size = problem.constraints[0].excess(x)
            self.budgeted = bool(excess[0] >= -_ACTIVE * size[0])
        self.rows, self.curved = np.zeros(0, int), region.curved
        if len(region.b):
            self.rows = nonzeros(region.equal | self._is_active(region.linear))
        if region.curved.size:
            active = nonzeros(self._is_active(region.curved))
            self.curved = region.curved.take(active).pruned()
        self.rest_of_g = self.budgeted and bool(problem.combined.g_rest.blocks)
        # Is the convex part smooth, with linear rows at most?
        has_more = self.curved.size or self.rest_of_g
        self.is_plain = work.smooth is not None and not has_more

    def _is_active(self, rows: Linear) -> Array:
        return self.point.value(rows) >= -_ACTIVE * self.point.magnitude(rows)

    @property
    def has_slopes(self) -> bool:
        """Does all that binds here have a first-order rule, and a finite slope?"""
        if self.is_plain:
            return True
        binding = self.work.convex, self.curved, self.work.problem.combined.g_rest
        known = all(self.point.is_differentiable(f, NEAR).all() for f in binding)
        return known and bool(np.isfinite(self.root_gradients).all())

    @cached_property
    def point(self) -> Evaluation:
        return self.work.problem.at(self.x)

    @cached_property
    def tangent(self) -> Tangent:
        """Of the convex part, the active curved rows, and the budget's rest of g."""
        roots = [self.work.convex]
        if self.curved.size:
            roots.append(self.curved)
        if self.rest_of_g:
            roots.append(self.work.problem.combined.g_rest)
        if len(roots) == 1:
            return Tangent(roots[0], self.point, TIE)
        function = stack(roots)
        seed = sp.eye_array(function.size, format="csr")
        return Tangent(function, self.point, TIE, seed)

    @cached_property
    def root_gradients(self) -> Array:
        if self.is_plain and (smooth := self.work.smooth):
            return smooth.gradient(self.x)[None]
        return np.atleast_2d(dense(self.tangent.gradient))

    @property
    def is_separable(self) -> bool:
        """Is the box test exact here, rather than only sufficient?"""
        coupled = len(self.rows) or self.curved.size or self.budgeted
        return not coupled and (self.is_plain or not self.tangent.ties)

    def penalty_rates(self, slopes: Range) -> Range:
        """How fast ξ|x| - h rises as each entry goes up, and as it goes down."""
        xi, support = self.work.problem.combined.separable.xi, support_of(self.x)
        rise, fall = xi - slopes[1], xi + slopes[0]
        signed = np.copysign(xi[support], self.x[support])
        rise[support] = signed - slopes[1][support]
        fall[support] = slopes[0][support] - signed
        return rise, fall

    @cached_property
    def blocked(self) -> Range:
        """The entries that a bound keeps from rising, and from falling."""
        region = self.work.problem.region
        return self.x >= region.upper, self.x <= region.lower

    def scale(self, wanted: Array) -> Array:
        """`scales[wanted]`, from the working set alone where that is possible."""
        own = None if len(self.rows) else self._scale_without_rows(wanted)
        return self.scales[wanted] if own is None else own

    def _scale_without_rows(self, wanted: Array) -> Array | None:
        """The same with no rows, which can only raise it. None if it is not cheap."""
        work, loss = self.work, self.work.smooth_loss
        if not (loss and self.is_plain and len(wanted) <= _FEW_ENTRIES):
            return None
        own = loss.at(self.x).sensitivity(wanted) * work.problem.resolution[wanted]
        return (
            own + cancelled_terms(work.problem, self.point)[wanted]
            if own.all()
            else None
        )

    @cached_property
    def scales(self) -> Array:
        rows = abs(sp.csr_array(self.work.problem.region.A[self.rows]))
        if self.curved.size:
            t, own = self.tangent, slice(1, 1 + self.curved.size)
            kinks = t.weights[own][:, t.owner] @ abs(t.rows)
            curved = sp.csr_array(abs(self.root_gradients[own])) + kinks
            rows = sp.vstack([rows, curved])
        return gradient_scales(self.work.problem, self.point, rows)

    def box_test(self, slopes: Range, tolerance: float = 0.0) -> BoxTest:
        """Test all pieces with slopes in the range at once, one entry at a time.

        Active rows are priced by least squares on the entries that are free to move.
        Whatever the prices, a pass proves stationarity.
        """
        descent, multiplier, _ = self.axes(slopes)
        falling = nonzeros(descent)
        if np.isnan(multiplier):
            return BoxTest(np.inf, descent, multiplier)
        if not len(falling):
            return BoxTest(0.0, descent, multiplier)
        rate, residual = np.abs(descent[falling]), np.inf
        if len(self.rows) and (own := self._scale_without_rows(falling)) is not None:
            residual = (rate / own).max()
            if residual <= min(tolerance, MARGINAL):
                return BoxTest(float(residual), descent, multiplier)
        residual = float((rate / self.scale(falling)).max())
        residual = np.inf if np.isnan(residual) else residual
        return BoxTest(residual, descent, multiplier, residual > MARGINAL)

    def axes(self, slopes: Range) -> Axes:
        """The rates along each axis, with the rows and the convex kinks priced in."""
        work = self.work
        problem = work.problem
        rise, fall = self.penalty_rates(slopes)
        up, down = problem.gamma * rise, problem.gamma * fall
        if not problem.region.is_unbounded:
            up = np.where(self.blocked[0], np.inf, up)
            down = np.where(self.blocked[1], np.inf, down)
        multiplier, smooth = 0.0, work.smooth
        if smooth is not None and self.is_separable:
            gradient = smooth.gradient(self.x)
        else:
            gradient, width, multiplier = self._priced(up, down, rise, fall)
            price = np.nan_to_num(multiplier)
            up, down = up + width + price * rise, down + width + price * fall
        up, down = up + gradient, down - gradient
        falling = nonzeros(~(np.minimum(up, down) >= 0))
        up, down, descent = up[falling], down[falling], np.zeros(len(gradient))
        descent[falling] = np.where(up < down, -up, down)
        return Axes(descent, multiplier, gradient)

    def _priced(
        self, up: Array, down: Array, rise: Array, fall: Array
    ) -> tuple[Array, Array, float]:
        """The Lagrangian's gradient, how far kinks widen it, and the budget's price.

        The budget's rates `rise` and `fall` are left out of the gradient.
        """
        region, gradients = self.work.problem.region, self.root_gradients
        kinks = two_way_kinks(gradients, None if self.is_plain else self.tangent)
        if kinks is None or len(gradients) + len(self.rows) > MOST:
            return gradients[0], np.zeros(len(up)), np.nan
        free = np.isfinite(up + down) & ~kinks.widths.any(axis=0)
        if self.work.problem.gamma or self.budgeted:
            free &= np.abs(rise + fall) <= 1e-12 * np.abs(rise)

        curved, A = kinks.centres[1 : 1 + self.curved.size], dense(region.A[self.rows])
        rest = kinks.centres[-1] * self.rest_of_g
        matrix = np.vstack([curved, A, kinks.rows, (rest + rise) * self.budgeted])
        prices = fit_prices(
            matrix, -kinks.centres[0] - up, free, self.work.problem.units
        )
        of_curved, of_rows, of_kinks, of_budget = np.split(
            prices, np.cumsum([len(curved), len(A), len(kinks.rows)])
        )
        multiplier = max(float(of_budget[0]), 0.0)
        of_rest = [multiplier] if self.rest_of_g else []
        of_roots = np.r_[1.0, np.maximum(of_curved, 0.0), of_rest]
        of_rows = np.where(region.equal[self.rows], of_rows, np.maximum(of_rows, 0.0))
        reach = of_roots @ kinks.weights
        gradient = of_roots @ kinks.centres + of_rows @ A
        gradient += of_kinks.clip(-reach, reach) @ kinks.rows
        width = of_roots @ kinks.widths
        if self.budgeted and not (self.rest_of_g or rise[free].any()):
            # The least price that outweighs every move that spends the budget.
            rates, spending = np.r_[up + gradient, down - gradient], np.r_[rise, fall]
            needed = -(rates + np.tile(width, 2)) / spending
            multiplier = float(needed[spending > 0].max(initial=0.0))
        return gradient, width, multiplier
