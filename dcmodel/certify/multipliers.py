"""A quick guess at the multipliers of the binding rows, and of the convex kinks.

They are fitted by least squares on the entries that are free to move, then clipped to
their allowed ranges. A poor guess can only make the verifier refuse them.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, dense, nonzeros, row_maxima, scale_rows
from dcmodel.certify.rates import Rates
from dcmodel.check.box import axis_descent
from dcmodel.check.witness import Multipliers
from dcmodel.pieces.active import Piece
from dcmodel.pieces.tangent import Tangent
from dcmodel.tolerances import TIE

_MOST, _MOST_ENTRIES = 500, 1e7  # multipliers, and entries of their dense rows
_SMALL = 100_000  # a matrix with no more entries is faster dense


class Guess(NamedTuple):
    multipliers: Multipliers | None  # None if there are too many to fit
    gradient: Array  # of the Lagrangian's convex part, less its l1 norms

    @property
    def price(self) -> float:
        """The largest multiplier of a DC constraint; NaN if none was fitted."""
        if self.multipliers is None:
            return np.nan
        nonconvex = self.multipliers.nonconvex
        return 0.0 if nonconvex is None else float(nonconvex.max(initial=0.0))


def guess_multipliers(rates: Rates, piece: Piece | None = None) -> Guess:
    """For one piece, or else for all at once."""
    problem, x = rates.problem, rates.x
    region, count = problem.region, rates.roots + len(rates.rows)
    if count > _MOST or count * len(x) > max(_MOST_ENTRIES, 10 * len(x)):
        return Guess(None, dense(rates.gradients[[0]])[0])
    gradients = rates.quick_gradients
    if rates.is_separable:
        return Guess(Multipliers(), gradients[0])
    kinks = _Kinks(rates.tangent, len(x)) if rates.has_kinks else None
    if kinks and not kinks.are_simple:
        return Guess(None, gradients[0])

    # Each root's rates along the axes, besides those of its gradient.
    rise, fall = np.zeros((2, *gradients.shape))
    if problem.gamma:
        rise[0], fall[0] = problem.gamma * np.array(rates.penalty_rates(piece))
    if nonconvex := rates.constraint_rates(piece):
        own = slice(1 + rates.curved.size, None)
        rise[own], fall[own] = (
            np.vstack([dense(side) for side in sides])
            for sides in zip(*nonconvex, strict=True)
        )
    free = (np.abs(rise + fall) <= TIE * np.abs(rise)).all(axis=0)
    free &= ~(rates.blocked[0] | rates.blocked[1])
    if kinks:
        gradients, free = gradients + kinks.centres, free & ~kinks.touched

    slopes, A = gradients + rise, dense(region.A[rates.rows])
    # Where g and h cancel, what is left of a slope is rounding error.
    slopes[1:] *= np.abs(slopes[1:]) > TIE * np.abs(rise[1:])
    matrix = np.vstack([slopes[1:], A, *([kinks.coupled] if kinks else [])])
    fitted = _least_squares(matrix, -slopes[0], free, problem.units)
    of_roots, of_rows, of_kinks = np.split(fitted, [rates.roots - 1, count - 1])
    of_roots = np.r_[1.0, _netted(rates, of_roots)].clip(min=0)
    of_rows = np.where(region.equal[rates.rows], of_rows, of_rows.clip(min=0))

    def lagrangian() -> tuple[Array, Array]:
        gradient = of_roots @ gradients + of_rows @ A
        if kinks:
            gradient += kinks.clipped(of_roots, of_kinks) @ kinks.coupled
        own = of_roots @ rise, of_roots @ fall
        return gradient, axis_descent(x, gradient, own, (region.lower, region.upper))

    gradient, descent = lagrangian()
    if len(unseen := 1 + nonzeros(~slopes[1:, free].any(axis=1))) and descent.any():
        # A row that no free entry moves gets the least multiplier that will do.
        spending = np.where(descent > 0, slopes[unseen], (fall - gradients)[unseen])
        needed = np.where(spending > 0, np.abs(descent) / spending, 0.0).max(axis=1)
        if kinks:
            needed = np.maximum(needed, kinks.needed(descent)[unseen])
        of_roots[unseen] = needed
        gradient, descent = lagrangian()
    subgradients = {}
    if kinks:
        shares, moved = kinks.shares(of_roots, of_kinks, descent)
        subgradients = rates.tangent.subgradients(of_roots, shares)
        gradient = gradient + moved
    return Guess(multipliers_of(rates, of_rows, of_roots, subgradients), gradient)


def multipliers_of(
    rates: Rates, of_rows: Array, of_roots: Array, subgradients: dict
) -> Multipliers:
    """From those of the binding linear rows and of the roots, those of all rows."""
    problem, count = rates.problem, rates.curved.size
    linear, curved = (
        np.zeros(len(problem.region.b)),
        np.zeros(problem.region.curved.size),
    )
    nonconvex = np.zeros(sum(constraint.size for constraint in problem.constraints))
    linear[rates.rows], curved[rates.pieces.curved_rows] = (
        of_rows,
        of_roots[1 : 1 + count],
    )
    nonconvex[rates.nonconvex_rows] = of_roots[1 + count :]
    return Multipliers(linear, curved, nonconvex, subgradients)


def _netted(rates: Rates, fitted: Array) -> Array:
    """Least squares splits an equality's multiplier between its two rows. Join them."""
    if not len(rows := rates.nonconvex_rows):
        return fitted
    opposite = rates.problem.opposite
    whole = np.zeros(len(opposite))
    whole[rows] = fitted[rates.curved.size :]
    whole -= whole[opposite] * (opposite != np.arange(len(opposite)))
    return np.r_[fitted[: rates.curved.size], whole[rows]]


