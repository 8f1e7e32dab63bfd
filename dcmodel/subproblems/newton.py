"""The Newton working set, for a smooth loss of an affine map on a polyhedron.

With signs fixed, the l1 norm is linear and a folded penalty is smooth, so it is kept
whole rather than linearised. Only the rest of h is replaced by the piece's slope. The
result is no worse than a step of (4) needs to be, and has exact zeros.
"""

import numpy as np

from dcmodel.arrays import Array, dense, largest_entries
from dcmodel.pieces.active import Piece
from dcmodel.structure.program import Program
from dcmodel.subproblems.backend import Backend
from dcmodel.subproblems.quadratic import (
    Unsuited,
    constrained_direction,
    free_direction,
)
from dcmodel.subproblems.restricted import Restricted, State

_SMALL = 100  # with this few columns, hold them all
_ITERATIONS = 100
_SOLVED = 1e-12  # a slope this small beside its own terms is zero


class Newton(Backend):
    name = "newton"
    is_exact = True

    def cost(self, program: Program) -> float:
        return 1 + program.data_size / 2e4

    @staticmethod
    def suits(program: Program) -> bool:
        smooth, region = program.smooth, program.region
        return (
            smooth is not None
            and (bool(smooth.fits) or smooth.ridge.any())
            and region.is_polyhedron
            and min(region.A.shape) <= 150
            and (program.beta is None or not program.penalty.g_rest.blocks)
        )

    def step(self, program: Program, piece: Piece) -> Array | None:
        if not piece.source.folds_are_smooth:
            program = program.linearised(piece.slope, piece.constant)
        smooth, region, working = program.smooth, program.region, program.working
        assert smooth is not None
        x = region.clip(piece.anchor)
        support = np.flatnonzero(x)
        if len(working.columns) > 4 * len(support) + 600:
            working.release()
        working.hold(np.arange(len(x)) if len(x) <= _SMALL else support)
        descent = _Descent(program, piece)
        for _ in range(_ITERATIONS):
            if len(working.columns):
                x = descent.run(x)
            if x is None or len(working.columns) == len(x):
                return x
            room = descent.room()
            gain = np.where(working.held, 0.0, -room(smooth.gradient(x, room)))
            fresh = np.flatnonzero(gain > 0)
            # Bounding the gradient may itself have brought columns in.
            if not len(fresh) and not descent.has_new_violators(room, x):
                return x
            count = max(10, np.count_nonzero(x))
            working.hold(
                fresh[largest_entries(gain[fresh] * program.units[fresh], count)]
            )
        raise Unsuited


