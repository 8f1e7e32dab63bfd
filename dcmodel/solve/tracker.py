"""Tracking a least-squares solution while its penalty changes a little at a time.

It only proposes points, and gives up where a bound other than 0 gets in the way.
"""

import numpy as np

from dcmodel.arrays import Array, nonzeros
from dcmodel.problem.regulariser import Regulariser
from dcmodel.problem.separable import Separable
from dcmodel.problem.smooth import Smooth
from dcmodel.solve.inverse import Inverse
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NOISE, ROUNDING

_STEPS = 80  # for one value, and four more for each nonzero entry
_LENGTHS = 2.0 ** np.arange(-7, 2)  # tried at once, where a step is not Newton's own


class Tracker:
    """Newton's method on the support. Entries join it and leave it one at a time.

    The working set is kept in an order that puts the support first.
    """

    @staticmethod
    def suits(loss: Smooth, penalty: Regulariser) -> bool:
        """Is the loss all in a Gram matrix, and the penalty on entries?"""
        return not loss.terms and len(penalty.parts) == 1 and len(loss.ridge) > 0

    def __init__(
        self, work: Workspace, loss: Smooth, penalty: Separable, x: Array
    ) -> None:
        """Start from x. It and the loss are given on the working set."""
        region, size = work.problem.region, int(np.count_nonzero(x))
        assert loss.gram is not None
        self.gram, self.ridge, self.time_left = loss.gram, loss.ridge, work.time_left
        self.order = order = np.argsort(x == 0, kind="stable")
        self.columns = columns = work.working.columns[order]
        self.G = np.empty(self.gram.shape)  # the Hessian, but only the support's rows
        self.G[:size] = self.gram[order[:size]].take(order, 1)
        self.G[np.diag_indices(size)] += self.ridge[order[:size]]
        linear, units = loss.linear[order], work.problem.units[columns]
        self.noise = 10 * ROUNDING * np.abs(linear * units).max()
        self.is_bounded = not region.is_unbounded
        bounds = region.lower[columns], region.upper[columns]
        self.u = x[order[:size]]
        self.sign = np.sign(self.u)
        # In one array, so that two entries can change places in one operation.
        self.fields = np.array(
            [self.u @ self.G[:size] + linear, linear, units, *bounds]
        )
        curvature = penalty.take(columns[:size]).curvature(np.abs(self.u))
        self.inverse = Inverse(self.G[:size, :size], curvature)

    def step(self, penalty: Separable) -> Array | None:
        """A local minimiser near the last one, on the working set."""
        gradient, linear, units, lower, upper = self.fields
        q = None
        for _ in range(_STEPS + 4 * len(self.u)):
            self.time_left()
            u, sign, size = self.u, self.sign, len(self.u)
            if q is None:  # the support has changed
                q = penalty.take(self.columns[:size])
                least = self.noise / units[:size] + NOISE * q.xi
            t = sign * u
            slope = gradient[:size] + sign * q.slope(t)
            if np.count_nonzero(np.abs(slope) > least):
                refused = self.inverse.follow(self.G[:size, :size], q.curvature(t))
                self.u = u - self.inverse.matrix @ slope
                if refused is not None or np.count_nonzero(sign * self.u <= 0):
                    self._search(u, gradient[:size], q, refused)
                    q = q if len(self.u) == size else None
                np.add(self.u @ self.G[: len(self.u)], linear, out=gradient)
                continue
            pull = gradient
            if self.is_bounded:
                if ((u < lower[:size]) | (u > upper[:size])).any():
                    return None
                pull = pull * (np.where(pull < 0, upper, lower) != 0)
            gains = (np.abs(pull) - penalty.xi[self.columns] * (1 + 10 * NOISE)) * units
            gains[:size] = 0.0
            if not gains[entering := gains.argmax()] > 10 * self.noise:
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
            push = np.copysign(q.xi[refused], step[refused])
            start, step = self.u, push * self.inverse.matrix[refused]
        trials = _trials(sign * start, sign * step)
        moves = sign * trials - u
        change = np.vecdot(moves, gradient + moves @ self.G[:size, :size] / 2)
        change += q.value(trials).sum(axis=1)
        self.u = sign * trials[change.argmin()]
        for entry in nonzeros(self.u == 0)[::-1]:
            self._leave(entry)

    def _enter(self, entry: int, sign: float) -> None:
        size = len(self.u)
        self._swap(entry, size)
        self.G[size] = self.gram[self.order[size]][self.order]
        self.G[size, size] += self.ridge[self.order[size]]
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
        for array in (self.G[: len(self.u)].T, self.fields.T):
            array[i], array[j] = array[j], array[i].copy()
        for index in (self.order, self.columns):
            index[i], index[j] = index[j], index[i]


def _trials(t: Array, step: Array) -> Array:
    """Points along a step from t >= 0, projected to stay so; one is at the first 0."""
    reach = np.where(step < 0, -t / step, np.inf)
    lengths = np.append(_LENGTHS, min(reach.min(), 4.0))[:, None]
    return np.where(lengths < reach, t + lengths * step, 0.0)
