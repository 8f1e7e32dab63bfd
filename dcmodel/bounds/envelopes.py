"""The nonconvex side of an atom: rows that hold its output t down, given intervals.

For a convex atom that is t <= atom(a), and for a concave one t >= atom(a). Both t and
the argument a are variables of the relaxation, so a node is only their bounds.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from dcmodel.arrays import Array
from dcmodel.bounds.relaxation import Rows
from dcmodel.graph.atoms import Atom, Entrywise, Largest, Norm
from dcmodel.terms.formulas import Formula

MOST_CORNERS = 10  # arguments of an atom that is bounded by way of its box's corners
_FAR = 1e100  # where every function has reached its last slope
_GRID = np.unique(np.r_[np.linspace(0, 1, 41)[1:-1], np.geomspace(1e-4, 0.025, 12)])

type Change = list[tuple[int, float, float]]  # a variable, and its new bounds


@dataclass
class Envelope:
    """`inputs` and `outputs` index the variables. Each output has a row of inputs."""

    atom: Atom
    inputs: Array
    outputs: Array

    def range(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Bounds on the outputs, from those of all the variables."""
        atom, (low, high) = self.atom, self._box(lower, upper)
        least, most = np.full((2, atom.size), [[-np.inf], [np.inf]])
        if isinstance(atom, Norm) or (
            isinstance(atom, Entrywise) and atom.function.rounds_off
        ):
            least = atom.value(np.clip(0.0, low, high))
        if isinstance(atom, Norm):
            most = atom.value(np.maximum(-low, high))
        elif isinstance(atom, Largest):
            least, most = atom.value(low), atom.value(high)
        elif atom.width == 1:
            # One extreme is at an end, and so is the other if it is monotone.
            ends = atom.sign * np.array([atom.value(low), atom.value(high)])
            slopes = atom.gradient(low)[:, 0] * atom.gradient(high)[:, 0]
            sides = np.where(slopes > 0, ends.min(axis=0), -np.inf), ends.max(axis=0)
            low, most = sides if atom.sign > 0 else (-sides[1], -sides[0])
            least = np.fmax(least, low)
        return (
            np.where(np.abs(least) < _FAR**0.5, least, -np.inf),
            np.where(np.abs(most) < _FAR**0.5, most, np.inf),
        )

    def _box(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        low, high = np.clip([lower[self.inputs], upper[self.inputs]], -_FAR, _FAR)
        return low, high

    def unbounded(self, lower: Array, upper: Array) -> int:
        """How many outputs have too wide an interval to be bounded well."""
        return int(np.isinf((upper - lower)[self.inputs]).any(axis=1).sum())

    def rows(self, lower: Array, upper: Array) -> Rows:
        """sign * t <= slope @ a + limit."""
        atom, (low, high) = self.atom, self._box(lower, upper)
        is_open = np.isinf(np.stack([lower[self.inputs], upper[self.inputs]]))
        if atom.width == 1:  # the secant, which one far end leaves as an asymptote
            ends = atom.sign * atom.value(low), atom.sign * atom.value(high)
            slope = np.where(
                high > low, (ends[1] - ends[0])[:, None] / (high - low), 0.0
            )
            limits = ends[0] - (slope * low)[:, 0], ends[1] - (slope * high)[:, 0]
            limit = np.where((np.abs(low) <= np.abs(high))[:, 0], *limits)
            limit[is_open.all(axis=0)[:, 0] | ~(np.abs(slope[:, 0]) < _FAR**0.3)] = (
                np.inf
            )
        else:
            bound = _norm_plane if isinstance(atom, Norm) else _corner_plane
            slope, limit = bound(atom, low, high)
            limit[is_open.any(axis=(0, 2))] = np.inf
        is_kept = np.isfinite(limit)
        coefficients = np.c_[
            np.full(atom.size, atom.sign), -np.where(is_kept[:, None], slope, 0)
        ]
        return Rows(
            np.arange(atom.size).repeat(1 + atom.width),
            np.c_[self.outputs, self.inputs].ravel(),
            coefficients.ravel(),
            np.where(is_kept, limit, np.inf),
        )

    def split(
        self, output: int, y: Array | None, box: Array, units: Array
    ) -> list[Change]:
        """Parts on which this output is bounded more tightly; none if it is exact.

        Without a point y, only a split that may give it a bound at all.
        """
        inputs, (lower, upper) = self.inputs[output], box
        k = inputs[np.argmax((upper - lower)[inputs] / units[inputs])]
        low, high, atom = lower[k], upper[k], self.atom
        if y is None:
            at = 0.0 if np.isinf([low, high]).all() and atom.width == 1 else np.nan
        elif atom.polyhedral and isinstance(atom, Norm):
            at = 0.0
        elif np.isinf(high - low):
            at = y[k]
        elif isinstance(atom, Entrywise):  # where it is furthest from its secant
            points = low + (high - low) * np.r_[0.0, _GRID, 1.0]
            own = (p[output] if np.ndim(p) else p for p in atom.parameters)
            values = atom.sign * atom.function.value(points, *own)
            errors = np.interp(points, points[[0, -1]], values[[0, -1]]) - values
            at = points[1 + np.nan_to_num(errors[1:-1]).argmax()]
        else:
            at = (low + high) / 2
        if not low < at < high or high - low < 1e-12 * units[k]:
            return []
        return [[(k, low, at)], [(k, at, high)]]


@dataclass
class Choice(Envelope):
    """The sum of the k largest is the most that Σ z a can be, if k of the z are 1.

    `picks` index z, and `shares` the products z a, which are relaxed as by McCormick.
    """

    atom: Largest
    picks: Array
    shares: Array

    def unbounded(self, lower: Array, upper: Array) -> int:
        return int(np.isinf(lower[self.inputs]).any(axis=1).sum())

    def rows(self, lower: Array, upper: Array) -> Rows:
        """share <= high z, and share <= a - low (1 - z)."""
        inputs, picks, shares = (
            a.ravel() for a in (self.inputs, self.picks, self.shares)
        )
        is_out, is_in = upper[picks] == 0, lower[picks] == 1
        # A pick that is decided needs no bound on its input.
        high = np.where(is_out & np.isinf(upper[inputs]), 0.0, upper[inputs])
        low = np.where(is_in & np.isinf(lower[inputs]), 0.0, lower[inputs])
        limits = np.r_[np.where(np.isinf(high), np.inf, 0.0), -low]
        high, low = (np.where(np.isinf(a), 0.0, a) for a in (high, low))
        row, ones = np.arange(len(inputs)), np.ones(len(inputs))
        return Rows(
            np.concatenate([row, row, *[len(row) + row] * 3]),
            np.concatenate([shares, picks, shares, inputs, picks]),
            np.concatenate([ones, -high, ones, -ones, -low]),
            limits,
        )

    def split(
        self, output: int, y: Array | None, box: Array, units: Array
    ) -> list[Change]:
        """By which of the likeliest picks is the first to be left out, if any is."""
        picks, inputs, (lower, upper) = self.picks[output], self.inputs[output], box
        places = int(self.atom.k - lower[picks].sum())
        is_free = lower[picks] < upper[picks]
        if y is None and not np.isinf(lower[inputs][is_free]).any():
            return []
        if not 0 < places < is_free.sum():
            return []
        sizes = np.zeros(len(picks)) if y is None else y[inputs]
        if (lower[inputs] == 0).all():  # magnitudes, which may be in different units
            sizes = sizes / units[inputs]
        free = picks[is_free][np.argsort(-sizes[is_free], kind="stable")].tolist()
        parts = []
        for count in range(places + 1):
            taken, out = free[:count], free[count : count + 1]
            if count == places:
                out = free[count:]
            elif len(free) == places + 1:
                taken = taken + free[count + 1 :]
            parts.append([(z, 1.0, 1.0) for z in taken] + [(z, 0.0, 0.0) for z in out])
        return parts


def is_folded(atom: Atom) -> bool:
    return isinstance(atom, Entrywise) and isinstance(atom.function, Formula)


def _norm_plane(atom: Atom, low: Array, high: Array) -> tuple[Array, Array]:
    """The secants of the squares, under the tangent of the root at the box's centre."""
    root = np.sqrt(((low**2 + high**2) / 2).sum(axis=1))
    root = np.where(root > 0, root, 1e-150)
    return (low + high) / (2 * root[:, None]), root / 2 - (low * high).sum(axis=1) / (
        2 * root
    )


def _corner_plane(atom: Atom, low: Array, high: Array) -> tuple[Array, Array]:
    """A convex function lies below any plane that is above it at every corner."""
    is_high = np.array(list(product([False, True], repeat=atom.width)))
    corners = np.where(is_high[:, None], high, low)
    values = atom.sign * np.array([atom.value(corner) for corner in corners])
    rises = values.T @ (2.0 * is_high - 1) * 2 / len(is_high)
    slope = np.where(high > low, rises / (high - low), 0.0)
    return slope, (values - (corners * slope).sum(axis=2)).max(axis=0)
