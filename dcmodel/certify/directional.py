"""The steepest feasible direction of one piece, as a small cone program.

Its primal solution is a way down, and its dual solution the multipliers that show that
there is none. The verifier judges either.
"""

from typing import NamedTuple

import clarabel
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsmr

from dcmodel.arrays import (
    Array,
    Matrix,
    by_rows,
    nonzeros,
    row_maxima,
    scale_columns,
    scale_rows,
    selector,
)
from dcmodel.certify.multipliers import multipliers_of
from dcmodel.certify.rates import Rates
from dcmodel.check.conditions import rounding_in_rows
from dcmodel.check.witness import Multipliers
from dcmodel.pieces.active import Piece
from dcmodel.pieces.scaled import Cost
from dcmodel.pieces.tangent import Tangent
from dcmodel.solve.cone import ConeProgram
from dcmodel.tolerances import FEASIBLE, NOISE

LIFTED = 2.0  # the columns added for ties are scaled to lie within ± this
_STEEP = 1e4  # costs are capped here, so that the solver can see the others
_MENDABLE = 1e-3  # a bound worse than this is not due to error in the dual
_MENDINGS = 3


class Steepest(NamedTuple):
    bound: float  # no direction in the unit box seems to fall faster than this
    rate: float  # and this one falls this fast
    direction: Array
    multipliers: Multipliers = Multipliers()


def reaches(t: Tangent, extent: Array) -> Array:
    """A positive bound on the move of each tie, when |d| <= extent."""
    direct, ties = abs(t.rows) @ extent, np.zeros(t.ties)
    for _ in t.layers:
        candidates = direct + abs(t.inner) @ ties
        largest = np.maximum.reduceat(candidates, np.cumsum(t.sizes) - t.sizes)
        ties = largest * np.where(t.take, t.take, np.sqrt(t.sizes))
    return np.where(ties > 0, ties, 1.0)


