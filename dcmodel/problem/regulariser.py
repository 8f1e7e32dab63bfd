"""Penalties on blocks of x: smooth wherever no block is zero.

A block is one entry or, in `GroupRegulariser`, also a group of them, such as a row of a
matrix. Vectors lie along the last axis, and `stacked` gives each row its own penalty.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dcmodel.arrays import Array, nonzeros
from dcmodel.problem.separable import Separable


class BlockDiagonal(NamedTuple):
    """diag(diagonal) + the sum over labels of weight * axis axisᵀ."""

    diagonal: Array
    label: Any = None
    axis: Any = None
    weight: Any = None  # the same throughout each label

    def take(self, wanted: Array) -> BlockDiagonal:
        return BlockDiagonal(*[part[wanted] for part in self if part is not None])

    def plus(self, matrix: Array) -> Array:
        matrix = matrix.copy()
        matrix.flat[:: len(matrix) + 1] += self.diagonal
        if self.label is not None:
            i, j = np.divmod(
                nonzeros((self.label[:, None] == self.label).ravel()), len(matrix)
            )
            matrix[i, j] += (self.weight * self.axis)[i] * self.axis[j]
        return matrix

    def times(self, v: Array) -> Array:
        if self.label is None:
            return self.diagonal * v
        along = np.bincount(self.label, self.axis * v)[self.label]
        return self.diagonal * v + self.weight * along * self.axis

    def inverse(self, shift: Array) -> BlockDiagonal:
        """Of this plus diag(shift), by the Sherman-Morrison formula."""
        diagonal = 1 / (self.diagonal + shift)
        if self.label is None:
            return BlockDiagonal(diagonal)
        axis = diagonal * self.axis
        pivot = 1 + self.weight * np.bincount(self.label, axis * self.axis)[self.label]
        return BlockDiagonal(diagonal, self.label, axis, -self.weight / pivot)


@dataclass(frozen=True)
class Regulariser:
    """Σ q(|xᵢ|). The methods that do nothing here are those that groups need."""

    entries: Separable

    @property
    def parts(self) -> tuple[Separable, ...]:
        return (self.entries,)

    def with_parts(self, *parts: Any) -> Self:
        return type(self)(*parts)

    def scaled(self, factor: float) -> Self:
        if factor == 1:
            return self
        return self.with_parts(*(q.scaled(factor) for q in self.parts))

    def without_folds(self) -> Self:
        """g's share."""
        return self.with_parts(*(q.without_folds() for q in self.parts))

    def retuned(self) -> Self | None:
        parts = [q.retuned() for q in self.parts]
        return self.with_parts(*parts) if all(parts) else None

    def __add__(self, other: Regulariser) -> Regulariser:
        """At most one of the two may have groups."""
        richer = other if isinstance(other, GroupRegulariser) else self
        return replace(richer, entries=self.entries + other.entries)

    def take(self, wanted: Array) -> Self:
        """As a function of x[wanted], with the other entries at zero."""
        return type(self)(self.entries.take(wanted))

    def stacked(self, each: Sequence[Any], wanted: Array) -> Self:
        """The same, with a row for each of some regularisers that are `like` this."""
        return type(self)(Separable.stacked([r.entries for r in each], wanted))

    def like(self, other: Regulariser) -> bool:
        """Do the two differ only in their numbers?"""
        return [q.formulas for q in self.parts] == [q.formulas for q in other.parts]

    def value(self, x: Array) -> Array:
        return self.entries.value(np.abs(x)).sum(axis=-1)

    def has_kink(self, x: Array, tolerance: float) -> Any:
        """Might a fold's slope jump within a relative `tolerance` of x?"""
        q = self.entries
        return q.is_kinked and q.jumps(np.abs(x), tolerance).any(axis=-1)

    def gains(self, pull: Array) -> Array:
        """How fast the objective falls as each entry's block leaves zero.

        `pull` is how fast the rest of it falls as each entry does, and is overwritten.
        """
        pull -= self.entries.xi
        return pull

    def slope(self, x: Array, sign: Array, heading: Array | None) -> Array:
        """The gradient, as zeros leave with a sign and zero groups along a heading."""
        return sign * self.entries.slope(np.abs(x)) + self.group_slope(x, heading)

    def curvature(
        self, x: Array, heading: Array | None, share: float, bends: Array
    ) -> BlockDiagonal:
        """The Hessian there, with a share of what is concave, in entries that bend."""
        own = self.entries.curvature(np.abs(x))
        return BlockDiagonal(np.maximum(own, share * bends * own))

    def group_slope(self, x: Array, heading: Array | None = None) -> Array | float:
        """The groups' share of `slope`."""
        return 0.0

    def shrink(self, x: Array, descent: Array) -> Array:
        """What is left of the entries' rates of descent once zero groups resist."""
        return descent

    def heading(self, descent: Array, units: Array) -> Array:
        """For each zero group, a short step in its direction of steepest descent."""
        return descent

    def in_zero_group(self, x: Array, below: Array | None = None) -> Any:
        """Which entries are in a group that is zero, or no larger than `below` is."""
        return np.False_

    def crossing(self, x: Array, heading: Array | None, step: Array) -> Array | float:
        """For each entry, the length of step at which its group passes through zero."""
        return np.inf

    def whole_blocks(self, columns: Array) -> Array:
        """These entries, and the rest of their groups."""
        return columns


