"""Exchanging one entry of the support for another, judged by exact eigenvalues."""

from collections.abc import Iterator

import numpy as np

from dcmodel.arrays import Array, dense
from dcmodel.eigen.pencil import Pencil
from dcmodel.tolerances import DISTINCT, NOISE

_WORK = 60_000  # entries, in all the blocks that are decomposed at once
_OFFERED = 4


def better_swaps(pencil: Pencil, v: Array, k: int) -> Iterator[Array]:
    """Leading eigenvectors, best first, on nearby supports that have a larger vᵀQv."""
    C, support = pencil.C, np.flatnonzero(v)
    count, value = len(support), pencil.value(v)
    if not 0 < count < pencil.size or count > k or 4 * count**2 > _WORK:
        return
    pairs = min(_WORK // count**2, 150)
    leaving = np.argsort(np.abs(v * C.root)[support])[: int(np.sqrt(pairs))]
    promise = np.where(v == 0, _with_each_entry(pencil, C.normalised(v)), -np.inf)
    entering = np.argsort(-promise)[: min(pairs // len(leaving), pencil.size - count)]

    # Each row of `places` is a support, as positions in `pool`.
    pool, new = np.r_[support, entering], count + np.arange(len(entering))
    if count < k:
        places = np.c_[np.tile(np.arange(count), (len(new), 1)), new]
    else:
        places = np.tile(np.arange(count), (len(leaving) * len(new), 1))
        places[np.arange(len(places)), leaving.repeat(len(new))] = np.tile(
            new, len(leaving)
        )
    F, at = pencil.F[:, pool], (places[:, :, None], places[:, None, :])
    unit = np.outer(C.root[pool], C.root[pool])
    blocks = (dense(F.T @ F) / unit)[at]
    if not C.is_diagonal:
        inverse = np.linalg.inv(np.linalg.cholesky((C.block(pool) / unit)[at]))
        blocks = inverse @ blocks @ inverse.swapaxes(1, 2)
    values = np.linalg.eigvalsh(blocks)[:, -1]
    for swap in np.argsort(-values)[:_OFFERED]:
        if values[swap] > value * (1 + DISTINCT):
            found = pencil.leading_on(np.sort(pool[places[swap]]))
            yield -found if found @ (C @ v) < 0 else found


def _with_each_entry(pencil: Pencil, v: Array) -> Array:
    """For each j, the largest Rayleigh quotient in the plane of v and eⱼ; vᵀCv = 1."""
    a, c = pencil.times(v), pencil.C @ v
    value = v @ a
    # In the basis of v and the part of eⱼ that is C-orthogonal to it, C is I.
    rest = np.maximum(pencil.C.diagonal - c**2, NOISE * pencil.C.diagonal)
    other = (pencil.diagonal - 2 * c * a + c**2 * value) / rest
    coupling = (a - value * c) / np.sqrt(rest)
    return (value + other) / 2 + np.hypot((value - other) / 2, coupling)