class Directional:
    """Minimise the objective's rate over the directions that the binding rows allow.

    Variables: z = d * scale in [-1, 1], then the epigraphs of the convex ties.

    The rows are A v = 0 (the first `equalities`), A v <= 0, then second-order cones.
    """

    def __init__(self, rates: Rates) -> None:
        self.rates, region, size = rates, rates.problem.region, len(rates.x)
        self.extent = 1 / rates.scales
        roots = by_rows(scale_columns(rates.gradients, self.extent))
        ties, self.balls = sp.csr_array((0, size)), np.zeros(0, int)
        if rates.has_kinks:
            roots, ties = self._lift(rates.tangent, roots)
        self.width, count = roots.shape[1], 1 + rates.curved.size
        self._order = np.argsort(~region.equal[rates.rows], kind="stable")
        linear = self.padded(region.A[rates.rows[self._order]])
        flat = sp.vstack([linear, roots[1:count]], format="csr")
        self._row_sizes = row_maxima(flat)
        self.A = sp.vstack([scale_rows(1 / self._row_sizes, flat), ties], format="csc")
        self.equalities = int(region.equal[rates.rows].sum())
        self._linear_rows = self.A.shape[0] - self.balls.sum()
        self._objective, self._spending = roots[[0]].toarray()[0], roots[count:]
        cannot_rise, cannot_fall = rates.blocked
        unbounded = np.full(self.width - size, np.inf)
        self.lower = np.r_[np.where(cannot_fall, 0.0, -1.0), -unbounded]
        self.upper = np.r_[np.where(cannot_rise, 0.0, 1.0), unbounded]

    def padded(self, rows: Matrix) -> Matrix:
        """Rows over the entries of x, as rows over this program's columns."""
        rows = by_rows(scale_columns(rows, self.extent))
        rows.resize((rows.shape[0], self.width))
        return rows

    def _lift(self, t: Tangent, roots: Matrix) -> tuple[Matrix, Matrix]:
        """Columns for ties, thresholds and overshoots, each scaled into ±LIFTED."""
        size = len(self.extent)
        unit = reaches(t, self.extent)
        many = nonzeros(t.take > 1)
        among = nonzeros(t.take[t.owner] > 1)
        width = size + t.ties + len(many) + len(among)
        # The rows are first written with a further column for each candidate's move.
        total = width + t.candidates
        move = selector(width + np.arange(t.candidates), total)
        tie = selector(size + np.arange(t.ties), total)
        own, take, is_round = tie[t.owner], t.take[t.owner], t.is_round[t.owner]
        single, absolute = (take <= 1) & ~is_round, (take == 0) & ~is_round
        rows = [(move - own)[single], (-move - own)[absolute]]
        if len(many):  # the sum of the k largest is the least kθ + Σ (c - θ)₊
            threshold = selector(size + t.ties + np.arange(len(many)), total)
            over = selector(width - len(among) + np.arange(len(among)), total)
            group = selector(np.searchsorted(many, t.owner[among]), len(many))
            sums = scale_rows(t.take[many], threshold) + group.T @ over - tie[many]
            rows += [move[among] - group @ threshold - over, -over, sums]
        if t.is_round.any():
            heads = nonzeros(t.is_round)
            order = np.argsort(np.r_[heads, t.owner[is_round]], kind="stable")
            rows.append(-sp.vstack([tie[heads], move[is_round]], format="csr")[order])
            self.balls = t.sizes[heads] + 1
        written = sp.vstack(rows, format="csr")
        self._picks = scale_columns(written[:, width:], 1 / unit[t.owner])

        def joined(*blocks: Matrix) -> Matrix:
            whole = sp.hstack(blocks, format="csr")
            whole.resize((whole.shape[0], width))
            return whole

        moves = joined(scale_columns(t.rows, self.extent), scale_columns(t.inner, unit))
        lifted_roots = joined(roots, scale_columns(t.weights, unit))
        return lifted_roots, written[:, :width] + self._picks @ moves

    def objective_rates(self, piece: Piece | None) -> tuple[Array, Array]:
        """How fast the objective rises as each column goes up, and goes down."""
        rates, own = self.rates, np.zeros((2, self.width))
        if gamma := rates.problem.gamma:
            own[:, : len(self.extent)] = np.array(rates.penalty_rates(piece))
            own[:, : len(self.extent)] *= gamma * self.extent
        return own[0] + self._objective, own[1] - self._objective

    def constraint_rates(self, piece: Piece | None) -> tuple[Matrix, Matrix, Array]:
        """The same for each binding DC row, divided by the last result."""
        rise, fall = map(self.padded, self.rates.sparse_constraint_rates(piece))
        terms = abs(rise) + abs(fall) + abs(self._spending)
        rise, fall = (
            rates.multiply(abs(rates) > NOISE * terms)  # what g and h leave is noise
            for rates in (rise + self._spending, fall - self._spending)
        )
        # So is a row that is all rounding error. Without it, the cone only widens.
        pieces = self.rates.pieces
        noise = rounding_in_rows(pieces, [1.0 * binds for binds in pieces.binding])
        noise = np.pad(noise * self.extent, (0, self.width - len(noise)))
        row, column, size = sp.find(abs(rise) + abs(fall))
        is_real = np.bincount(row, size > noise[column], rise.shape[0]) > 0
        rise, fall = scale_rows(is_real, rise), scale_rows(is_real, fall)
        sizes = abs(scale_columns(rise, self.upper > 0))
        sizes = sizes.maximum(abs(scale_columns(fall, self.lower < 0)))
        row, _, size = sp.find(sizes)
        count = np.bincount(row, minlength=sizes.shape[0])
        typical = np.exp(np.bincount(row, np.log(size), len(count)) / count.clip(min=1))
        return scale_rows(1 / typical, rise), scale_rows(1 / typical, fall), typical

    def solve(self, piece: Piece | None, leeway: float = 0.0) -> Steepest | None:
        """For a piece, or for all slopes in their ranges; None if that is not convex.

        A little `leeway` in the DC rows makes their least multipliers the only ones.
        """
        up, down = self.objective_rates(piece)
        size, rates = len(self.extent), self.rates
        up[:size] = np.minimum(up[:size], np.maximum(_STEEP, -down[:size]))
        down[:size] = np.minimum(down[:size], np.maximum(_STEEP, -up[:size]))
        if (cost := self._convex(up[None], down[None])) is None:
            return None
        cost, rows, typical = Cost(cost.linear[0], cost.l1[0]), None, np.zeros(0)
        resting = (self.lower == 0) | (self.upper == 0) | (cost.l1 > 0)
        if len(rates.nonconvex_rows):
            rise, fall, typical = self.constraint_rates(piece)
            if (rows := self._convex(rise, fall)) is None:
                return None
            resting |= rows.l1.sum(axis=0) > 0
        solution = self._program(cost, rows, leeway).solve(rates.work, ~resting)

        of_nonconvex, priced = np.nan_to_num(solution.multipliers).clip(min=0), cost
        if rows is not None:
            priced = Cost(
                *(c + of_nonconvex @ r for c, r in zip(cost, rows, strict=True))
            )
        bound, dual = self._mended(priced, np.nan_to_num(solution.dual))
        z = np.nan_to_num(solution.x).clip(self.lower, self.upper)
        rate = -float(cost.linear @ z + cost.l1 @ np.abs(z))
        direction = np.where(np.abs(z) > FEASIBLE, z, 0.0)[:size] * self.extent
        multipliers = self._multipliers(dual, of_nonconvex / typical)
        return Steepest(bound, rate, direction, multipliers)

    def _multipliers(self, dual: Array, of_nonconvex: Array) -> Multipliers:
        rates, count = self.rates, len(self._row_sizes)
        of_rows, of_curved = np.split(dual[:count] / self._row_sizes, [len(rates.rows)])
        of_roots, subgradients = np.r_[1.0, of_curved, of_nonconvex], {}
        if rates.has_kinks:
            shares = dual[count:] @ self._picks
            subgradients = rates.tangent.subgradients(of_roots, shares)
        of_rows = of_rows[np.argsort(self._order)]
        return multipliers_of(rates, of_rows, of_roots, subgradients)

    def _program(self, cost: Cost, rows: Cost | None, leeway: float) -> ConeProgram:
        cones = [
            clarabel.ZeroConeT(self.equalities),
            clarabel.NonnegativeConeT(self._linear_rows - self.equalities),
            *(clarabel.SecondOrderConeT(int(length)) for length in self.balls),
        ]
        P, b = sp.csc_array((self.width, self.width)), np.zeros(self.A.shape[0])
        room = np.full(len(self.rates.nonconvex_rows), leeway)
        return ConeProgram(
            P, cost, self.A, b, cones, self.lower, self.upper, rows, room
        )

    def _mended(self, cost: Cost, dual: Array) -> tuple[float, Array]:
        """How fast the Lagrangian can fall within the box, and the dual for that.

        An interior-point method leaves small errors on degenerate problems, which a
        least-squares correction removes.
        """
        low, high = np.array([self.lower, self.upper]).clip(-LIFTED, LIFTED)
        mended = (cost.l1 == 0) & (low < 0) & (high > 0)
        least, best = np.inf, dual
        for _ in range(_MENDINGS):
            dual = self._projected(dual)
            slope = cost.linear + dual @ self.A
            excess = np.sign(slope) * np.maximum(np.abs(slope) - cost.l1, 0.0)
            falls = np.maximum(-excess * low, -excess * high)
            if falls.sum() < least:
                least, best = float(falls.sum()), dual
            if not FEASIBLE < least < _MENDABLE:
                break
            mended |= falls > 0
            dual = dual - self._correction(dual, excess * (falls > 0), mended)
        return least, best

    def _correction(self, dual: Array, excess: Array, columns: Array) -> Array:
        """The part of the dual that best accounts for the excess in these columns."""
        # A multiplier near 0 moves little, so that it stays near its cone.
        freedom = np.abs(dual).clip(max=1)
        freedom[: self.equalities] = 1.0
        system = scale_columns(self.A[:, nonzeros(columns)].T, freedom)
        change, *_ = lsmr(system, excess[columns], atol=1e-12, btol=1e-12, maxiter=200)
        return freedom * change

    def _convex(self, up: Matrix, down: Matrix) -> Cost | None:
        """Rows of rates up and down, as linear terms plus l1 norms; None if concave."""
        can_rise, can_fall = 1.0 * (self.upper > 0), 1.0 * (self.lower < 0)
        up = scale_columns(up, can_rise) - scale_columns(down, 1 - can_rise)
        down = scale_columns(down, can_fall) - scale_columns(up, 1 - can_fall)
        l1 = (up + down) / 2
        if (l1 + NOISE * (abs(up) + abs(down))).min() < 0:
            return None
        return Cost((up - down) / 2, (l1 + abs(l1)) / 2)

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
