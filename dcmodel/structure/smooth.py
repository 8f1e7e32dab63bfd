"""Smooth functions of affine maps, evaluated on a working set of columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, dense, scale_columns
from dcmodel.graph.atoms import ROUNDING, Entrywise, Quadratic
from dcmodel.graph.linear import Input, Linear
from dcmodel.graph.point import Evaluation
from dcmodel.structure.penalty import weights
from dcmodel.terms.functions import Square

DENSE_LIMIT = 2000  # the most columns for which a Hessian is ever formed
_REMEMBERED = 8  # full gradients kept for bounding the next one


class WorkingSet:
    """The columns held in fast storage. It lives for one call, so calls are repeatable."""

    def __init__(self, size: int) -> None:
        self.columns = np.zeros(0, int)
        self.held = np.zeros(size, bool)
        self.generation = 0
        self._fits: dict[Any, Fit] = {}

    def hold(self, columns: Array) -> None:
        fresh = columns[~self.held[columns]]
        if len(fresh):
            self.held[fresh] = True
            self.columns = np.concatenate([self.columns, fresh])

    def release(self) -> None:
        self.columns, self.held[:] = self.columns[:0], False
        self.generation += 1

    def covers(self, x: Array) -> bool:
        return np.count_nonzero(x[self.columns]) == np.count_nonzero(x)

    def fit(self, atom: Any, weight: Array) -> "Fit":
        known = self._fits.get(atom)
        if known is None or not np.array_equal(known.weight, weight):
            self._fits[atom] = Fit(atom, weight, self)
        return self._fits[atom]


class Fit:
    """weight @ f(Ax + b), with A's working columns and their Gram matrix at hand."""

    def __init__(self, atom: Any, weight: Array, working: WorkingSet) -> None:
        self.atom, self.weight, self.working = atom, weight, working
        self.design: Linear = atom.argument
        self.is_form = isinstance(atom, Quadratic)
        self.is_quadratic = self.is_form or isinstance(atom.function, Square)
        self._generation, self._last = -1, (None, None)
        self._basis, self._pulled = np.zeros((0, self.design.size)), np.zeros((0, 0))

    def slope(self, u: Array) -> Array:
        if self.is_form:
            return self.weight * self.atom.gradient(u[None])[0]
        return self.weight * self.atom.function.slope(u)

    def values(self, u: Array) -> Array:
        return self.weight * self.atom.value(u[None] if self.is_form else u[:, None])

    def curved(self, rows: Matrix, u: Array) -> Matrix:
        """rows @ (the Hessian in u)."""
        if self.is_form:
            return 2 * self.weight[0] * (rows @ self.atom.Q)
        return scale_columns(rows, self.weight * self.atom.function.curvature(u))

    @property
    def rows(self) -> Matrix:
        """The working columns of A, as rows."""
        self._catch_up()
        return self._rows

    @property
    def gram(self) -> tuple[Array, Array] | None:
        """(G, q) with gradient Gx + q on the working set, for a quadratic."""
        rows, offset = self.rows, self.design.offset
        known, count = len(self._gram), rows.shape[0]
        if not self.is_quadratic or count > DENSE_LIMIT:
            return None
        if known < count:
            grown = np.empty((count, count))
            grown[:known, :known] = self._gram
            grown[known:] = dense(self.curved(rows[known:], offset) @ rows.T)
            grown[:known, known:] = grown[known:, :known].T
            self._gram = grown
            self._at_zero = np.r_[self._at_zero, rows[known:] @ self.slope(offset)]
        return self._gram, self._at_zero

    def _catch_up(self) -> None:
        if self._generation != self.working.generation:
            self._generation = self.working.generation
            self._rows = self._store = np.zeros((0, self.design.size))
            self._gram, self._at_zero = np.zeros((0, 0)), np.zeros(0)
        known, count = self._rows.shape[0], len(self.working.columns)
        if known == count:
            return
        fresh = self.design.columns(self.working.columns[known:])
        if sp.issparse(fresh) and len(self.working.held) * self.design.size > 1e5:
            self._rows = sp.vstack([sp.csr_array(self._rows), fresh], format="csr")
            return
        if count > len(self._store):
            self._store = np.empty(
                (min(2 * count + 32, len(self.working.held)), fresh.shape[1])
            )
            self._store[:known] = self._rows
        self._store[known:count] = dense(fresh)
        self._rows = self._store[:count]

    def predictor(self, x: Array) -> Array:
        if self._last[0] is not x:
            if self.working.covers(x):
                u = x[self.working.columns] @ self.rows + self.design.offset
            else:
                u = Evaluation(x).value(self.design)
            self._last = x, u  # type: ignore[assignment]
        return self._last[1]  # type: ignore[return-value]

    def estimate(self, slope: Array, exact: bool) -> tuple[Array, float]:
        """Aᵀslope, and r such that entry i is off by at most r times column i's norm.

        The slope is split into a combination of earlier ones, whose products with A
        are remembered, and a remainder, which Cauchy-Schwarz bounds.
        """
        share = self._basis @ slope
        remainder = slope - share @ self._basis
        radius, length = np.linalg.norm(remainder), np.linalg.norm(slope)
        if len(share) and (not exact or radius <= 1e-15 * length):
            return share @ self._pulled, 0.0 if exact else float(radius)
        if not length:
            return np.zeros(len(self.working.held)), 0.0
        if not 0 < len(share) < _REMEMBERED or radius < 1e-6 * length:
            pulled = self._pull(slope)
            self._basis, self._pulled = slope[None] / length, pulled[None] / length
            return pulled, 0.0
        pulled = self._pull(remainder)
        total = share @ self._pulled + pulled
        self._basis = np.vstack([self._basis, remainder / radius])
        self._pulled = np.vstack([self._pulled, pulled / radius])
        return total, 0.0

    def _pull(self, slope: Array) -> Array:
        return sum(block.pull(slope) for block in self.design.blocks)

    @property
    def column_norms(self) -> Array:
        first, *others = (block.column_norms for block in self.design.blocks)
        return sum(others, first)

    def sensitivity(self, x: Array, wanted: Array) -> Array:
        """For the wanted entries, the size of the terms that add up to the gradient."""
        self.working.hold(wanted)
        self.working.hold(np.flatnonzero(x))
        columns = self.working.columns
        used = np.flatnonzero(
            np.isin(columns, wanted, kind="table") | (x[columns] != 0)
        )
        sizes, u = abs(self.rows[used]), self.predictor(x)
        magnitude = np.abs(x[columns[used]]) @ sizes + np.abs(self.design.offset)
        shape = (1, -1) if self.is_form else (-1, 1)
        inner = self.atom.sensitivity(u.reshape(shape), magnitude.reshape(shape))
        whole = np.zeros(len(x))
        whole[columns[used]] = sizes @ (self.weight * inner.ravel())
        return whole[wanted]


