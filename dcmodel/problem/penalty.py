"""A compiled penalty: its part that acts on single entries of x, and the rest."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.graph.atoms import Largest, Norm
from dcmodel.graph.linear import Block, Input, Linear
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.problem.blocks import Blocks, Partition, read_blocks, reads_only_norms
from dcmodel.problem.blocks import weights as weights
from dcmodel.problem.regulariser import GroupRegulariser, Regulariser
from dcmodel.problem.separable import Separable
from dcmodel.terms.formulas import ExcessOf
from dcmodel.tolerances import NOISE


class Groups(NamedTuple):
    """Σ over labels of ‖weight * x‖₂ on the entries with that label; -1 is no group."""

    label: Array
    weight: Array

    def norms(self, v: Array) -> Array:
        """For each entry, the 2-norm of v over its group; NaN for one in no group."""
        squares = np.bincount(self.label + 1, v**2)
        squares[0] = np.nan
        return np.sqrt(squares)[self.label + 1]


class Penalty:
    """P = g - h = separable + g_rest - h_rest."""

    def __init__(
        self, declared: Linear, g: Linear, h: Linear, size: int, nonneg: bool = False
    ) -> None:
        self.declared, self.g, self.h, self.nonneg = declared, g, h, nonneg
        # Only a single row has a part on the entries.
        parts = (g, h) if g.size == 1 else (Linear.zero(), Linear.zero())
        self.separable, _, *rests = Partition(size).split(*parts, with_groups=False)
        self.g_rest, self.h_rest = rests if g.size == 1 else (g, h)
        self.constant = g.offset[0] - h.offset[0]
        self.is_separable = not (self.g_rest.blocks or self.h_rest.blocks)

    @cached_property
    def blocks(self) -> Blocks:
        """The same split, with disjoint groups and any ridge taken out of the rest."""
        return read_blocks(self.separable, self.g_rest, self.h_rest)

    @property
    def couples_entries(self) -> bool:
        """Is g on single blocks while h is not, as in K-sparsity?"""
        return bool(self.blocks.h_rest.blocks and not self.blocks.g_rest.blocks)

    def value(self, x: Array) -> float:
        if not self.is_separable:
            # The penalty as declared, since g - h can cancel away every digit.
            return float(Evaluation(x).value(self.declared)[0])
        support = support_of(x)
        folded = self.separable.take(support).value(np.abs(x[support])).sum()
        return float(folded + self.constant)

    @cached_property
    def favours_zeros(self) -> bool:
        """Is it a sparsity penalty, on entries or on norms?"""
        if self.separable.xi.any():
            return True
        has_norm = any(isinstance(b.source, Norm) for b in self.g_rest.blocks)
        functions = (getattr(a, "function", None) for a in atoms_in(self.h_rest))
        is_folded = any(isinstance(f, ExcessOf) for f in functions)
        return has_norm and (self.nonneg or is_folded)

    @cached_property
    def ranks_terms(self) -> bool:
        """Does h take the largest of some terms, as K-sparsity does?"""
        return any(isinstance(atom, Largest) for atom in atoms_in(self.h_rest))

    @cached_property
    def capped(self) -> Linear:
        """The piecewise linear folds' share of h."""
        folds: list[Any] = [
            b.source for b in self.h.blocks if b not in self.h_rest.blocks
        ]
        straight = [Block(atom) for atom in folds if atom.polyhedral]
        return Linear([b.left(np.ones((1, b.size))) for b in straight], np.zeros(1))

    @cached_property
    def groups(self) -> Groups:
        """The 2-norms in g that act on entries of x, less any that overlap."""
        regulariser, size = self.blocks.regulariser, len(self.separable.xi)
        if not isinstance(regulariser, GroupRegulariser):
            return Groups(np.full(size, -1), np.zeros(size))
        weight = regulariser.norms.xi[regulariser.label] * regulariser.scale
        label = np.full(size, -1)
        label[weight > 0] = np.unique_inverse(regulariser.label[weight > 0])[1]
        return Groups(label, weight)

    def in_small_group(self, x: Array, tolerance: float = 0.0) -> Array:
        """Which entries are in a group, overlapping or not, of at most this norm?"""
        found = self.groups.norms(x) <= tolerance
        for block in self.blocks.g_rest.blocks:
            atom = block.source
            if isinstance(atom, Norm) and (selection := atom.argument.selection):
                index = selection[0].reshape(atom.size, -1)
                is_small = np.linalg.norm(x[index], axis=1) <= tolerance
                found[index[is_small & (weights(block) > 0)]] = True
        return found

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
        moved, l1 = _absorbed(l1, np.abs(slope))
        return l1, np.where(moved, 0.0, slope)

    def majorant(
        self, regulariser: Regulariser, slope: Array
    ) -> tuple[Regulariser, Array]:
        """The same for regulariser - slope @ x, and for groups as for entries."""
        parts = regulariser.parts
        if isinstance(regulariser, GroupRegulariser) and self._is_radial:
            norms = regulariser.norms
            moved, l1 = _absorbed(norms.l1, regulariser.dual_sizes(slope))
            slope = np.where(moved[regulariser.label] * regulariser.scale, 0.0, slope)
            parts = regulariser.entries, norms.with_l1(l1)
        l1, slope = self.without_signs(parts[0].l1, slope)
        return regulariser.with_parts(parts[0].with_l1(l1), *parts[1:]), slope

    @cached_property
    def _is_radial(self) -> bool:
        regulariser: Any = self.blocks.regulariser
        return reads_only_norms(self.h, regulariser)

    def retuned(self, recompile: Callable[[], Penalty]) -> Penalty | None:
        """This penalty after a change to Parameters that only set its formulas.

        A path spends longer compiling than solving, unless it takes this short cut.
        """
        if self.is_separable and (separable := self.separable.retuned()):
            return _Retuned(self, separable, recompile)
        return None


class _Retuned(Penalty):
    """A separable penalty whose graphs are compiled only if they are asked for."""

    def __init__(
        self, old: Penalty, separable: Separable, recompile: Callable[[], Penalty]
    ) -> None:
        self.separable, self._recompile = separable, recompile
        self.g_rest, self.h_rest, self.constant = old.g_rest, old.h_rest, old.constant
        self.nonneg, self.is_separable, self._compiled = old.nonneg, True, old

    def retuned(self, recompile: Callable[[], Penalty]) -> Penalty | None:
        return self._compiled.retuned(recompile)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._recompile(), name)


def _absorbed(weight: Array, slope: Array) -> tuple[Array, Array]:
    """Where a weight can absorb the size of a slope, and the weights after that."""
    net = weight - slope
    moved = net >= -NOISE * weight
    return moved, np.where(moved, net * (net > NOISE * weight), weight)
