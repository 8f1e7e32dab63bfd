"""Choosing the columns that a working set fetches next."""

import numpy as np

from dcmodel.arrays import Array, nonzeros
from dcmodel.graph.linear import Linear
from dcmodel.solve.smooth import Smooth

# Fetching one column in this many costs about as much as the pass that names them.
_SHARE = 50
_BATCH = 24, 128  # the limits on that count
_TALL = 2000  # rows, past which a look at some of them costs less than a wasted fetch
_ROWS, _CANDIDATES = 128, 250  # in that look
_ALIKE = 0.4  # a correlation that so few rows can tell from none


def most_urgent(spare: Array, support: int, smooth: Smooth) -> Array:
    """Columns with the least to spare. Some that nearly enter come too."""
    batch, urgent = int(np.clip(len(spare) // _SHARE, *_BATCH)), nonzeros(spare < 0)
    count = max(_BATCH[0], min(max(support, batch), len(urgent)))
    designs = (fit.design for _, fit in smooth.fits)
    tall = [design for design in designs if design.is_dense and design.size >= _TALL]
    if tall and count < min(len(urgent), _CANDIDATES):
        ranked = urgent[np.argsort(spare[urgent])[:_CANDIDATES]]
        return ranked[np.argsort(_echoes(tall[0], ranked), kind="stable")[:count]]
    least = np.argpartition(spare, min(count, len(spare) - 1))[:count]
    return least[spare[least] < np.inf]


def _echoes(design: Linear, ranked: Array) -> Array:
    """Is each column like an earlier one? It may well be at rest once that moves."""
    sample = design.take(np.arange(0, design.size, design.size // _ROWS))
    columns = sample.columns(ranked)
    columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    return np.tril(np.abs(columns @ columns.T) > _ALIKE, -1).any(axis=1)
