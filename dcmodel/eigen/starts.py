"""Where to start. The objective has many stationary points, and 0 is one of them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from dcmodel.arrays import Array, largest_entries
from dcmodel.eigen.forms import Form, only
from dcmodel.eigen.pencil import Pencil

_SCANNED = 4_000_000  # entries of Q
_MULTIPLICATIONS = 300_000_000  # to form them
_LONGEST = 256


class Starts:
    """Starts for one pencil, at any level of sparsity."""

    def __init__(self, pencil: Pencil) -> None:
        self.pencil = pencil

    @cached_property
    def _clusters(self) -> tuple[Array, Array]:
        """Some variables j; and for each m, a lower bound on vᵀQv around j.

        v is the m largest entries of row j of Q, as vᵀQv >= (Qv)ⱼ² / Qⱼⱼ. Only the
        diagonal of C is used.
        """
        pencil, c = self.pencil, self.pencil.C.diagonal
        count = min(_SCANNED // pencil.size, _MULTIPLICATIONS // max(pencil.F.size, 1))
        # The leading eigenvector decides between equal variances.
        promise = pencil.diagonal / c * (1 + c * pencil.leading**2)
        centres = largest_entries(promise, max(count, 10))
        squares = pencil.rows(centres)
        squares *= squares
        squares /= c
        squares.sort(axis=1)
        largest = squares[:, : -_LONGEST - 1 : -1]
        return centres, largest.cumsum(axis=1) / pencil.diagonal[centres, None]

    def informed(self, form: Form) -> Iterator[Array]:
        """The leading eigenvector, then rows of Q cut short, and single entries."""
        pencil, C = self.pencil, self.pencil.C
        yield pencil.leading
        centres, values = self._clusters
        if not len(centres):
            return
        gains = form.estimated_gains(values, np.arange(1, values.shape[1] + 1))
        order = np.argsort(-gains.max(axis=1), kind="stable")
        # Variables that an earlier start has used wait until the rest have had a turn.
        used, waiting = np.zeros(pencil.size, bool), []
        for i in order:
            if used[centres[i]]:
                waiting.append(centres[i])
                continue
            row = pencil.rows(centres[[i]])[0] / C.diagonal
            support = largest_entries(np.abs(row) * C.root, gains[i].argmax() + 1)
            yield C.normalised(only(row, support))
            if not used.any():
                yield self._single(int(form.single_gains().argmax()))
            used[support] = True
        yield from map(self._single, waiting)

    def random(self, rng: np.random.Generator) -> Iterator[Array]:
        """Endless vectors with anything from one nonzero to all."""
        C, size = self.pencil.C, self.pencil.size
        while True:
            support = rng.choice(size, round(size ** rng.random()), replace=False)
            yield C.normalised(only(rng.standard_normal(size) / C.root, support))

    def _single(self, entry: int) -> Array:
        return (np.arange(self.pencil.size) == entry) / self.pencil.C.root
