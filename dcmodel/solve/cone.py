"""A cone program with an l1 term and bounds, solved on a working set of columns."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import clarabel
import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, largest_entries, nonzeros
from dcmodel.pieces.scaled import Cost
from dcmodel.problem.penalty import Groups
from dcmodel.solve.interior import SOLVED, solve_cones
from dcmodel.solve.pricing import solve_by_pricing
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import FEASIBLE, TOLERANCE

_ALL_AT_ONCE = 60  # so few resting columns cost less than a round of pricing


class ConeSolution(NamedTuple):
    status: str  # as `solve_cones` gives it
    x: Array  # or, if it is unbounded, a ray
    dual: Array  # of the rows of A
    multipliers: Array  # of the further rows
    reduced: Cost  # the Lagrangian's slopes at x


@dataclass
class ConeProgram:
    """Minimise ½xᵀPx + cost(x) over lower <= x <= upper, with b - Ax in the cones.

    Any further `rows` are at most `room`, or else pay `prices` for their excess.
    """

    P: Matrix
    cost: Cost
    A: Matrix
    b: Array
    cones: list[Any]
    lower: Array
    upper: Array
    rows: Cost | None = None
    room: Array = field(default_factory=lambda: np.zeros(0))
    prices: Array | None = None
    # Norms that the cones add to the cost, so that a group at rest is priced whole.
    groups: Groups | None = None

    def solve(
        self, work: Workspace, held: Array, inexact: bool = False
    ) -> ConeSolution:
        """Start from the columns marked; the others rest at their value nearest 0.

        Degenerate duals keep naming columns that then do not move. If an `inexact`
        answer will do, it stops at the first such round.
        """
        movable, kinked = self.lower < self.upper, self.cost.l1 > 0
        held = movable & (held | ((~held).sum() <= _ALL_AT_ONCE))
        is_sparse, points = kinked | (self._weighted > 0), list[Any]()
        if self.groups is not None:
            is_sparse |= self.groups.weight > 0

        def solve_on(columns: Array) -> ConeSolution:
            held[columns] = True
            return self.solve_on(work, held)

        def price(solution: ConeSolution) -> Array:
            outside = movable & ~held
            points.append(solution.x[kinked] if solution.status in SOLVED else np.nan)
            is_still = len(points) > 1 and np.all(
                np.abs(points[-1] - points[-2]) < TOLERANCE
            )
            is_done = inexact and kinked.any() and is_still
            if is_done or not outside.any() or solution.status == "unbounded":
                return np.zeros(len(held))
            gains = self.gains(solution.reduced, held)
            if solution.status == "failed" or not np.isfinite(gains).all():
                return np.where(outside, np.inf, 0.0)
            if len(points) > 2 and gains.max() > 0:  # chained rows admit few at a time
                return np.where(outside, gains - gains.min() + FEASIBLE, 0.0)
            return gains

        def choose(gains: Array, _: int) -> Array:
            chosen = np.isposinf(gains)
            chosen[largest_entries(gains, max(20, int((held & is_sparse).sum())))] = (
                True
            )
            if self.groups is not None:
                chosen |= self.groups.norms(1.0 * (chosen | held)) > 0
            return nonzeros(chosen & movable & ~held)

        return solve_by_pricing(work, nonzeros(held), solve_on, price, choose)

    def gains(self, reduced: Cost, held: Array) -> Array:
        """How fast the Lagrangian falls as each resting column moves."""
        (linear, l1), rest = reduced, np.clip(0.0, self.lower, self.upper)
        outside = (self.lower < self.upper) & ~held
        up = np.where(rest < self.upper, -linear - np.where(rest < 0, -l1, l1), 0)
        down = np.where(rest > self.lower, linear - np.where(rest > 0, -l1, l1), 0)
        gain = np.where(outside, np.maximum(up, down) - FEASIBLE, 0.0)
        if self.groups is None:
            return gain
        excess = self.groups.norms(np.maximum(gain, 0) / self.groups.weight) - 1
        whole = (self.groups.norms(1.0 * held) == 0) & outside
        return np.where(whole, excess * np.nanmax(self.groups.weight), gain)

    @property
    def _weighted(self) -> Array:
        """The l1 weights of the further rows, in all."""
        return (
            np.zeros(len(self.lower)) if self.rows is None else self.rows.l1.sum(axis=0)
        )

    def solve_on(self, work: Workspace, held: Array) -> ConeSolution:
        """On the columns marked alone, with one more for each |x| and each excess."""
        columns = nonzeros(held & (self.lower < self.upper))
        x = np.clip(0.0, self.lower, self.upper)
        x[columns] = 0.0
        lower, upper, count = self.lower[columns], self.upper[columns], len(columns)
        sign = 1.0 * (lower >= 0) - (upper <= 0)
        kinked = nonzeros(((self.cost.l1 + self._weighted)[columns] > 0) & (sign == 0))
        place = np.full(len(x), -1)
        place[columns] = np.arange(count)
        # |x| is a multiple of x if its sign is known, and otherwise has its own column.
        magnitude, factor = np.arange(count), sign.copy()
        magnitude[kinked], factor[kinked] = count + np.arange(len(kinked)), 1.0
        linear, l1 = (self.cost.linear + self.P @ x)[columns], self.cost.l1[columns]
        prices = np.zeros(0) if self.prices is None else self.prices
        q = np.r_[linear + sign * l1, l1[kinked], prices]

        rows = _Rows()
        rows.add(self.b - self.A @ x, _entries(self.A, place))
        if self.rows is not None:
            row, column, value = _entries(self.rows.l1, place)
            excess = np.arange(len(prices))
            rows.add(
                self.room - self.rows.linear @ x - self.rows.l1 @ abs(x),
                _entries(self.rows.linear, place),
                (row, magnitude[column], value * factor[column]),
                (excess, len(q) - len(prices) + excess, -1.0),
            )
            rows.add(0.0 * excess, (excess, len(q) - len(prices) + excess, -1.0))
        each = np.arange(len(kinked))
        for side, bound in ((1.0, upper), (-1.0, lower)):
            at = nonzeros(np.isfinite(bound))
            size = np.maximum(np.abs(bound[at]), 1.0)  # solvers choke on 1e15
            rows.add(side * bound[at] / size, (np.arange(len(at)), at, side / size))
            rows.add(0.0 * each, (each, kinked, side), (each, count + each, -1.0))
        A, b = rows.assembled(len(q))
        row, column, value = _entries(self.P, place)
        kept = place[row] >= 0
        P = sp.csc_array((value[kept], (place[row[kept]], column[kept])), (len(q),) * 2)
        cones = [*self.cones, clarabel.NonnegativeConeT(len(b) - len(self.b))]
        status, (primal, _, dual) = solve_cones(work, P, q, A, b, cones)

        x *= status != "unbounded"
        x[columns] = primal[:count]
        own, multipliers = np.split(dual[: len(self.b) + len(self.room)], [len(self.b)])
        # A certificate of infeasibility prices columns too, with no objective.
        weight = 0.0 if status == "infeasible" else 1.0
        linear = own @ self.A + (self.P @ x + self.cost.linear if weight else 0.0)
        l1 = weight * self.cost.l1
        if self.rows is not None:
            linear = linear + multipliers @ self.rows.linear
            l1 = l1 + multipliers @ self.rows.l1
        return ConeSolution(status, x, own, multipliers, Cost(linear, l1))


type _Entries = tuple[Array, Array, Any]  # rows, columns and values


def _entries(matrix: Matrix, place: Array) -> _Entries:
    """Those of a sparse matrix in the columns that have a place, renumbered."""
    stored = matrix.tocoo()
    kept = place[stored.col] >= 0
    return stored.row[kept], place[stored.col[kept]], stored.data[kept]


class _Rows:
    """Gathers a sparse system in one go, since each SciPy operation is slow."""

    def __init__(self) -> None:
        self.entries: list[_Entries] = []
        self.limits: list[Array] = []

    def add(self, limits: Array, *terms: _Entries) -> None:
        first = sum(map(len, self.limits))
        self.limits.append(limits)
        self.entries += [
            (first + i, j, value + np.zeros(len(i))) for i, j, value in terms
        ]

    def assembled(self, width: int) -> tuple[Matrix, Array]:
        row, column, value = map(np.concatenate, zip(*self.entries, strict=True))
        b = np.concatenate(self.limits)
        return sp.csc_array((value, (row, column)), (len(b), width)), b
