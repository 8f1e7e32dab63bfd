"""Linear maps as the back ends and the checker see them: by products, and by columns.

Vectors lie along the last axis, so a matrix stands for several of them at once.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, dense, nonzeros, scale_columns
from dcmodel.graph.kronecker import Kronecker
from dcmodel.graph.linear import Block, Linear, Node

_SMALL = 100_000  # a map with fewer entries than this is faster dense


class Operator(Protocol):
    """A linear map A."""

    def apply(self, x: Array) -> Array:
        """Ax."""

    def pull(self, s: Array) -> Array:
        """Aᵀs."""

    def take(self, wanted: Array) -> Columns:
        """The map of x[wanted] alone, in fast storage."""

    @property
    def column_norms(self) -> Array:
        """The 2-norm of each column, or a bound on it."""


@dataclass(frozen=True)
class Design:
    """The linear part of a compiled affine map. It reads the user's data in place."""

    function: Linear

    def apply(self, x: Array) -> Array:
        if x.ndim > 1:
            return np.array([self.apply(row) for row in x])
        return np.sum([block.apply(x) for block in self.function.blocks], axis=0)

    def pull(self, s: Array) -> Array:
        return self.function.pull(s)

    def take(self, wanted: Array) -> Columns:
        function = self.function
        if self._tasks is not None:
            return self._take_by_task(wanted, *self._tasks)
        rows = function.columns(wanted)
        is_small = function.size * function.blocks[0].source.size < _SMALL
        return Columns(dense(rows) if is_small else rows)

    @property
    def column_norms(self) -> Array:
        return np.sum([block.column_norms for block in self.function.blocks], axis=0)

    @cached_property
    def _tasks(self) -> tuple[Block, Array] | None:
        """For X @ W + b: X's block, and the one output column that each entry moves."""
        blocks = self.function.blocks
        products: list[Any] = [b for b in blocks if isinstance(b.matrix, Kronecker)]
        if not products:
            return None
        main = max(products, key=lambda block: block.matrix.size)
        X, task = main.matrix, np.full(main.source.size, -1)
        scale = np.broadcast_to(main.scale, main.size)
        is_plain = X.outer is None and X.inner is None
        if not is_plain or np.ptp(scale.reshape(-1, X.copies), axis=1).any():
            return None
        task[main.entries] = np.arange(X.shape[1]) % X.copies
        for block in blocks:
            if block is not main:
                rows, columns, _ = block.triplets()
                is_new = (task[columns] < 0).all()
                task[columns] = rows % X.copies
                if not (is_new and (task[columns] == rows % X.copies).all()):
                    return None
        return main, np.maximum(task, 0)

    def _take_by_task(self, wanted: Array, main: Any, task: Array) -> Columns:
        X, tasks = main.matrix.factor, main.matrix.copies
        place, feature = main.place[wanted], np.zeros(len(wanted), int)
        used, feature[place >= 0] = np.unique_inverse(place[place >= 0] // tasks)
        scale = main.scale[::tasks] if np.ndim(main.scale) else main.scale
        rows = Block(Node(X.shape[1]), None, X, scale).columns(used)
        if len(others := nonzeros(place < 0)):  # intercepts, say
            blocks = [block for block in self.function.blocks if block is not main]
            more = np.zeros((len(others), X.shape[0]))
            if blocks:
                own = sp.coo_array(
                    Linear(blocks, self.function.offset).columns(wanted[others])
                )
                more[own.row, own.col // tasks] = own.data
            rows, feature[others] = (
                _stacked(rows, more),
                len(used) + np.arange(len(others)),
            )
        return TaskColumns(rows, feature, task[wanted], tasks)


@dataclass(eq=False)
class Columns:
    """Some columns of a map, as the rows of a dense or a sparse matrix."""

    rows: Matrix

    def apply(self, x: Array) -> Array:
        return x @ self.rows

    def pull(self, s: Array) -> Array:
        return (self.rows @ s.T).T

    def take(self, wanted: Array | slice) -> Self:
        return type(self)(self.rows[wanted])

    @property
    def column_norms(self) -> Array:
        return np.sqrt(self.squares(np.ones(self.matrix.shape[1])))

    @property
    def matrix(self) -> Matrix:
        """Aᵀ."""
        return self.rows

    @property
    def is_sparse(self) -> bool:
        return sp.issparse(self.rows)

    @property
    def cost(self) -> int:
        """The multiplications in one product."""
        return self.rows.size

    def __abs__(self) -> Self:
        return replace(self, rows=abs(self.rows))

    def gram(self, weights: Array, first: int = 0) -> Array:
        """Aᵀ diag(weights) A, for weights >= 0; only its rows from `first` on."""
        return _gram(self.rows, weights, first)

    def squares(self, weights: Array) -> Array:
        """The diagonal of `gram`."""
        return self._squared.pull(weights)

    @cached_property
    def _squared(self) -> Self:
        return replace(self, rows=self.rows * self.rows)

    def joined(self, other: Self) -> Self:
        """These columns, then the other's. It may reuse storage, so call it once."""
        if self.is_sparse:
            return replace(self, rows=_stacked(self.rows, other.rows))
        known, count = len(self.rows), len(self.rows) + len(other.rows)
        store: Any = vars(self).get("_store", self.rows)
        if count > len(store):
            store = np.empty((2 * count + 40, store.shape[1]))
            store[:known] = self.rows
        store[known:count] = other.rows
        joined = replace(self, rows=store[:count])
        vars(joined)["_store"] = store
        return joined


@dataclass(eq=False)
class TaskColumns(Columns):
    """Columns of W -> X @ W: each is rows[feature], in one task's outputs."""

    feature: Array
    task: Array
    tasks: int

    def apply(self, x: Array) -> Array:
        if x.ndim > 1:
            return np.array([self.apply(row) for row in x])
        W = np.zeros((self.rows.shape[0], self.tasks))
        W[self.feature, self.task] = x
        return (self.rows.T @ W).ravel()

    def pull(self, s: Array) -> Array:
        if s.ndim > 1:
            return np.array([self.pull(row) for row in s])
        return (self.rows @ s.reshape(-1, self.tasks))[self.feature, self.task]

    def take(self, wanted: Array | slice) -> Self:
        used, feature = np.unique_inverse(self.feature[wanted])
        return type(self)(self.rows[used], feature, self.task[wanted], self.tasks)

    @property
    def matrix(self) -> Matrix:
        rows = sp.csr_array(self.rows)[self.feature]
        outputs = rows.indices * self.tasks + self.task.repeat(np.diff(rows.indptr))
        shape = rows.shape[0], rows.shape[1] * self.tasks
        return sp.csr_array((rows.data, outputs, rows.indptr), shape)

    @property
    def cost(self) -> int:
        return self.rows.size * self.tasks

    def gram(self, weights: Array, first: int = 0) -> Array:
        total, weights = (
            np.zeros((len(self.task),) * 2),
            weights.reshape(-1, self.tasks),
        )
        for task, own in enumerate(weights.T):
            if not task or not np.array_equal(own, weights[:, task - 1]):
                gram = _gram(self.rows, own, 0)
            at = nonzeros(self.task == task)
            total[at[:, None], at] = gram[self.feature[at]].take(self.feature[at], 1)
        return total[first:]

    def joined(self, other: Self) -> Self:
        feature = np.r_[self.feature, self.rows.shape[0] + other.feature]
        rows, task = _stacked(self.rows, other.rows), np.r_[self.task, other.task]
        return type(self)(rows, feature, task, self.tasks)


def _stacked(top: Matrix, bottom: Matrix) -> Matrix:
    if sp.issparse(top):
        return sp.vstack([top, sp.csr_array(bottom)], format="csr")
    return np.vstack([top, bottom])


def _gram(rows: Matrix, weights: Array, first: int) -> Array:
    if weights[0] == weights[-1] and weights.min() == weights.max():
        return weights[0] * dense(rows[first:] @ rows.T)
    if first:
        return dense(scale_columns(rows[first:], weights) @ rows.T)
    rows = scale_columns(rows, np.sqrt(weights))
    return dense(rows @ rows.T)  # which BLAS sees to be symmetric, and halves
