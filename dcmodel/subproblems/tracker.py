"""Tracking a least-squares solution while its penalty changes a little at a time.

It only proposes points, and gives up where a bound other than 0 gets in the way.
"""

import numpy as np

from dcmodel.arrays import Array, nonzeros
from dcmodel.structure.penalty import Separable
from dcmodel.structure.program import Program
from dcmodel.subproblems.inverse import Inverse

_STEPS = 80  # for one value, and four more for each nonzero entry
_LENGTHS = 2.0 ** np.arange(-7, 2)  # tried at once, where a step is not Newton's own
_SOLVED = 1e-13  # a slope this small beside the penalty's is zero
_NOISE = 1e-14  # and so is one this small beside the largest at the origin


class Tracker:
    """Newton's method on the support. Entries join it and leave it one at a time.

    The working set is kept in an order that puts the support first.
    """

    def __init__(self, program: Program, penalty: Separable, x: Array) -> None:
        """Start from x, which is given on the working set."""
        smooth, region, size = program.smooth_loss, program.region, np.count_nonzero(x)
        assert smooth is not None
        ((self.factor, fit),) = smooth.fits
        assert fit.gram is not None
        self.gram, at_zero = fit.gram
        self.order = order = np.argsort(x == 0, kind="stable")
        self.held = program.working.columns
        self.ridge, columns = smooth.ridge[self.held], self.held[order]
        self.G = np.empty(self.gram.shape)  # the Hessian, but only the support's rows
        self.G[:size] = self.factor * self.gram[order[:size]].take(order, 1)
        self.G[np.diag_indices(size)] += self.ridge[order[:size]]
        linear = self.factor * at_zero[order] + smooth.linear[columns]
        units, self.is_bounded = program.units[columns], not region.is_unbounded
        noise = _NOISE * np.abs(linear * units).max() / units
        bounds = region.lower[columns], region.upper[columns]
        self.fields = np.array([linear, noise, units, *bounds])
        self.u = x[order[:size]]
        self.sign = np.sign(self.u)
        bend = penalty.take(columns[:size]).curvature(np.abs(self.u))
        self.inverse = Inverse(self.G[:size, :size], bend)

    def step(self, penalty: Separable) -> Array | None:
        """A local minimiser near the last one, on the working set."""
        linear, noise, units, lower, upper = self.fields
        q = None
        for _ in range(_STEPS + 4 * len(self.u)):
            u, sign, size = self.u, self.sign, len(self.u)
            if q is None:  # the support has changed
                columns = self.held[self.order]
                q, H = penalty.take(columns[:size]), self.G[:size, :size]
                xi = penalty.xi[columns]
                least = noise[:size] + _SOLVED * xi[:size]
            t, gradient = sign * u, H @ u + linear[:size]
            slope = gradient + sign * q.slope(t)
            if np.count_nonzero(np.abs(slope) > least):
                refused = self.inverse.follow(H, q.curvature(t))
                self.u = u - self.inverse.matrix @ slope
                if refused is not None or np.count_nonzero(sign * self.u <= 0):
                    self._search(u, gradient, q, refused)
                    q = q if len(self.u) == size else None
                continue
            pull = u @ self.G[:size] + linear
            if self.is_bounded:
                if ((u < lower[:size]) | (u > upper[:size])).any():
                    return None
                pull[np.where(pull < 0, upper, lower) == 0] = 0.0
            urge = (np.abs(pull) - (1 + 10 * _SOLVED) * xi - 10 * noise) * units
            urge[:size] = 0.0
            if not urge[entering := urge.argmax()] > 0:
                x = np.zeros(len(pull))
                x[self.order[:size]] = u
                return x
            self._enter(entering, -np.sign(pull[entering]))
            q = None
        return None

    def _search(
        self, u: Array, gradient: Array, q: Separable, refused: int | None
    ) -> None:
        """Replace the step from u, which crossed zero or left out some curvature."""
        sign, size = self.sign, len(u)
        start, step = u, self.u - u
        if (sign * self.u > 0).all():  # go on, in a direction of negative curvature
            row = self.inverse.matrix[refused]
            reach = q.xi[refused] / -q.curvature(sign * u)[refused]
            start, step = self.u, row * np.copysign(reach / row[refused], step[refused])
        trials = _trials(sign * start, sign * step)
        moves = sign * trials - u
        change = np.vecdot(moves, gradient + moves @ self.G[:size, :size] / 2)
        change += q.value(trials).sum(axis=1)
        self.u = sign * trials[change.argmin()]
        for entry in nonzeros(self.u == 0)[::-1]:
            self._leave(entry)

    def _enter(self, entry: int, sign: float) -> None:
        size, column = len(self.u), self.order[entry]
        self._swap(entry, size)
        np.multiply(self.gram[column][self.order], self.factor, out=self.G[size])
        self.G[size, size] += self.ridge[column]
        self.u, self.sign = (
            np.concatenate([self.u, [0.0]]),
            np.concatenate([self.sign, [sign]]),
        )
        self.inverse.append(self.G[size, : size + 1])

    def _leave(self, entry: int) -> None:
        last = len(self.u) - 1
        self.G[entry] = self.G[last]
        self.u[entry], self.sign[entry] = self.u[last], self.sign[last]
        self.u, self.sign = self.u[:last], self.sign[:last]
        self._swap(entry, last)
        self.inverse.remove(entry)

    def _swap(self, i: int, j: int) -> None:
        for array in (self.G[: len(self.u)].T, self.fields.T, self.order):
            array[i], array[j] = array[j], array[i].copy()


def _trials(t: Array, step: Array) -> Array:
    """Points along a step from t >= 0, projected to stay so; one is at the first 0."""
    reach = np.where(step < 0, -t / step, np.inf)
    lengths = np.append(_LENGTHS, min(reach.min(), 4.0))[:, None]
    return np.where(lengths < reach, t + lengths * step, 0.0)