def _least_squares(matrix: Array, target: Array, free: Array, units: Array) -> Array:
    """y with y @ matrix ≈ target on the free entries."""
    system, target = matrix[:, free] * units[free], (target * units)[free]
    if not (system.size and np.isfinite(system.sum() + target.sum())):
        return np.zeros(len(matrix))
    size = row_maxima(system)
    return np.linalg.lstsq((system / size[:, None]).T, target)[0] / size


class _Kinks:
    """Ties that are each a centre, plus a ball of slopes along some `axes`.

    max(a, b) = (a + b)/2 + |a - b|/2 has one axis, as |a| has, and a norm has several.
    An axis is *local* if it moves one entry. Those need no fitting: they take up
    whatever descent is left there. The others are `coupled`.
    """

    def __init__(self, t: Tangent, size: int) -> None:
        self.t, self.are_simple = t, False
        if t.inner.nnz or (t.take > 1).any() or (t.sizes[t.take > 0] != 2).any():
            return
        rows = t.rows.toarray() if t.candidates * size <= _SMALL else t.rows
        self.is_pair = t.take[t.owner] == 1
        is_second = self.is_pair & np.r_[False, np.diff(t.owner) == 0]
        self.lead = lead = nonzeros(
            ~is_second
        )  # the candidate that stands for each axis
        self.halves = halves = 0.5 * self.is_pair[lead]
        axes = scale_rows(1 - halves, rows[lead])
        axes = axes - scale_rows(halves, rows[lead + self.is_pair[lead]])
        self.owner, self.is_local = t.owner[lead], (axes != 0).sum(axis=1) <= 1
        coupled = nonzeros(~self.is_local)
        is_few = len(coupled) <= _MOST and len(coupled) * size <= _MOST_ENTRIES
        if not is_few or t.is_round[self.owner[coupled]].any():
            return
        self.are_simple, self.weights = True, t.weights.toarray()
        self.centres = (self.weights[:, t.owner] * (0.5 * self.is_pair)) @ rows
        self.coupled = dense(axes[coupled])
        local = nonzeros(self.is_local)
        axis, self.entry, self.factor = sp.find(sp.csr_array(axes[local]))
        self.local = local[axis]
        self.touched = np.bincount(self.entry, minlength=size) > 0

    def clipped(self, of_roots: Array, of_coupled: Array) -> Array:
        reach = (of_roots @ self.weights)[self.owner[~self.is_local]]
        return of_coupled.clip(-reach, reach)

    def _lengths(self, along: Array) -> Array:
        """For each tie, the 2-norm of some values on its local axes."""
        return np.sqrt(np.bincount(self.owner[self.local], along**2, self.t.ties))

    def needed(self, descent: Array) -> Array:
        """For each root, the least multiplier at which its ties absorb the descent."""
        lengths = self._lengths(descent[self.entry] / self.factor)
        return np.where(self.weights > 0, lengths / self.weights, 0.0).max(axis=1)

    def shares(
        self, of_roots: Array, of_coupled: Array, descent: Array
    ) -> tuple[Array, Array]:
        """Each candidate's multiplier, and what the local ones add to the gradient."""
        t, weights = self.t, of_roots @ self.weights
        reach = weights[self.owner[self.local]]
        width = np.bincount(self.entry, reach * np.abs(self.factor), len(descent))
        local = np.nan_to_num(
            reach * np.sign(self.factor) * (descent / width)[self.entry]
        )
        excess = self._lengths(local)[self.owner[self.local]] / reach
        along = np.zeros(len(self.lead))
        along[self.local] = local / np.fmax(excess, 1.0)
        along[~self.is_local] = self.clipped(of_roots, of_coupled)
        shares = 0.5 * self.is_pair * weights[t.owner]
        shares[self.lead] += (1 - self.halves) * along
        shares[self.lead + self.is_pair[self.lead]] -= self.halves * along
        moved = np.bincount(self.entry, along[self.local] * self.factor, len(descent))
        return shares, moved
