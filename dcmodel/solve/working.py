"""Terms f(Ax + b), evaluated from a working set of A's columns."""

from functools import cached_property
from typing import Any
from weakref import proxy

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, dense, scale_columns, support_of
from dcmodel.graph.atoms import Quadratic
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import Evaluation
from dcmodel.solve.screen import Screen
from dcmodel.terms.functions import Square

DENSE_LIMIT = 2000  # the most columns for which a Hessian is ever formed
_SMALL = 100  # with this few columns, hold them all


class WorkingSet:
    """The columns held in fast storage. It lives for one call, so calls repeat."""

    def __init__(self, size: int) -> None:
        self.columns = np.zeros(0, int)
        self.place = np.full(size, -1)  # of each entry of x in `columns`
        self.generation = 0
        self._fits: dict[Any, Fit] = {}

    @property
    def is_whole(self) -> bool:
        return len(self.columns) == len(self.place)

    def hold(self, columns: Array) -> None:
        fresh = columns[self.place[columns] < 0]
        if len(fresh):
            self.place[fresh] = len(self.columns) + np.arange(len(fresh))
            self.columns = np.concatenate([self.columns, fresh])

    def refocus(self, support: Array) -> None:
        """Hold the support, and start afresh if far more than that is held."""
        if len(self.columns) > 4 * len(support) + 600:
            self.columns, self.place[:] = self.columns[:0], -1
            self.generation += 1
        size = len(self.place)
        self.hold(np.arange(size) if size <= _SMALL else support)

    def part(self, x: Array) -> Array | None:
        """x on the working set, if it is zero elsewhere."""
        held = x[self.columns]
        return held if np.count_nonzero(held) == len(support_of(x)) else None

    def fit(self, atom: Any, weight: Array) -> Fit:
        known = self._fits.get(atom)
        if known is None or not np.array_equal(known.weight, weight):
            # A cycle would keep the data alive until the garbage collector next ran.
            self._fits[atom] = Fit(atom, weight, proxy(self))
        return self._fits[atom]


class Fit:
    """weight @ f(Ax + b), with A's working columns and their Gram matrix at hand."""

    def __init__(self, atom: Any, weight: Array, working: WorkingSet) -> None:
        self.atom, self.weight, self.working = atom, weight, working
        self.design: Linear = atom.argument
        self.is_form = isinstance(atom, Quadratic)
        self.is_squares = not self.is_form and isinstance(atom.function, Square)
        self.is_quadratic = self.is_form or self.is_squares
        self._generation = -1
        self._last: tuple[Any, Any] = None, None
        self._slopes: tuple[Any, ...] = (None,)
        self.screen = Screen(self.design, len(working.place))

    def slope(self, u: Array) -> Array:
        if self.is_form:
            return self.weight * self.atom.gradient(u[None])[0]
        return self.weight * self.atom.function.slope(u)

    def values(self, u: Array) -> Array:
        return self.weight * self.atom.value(u[None] if self.is_form else u[:, None])

    def curved(self, rows: Matrix, u: Array) -> Matrix:
        """rows @ (the Hessian in u)."""
        if self.is_quadratic:
            return 2 * self._weighted(rows)
        return scale_columns(rows, self.weight * self.atom.function.curvature(u))

    def _weighted(self, rows: Matrix) -> Matrix:
        if self.is_form:
            return self.weight[0] * (rows @ self.atom.Q)
        return rows if (self.weight == 1).all() else scale_columns(rows, self.weight)

    @property
    def rows(self) -> Matrix:
        """The working columns of A, as rows."""
        working = self.working
        if self._generation != working.generation:
            self._generation = working.generation
            self._rows = self._store = np.zeros((0, self.design.size))
            self._gram, self._at_zero = np.zeros((0, 0)), np.zeros(0)
        known, count = self._rows.shape[0], len(working.columns)
        if known == count:
            return self._rows
        fresh = self.design.columns(working.columns[known:])
        if sp.issparse(fresh) and len(working.place) * self.design.size > 1e5:
            self._rows = (
                sp.vstack([self._rows, fresh], format="csr") if known else fresh
            )
            return self._rows
        if count > len(self._store):
            capacity = min(2 * count + 400, len(working.place))
            self._store = np.empty((capacity, self.design.size))
            self._store[:known] = self._rows
        self._store[known:count] = dense(fresh)
        self._rows = self._store[:count]
        return self._rows

    @property
    def gram(self) -> tuple[Array, Array] | None:
        """(G, q) with gradient Gx + q on the working set, for a quadratic."""
        rows, offset = self.rows, self.design.offset
        known, count = len(self._gram), rows.shape[0]
        limit = DENSE_LIMIT // 4 if sp.issparse(rows) else DENSE_LIMIT
        if not self.is_quadratic or count > limit:
            return None
        if known < count:
            grown = np.empty((count, count))
            grown[:known, :known] = self._gram
            grown[known:] = 2 * dense(self._weighted(rows[known:]) @ rows.T)
            grown[:known, known:] = grown[known:, :known].T
            self._gram = grown
            at_zero = rows[known:] @ self.slope(offset)
            self._at_zero = np.concatenate([self._at_zero, at_zero])
        return self._gram, self._at_zero

    def predictor(self, x: Array) -> Array:
        if self._last[0] is not x:
            held = self.working.part(x)
            if held is None:
                self._last = x, Evaluation(x).value(self.design)
            else:
                self._last = x, held @ self.rows + self.design.offset
        return self._last[1]

    def value(self, x: Array) -> float:
        return float(self.values(self.predictor(x)).sum())

    def gradient(self, x: Array, exact: bool) -> tuple[Array, Array]:
        """The gradient, and r such that entry i is off by at most r x column i's norm.

        It is exact on the working set.
        """
        if self._slopes[0] is not x or self._slopes[1] is not self.rows:
            slope = self.slope(self.predictor(x))
            self._slopes = x, self.rows, slope, self.rows @ slope
        *_, slope, held = self._slopes
        radius = np.zeros(())
        if self.working.is_whole or not slope.any():
            gradient = np.zeros(len(x))
        elif exact:
            gradient = self.screen.learn(slope)
        else:
            gradient, radius = self.screen.estimate(slope)
        gradient[self.working.columns] = held
        return gradient, radius

    @cached_property
    def column_norms(self) -> Array:
        return np.sum([block.column_norms for block in self.design.blocks], axis=0)

    def sensitivity(self, x: Array, wanted: Array) -> Array:
        """For the wanted entries, the size of the terms that add up to the gradient."""
        used = np.union1d(wanted, support_of(x))
        self.working.hold(used)
        sizes, u = abs(self.rows[self.working.place[used]]), self.predictor(x)
        magnitude = np.abs(x[used]) @ sizes + np.abs(self.design.offset)
        shape = (1, -1) if self.is_form else (-1, 1)
        inner = self.atom.sensitivity(u.reshape(shape), magnitude.reshape(shape))
        return (sizes @ (self.weight * inner.ravel()))[np.searchsorted(used, wanted)]
