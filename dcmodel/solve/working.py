"""The working set: the columns that are held in fast storage, and their Gram matrix."""

from typing import Any

import numpy as np

from dcmodel.arrays import Array, dense
from dcmodel.check.screen import Screened
from dcmodel.problem.losses import Diagonal
from dcmodel.problem.operators import Operator
from dcmodel.problem.smooth import Smooth, Term

DENSE_LIMIT = 2000  # the most columns for which a Hessian is ever formed
_SPARE = 300  # fewer idle columns cost less than rebuilding without them
_SMALL = 100  # with this few columns, holding them all is cheaper than pricing them


class WorkingSet:
    """It lives for one call, so that calls repeat."""

    def __init__(self, size: int) -> None:
        self.columns = np.zeros(0, int)
        self.place = np.full(size, -1)  # of each entry of x in `columns`
        self.designs: dict[Operator, Screened] = {}
        self._grams: dict[Any, tuple[Array, Array, Array]] = {}

    @property
    def is_whole(self) -> bool:
        return len(self.columns) == len(self.place)

    def hold(self, columns: Array) -> None:
        fresh = columns[self.place[columns] < 0]
        if len(fresh):
            fresh = np.unique(fresh)
            self.place[fresh] = len(self.columns) + np.arange(len(fresh))
            self.columns = np.concatenate([self.columns, fresh])

    def refocus(self, wanted: Array) -> None:
        """Hold these columns, and drop the others if there are many."""
        if len(self.columns) > 1.3 * len(wanted) + _SPARE:
            kept = np.sort(self.place[wanted][self.place[wanted] >= 0])
            for atom, (weight, gram, at_zero) in self._grams.items():
                own = kept[kept < len(gram)]
                self._grams[atom] = weight, gram[own].take(own, 1), at_zero[own]
            self.columns, self.place[:] = self.columns[kept], -1
            self.place[self.columns] = np.arange(len(kept))
            for design in self.designs.values():
                design.keep(self.columns)
        size = len(self.place)
        self.hold(np.arange(size) if size <= _SMALL else wanted)

    def spread(self, part: Array) -> Array:
        """The x that has these entries on the working set, and is zero elsewhere."""
        x = np.zeros(len(self.place))
        x[self.columns[: len(part)]] = part
        return x

    def restrict(self, function: Smooth, with_gram: bool = True) -> Smooth:
        """The function of the working set's entries, up to a constant.

        A Gram matrix makes a quadratic term fast, but squares its condition number.
        """
        whole = function.take(self.columns)
        terms, linear, gram = [], whole.linear, None
        for term in whole.terms:
            A: Any = term.design
            # A Gram matrix is worth having while it is not far larger than the columns.
            is_small = len(self.columns) ** 2 <= min(
                4 * A.rows.size + 250_000, DENSE_LIMIT**2
            )
            if with_gram and term.loss.is_quadratic and is_small:
                own, at_zero = self._gram(term)
                linear, gram = linear + at_zero, own if gram is None else gram + own
            else:
                terms.append(term)
        return Smooth(terms, whole.ridge, linear, gram)

    def _gram(self, term: Term) -> tuple[Array, Array]:
        """A quadratic term's Hessian, and its gradient at zero."""
        loss, count = term.loss, len(self.columns)
        empty = loss.weight, np.zeros((0, 0)), np.zeros(0)
        weight, gram, at_zero = self._grams.get(loss.atom, empty)
        if weight is not loss.weight and not np.array_equal(weight, loss.weight):
            weight, gram, at_zero = empty
        if (known := len(gram)) < count:
            A: Any = term.design
            H, fresh = loss.curvature(term.offset), A.take(slice(known, None))
            old, gram = gram, np.empty((count, count))
            if isinstance(H, Diagonal):
                gram[known:] = A.gram(H.diagonal, known)
            else:
                gram[known:] = dense(H.times(fresh.matrix) @ A.matrix.T)
            gram[:known, :known], gram[:known, known:] = old, gram[known:, :known].T
            at_zero = np.concatenate([at_zero, fresh.pull(loss.slope(term.offset))])
            self._grams[loss.atom] = weight, gram, at_zero
        return gram, at_zero