class _Descent:
    """Minimises smooth + γ(q(|x|) - tilt @ x); or smooth, with that within a budget."""

    def __init__(self, program: Program, piece: Piece) -> None:
        self.program, self.gamma, penalty = program, program.gamma, program.penalty
        self.tilt = None
        if penalty.h_rest.blocks:
            self.tilt = piece.slope - penalty.separable.excess_gradient(piece.anchor)
        self.multipliers = np.zeros(len(program.region.b))
        self.has_rows = len(self.multipliers) > 0 or program.beta is not None
        self.solved = 0  # how many of the working columns the last run had
        if program.beta is not None:
            anchor, q = piece.anchor, penalty.separable
            spent = q.value(np.abs(anchor)).sum() - (
                0 if self.tilt is None else self.tilt @ anchor
            )
            self.allowance = program.beta - penalty.value(anchor) - piece.slack + spent

    def room(self):  # type: ignore[no-untyped-def]
        """For entries at zero: how far a gradient is from making each of them move."""
        region, xi = self.program.region, self.gamma * self.program.penalty.separable.xi
        shift = 0.0 if self.tilt is None else -self.gamma * self.tilt
        if len(self.multipliers):
            shift = shift + self.multipliers @ region.A
        xi = xi * (1 + _SOLVED)
        if region.is_unbounded:
            return lambda gradient: xi - np.abs(gradient + shift)
        up = np.where(region.upper > 0, xi + shift, np.inf)
        down = np.where(region.lower < 0, xi - shift, np.inf)
        return lambda gradient: np.minimum(up + gradient, down - gradient)

    def has_new_violators(self, room, x: Array) -> bool:  # type: ignore[no-untyped-def]
        late = self.program.working.columns[self.solved :]
        return bool(
            len(late) and (room(self.program.smooth.gradient(x, room))[late] < 0).any()
        )

    def run(self, whole: Array) -> Array | None:
        program, region = self.program, self.program.region
        columns = program.working.columns
        self.solved = len(columns)
        self.q = q = program.penalty.separable.take(columns)
        self.own_tilt = tilt = 0.0 if self.tilt is None else self.tilt[columns]
        self.f = f = Restricted(program.smooth, program.gamma * tilt)
        lower, upper, units = (
            region.lower[columns],
            region.upper[columns],
            program.units[columns],
        )
        kinked = q.xi > 0 if program.gamma or program.beta is not None else np.False_
        # The bounds that hold while an entry is positive, and while it is negative.
        floor = np.where(kinked, np.maximum(lower, 0.0), lower)
        ceiling = np.where(kinked, np.minimum(upper, 0.0), upper)
        A = dense(region.A[:, columns]) if self.has_rows else None
        state, kept = f.at(whole[columns]), np.False_
        diagonal = np.zeros(len(columns))

        for iteration in range(_ITERATIONS):
            program.time_left()
            x, gradient = state.x, f.gradient(state)
            t = np.abs(x)
            net, priced = q.slope(t), gradient
            if self.has_rows:
                priced = (
                    gradient
                    + self.multipliers @ A
                    - (self.gamma - program.gamma) * tilt
                )
            positive = np.where(
                x == 0, (priced < 0) & (upper > 0) | (lower >= 0), x > 0
            )
            sign = np.where(positive, 1.0, -1.0)
            low, high = (
                np.where(positive, floor, lower),
                np.where(positive, upper, ceiling),
            )
            pull = self.gamma * net
            slope = priced + sign * pull
            size = np.abs(gradient) + pull + diagonal * t
            urge = (
                np.abs(slope) * np.where(slope > 0, x > low, x < high) - _SOLVED * size
            )
            if urge.max() <= 0 and (iteration or not self.has_rows):
                break
            moving = (low < x) & (x < high) | kept
            if self.has_rows:
                moving = moving | (x != 0) & (low < high)
            entering = largest_entries(
                urge * units * ~moving, max(8, moving.sum() // 2)
            )
            moving[entering] = True
            free = np.flatnonzero(moving)
            if not len(free):
                break
            own = gradient + sign * (program.gamma * net)
            H = f.hessian(
                state, free, 1e-10 * (size[free] + 1e-200) / np.maximum(units, t)[free]
            )
            diagonal[free] = H.diagonal() if isinstance(H, np.ndarray) else H[1]
            bend = self.gamma * q.curvature(t)[free]
            if self.has_rows:
                new = self._along_rows(
                    state, H, bend, own, free, low, high, A, sign * net - tilt
                )
                if new is None:
                    return None
            else:
                new = self._in_box(state, H, bend, own, free, low, high)
            if np.abs(new.x / units).max() > 1e9 * max(
                np.abs(whole[columns] / units).max(), 1
            ):
                raise Unsuited
            if np.all(np.abs(new.x - x) <= 1e-14 * t):
                if not self.has_rows or (
                    iteration and not len(entering) and np.array_equal(sign, signs)
                ):
                    break
                kept = moving  # degenerate multipliers are only found all together
            elif self.has_rows:
                kept = moving & (len(free) < 60)
            state, signs = new, sign
        else:
            if self.has_rows:
                raise Unsuited
        whole = np.zeros(len(whole))
        whole[columns] = state.x
        return whole

    def _in_box(
        self,
        state: State,
        H,
        bend: Array,
        slope: Array,
        free: Array,
        low: Array,
        high: Array,  # type: ignore[no-untyped-def]
    ) -> State:
        x = state.x
        while True:
            step, exact = free_direction(H, bend, slope[free])
            blocked = np.where(step < 0, x[free] <= low[free], x[free] >= high[free])
            if not isinstance(H, np.ndarray) or blocked.all() or not blocked.any():
                break
            keep = np.flatnonzero(~blocked)
            free, bend, H = free[keep], bend[keep], H.take(keep, 0).take(keep, 1)
        direction = np.zeros(len(x))
        direction[free] = np.where(blocked, 0.0, step)
        return self._search(state, direction, slope, low, high, extend=not exact)

    def _along_rows(
        self,
        state: State,
        H,
        bend: Array,
        slope: Array,
        free: Array,  # type: ignore[no-untyped-def]
        low: Array,
        high: Array,
        A: Array,
        spending: Array,
    ) -> State | None:
        program, region, x = self.program, self.program.region, state.x
        rows, gap, equal = A, region.b - A @ x, region.equal
        terms = np.abs(A) @ np.abs(x) + np.abs(region.b)
        if program.beta is not None:
            spent = self.q.value(np.abs(x)).sum()
            rows, equal = np.vstack([A, spending]), np.r_[equal, False]
            gap = np.r_[gap, self.allowance - spent + np.sum(self.own_tilt * x)]
            terms = np.r_[terms, spent + abs(self.allowance)]
        gap = np.where(np.abs(gap) <= 1e-14 * terms, 0.0, gap)
        violated = (np.where(equal, np.abs(gap), -gap) > 1e-11 * terms).any()
        bounds = low[free] - x[free], high[free] - x[free]
        found = constrained_direction(
            H, bend, slope[free], bounds, (rows[:, free], gap, equal), x[free]
        )
        if found is None:
            if violated:
                return None
            raise Unsuited
        step, multipliers = found
        self.multipliers = multipliers[: len(A)]
        if program.beta is not None:
            self.gamma = max(multipliers[-1], 0.0)
        y = x.copy()
        y[free] = np.where(
            step == bounds[0],
            low[free],
            np.where(step == bounds[1], high[free], x[free] + step),
        )
        if violated or np.all(np.abs(y - x) <= 1e-7 * np.abs(x)):
            return self.f.at(y)
        return self._search(state, y - x, slope, low, high, extend=False, first=y)

    def _search(
        self,
        state: State,
        direction: Array,
        slope: Array,
        low: Array,
        high: Array,
        extend: bool,
        first: Array | None = None,
    ) -> State:
        """Backtrack along the direction, projected on the bounds and signs."""
        x, gamma = state.x, self.program.gamma
        before = self.q.value(np.abs(x))

        def trial(y: Array) -> tuple[State, float, float]:
            new = self.f.at(y)
            change, noise = self.f.change(state, new)
            change += gamma * (self.q.value(np.abs(y)) - before).sum()
            return new, change, noise + 1e-15 * gamma * before.sum()

        def point(length: float) -> Array:
            return np.minimum(np.maximum(x + length * direction, low), high)

        length, y, wall = 1.0, point(1.0) if first is None else first, None
        for _ in range(50):
            new, change, noise = trial(y)
            if change <= min(1e-4 * (slope @ (y - x)), 0.0) + noise:
                break
            if wall is None:
                limit = np.where(direction > 0, high, low)
                lengths = np.where(direction != 0, (limit - x) / direction, np.inf)
                wall = lengths.min()
            # Try the first bound itself, so that the next step starts on a new face.
            if wall < length and (wall > length / 3 or length < 0.05):
                length, y = wall, np.where(lengths <= wall, limit, point(wall))
            else:
                length /= 3
                y = point(length)
        else:
            return state
        while extend and 1 <= length < 1e3:
            length *= 2
            further, gain, _ = trial(point(length))
            if not gain < change:
                break
            new, change = further, gain
        return new
