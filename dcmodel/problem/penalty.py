"""A compiled penalty: its part that acts on single entries of x, and the rest."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.graph.atoms import Entrywise, Largest, Norm
from dcmodel.graph.linear import Block, Input, Linear
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.problem.separable import Fold, Separable
from dcmodel.terms.formulas import ExcessOf

_CANCELLED = 1e-13  # a difference of weights this small beside them is zero


class Groups(NamedTuple):
    """Σ over labels of ‖weight * x‖₂ on the entries with that label; -1 is no group."""

    label: Array
    weight: Array

    def norms(self, v: Array) -> Array:
        """For each entry, the 2-norm of v over its group; NaN for one in no group."""
        squares = np.bincount(self.label + 1, v**2)
        squares[0] = np.nan
        return np.sqrt(squares)[self.label + 1]

    def members(self) -> list[Array]:
        order = np.argsort(self.label, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.label + 1))[:-1])[1:]


class Penalty:
    """P = g - h = separable + g_rest - h_rest."""

    def __init__(
        self, declared: Linear, g: Linear, h: Linear, size: int, nonneg: bool = False
    ) -> None:
        self.declared, self.g, self.h, self.nonneg = declared, g, h, nonneg
        xi, folds, g_rest, h_rest = np.zeros(size), [], [], []
        self._excesses: list[Any] = []
        for block in g.blocks:
            if entries := _absolute_entries(block.source):
                xi += np.bincount(entries[0], weights(block) * entries[1], size)
            else:
                g_rest.append(block)
        l1 = xi
        for block in h.blocks:
            if fold := _fold(block, size):
                folds.append(fold)
                self._excesses.append(block.source)
                l1 = l1 - fold.initial_slope()
            else:
                h_rest.append(block)
        l1 = np.where(np.abs(l1) > 1e-14 * xi, l1, 0.0)  # the rest is rounding error
        self.separable = Separable(xi, l1, folds)
        self._least_xi = 1e-4 * xi  # beside less, that error would no longer be small
        self.g_rest, self.h_rest = Linear(g_rest, g.offset), Linear(h_rest, h.offset)
        self.constant = g.offset[0] - h.offset[0]
        self.is_separable = not (g_rest or h_rest)
        self.couples_entries = bool(h_rest and not g_rest)  # as K-sparsity does

    def value(self, x: Array) -> float:
        if not self.is_separable:
            # The penalty as declared, since g - h can cancel away every digit.
            return float(Evaluation(x).value(self.declared)[0])
        support = support_of(x)
        folded = self.separable.take(support).value(np.abs(x[support])).sum()
        return float(folded + self.constant)

    @cached_property
    def ranks_terms(self) -> bool:
        """Does h take the largest of some terms, as K-sparsity does?"""
        return any(isinstance(atom, Largest) for atom in atoms_in(self.h_rest))

    @cached_property
    def capped(self) -> Linear:
        """The piecewise linear folds' share of h."""
        straight = [Block(atom) for atom in self._excesses if atom.polyhedral]
        return Linear([b.left(np.ones((1, b.size))) for b in straight], np.zeros(1))

    @cached_property
    def groups(self) -> Groups:
        """The 2-norms in g that act on entries of x, less any that overlap."""
        size = len(self.separable.xi)
        label, weight, count = np.full(size, -1), np.zeros(size), 0
        for block in self.g_rest.blocks:
            atom = block.source
            if isinstance(atom, Norm) and atom.argument.selection:
                index, scale = atom.argument.selection
                own = weights(block).repeat(atom.width) * np.abs(scale)
                is_new = (label[index] < 0).all()
                if own.all() and is_new and np.bincount(index).max() == 1:
                    label[index] = count + np.arange(atom.size).repeat(atom.width)
                    weight[index], count = own, count + atom.size
        return Groups(label, weight)

    @cached_property
    def is_even(self) -> bool:
        """Does h see x only through the magnitudes of its entries?"""
        inner = [
            atom.argument
            for atom in atoms_in(self.h_rest)
            if not (isinstance(atom, Norm) and atom.argument.selection)
        ]
        blocks = (block for f in (self.h_rest, *inner) for block in f.blocks)
        return not any(isinstance(block.source, Input) for block in blocks)

    def without_signs(self, l1: Array, slope: Array) -> tuple[Array, Array]:
        """l1 @ |x| - slope @ x, with the slope moved into the weights where it can be.

        An even h lies above |slope| @ |x| too. That majorant of P is tighter, and lets
        entries change sign without passing through a tie.
        """
        if not self.is_even:
            return l1, slope
        net = l1 - np.abs(slope)
        moved = net >= -_CANCELLED * l1
        net = net * (net > _CANCELLED * l1)
        return np.where(moved, net, l1), np.where(moved, 0.0, slope)

    def retuned(self, recompile: Callable[[], Penalty]) -> Penalty | None:
        """This penalty after a change to Parameters that only set its formulas.

        A path spends longer compiling than solving, unless it takes this short cut.
        """
        if not self.is_separable:
            return None
        q, folds = self.separable, []
        for fold, atom in zip(q.folds, self._excesses, strict=True):
            if atom.reread is None:
                return None
            parameters = atom.reread()
            if any(isinstance(p, np.ndarray) for p in parameters):
                return None
            folds.append(fold._replace(parameters=parameters))
        xi = sum((fold.initial_slope() for fold in folds), q.l1)
        if np.count_nonzero(xi < self._least_xi):
            return None
        return _Retuned(self, Separable(xi, q.l1, folds), recompile)


class _Retuned(Penalty):
    """A separable penalty whose graphs are compiled only if they are asked for."""

    def __init__(
        self, old: Penalty, separable: Separable, recompile: Callable[[], Penalty]
    ) -> None:
        self.separable, self._recompile = separable, recompile
        self.g_rest, self.h_rest, self._excesses = old.g_rest, old.h_rest, old._excesses
        self.nonneg, self.is_separable, self.couples_entries = old.nonneg, True, False
        self.constant, self._least_xi = old.constant, old._least_xi

    def __getattr__(self, name: str) -> Any:
        return getattr(self._recompile(), name)


def weights(block: Block) -> Array:
    """The weight of each output of the block's source in a scalar function."""
    return block.pull(np.ones(1))


def _absolute_entries(atom: Any) -> tuple[Array, Any] | None:
    """(index, scale), if the atom is scale * |x[index]|."""
    if isinstance(atom, Norm) and atom.polyhedral and atom.argument.selection:
        index, scale = atom.argument.selection
        return index, abs(scale)
    return None


def _fold(block: Block, size: int) -> Fold | None:
    atom = block.source
    if not (isinstance(atom, Entrywise) and isinstance(atom.function, ExcessOf)):
        return None
    inner, *others = atom.argument.blocks or [block]
    entries = _absolute_entries(inner.source)
    if others or not entries or inner.matrix is not None or atom.argument.offset.any():
        return None
    index, scale = entries
    if inner.index is not None:
        index = index[inner.index]
        scale = scale[inner.index] if np.ndim(scale) else scale
    if np.bincount(index).max() > 1:
        return None

    def spread(value: Any, elsewhere: Any) -> Any:
        whole = np.full(size, elsewhere, dtype=float)
        whole[index] = value
        return whole if np.ptp(whole) else whole[0]

    fields = (scale * inner.scale, *atom.parameters)
    scale, *parameters = (spread(f, f[0]) if np.ndim(f) else f for f in fields)
    weight = spread(weights(block), 0)
    return Fold(atom.function.formula, weight, scale, tuple(parameters))
