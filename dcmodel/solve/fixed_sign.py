"""Newton's method on the working set, with the sign of each entry fixed for one step.

With signs fixed, and a heading for each group that leaves zero, the regulariser is
smooth, so folded penalties are kept whole rather than linearised. That ends the slow
tail of DC iterations. A block that a step would carry through zero stops there exactly.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dcmodel.arrays import Array, dense, largest_entries, nonzeros
from dcmodel.check.blocks import steepest_descent
from dcmodel.problem.regulariser import BlockDiagonal, Regulariser
from dcmodel.problem.smooth import Expansion, Hessian, Smooth
from dcmodel.solve.backend import Failure
from dcmodel.solve.directions import Directions, Model, Rows, constrained_direction
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import ACTIVE, GIVEN, NEAR, NOISE, ROUNDING, TIE

_ITERATIONS = 100
_LONGEST = 1e3  # times its own length, for a step that left out some curvature


class Budget(NamedTuple):
    """regulariser(x) - slope @ x <= limit."""

    regulariser: Regulariser
    slope: Array
    limit: float

    def take(self, wanted: Array) -> Budget:
        return Budget(self.regulariser.take(wanted), self.slope[wanted], self.limit)


class _Orthant(NamedTuple):
    """Where one step may go: the objective is smooth there."""

    point: Expansion
    sign: Array
    heading: Array | None  # of the zero groups; None if no block enters
    slope: Array  # of the objective
    low: Array
    high: Array


class FixedSignNewton:
    """Minimises smooth + regulariser on W and within budgets, on the working set.

    After a solve, `prices` holds the multipliers of W's rows and then of the budgets,
    and `noise` the rounding error of a slope, in natural units.
    """

    def __init__(
        self, work: Workspace, smooth: Smooth, budgets: Sequence[Budget] = ()
    ) -> None:
        problem, region = work.problem, work.problem.region
        self.work, self.columns = work, work.working.columns
        columns = self.columns
        resolution = problem.resolution[columns].min(initial=1.0)
        self.smooth = work.working.restrict(smooth, with_gram=resolution == 1)
        self.tolerance, self.units = TIE * resolution**2, problem.units[columns]
        self.bounds = region.lower[columns], region.upper[columns]
        self.A, self.b = dense(region.A[:, columns]), region.b
        self.budgets = [budget.take(columns) for budget in budgets]
        self.equal = np.append(region.equal, np.zeros(len(budgets), bool))
        self.prices, self.noise = np.zeros(len(self.equal)), 0.0
        self.directions = work.remembered("factor", lambda: Directions(problem.size))
        # The Hessian's diagonal, as far as it has been seen.
        self._diagonal = np.zeros(len(columns))
        self._free = b"", self.smooth  # as a function of the last free entries

    def minimise(
        self, regulariser: Regulariser, x: Array, guess: Array | None = None
    ) -> Array | None:
        """From x, or from a guess if that is lower.

        None if the rows cannot be met in the orthant of an infeasible x.
        """
        self.regulariser = regulariser.take(self.columns)
        # This has a kink wherever the objective or a budget has one.
        self.every = sum((b.regulariser for b in self.budgets), self.regulariser)
        (lower, upper), has_rows = self.bounds, len(self.prices) > 0
        is_kinked = self.every.entries.xi > 0
        floor = np.where(is_kinked, np.maximum(lower, 0.0), lower)  # while positive
        ceiling = np.where(is_kinked, np.minimum(upper, 0.0), upper)  # while negative
        point, kept = self.smooth.at(x), np.zeros(len(x), bool)
        if guess is not None:
            ahead = self.smooth.at(np.minimum(np.maximum(guess, lower), upper))
            point = ahead if self._change_from(point)(ahead) < 0 else point
        runaway = 1e9 * np.maximum(self.units, np.abs(x))
        stalls, idle, gained = 0, 0, 0.0

        for iteration in range(_ITERATIONS if len(x) else 0):
            self.work.time_left()
            x = point.x
            penalty, shift = lagrangian(
                self.regulariser, self.A, self.budgets, self.prices
            )
            gradient = point.gradient + shift
            descent = steepest_descent(penalty, x, gradient, self.bounds)
            terms = self._terms(point, shift)
            violation = (np.abs(descent) - self.tolerance * terms) * self.units
            violation -= self.noise
            if (worst := violation.max()) <= 0 and (iteration or not has_rows):
                return x

            is_positive = np.where(x == 0, gradient < 0, x > 0)
            low = np.where(is_positive, floor, lower)
            high = np.where(is_positive, upper, ceiling)
            is_inside, rests = (low < x) & (x < high), self.every.in_zero_group(x)
            # The multipliers of degenerate rows are only found together.
            moving = (is_inside | kept | (x != 0) if has_rows else is_inside) & ~rests
            count = max(8, int(moving.sum()) // 2)
            entering = largest_entries(violation * ~moving, count)
            if len(entering):
                whole = self.every.whole_blocks(entering)
                moving[whole] |= descent[whole] != 0
            if not len(free := nonzeros(moving)):
                return x

            sign = np.where(is_positive, 1.0, -1.0)
            heading = (
                self.every.heading(descent * moving, self.units)
                if len(entering)
                else None
            )
            slope = point.gradient + self.regulariser.slope(x, sign, heading)
            orthant = _Orthant(point, sign, heading, slope, low, high)
            # Entries that may stay at a bound must not make the model concave.
            model = self._model(
                orthant, penalty, free, terms, is_inside | (not has_rows)
            )
            if has_rows:
                new = self._along_rows(orthant, model, free)
            else:
                error = worst / ((terms * self.units).max() or 1.0)
                new = self._in_box(orthant, model, free, error)
            self._diagonal[free] = model.diagonal
            if new is None:
                return None
            # Rows can leave a group next to zero, where its curvature drowns the rest.
            if (
                has_rows
                and new.x[
                    dust := self.every.in_zero_group(new.x, GIVEN * self.units)
                ].any()
            ):
                new = self.smooth.at(np.where(dust, 0.0, new.x).clip(lower, upper))
            if (np.abs(new.x) > runaway).any():
                raise Failure("its steps ran away")

            stalled = (np.abs(new.x - x) <= NOISE * np.abs(x)).all()
            stalls = stalls + 1 if stalled and not len(entering) else 0
            # Steps that gain next to nothing, yet do not shrink, are running away.
            gained += (gain := slope @ (x - new.x))
            idle += not stalled and abs(gain) <= ROUNDING * gained
            point, kept = new, moving & stalled
            if (stalled and not has_rows) or stalls == 2 or idle == 4:
                return point.x
        if has_rows and len(x):
            raise Failure("its steps did not settle")
        return point.x

    def _terms(self, point: Expansion, shift: Array | float) -> Array:
        """The size of the terms that add up to each slope. It also sets `noise`."""
        own = self._diagonal * np.abs(point.x)
        # At an exact fit, every slope is the rounding error of the largest term.
        self.noise = 0.01 * self.tolerance * (own * self.units).max()
        if len(self.prices):  # a QP's multipliers have two digits fewer
            return own + 100 * (np.abs(point.gradient) + np.abs(shift))
        return own + 2 * np.abs(point.gradient)

    def _model(
        self,
        orthant: _Orthant,
        penalty: Regulariser,
        free: Array,
        terms: Array,
        bends: Array,
    ) -> Model:
        point = orthant.point
        if (key := free.tobytes()) != self._free[0]:
            self._free = key, self.smooth.take(free)

        def curvature(share: float) -> BlockDiagonal:
            return penalty.curvature(point.x, orthant.heading, share, bends).take(free)

        floor = (1e-10 * terms + 1e-200) / np.maximum(self.units, np.abs(point.x))
        return Model(Hessian(self._free[1], point.curvatures), curvature, floor[free])

    def _in_box(
        self, orthant: _Orthant, model: Model, free: Array, error: float
    ) -> Expansion:
        """Newton's method squares the relative `error`, so no step need do better."""
        x, direction = orthant.point.x, np.zeros(len(self.columns))

        def is_blocked(step: Array) -> Array:
            direction[free] = step
            limit = np.where(direction > 0, orthant.high, orthant.low)
            turns_back = self.every.crossing(x, orthant.heading, direction) == 0
            return ((x == limit) | turns_back)[free]

        slope, entries = orthant.slope[free], self.columns[free]
        forcing = min(max(error, 0.01 * self.tolerance / error), 0.03)
        step, is_exact = self.directions.solve(
            model,
            slope,
            entries,
            forcing,
            None if orthant.heading is None else is_blocked,
        )
        direction[free] = step
        return self._search(orthant, direction, 1.0 if is_exact else _LONGEST)

    def _along_rows(
        self, orthant: _Orthant, model: Model, free: Array
    ) -> Expansion | None:
        point, sign, heading, slope, low, high = orthant
        x, A = point.x, self.A
        gap, terms = self.b - A @ x, np.abs(A) @ np.abs(x) + np.abs(self.b)
        for regulariser, tilt, limit in self.budgets:
            spent = regulariser.value(x)
            A = np.vstack([A, regulariser.slope(x, sign, heading) - tilt])
            gap = np.append(gap, limit - spent + tilt @ x)
            terms = np.append(terms, spent + abs(limit))
        gap[np.abs(gap) <= 10 * ROUNDING * terms] = 0.0
        is_outside = (np.where(self.equal, np.abs(gap), -gap) > ACTIVE * terms).any()
        binding = self.equal | (gap == 0) & (self.prices > 0)
        rows = Rows(A[:, free], gap, self.equal, binding)
        if heading is not None:  # zero groups may only go forwards
            rests = self.every.in_zero_group(x)
            low = np.where(rests & (heading >= 0), 0.0, low)
            high = np.where(rests & (heading <= 0), 0.0, high)

        def solved(zero: Array) -> tuple[Array, Array, bool] | None:
            bounds = np.where(zero, 0.0, low)[free], np.where(zero, 0.0, high)[free]
            found = constrained_direction(
                model, slope[free], x[free], bounds, rows, self.work.time_left
            )
            if found is None:
                return None
            y = x.copy()
            y[free] = found[0]
            return y, *found[1:]

        if (found := solved(zero := np.zeros(len(x), bool))) is None:
            if is_outside:
                return None
            raise Failure("its quadratic program seems infeasible")
        # Rows forbid a projection, so groups that cross zero are held there instead.
        held: tuple[Array, Array, bool] | None = found
        while (
            held
            and (
                crossed := ~zero & (self.every.crossing(x, heading, held[0] - x) <= 1)
            ).any()
        ):
            held = solved(zero := zero | crossed)
        is_held = held is not None and bool(zero.any())
        if held and is_held and not is_outside:
            is_held = bool(self._change_from(point)(self.smooth.at(held[0])) <= 0)
        found = held if held and is_held else found
        y, self.prices, is_exact = found
        self.prices[len(self.b) :].clip(0.0, out=self.prices[len(self.b) :])
        step = y - x
        if is_outside or is_held or (np.abs(step) <= NEAR * np.abs(x)).all():
            return self.smooth.at(y)
        longest = 1.0
        if not is_exact:  # go on past y, as far as the first bound or row
            rise = A @ step
            closing = ~self.equal & (rise > TIE * terms)
            longest = self._walls(orthant, step).min(initial=_LONGEST)
            longest = (gap / rise)[closing].min(initial=longest * (1 + 10 * ROUNDING))
        return self._search(orthant, step, longest, target=y)

    def _walls(self, orthant: _Orthant, step: Array) -> Array:
        """The length of step at which each entry meets a bound, or its group zero."""
        x, limit = orthant.point.x, np.where(step > 0, orthant.high, orthant.low)
        to_bound = np.where(step != 0, (limit - x) / step, np.inf)
        return np.minimum(to_bound, self.every.crossing(x, orthant.heading, step))

    def _search(
        self,
        orthant: _Orthant,
        step: Array,
        longest: float,
        target: Array | None = None,
    ) -> Expansion:
        """Backtrack along the step, projected on the orthant and the bounds."""
        point, _, heading, slope, low, high = orthant
        x, change_to = point.x, self._change_from(point)
        # Rows forbid the projection of a group on zero.
        to_zero = self.every.crossing(x, heading, step) if target is None else np.inf

        def along(length: float) -> Array:
            y = (x + length * step) * (length < to_zero) + 0.0  # and so never -0
            return np.minimum(np.maximum(y, low), high)

        length, y = 1.0, along(1.0) if target is None else target
        for _ in range(50):
            change = change_to(new := self.smooth.at(y))
            if change <= min(1e-4 * (slope @ (y - x)), 0.0):
                break
            # Try just past the first wall, so that the next step starts on a new face.
            walls = self._walls(orthant, step)
            wall = walls[walls > 0].min(initial=np.inf) * (1 + 10 * ROUNDING)
            is_next = wall < length and (wall > length / 3 or length < 0.05)
            y = along(length := wall if is_next else length / 3)
        else:
            return point
        while 1 <= length < 0.99 * longest:  # a damped model undershoots
            further = self.smooth.at(along(length := min(2 * length, longest)))
            if not (gain := change_to(further)) < change:
                break
            new, change = further, gain
        return new

    def _change_from(self, old: Expansion) -> Callable[[Expansion], float]:
        """The least that the objective's change can be, given its rounding error."""
        value, is_quadratic = self.regulariser.value, self.smooth.is_quadratic
        before = value(old.x)
        size = abs(before)
        if not is_quadratic:
            for f, s, u in zip(old.losses, old.slopes, old.predictors, strict=True):
                before, size = before + f, size + abs(f) + abs(s) @ abs(u)

        def change_to(new: Expansion) -> float:
            change = value(new.x) - before - 10 * ROUNDING * size
            if is_quadratic:  # the trapezoid rule is then exact, and does not cancel
                return float(
                    change + (old.gradient + new.gradient) @ (new.x - old.x) / 2
                )
            direct = (old.direct + new.direct) @ (new.x - old.x) / 2
            return float(sum(new.losses, change + direct))

        return change_to


def lagrangian(
    regulariser: Regulariser, A: Array, budgets: Sequence[Budget], prices: Array
) -> tuple[Regulariser, Array | float]:
    """The regulariser with the budgets priced in, and the slope that the rows add."""
    if not len(prices):
        return regulariser, 0.0
    shift = prices[: A.shape[0]] @ A
    for budget, price in zip(budgets, prices[A.shape[0] :], strict=True):
        regulariser += budget.regulariser.scaled(price)
        shift = shift - price * budget.slope
    return regulariser, shift
