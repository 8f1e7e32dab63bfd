"""A cone program with an l1 term and bounds, solved on a working set of columns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import clarabel
import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, largest_entries, selector
from dcmodel.problem.penalty import Groups

_PRICE = 1e-9  # a column outside the working set enters if it gains more than this
_ALL_AT_ONCE = 60
SOLVED = ("solved", "inaccurate")  # the statuses that come with a point


class Cost(NamedTuple):
    """linear @ x + l1 @ |x|, with l1 >= 0."""

    linear: Array
    l1: Array


class ConeSolution(NamedTuple):
    status: str  # solved, inaccurate, infeasible, unbounded or failed
    x: Array
    dual: Array  # of the rows of A
    multiplier: float  # of the budget
    reduced: Cost  # the Lagrangian's slopes at x
    error: float  # the largest of the duality gap and the residuals


@dataclass
class ConeProgram:
    """Minimise ½xᵀPx + cost(x) over lower <= x <= upper, with b - Ax in the cones.

    If there is a budget, then also budget(x) <= room.
    """

    P: Matrix
    cost: Cost
    A: Matrix
    b: Array
    cones: list[Any]
    lower: Array
    upper: Array
    budget: Cost | None = None
    room: float = 0.0
    # Norms that the cones add to the cost, so that a group at rest is priced whole.
    groups: Groups | None = None

    def solve(
        self, working: Array, time_left: Callable[[], float], hasty: bool = False
    ) -> ConeSolution:
        """Start from the columns marked; the others rest at their value nearest 0.

        Degenerate duals keep naming columns that then do not move. `hasty` stops at
        the first such round, for callers who have a sharper test of their own.
        """
        movable = self.lower < self.upper
        working = movable & (working | ((~working).sum() <= _ALL_AT_ONCE))
        rounds, before = 0, np.full(len(working), np.inf)
        while True:
            rounds += 1
            solution = self.solve_on(working, time_left())
            outside = movable & ~working
            if not outside.any() or solution.status == "unbounded":
                return solution
            if solution.status in SOLVED:
                moved = np.abs(solution.x - before)[self.cost.l1 > 0].max(initial=0.0)
                if hasty and self.cost.l1.any() and moved < 1e-7:
                    return solution
                before = solution.x
            gain, l1 = self.gains(solution.reduced, working), solution.reduced.l1
            if self.groups is not None:
                l1 = l1 + self.groups.weight
            if rounds > 2 and gain.max() > 0:  # chained rows would admit few at a time
                gain = np.where(outside, gain - gain.min() + _PRICE, 0.0)
            entering = largest_entries(gain, max(20, int((working & (l1 > 0)).sum())))
            if solution.status == "failed" or not np.isfinite(gain).all():
                working = movable
            elif len(entering):
                working = working.copy()
                working[entering] = True
                if self.groups is not None:
                    working |= movable & (self.groups.norms(1.0 * working) > 0)
            else:
                return solution

    def gains(self, reduced: Cost, working: Array) -> Array:
        """How fast the Lagrangian falls as each resting column moves."""
        (linear, l1), rest = reduced, np.clip(0.0, self.lower, self.upper)
        outside = (self.lower < self.upper) & ~working
        up = np.where(rest < self.upper, -linear - np.where(rest < 0, -l1, l1), 0)
        down = np.where(rest > self.lower, linear - np.where(rest > 0, -l1, l1), 0)
        gain = np.where(outside, np.maximum(up, down) - _PRICE, 0.0)
        if self.groups is None:
            return gain
        excess = self.groups.norms(np.maximum(gain, 0) / self.groups.weight) - 1
        whole = (self.groups.norms(1.0 * working) == 0) & outside
        return np.where(whole, excess * np.nanmax(self.groups.weight), gain)

    def solve_on(self, working: Array, seconds: float) -> ConeSolution:
        """On the columns marked alone."""
        columns = np.flatnonzero(working & (self.lower < self.upper))
        x = np.clip(0.0, self.lower, self.upper)
        x[columns] = 0.0
        lower, upper, count = self.lower[columns], self.upper[columns], len(columns)
        weighted = self.cost.l1 + (0 if self.budget is None else self.budget.l1)
        sign = 1.0 * (lower >= 0) - (upper <= 0)
        kinked = np.flatnonzero((weighted[columns] > 0) & (sign == 0))
        width = count + len(kinked)

        def lifted(cost: Cost) -> Array:
            l1 = cost.l1[columns]
            return np.r_[cost.linear[columns] + sign * l1, l1[kinked]]

        # Far bounds are divided by their size, since solvers choke on 1e15.
        extra, limits = [], []
        for side, bound in ((1, upper), (-1, lower)):
            at = np.flatnonzero(np.isfinite(bound))
            size = np.maximum(np.abs(bound[at]), 1.0)
            epigraph = selector(count + np.arange(len(kinked)), width)
            extra += [
                selector(at, width, side / size),
                selector(kinked, width, side) - epigraph,
            ]
            limits += [side * bound[at] / size, np.zeros(len(kinked))]
        if self.budget is not None:
            extra.append(sp.csr_array(lifted(self.budget)[None]))
            spent = self.budget.linear @ x + self.budget.l1 @ abs(x)
            limits.append([self.room - spent])
        A, P = self.A[:, columns], self.P[:, columns][columns]
        A.resize((A.shape[0], width))
        P.resize((width, width))
        A = sp.vstack([A, *extra], format="csc")
        b = np.concatenate([self.b - self.A @ x, *limits])
        q = lifted(Cost(self.cost.linear + self.P @ x, self.cost.l1))
        cones = [*self.cones, clarabel.NonnegativeConeT(len(b) - len(self.b))]
        status, primal, slack, dual = _clarabel(P, q, A, b, cones, seconds)

        x[columns] = primal[:count]
        own, multiplier = dual[: len(self.b)], 0.0 if self.budget is None else dual[-1]
        # A certificate of infeasibility prices columns too, with no objective.
        weight = 0.0 if status == "infeasible" else 1.0
        linear = own @ self.A + (self.P @ x + self.cost.linear if weight else 0.0)
        l1 = weight * self.cost.l1
        if self.budget is not None:
            linear = linear + multiplier * self.budget.linear
            l1 = l1 + multiplier * self.budget.l1
        slope = P @ primal + q
        gap = slope @ primal + b @ dual
        residuals = np.r_[gap, slope + dual @ A, A @ primal + slack - b]
        error = float(np.nan_to_num(np.abs(residuals).max(), nan=np.inf))
        return ConeSolution(status, x, own, multiplier, Cost(linear, l1), error)


_STATUS = {
    "Solved": "solved",
    "AlmostSolved": "inaccurate",
    "InsufficientProgress": "inaccurate",
    "MaxIterations": "inaccurate",
    "PrimalInfeasible": "infeasible",
    "AlmostPrimalInfeasible": "infeasible",
    "DualInfeasible": "unbounded",
    "AlmostDualInfeasible": "unbounded",
}


def _clarabel(
    P: Matrix, q: Array, A: Matrix, b: Array, cones: list[Any], seconds: float
) -> tuple[str, Array, Array, Array]:
    if not len(q):  # Clarabel needs a column
        column = sp.csc_array((len(b), 1))
        padded = sp.eye_array(1), np.zeros(1), column
        status, _, slack, dual = _clarabel(*padded, b, cones, seconds)
        return status, q, slack, dual
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads, settings.time_limit = False, 1, seconds
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    # Chordal decomposition would not return the duals of the original rows.
    settings.chordal_decomposition_enable = False
    P = sp.triu(P, format="csc")
    try:
        answer = clarabel.DefaultSolver(P, q, A, b, cones, settings).solve()
    except Exception:  # its errors have no class of their own
        return "failed", np.nan * q, np.nan * b, np.nan * b
    x, slack, dual = np.array(answer.x), np.array(answer.s), np.array(answer.z)
    status = _STATUS.get(str(answer.status), "failed")
    return (status if np.isfinite(np.r_[x, dual]).all() else "failed"), x, slack, dual