@dataclass(frozen=True)
class GroupRegulariser(Regulariser):
    """Σ q(|xᵢ|) + Σ p(‖scale * x‖₂ over the entries with one label).

    The entries that are in no group share a label, and have a scale of 0.
    """

    norms: Separable
    label: Array
    scale: Array

    @property
    def parts(self) -> tuple[Separable, ...]:
        return self.entries, self.norms

    def with_parts(self, *parts: Any) -> Self:
        return type(self)(parts[0], parts[1], self.label, self.scale)

    def take(self, wanted: Array) -> Self:
        groups, label = np.unique(self.label[wanted], return_inverse=True)
        parts = self.entries.take(wanted), self.norms.take(groups)
        return type(self)(*parts, label, self.scale[wanted])

    def stacked(self, each: Sequence[Any], wanted: Array) -> Self:
        groups, label = np.unique(self.label[wanted], return_inverse=True)
        entries = Separable.stacked([r.entries for r in each], wanted)
        norms = Separable.stacked([r.norms for r in each], groups)
        return type(self)(entries, norms, label, self.scale[wanted])

    def like(self, other: Any) -> bool:
        return super().like(other) and all(
            ours is theirs or np.array_equal(ours, theirs)
            for ours, theirs in ((self.label, other.label), (self.scale, other.scale))
        )

    def _sums(self, v: Array) -> Array:
        count = self.norms.xi.shape[-1]
        if v.ndim == 1:
            return np.bincount(self.label, v, count)
        return np.array([np.bincount(self.label, row, count) for row in v])

    def _spread(self, v: Array) -> Array:
        return v.take(self.label, axis=-1)

    def sizes(self, x: Array) -> Array:
        """The norm of each group."""
        return np.sqrt(self._sums((self.scale * x) ** 2))

    def dual_sizes(self, slope: Array) -> Array:
        """The most that slope @ x can be on each group, if its norm is 1."""
        return np.sqrt(self._sums((self._reciprocal * slope) ** 2))

    @cached_property
    def _reciprocal(self) -> Array:
        return _ratio(1.0, self.scale)

    def _axes(self, x: Array, heading: Array | None) -> tuple[Array, Array, Array]:
        """The norms; those with zero groups at their headings; and their gradients."""
        t = length = self.sizes(x)
        if heading is not None:
            length = self.sizes(x := np.where(self._spread(t > 0), x, heading))
        return t, length, self.scale**2 * x * self._spread(_ratio(1.0, length))

    def value(self, x: Array) -> Array:
        return super().value(x) + self.norms.value(self.sizes(x)).sum(axis=-1)

    def has_kink(self, x: Array, tolerance: float) -> Any:
        of_norms = Regulariser(self.norms).has_kink(self.sizes(x), tolerance)
        return super().has_kink(x, tolerance) | of_norms

    def gains(self, pull: Array) -> Array:
        own, xi = super().gains(pull), self.norms.xi
        joint = self.scale * self._spread(self.dual_sizes(np.maximum(own, 0.0)) - xi)
        return np.where(self._spread(xi > 0), joint, own)

    def curvature(
        self, x: Array, heading: Array | None, share: float, bends: Array
    ) -> BlockDiagonal:
        t, length, axis = self._axes(x, heading)
        across = _damped(_ratio(self.norms.slope(t), length), share)
        along = _damped(self.norms.curvature(t), share)
        diagonal = super().curvature(x, heading, share, bends).diagonal
        diagonal += self._spread(across) * self.scale**2
        return BlockDiagonal(diagonal, self.label, axis, self._spread(along - across))

    def group_slope(self, x: Array, heading: Array | None = None) -> Array:
        t, _, axis = self._axes(x, heading)
        return self._spread(self.norms.slope(t)) * axis

    def shrink(self, x: Array, descent: Array) -> Array:
        resisted = _ratio(
            self.norms.xi * (self.sizes(x) == 0), self.dual_sizes(descent)
        )
        return descent * self._spread(np.maximum(1 - resisted, 0.0))

    def heading(self, descent: Array, units: Array) -> Array:
        # So short a step makes the norm stiff across it, and the group leaves along it.
        direction = descent * self._reciprocal**2
        length = 1e-4 * _ratio(self.sizes(units), self.sizes(direction))
        return direction * self._spread(length)

    def in_zero_group(self, x: Array, below: Array | None = None) -> Array:
        is_zero = self.sizes(x) <= (0.0 if below is None else self.sizes(below))
        return self._spread(is_zero & (self.norms.xi > 0))

    def crossing(self, x: Array, heading: Array | None, step: Array) -> Array:
        t, _, axis = self._axes(x, heading)
        fall = -self._sums(axis * step)
        return self._spread(
            np.where((fall > 0) & (self.norms.xi > 0), t / fall, np.inf)
        )

    def whole_blocks(self, columns: Array) -> Array:
        is_met = np.zeros(self.norms.xi.shape[-1], bool)
        is_met[self.label[columns]] = True
        is_wanted = is_met[self.label] & (self.scale > 0)
        is_wanted[columns] = True
        return nonzeros(is_wanted)


def _damped(curvature: Array, share: float) -> Array:
    return np.maximum(curvature, share * curvature)


def _ratio(top: Array | float, bottom: Array) -> Array:
    """top / bottom, or 0 where that would divide by 0."""
    return top / np.where(bottom == 0, np.inf, bottom)
