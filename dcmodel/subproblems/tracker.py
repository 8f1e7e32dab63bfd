"""Tracking a least-squares solution while its penalty changes a little at a time.

It only proposes points, and gives up where a bound other than 0 gets in the way.
"""

import numpy as np

from dcmodel.arrays import Array, nonzeros
from dcmodel.structure.program import Program
from dcmodel.subproblems.quadratic import free_direction
from dcmodel.subproblems.restricted import Restricted

_STEPS = 80
_LENGTHS = 2.0 ** np.arange(-3, 8)  # tried at once, where a step is damped or blocked
_SOLVED = 1e-13  # a slope this small beside the penalty's is zero
_NOISE = 1e-14  # and so is one this small beside the largest at the origin


class Tracker:
    """Newton's method on the support. Entries join it and leave it one at a time."""

    def __init__(self, program: Program) -> None:
        assert program.smooth is not None
        self.columns = columns = program.working.columns
        f = Restricted(program.smooth, 0.0)
        ((factor, gram),) = f.grams
        self.G = factor * gram
        self.G[np.diag_indices_from(gram)] += f.ridge
        self.linear, self.units = f.linear, program.units[columns]
        self.noise = _NOISE * np.abs(f.linear * self.units).max() / self.units
        self.lower = program.region.lower[columns]
        self.upper = program.region.upper[columns]
        self.is_bounded = not program.region.is_unbounded

    def step(self, program: Program, x: Array) -> Array | None:
        """A local minimiser near x, with both given on the working set."""
        separable, gamma = program.penalty.separable, program.gamma
        xi = gamma * separable.xi[self.columns]
        noise = self.noise + _SOLVED * xi
        x, signs, free = x.copy(), np.sign(x), None
        for _ in range(_STEPS):
            if free is None:  # the support has changed
                free = nonzeros(signs)
                rows, sign, u = self.G[free], signs[free], x[free]
                H, q = rows.take(free, 1), separable.take(self.columns[free])
                gradient = u @ rows + self.linear
            t = sign * u
            slope = gradient[free] + gamma * sign * q.slope(t)
            if np.count_nonzero(np.abs(slope) > noise[free]):
                step, exact = free_direction(H, gamma * q.curvature(t), slope)
                if not exact or (sign * (u + step)).min() < 0:
                    moves = sign * _trials(t, sign * step) - u
                    change = (moves * (gradient[free] + moves @ H / 2)).sum(axis=1)
                    change += gamma * q.value(np.abs(u + moves)).sum(axis=1)
                    step = moves[change.argmin()]
                x[free] = u = u + step
                gradient = u @ rows + self.linear
                if np.count_nonzero(u) < len(u):
                    signs, free = np.sign(x), None
                continue
            if self.is_bounded:
                if ((x < self.lower) | (x > self.upper)).any():
                    return None
                gradient[np.where(gradient < 0, self.upper, self.lower) == 0] = 0.0
            urge = (np.abs(gradient) - xi - 10 * noise) * self.units
            urge[free] = 0.0
            if urge[entering := urge.argmax()] <= 0:
                return x
            signs[entering], free = -np.sign(gradient[entering]), None
        return None


def _trials(t: Array, step: Array) -> Array:
    """Points along a step from t >= 0, projected to stay so; one is at the first 0."""
    reach = np.where(step < 0, -t / step, np.inf)
    lengths = np.append(_LENGTHS, min(reach.min(), _LENGTHS[-1]))[:, None]
    return np.where(lengths < reach, t + lengths * step, 0.0)
