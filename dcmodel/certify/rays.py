"""The exact test at the kink of a 2-norm in h, such as l1 - l2 at 0.

The axes, the active rows and the kinks of the convex part cut the directions into
cones. On each, the slope is linear less convex, so it is least on an extreme ray.
"""

import math
from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from dcmodel.arrays import Array, dense, row_maxima
from dcmodel.certify.directional import Directional, Steepest
from dcmodel.certify.rates import Rates

MAX_RAYS = 300_000
_MOST_CANDIDATES = 1000  # each pair of them may give a plane
_BATCH = 500_000  # numbers held at a time
_ON_WALL = 1e-11  # a ray may cross a wall by this much, through rounding


def extreme_rays(directional: Directional) -> Steepest | None:
    """None if the convex part is not plainly polyhedral, or the rays are too many."""
    rates, extent = directional.rates, directional.extent
    kinks = _kink_planes(rates)
    if kinks is None or rates.rests or (rates.curved.size and rates.has_kinks):
        return None
    region = rates.problem.region
    movable = np.flatnonzero(~(rates.blocked[0] & rates.blocked[1]))

    def normalised(*parts: Array) -> Array:
        rows = (np.vstack(parts) * extent)[:, movable]
        return rows / row_maxima(rows)[:, None]

    A, equal = dense(region.A[rates.rows]), region.equal[rates.rows]
    equalities = la.orth(normalised(A[equal]).T, rcond=1e-12).T
    walls = normalised(A[~equal], dense(rates.gradients[1:]))
    planes = np.unique(np.vstack([walls, normalised(kinks)]), axis=0)
    count, rank = len(movable), len(equalities)
    extras = range(min(len(planes), count - rank - 1) + 1)
    total = sum(
        math.comb(len(planes), j) * math.comb(count, rank + j + 1) for j in extras
    )
    if total > MAX_RAYS:
        return None

    cannot_rise, cannot_fall = rates.blocked
    worst = Steepest(0.0, 0.0, np.zeros(len(extent)))
    for extra in extras:
        for rays in _rays(equalities, planes, extra):
            rates.work.time_left()
            z = np.zeros((2 * len(rays), len(extent)))
            z[:, movable] = np.vstack([rays, -rays])
            inside = (z[:, movable] @ walls.T <= _ON_WALL).all(axis=1)
            blocked = ((z > 0) & cannot_rise | (z < 0) & cannot_fall).any(axis=1)
            d = z[inside & ~blocked] * extent
            slope = _slopes(rates, d)
            if len(d) and -slope.min() > worst.bound:
                worst = Steepest(-slope.min(), -slope.min(), d[slope.argmin()])
    return worst


def _slopes(rates: Rates, d: Array) -> Array:
    """The objective's directional derivative along each row of d."""
    rise, fall = rates.penalty_rates(rates.pieces.untied())
    columns = sp.csr_array(d.T)
    penalty = np.maximum(d, 0) @ rise - np.minimum(d, 0) @ fall
    penalty -= rates.pieces.parts[0].tangent.tie_moves(columns).toarray()[0]
    slope = d @ dense(rates.gradients[:1])[0] + rates.problem.gamma * penalty
    if rates.has_kinks:
        slope += rates.tangent.tie_moves(columns).toarray()[0]
    return slope


def _kink_planes(rates: Rates) -> Array | None:
    if not rates.has_kinks:
        return np.zeros((0, len(rates.x)))
    t = rates.tangent
    if t.is_round.any() or t.inner.nnz or t.candidates > _MOST_CANDIDATES:
        return None
    rows = t.rows.toarray()
    first, second = np.nonzero(np.triu(t.owner[:, None] == t.owner, 1))
    return np.vstack([rows[t.take[t.owner] == 0], rows[first] - rows[second]])


def _rays(equalities: Array, planes: Array, extra: int) -> Iterator[Array]:
    """Batches of null vectors of the equalities and `extra` planes, on each support."""
    count, length = planes.shape[1], len(equalities) + extra + 1
    pairs = (
        (*chosen, *support)
        for chosen in combinations(range(len(planes)), extra)
        for support in combinations(range(count), length)
    )
    while batch := list(islice(pairs, max(1, _BATCH // (count + length**2)))):
        chosen, support = np.hsplit(np.array(batch), [extra])
        systems = np.zeros((len(batch), length, length))
        systems[:, :extra] = planes[chosen[:, :, None], support[:, None, :]]
        systems[:, extra:-1] = equalities[:, support].transpose(1, 0, 2)
        null = np.linalg.svd(systems)[2][:, -1]
        null /= np.abs(null).max(axis=1, keepdims=True)
        null = np.where(np.abs(null) > 1e-13, null, 0.0)
        rays = np.zeros((len(batch), count))
        np.put_along_axis(rays, support, null, axis=1)
        yield rays
