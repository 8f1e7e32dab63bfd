"""Finding the small principal blocks of a matrix that are not positive definite.

A support beats a level, in least squares or in an eigenvalue problem, exactly when its
block of one matrix fails to be. So this tests the last few places of a node at once.
"""

import numpy as np

from dcmodel.arrays import Array, nonzeros
from dcmodel.tolerances import NOISE

MOST_PLACES = 3
_SLAB = 50_000  # numbers tested at a time, so that they stay in the cache


def indefinite_blocks(M: Array, k: int, most: int) -> Array | None:
    """The rows of each k x k block not shown to be definite; None if over `most`."""
    diagonal = M.diagonal()
    if k == 1:
        return nonzeros(~(diagonal > 0))[:, None]
    if not (diagonal > 0).all():
        return None
    scale = diagonal**-0.5
    C = M * scale * scale[:, None]
    np.fill_diagonal(C, 0.0)
    # By Gershgorin's theorem, such a block has an entry of at least 1 / (k - 1).
    first, second = np.nonzero(np.abs(C) >= (1 - NOISE) / (k - 1))
    pairs = np.column_stack([first, second])[first < second]
    if k == 2 or not len(pairs):
        return pairs if len(pairs) <= most else None
    room, found = 1 - NOISE - C * C, []
    if room.min() <= 0:
        return None
    for i, j in (
        part.T for part in np.array_split(pairs, 1 + len(pairs) * len(M) // _SLAB)
    ):
        # With row i eliminated, the 2 x 2 block of j and each third row.
        coupling = C[j] - C[i, j][:, None] * C[i]
        fails = coupling * coupling >= room[i, j][:, None] * room[i]
        fails[np.arange(len(i)), i] = fails[np.arange(len(i)), j] = False
        if fails.any():
            pair, third = np.nonzero(fails)
            found.append(np.column_stack([i[pair], j[pair], third]))
            if sum(map(len, found)) > 3 * most:
                return None
    return np.unique(np.sort(np.vstack(found)), axis=0) if found else pairs[:0]
