"""The steepest feasible direction of one piece, as a small cone program.

The solver's answer is not trusted. Its multipliers are projected on their cones and a
lower bound on the slope is recomputed from them, so a bad solve can only fail to prove.
"""

from typing import NamedTuple

import clarabel
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsmr

from dcmodel.arrays import (
    Array,
    Matrix,
    nonzeros,
    row_maxima,
    scale_columns,
    scale_rows,
    selector,
)
from dcmodel.certify.rates import Range, Rates
from dcmodel.pieces.tangent import Tangent
from dcmodel.solve.cone import ConeProgram, Cost

LIFTED = 2.0  # the columns added for ties are scaled to lie within ± this
_STEEP = 1e4  # costs are capped here, which can only lower the bound
_NOISE = 1e-9  # what an interior-point method leaves in place of a zero
_MENDABLE = 1e-3  # a bound worse than this is not due to error in the dual
_MENDINGS = 3


class Slope(NamedTuple):
    residual: float  # no direction in the unit box falls faster than this
    found: float  # and this one falls this fast
    direction: Array
    multiplier: float  # of the budget


def reaches(t: Tangent, extent: Array) -> Array:
    """A positive bound on the move of each tie, when |d| <= extent."""
    direct, ties = abs(t.rows) @ extent, np.zeros(t.ties)
    for _ in t.layers:
        candidates = direct + abs(t.inner) @ ties
        largest = np.maximum.reduceat(candidates, np.cumsum(t.sizes) - t.sizes)
        ties = largest * np.where(t.take, t.take, np.sqrt(t.sizes))
    return np.where(ties > 0, ties, 1.0)


