"""Reading the blocks of a compiled penalty: its entries, and its disjoint groups."""

from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.atoms import Atom, Entrywise, Norm
from dcmodel.graph.linear import Block, Linear
from dcmodel.problem.regulariser import GroupRegulariser, Regulariser
from dcmodel.problem.separable import Fold, Separable
from dcmodel.problem.smooth import ridge_of
from dcmodel.terms.formulas import ExcessOf, Formula
from dcmodel.terms.functions import Square


class _Ridge(Square, Formula):
    """t², which joins the folds although it is convex."""

    sign = 1


class Blocks(NamedTuple):
    """A penalty as regulariser + g_rest - h_rest."""

    regulariser: Regulariser
    g_rest: Linear
    h_rest: Linear

    @property
    def is_whole(self) -> bool:
        """Is the regulariser all of the penalty, but for a constant?"""
        return not (self.g_rest.blocks or self.h_rest.blocks)


class Split(NamedTuple):
    """A penalty as entries(|x|) + norms(the groups' norms, 0) + g_rest - h_rest."""

    entries: Separable
    norms: Separable
    g_rest: Linear
    h_rest: Linear


class Partition:
    """Numbers the blocks: first each entry of x, then each group that is met."""

    def __init__(self, size: int) -> None:
        self.size, self.groups = size, 0
        self.label, self.scale = np.full(size, -1), np.zeros(size)

    def locate(self, atom: Any, may_add: bool = False) -> tuple[Array, Any] | None:
        """(blocks, factor), if the atom's outputs are factor * those blocks' norms."""
        if not (isinstance(atom, Norm) and atom.argument.selection):
            return None
        index, scale = atom.argument.selection
        if atom.polyhedral:
            return index, abs(scale)
        scale = np.broadcast_to(abs(scale), index.shape).reshape(atom.size, -1)
        index = index.reshape(atom.size, -1)
        if np.bincount(index.ravel()).max() > 1 or not scale.all():
            return None
        if may_add and (self.label[index] < 0).all():
            self.label[index] = self.groups + np.arange(atom.size)[:, None]
            self.groups += atom.size
            self.scale[index] = scale / scale[:, :1]
        label = self.label[index]
        if label.min() < 0 or (label != label[:, :1]).any():
            return None
        factor = scale / self.scale[index]
        is_whole = (np.bincount(self.label + 1)[label[:, 0] + 1] == atom.width).all()
        is_even = (np.ptp(factor, axis=1) <= 1e-15 * factor[:, 0]).all()
        return (self.size + label[:, 0], factor[:, 0]) if is_whole and is_even else None

    def split(self, g: Linear, h: Linear, with_groups: bool) -> Split:
        """Sort the terms of g - h. Of groups that overlap, only the first counts."""
        norms, g_rest, h_rest = [], [], []
        for block in g.blocks:
            if found := self.locate(block.source, may_add=with_groups):
                norms.append((found[0], weights(block) * found[1]))
            else:
                g_rest.append(block)
        size, count = self.size, self.size + self.groups + 1
        xi = sum((np.bincount(*norm, count) for norm in norms), np.zeros(count))
        of_entries, of_groups = [], []
        for block in h.blocks:
            if (read := self._read_by_fold(block.source)) is None:
                h_rest.append(block)
                continue
            index, scale = read
            if (rows := index < size).any():
                of_entries.append(_fold(block, scale, rows, index, size))
            if not rows.all():
                of_groups.append(_fold(block, scale, ~rows, index - size, count - size))
        return Split(
            Separable.of(xi[:size], of_entries),
            Separable.of(xi[size:], of_groups),
            Linear(g_rest, g.offset),
            Linear(h_rest, h.offset),
        )

    def _read_by_fold(self, atom: Any) -> tuple[Array, Array] | None:
        """(blocks, factor), if the atom folds factor * the norms of distinct blocks."""
        if not (isinstance(atom, Entrywise) and isinstance(atom.function, ExcessOf)):
            return None
        index, scale, reads = np.full(atom.size, -1), np.zeros(atom.size), 0
        for inner in atom.argument.blocks:
            if (found := self.locate(inner.source)) is None:
                return None
            rows, outputs, values = inner.triplets()
            factor = found[1][outputs] if np.ndim(found[1]) else found[1]
            index[rows], scale[rows] = found[0][outputs], values * factor
            reads += len(rows)
        if reads != atom.size or index.min() < 0 or atom.argument.offset.any():
            return None
        return (index, scale) if np.bincount(index).max() == 1 else None


def _fold(block: Block, scale: Array, rows: Array, index: Array, count: int) -> Fold:
    """Some rows of a term of h, spread over `count` blocks to those that they read."""
    atom: Any = block.source
    index = index[rows]

    def spread(value: Any, elsewhere: Any = None) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        value = value[rows]
        whole = np.full(count, value[0] if elsewhere is None else elsewhere, float)
        whole[index] = value
        return whole if (whole != whole[0]).any() else whole[0]

    fields = (
        spread(weights(block), 0.0),
        spread(scale),
        tuple(map(spread, atom.parameters)),
    )
    reread = atom.reread and (lambda: tuple(map(spread, atom.reread())))
    return Fold(atom.function.formula, *fields, reread)


def weights(block: Block) -> Array:
    """The weight of each output of the block's source in a scalar function."""
    return block.pull(np.ones(1))


def read_blocks(entries: Separable, g: Linear, h: Linear) -> Blocks:
    """For entries + g - h: take the groups, and any ridge, out of g and h."""
    if not g.blocks:
        return Blocks(Regulariser(entries), g, h)
    partition = Partition(size := len(entries.xi))
    # A fold on groups may have groups of one among them, which are entries.
    singles, norms, g, h = partition.split(g, h, with_groups=True)
    ridges = [ridge_of(block, size) for block in g.blocks]
    g = Linear(
        [b for b, r in zip(g.blocks, ridges, strict=True) if r is None], g.offset
    )
    squares = [Fold(_Ridge(), r / 2, 1.0, (), tuple) for r in ridges if r is not None]
    entries = Separable.of(entries.xi, [*entries.folds, *singles.folds, *squares])
    if not partition.groups:
        return Blocks(Regulariser(entries), g, h)
    label = np.where(partition.label < 0, partition.groups, partition.label)
    return Blocks(GroupRegulariser(entries, norms, label, partition.scale), g, h)


def reads_only_norms(h: Linear, regulariser: GroupRegulariser) -> bool:
    """Does h see the entries of each group only through the group's norm?"""
    partition = Partition(len(regulariser.label))
    partition.scale = regulariser.scale
    partition.label = np.where(regulariser.scale > 0, regulariser.label, -1)

    def is_blind(atom: Any) -> bool:
        if not isinstance(atom, Atom):
            return False
        if found := partition.locate(atom):
            return not (atom.polyhedral and partition.scale[found[0]].any())
        return all(is_blind(block.source) for block in atom.argument.blocks)

    return all(is_blind(block.source) for block in h.blocks)
