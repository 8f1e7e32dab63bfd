"""A quick guess at the multipliers of the active rows and of the convex part's kinks.

They are fitted by least squares on the entries that are free to move, then clipped to
their allowed ranges. A poor guess can only make the box test fail, never pass.
"""

from typing import NamedTuple

import numpy as np

from dcmodel.arrays import Array, dense, nonzeros, row_maxima, scale_rows
from dcmodel.pieces.tangent import Tangent

MOST = 500  # multipliers fitted at once
_MOST_ENTRIES = 1e7  # in the dense matrix of their rows
_SMALL = 100_000  # a matrix with no more entries is faster dense


class TwoWayKinks(NamedTuple):
    """Two-way ties. Each adds up to ±weight times its row to a root's gradient."""

    centres: Array  # the roots' gradients, with every share at 0
    rows: Array
    weights: Array  # for each root and each row
    widths: Array  # for each root and entry: the same, for ties on that entry alone


def two_way_kinks(gradients: Array, t: Tangent | None) -> TwoWayKinks | None:
    """None unless every tie is an unnested absolute value or maximum of two."""
    roots, size = gradients.shape
    if t is None or not t.ties:
        rows, weights = np.zeros((0, size)), np.zeros((roots, 0))
        return TwoWayKinks(gradients, rows, weights, 0 * gradients)
    if t.inner.nnz or (t.take > 1).any() or (t.sizes > 1 + t.take).any():
        return None
    # max(a, b) = (a + b)/2 + |a - b|/2, and |a| = max(a, -a).
    first = np.cumsum(t.sizes) - t.sizes
    rows = t.rows.toarray() if t.candidates * size <= _SMALL else t.rows
    a, b = rows[first], scale_rows(2 * t.take - 1, rows[first + t.take])
    half = (a - b) / 2
    alone = (half != 0).sum(axis=1) <= 1
    if (~alone).sum() > MOST or (~alone).sum() * size > _MOST_ENTRIES:
        return None
    weights = t.weights.toarray()
    centres = gradients + weights @ ((a + b) / 2)
    widths = weights[:, alone] @ abs(half[nonzeros(alone)])
    rows = dense(half[nonzeros(~alone)])
    return TwoWayKinks(centres, rows, weights[:, ~alone], widths)


def fit_prices(matrix: Array, target: Array, free: Array, units: Array) -> Array:
    """Prices with prices @ matrix ≈ target on the free entries."""
    if not (len(matrix) and free.any() and np.isfinite(target[free]).all()):
        return np.zeros(len(matrix))
    system = matrix[:, free] * units[free]
    size = row_maxima(system)
    return np.linalg.lstsq((system / size[:, None]).T, (target * units)[free])[0] / size