class Directional:
    """Variables: z = d * scale in [-1, 1], then the epigraphs of the convex ties.

    The rows are A v = 0 (the first `equalities`), A v <= 0, then second-order cones.
    """

    def __init__(self, rates: Rates) -> None:
        self.rates, region, size = rates, rates.work.problem.region, len(rates.x)
        self.extent = 1 / rates.scales
        roots = sp.csr_array(rates.root_gradients * self.extent)
        ties, self.balls = sp.csr_array((0, size)), np.zeros(0, int)
        if not rates.is_plain and rates.tangent.ties:
            roots, ties = self._lift(rates.tangent, roots)
        self.width = roots.shape[1]
        order = rates.rows[np.argsort(~region.equal[rates.rows], kind="stable")]
        linear = sp.csr_array(scale_columns(region.A[order], self.extent))
        linear.resize((len(order), self.width))
        flat = sp.vstack([linear, roots[1 : 1 + rates.curved.size]], format="csr")
        self.A = sp.vstack([scale_rows(1 / row_maxima(flat), flat), ties], format="csc")
        self.equalities = int(region.equal[order].sum())
        self._linear_rows = self.A.shape[0] - self.balls.sum()
        self.objective = roots[[0]].toarray()[0]
        self.spending = roots[[-1]].toarray()[0] * rates.rest_of_g
        cannot_rise, cannot_fall = rates.blocked
        unbounded = np.full(self.width - size, np.inf)
        self.lower = np.r_[np.where(cannot_fall, 0.0, -1.0), -unbounded]
        self.upper = np.r_[np.where(cannot_rise, 0.0, 1.0), unbounded]

    def _lift(self, t: Tangent, roots: Matrix) -> tuple[Matrix, Matrix]:
        """Columns for ties, thresholds and overshoots, each scaled into ±LIFTED."""
        size = len(self.extent)
        unit = reaches(t, self.extent)
        many = np.flatnonzero(t.take > 1)
        among = np.flatnonzero(t.take[t.owner] > 1)
        width = size + t.ties + len(many) + len(among)

        def padded(*blocks: Matrix) -> Matrix:
            joined = sp.hstack(blocks, format="csr")
            joined.resize((joined.shape[0], width))
            return joined

        moves = padded(scale_columns(t.rows, self.extent), scale_columns(t.inner, unit))
        moves = scale_rows(1 / unit[t.owner], moves)
        tie = selector(size + np.arange(t.ties), width)
        own, take, is_round = tie[t.owner], t.take[t.owner], t.is_round[t.owner]
        single, absolute = (take <= 1) & ~is_round, (take == 0) & ~is_round
        rows = [(moves - own)[single], (-moves - own)[absolute]]
        if len(many):  # the sum of the k largest is the least kθ + Σ (c - θ)₊
            threshold = selector(size + t.ties + np.arange(len(many)), width)
            over = selector(width - len(among) + np.arange(len(among)), width)
            group = selector(np.searchsorted(many, t.owner[among]), len(many))
            total = scale_rows(t.take[many], threshold) + group.T @ over - tie[many]
            rows += [moves[among] - group @ threshold - over, -over, total]
        if t.is_round.any():
            heads = np.flatnonzero(t.is_round)
            order = np.argsort(np.r_[heads, t.owner[is_round]], kind="stable")
            rows.append(-sp.vstack([tie[heads], moves[is_round]], format="csr")[order])
            self.balls = t.sizes[heads] + 1
        lifted_roots = padded(roots, scale_columns(t.weights, unit))
        return lifted_roots, sp.vstack(rows, format="csr")

    def costs(self, slopes: Range | None) -> tuple[Range, Range | None, float]:
        """Rates up and down for each column: of the objective, and of the budget.

        The budget's are divided by the last result. No slopes means no penalty.
        """
        rates, size = self.rates, len(self.extent)
        penalty = np.zeros((2, self.width))
        if slopes is not None:
            penalty[:, :size] = np.array(rates.penalty_rates(slopes)) * self.extent
        up, down = rates.work.problem.gamma * penalty + [
            self.objective,
            -self.objective,
        ]
        if not rates.budgeted or slopes is None:
            return (up, down), None, 1.0
        penalty += [self.spending, -self.spending]
        open_ = np.abs(penalty[np.array([self.upper > 0, self.lower < 0])])
        unit = float(np.median(open_[open_ > 0])) if open_.any() else 1.0
        return (up, down), (penalty[0] / unit, penalty[1] / unit), unit

    def test(self, slopes: Range | None, leeway: float = 0.0) -> Slope | None:
        """Bound the slope for every piece in the range; None if that is not convex."""
        (up, down), budget, unit = self.costs(slopes)
        size = len(self.extent)
        up[:size] = np.minimum(up[:size], np.maximum(_STEEP, -down[:size]))
        down[:size] = np.minimum(down[:size], np.maximum(_STEEP, -up[:size]))
        cost = self._convex(up, down)
        spending = None if budget is None else self._convex(*budget)
        if cost is None or (budget is not None and spending is None):
            return None
        kinked = (cost if spending is None else spending).l1 > 0
        resting = (self.lower == 0) | (self.upper == 0) | kinked
        problem = self._problem(cost, spending, leeway)
        solution = problem.solve(~resting, self.rates.work.time_left)

        multiplier = max(np.nan_to_num(solution.multiplier), 0.0)
        priced = cost
        if spending is not None:
            linear = cost.linear + multiplier * spending.linear
            priced = Cost(linear, cost.l1 + multiplier * spending.l1)
        residual = self._bound(priced, np.nan_to_num(solution.dual))
        z = np.nan_to_num(solution.x).clip(self.lower, self.upper)
        found = cost.linear @ z + cost.l1 @ np.abs(z)
        direction = np.where(np.abs(z) > _NOISE, z, 0.0)[:size] * self.extent
        return Slope(residual, -float(found), direction, multiplier / unit)

    def _problem(self, cost: Cost, spending: Cost | None, leeway: float) -> ConeProgram:
        cones = [
            clarabel.ZeroConeT(self.equalities),
            clarabel.NonnegativeConeT(self._linear_rows - self.equalities),
            *(clarabel.SecondOrderConeT(int(length)) for length in self.balls),
        ]
        P, b = sp.csc_array((self.width, self.width)), np.zeros(self.A.shape[0])
        return ConeProgram(
            P, cost, self.A, b, cones, self.lower, self.upper, spending, leeway
        )

    def _bound(self, cost: Cost, dual: Array) -> float:
        """How fast the Lagrangian can fall within the box, after mending the dual.

        An interior-point method leaves small errors on degenerate problems, which a
        least-squares correction removes.
        """
        low, high = np.array([self.lower, self.upper]).clip(-LIFTED, LIFTED)
        mended = (cost.l1 == 0) & (low < 0) & (high > 0)
        least = np.inf
        for _ in range(_MENDINGS):
            dual = self._projected(dual)
            slope = cost.linear + dual @ self.A
            excess = np.sign(slope) * np.maximum(np.abs(slope) - cost.l1, 0.0)
            falls = np.maximum(-excess * low, -excess * high)
            least = min(least, float(falls.sum()))
            if not _NOISE < least < _MENDABLE:
                break
            mended |= falls > 0
            dual = dual - self._correction(dual, excess * (falls > 0), mended)
        return least

    def _correction(self, dual: Array, excess: Array, columns: Array) -> Array:
        """The part of the dual that best accounts for the excess in these columns."""
        # A multiplier near 0 moves little, so that it stays near its cone.
        freedom = np.abs(dual).clip(max=1)
        freedom[: self.equalities] = 1.0
        system = scale_columns(self.A[:, nonzeros(columns)].T, freedom)
        change, *_ = lsmr(system, excess[columns], atol=1e-12, btol=1e-12, maxiter=200)
        return freedom * change

    def _convex(self, up: Array, down: Array) -> Cost | None:
        """Rates up and down as a linear term plus an l1 norm; None if not convex."""
        up = np.where(self.upper > 0, up, -down)
        down = np.where(self.lower < 0, down, -up)
        if (up + down < -1e-14 * (np.abs(up) + np.abs(down))).any():
            return None
        return Cost((up - down) / 2, np.maximum(up + down, 0.0) / 2)

    def _projected(self, dual: Array) -> Array:
        """The dual, moved in place into its cones."""
        signed = slice(self.equalities, self._linear_rows)
        dual[signed] = np.maximum(dual[signed], 0.0)
        if len(self.balls):
            heads = self._linear_rows + np.cumsum(self.balls) - self.balls
            tails = dual.copy()
            tails[heads] = 0.0
            lengths = np.sqrt(np.add.reduceat(tails**2, heads))
            dual[heads] = np.maximum(dual[heads], lengths)
        return dual
