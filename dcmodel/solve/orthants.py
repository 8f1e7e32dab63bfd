"""Newton's method on the working set, one orthant at a time.

With signs fixed, the l1 norm is linear and a folded penalty is smooth, so it is kept
whole rather than linearised. Only the rest of h is replaced by the piece's slope, the
*tilt*. That ends the slow tail of DC iterations, and gives exact zeros.
"""

from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array, dense, largest_entries, nonzeros
from dcmodel.problem.separable import Separable
from dcmodel.solve.backend import Failure
from dcmodel.solve.quadratic import (
    Rows,
    constrained_direction,
    free_direction,
)
from dcmodel.solve.restricted import Restricted, State
from dcmodel.solve.smooth import Room
from dcmodel.solve.workspace import Workspace

ITERATIONS = 100
_SOLVED = 1e-12  # a slope this small beside its own terms is zero


class _Orthant(NamedTuple):
    """The quadratic model at a point, with the signs of all entries fixed."""

    state: State
    slope: Array  # of the objective
    low: Array
    high: Array
    free: Array  # the entries that may move
    H: Any  # the Hessian of the smooth part in those
    bend: Array  # and the penalty's curvature


class Orthants:
    """Minimises smooth + γ(q(|x|) - tilt @ x); or smooth, with that within a budget."""

    def __init__(self, work: Workspace, piece: Any = None) -> None:
        """A separable penalty without a budget needs no piece."""
        problem = work.problem
        self.work, penalty = work, problem.combined
        self.separable = q = penalty.separable
        self.tilt = None
        if penalty.h_rest.blocks:
            slope = piece.rest if q.folds else piece.slope
            l1, tilt = penalty.without_signs(q.l1, slope)
            self.separable = Separable(q.xi - q.l1 + l1, l1, q.folds)
            self.tilt = tilt if tilt.any() else None
        self.price = problem.gamma  # of the penalty: γ, or the budget's multiplier
        self.multipliers, self.noise = np.zeros(len(problem.region.b)), 0.0
        self.has_rows = len(self.multipliers) > 0 or problem.constraints
        if problem.constraints:
            x = piece.anchor
            spent = self.separable.value(np.abs(x)).sum()
            spent -= 0.0 if self.tilt is None else self.tilt @ x
            self.allowance = (
                problem.constraints[0].beta - penalty.value(x) - piece.slack + spent
            )

    def room(self) -> Room:
        """For entries at zero: how far a gradient is from making each of them move."""
        region = self.work.problem.region
        xi = (self.price * (1 + _SOLVED)) * self.separable.xi
        xi += self.noise / self.work.problem.units
        if region.is_unbounded and self.tilt is None and not self.has_rows:
            return lambda gradient: xi - np.abs(gradient)
        shift = self.multipliers @ region.A
        if self.tilt is not None:
            shift = shift - self.price * self.tilt
        up = np.where(region.upper > 0, xi + shift, np.inf)
        down = np.where(region.lower < 0, xi - shift, np.inf)
        return lambda gradient: np.minimum(up + gradient, down - gradient)

    def minimise(self, whole: Array) -> Array | None:
        """None if the rows cannot be met in the orthant of an infeasible start."""
        work, columns = self.work, self.work.working.columns
        problem = work.problem
        assert work.smooth is not None
        self.q = self.separable.take(columns)
        self.own_tilt = 0.0 if self.tilt is None else self.tilt[columns]
        resolution = problem.resolution[columns].min()
        self.solved = _SOLVED * resolution**2
        tilt = problem.gamma * self.own_tilt
        self.f = Restricted(work.smooth, tilt, careful=resolution < 1)
        self.A = dense(problem.region.A[:, columns])
        start = self.f.at(whole[columns])
        end = self._iterate(start, columns)
        if end is None:
            return None
        if end is start:
            return whole
        whole = np.zeros(len(whole))
        whole[columns] = end.x
        return whole

    def _iterate(self, state: State, columns: Array) -> State | None:
        work, q, f, gamma = self.work, self.q, self.f, self.work.problem.gamma
        problem = work.problem
        region, units = problem.region, problem.units[columns]
        lower, upper = region.lower[columns], region.upper[columns]
        kinked = (q.xi > 0) & bool(gamma or problem.constraints)
        # The bounds that hold while an entry is positive, and while it is negative.
        floor = np.where(kinked, np.maximum(lower, 0.0), lower)
        ceiling = np.where(kinked, np.minimum(upper, 0.0), upper)
        diagonal, kept = np.zeros(len(columns)), np.zeros(len(columns), bool)
        runaway = 1e9 * np.maximum(units, np.abs(state.x))
        stalls, idle, gained = 0, 0, 0.0

        for iteration in range(ITERATIONS):
            work.time_left()
            x, gradient = state.x, f.gradient(state)
            t, priced, terms = np.abs(x), gradient, np.abs(gradient)
            if self.has_rows:
                prices = self.multipliers @ self.A
                prices -= (self.price - gamma) * self.own_tilt
                priced, terms = gradient + prices, 100 * (terms + np.abs(prices))
            positive = (x > 0) | ((x == 0) & (priced < 0))
            low = np.where(positive, floor, lower)
            high = np.where(positive, upper, ceiling)
            spending = np.where(positive, 1.0, -1.0) * q.slope(t)
            slope = priced + self.price * spending
            terms += self.price * np.abs(spending) + diagonal * t
            # At an exact fit, every slope is the rounding error of the largest term.
            self.noise = 0.01 * self.solved * (diagonal * t * units).max()
            urge = np.abs(slope) * np.where(slope > 0, x > low, x < high)
            urge -= self.solved * terms + self.noise / units
            if urge.max() <= 0 and (iteration or not self.has_rows):
                return state

            moving = (low < x) & (x < high)
            if self.has_rows:  # multipliers of degenerate rows are only found together
                moving |= kept | (x != 0)
            count = max(8, int(moving.sum()) // 2)
            entering = largest_entries(urge * units * ~moving, count)
            moving[entering] = True
            if not len(free := nonzeros(moving)):
                return state
            proximal = (1e-10 * terms + 1e-200)[free] / np.maximum(units, t)[free]
            H = f.hessian(state, free, proximal)
            diagonal[free] = H.diagonal() if isinstance(H, np.ndarray) else H[1]
            bend = self.price * q.curvature(t)[free]
            own = gradient + gamma * spending
            if self.has_rows:  # entries that may stay at a bound must not spoil H
                bend *= ((low < x) & (x < high))[free]
            model = _Orthant(state, own, low, high, free, H, bend)
            if self.has_rows:
                new = self._along_rows(model, spending)
            else:
                new = self._in_box(model)
            if new is None:
                return None
            if (np.abs(new.x) > runaway).any():
                raise Failure
            stalled = (np.abs(new.x - x) <= 1e-13 * t).all()
            stalls = stalls + 1 if stalled and not len(entering) else 0
            # Steps that gain next to nothing, yet do not shrink, are running away.
            gain = own @ (x - new.x)
            gained += gain
            idle += not stalled and abs(gain) <= 1e-15 * gained
            if (stalled and not self.has_rows) or stalls == 2 or idle == 4:
                return new
            state, kept = new, moving & stalled
        if self.has_rows:
            raise Failure
        return state

    def _in_box(self, model: _Orthant) -> State:
        state, slope, low, high, free, H, bend = model
        while True:
            step, exact = free_direction(H, bend, slope[free])
            blocked = state.x[free] == np.where(step < 0, low[free], high[free])
            if not blocked.any() or blocked.all() or not isinstance(H, np.ndarray):
                break
            keep = nonzeros(~blocked)
            free, bend, H = free[keep], bend[keep], H.take(keep, 0).take(keep, 1)
        direction = np.zeros(len(slope))
        direction[free] = step * ~blocked
        return self._search(model, direction, longest=1.0 if exact else 1e3)

    def _along_rows(self, model: _Orthant, spending: Array) -> State | None:
        state, slope, low, high, free, H, bend = model
        region, x, rows = self.work.problem.region, state.x, self.A
        budgeted = self.work.problem.constraints
        gap, equal = region.b - rows @ x, region.equal
        terms = np.abs(rows) @ np.abs(x) + np.abs(region.b)
        if budgeted:
            spent = self.q.value(np.abs(x)).sum()
            rows = np.vstack([rows, spending - self.own_tilt])
            gap = np.append(gap, self.allowance - spent + np.sum(self.own_tilt * x))
            equal = np.append(equal, False)
            terms = np.append(terms, spent + abs(self.allowance))
        gap[np.abs(gap) <= 1e-14 * terms] = 0.0
        violated = (np.where(equal, np.abs(gap), -gap) > 1e-11 * terms).any()
        prices = np.append(self.multipliers, self.price)[: len(gap)]
        binding = equal | (gap == 0) & (prices > 0)
        found = constrained_direction(
            H,
            bend,
            slope[free],
            x[free],
            (low[free], high[free]),
            Rows(rows[:, free], gap, equal, binding),
        )
        if found is None and not violated:
            raise Failure
        if found is None:
            return None
        y, multipliers = x.copy(), found[1]
        y[free], self.multipliers = found[0], multipliers[: len(region.b)]
        if budgeted:
            self.price = max(multipliers[-1], 0.0)
        if violated or (np.abs(y - x) <= 1e-6 * np.abs(x)).all():
            return self.f.at(y)
        # Past y, a step cannot be projected, so it stops at the first bound or row.
        step, longest = y - x, 1.0
        if not found[2]:
            rise = rows @ step
            limits = np.r_[(np.where(step > 0, high, low) - x) / step, gap / rise]
            closing = np.r_[step != 0, ~equal & (rise > 1e-12 * terms)]
            longest = limits[closing].min(initial=1e3)
        return self._search(model, step, longest, target=y)

    def _search(
        self,
        model: _Orthant,
        direction: Array,
        longest: float,
        target: Array | None = None,
    ) -> State:
        """Backtrack along the direction, projected on the orthant and the bounds."""
        state, slope, low, high, *_ = model
        x, gamma = state.x, self.work.problem.gamma
        before = self.q.value(np.abs(x))
        rounding = 1e-15 * gamma * before.sum()

        def trial(y: Array) -> tuple[State, float]:
            new = self.f.at(y)
            change, noise = self.f.change(state, new)
            change += gamma * (self.q.value(np.abs(y)) - before).sum()
            return new, change - noise - rounding

        def point(length: float) -> Array:
            return np.minimum(np.maximum(x + length * direction, low), high)

        length, y = 1.0, point(1.0) if target is None else target
        for _ in range(50):
            new, change = trial(y)
            if change <= min(1e-4 * (slope @ (y - x)), 0.0):
                break
            # Try the first bound itself, so that the next step starts on a new face.
            limit = np.where(direction > 0, high, low)
            lengths = np.where(direction != 0, (limit - x) / direction, np.inf)
            wall = lengths.min()
            if wall < length and (wall > length / 3 or length < 0.05):
                length, y = wall, np.where(lengths <= wall, limit, point(wall))
            else:
                length /= 3
                y = point(length)
        else:
            return state
        while 1 <= length < 0.99 * longest:  # a damped model undershoots
            length = min(2 * length, longest)
            further, gain = trial(point(length))
            if not gain < change:
                break
            new, change = further, gain
        return new