class Smooth:
    """Σ factor * fit + ½ ridge @ x² + linear @ x + constant."""

    def __init__(self, working: WorkingSet) -> None:
        self.working = working
        self.fits: list[tuple[float, Fit]] = []
        self.ridge, self.linear = np.zeros((2, len(working.held)))
        self.constant = 0.0
        self._known: tuple[Any, ...] = None, None, None

    @staticmethod
    def recognise(function: Linear, working: WorkingSet) -> "Smooth | None":
        smooth = Smooth(working)
        smooth.constant = float(function.offset[0])
        for block in function.blocks:
            atom: Any = block.source
            weight = weights(block)
            if isinstance(atom, Input):
                smooth.linear += weight
                continue
            everywhere = isinstance(atom, Entrywise) and atom.function.everywhere
            if not (everywhere or isinstance(atom, Quadratic)):
                return None
            if not (atom.argument.is_affine and atom.argument.blocks):
                return None
            first = atom.argument.blocks[0]
            plain = first.matrix is None and atom.argument.selection
            if everywhere and isinstance(atom.function, Square) and plain:
                index, scale = plain
                smooth.ridge += np.bincount(
                    index, 2 * weight * scale**2, first.source.size
                )
            elif (factor := weight.max()) > 0:
                smooth.fits.append((factor, working.fit(atom, weight / factor)))
        return smooth

    def plus(self, factor: float, other: "Smooth") -> "Smooth":
        total = Smooth(self.working)
        total.fits = self.fits + [(factor * f, fit) for f, fit in other.fits]
        total.ridge = self.ridge + factor * other.ridge
        total.linear = self.linear + factor * other.linear
        return total

    def value(self, x: Array) -> float:
        """Without the constant, which may be large enough to hide every change."""
        fitted = sum(f * fit.values(fit.predictor(x)).sum() for f, fit in self.fits)
        return float(fitted + (self.ridge * x / 2 + self.linear) @ x)

    def gradient(self, x: Array, room: Callable[[Array], Array] | None = None) -> Array:
        """The gradient, exact on the working set and wherever the error could matter.

        `room` maps an estimate to how far each entry may be off without mattering.
        """
        working = self.working
        if self._known[0] is not x:
            self._known = x, *self._estimate(x, exact=room is None)
        _, gradient, error = self._known
        if error is not None and room is not None:
            doubtful = np.flatnonzero(error > np.maximum(room(gradient), 0.0))
            if not len(doubtful):
                return gradient
            if len(doubtful) <= min(len(x) // 100, 200):
                working.hold(doubtful)
                self._known = x, *self._estimate(x, exact=False)
                return self._known[1]
        if error is not None:
            self._known = x, *self._estimate(x, exact=True)
        return self._known[1]

    def _estimate(self, x: Array, exact: bool) -> tuple[Array, Array | None]:
        """The gradient, and a bound on each entry's error unless there is none."""
        columns, error = self.working.columns, None
        gradient = self.ridge * x + self.linear
        held = gradient[columns]
        for factor, fit in self.fits:
            slope = factor * fit.slope(fit.predictor(x))
            held += fit.rows @ slope
            if len(columns) < len(x):
                estimate, radius = fit.estimate(slope, exact)
                gradient += estimate
                if radius:
                    bound = radius * fit.column_norms
                    error = bound if error is None else error + bound
        gradient[columns] = held
        if error is not None:
            error[columns] = 0.0
        return gradient, error

    def sensitivity(self, x: Array, wanted: Array) -> Array:
        direct = (1 + ROUNDING) * np.abs(self.ridge[wanted] * x[wanted])
        direct += np.abs(self.linear[wanted])
        return sum((f * fit.sensitivity(x, wanted) for f, fit in self.fits), direct)
