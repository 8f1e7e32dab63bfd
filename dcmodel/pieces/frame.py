"""Coordinates in which the moves that matter near a point are about 1."""

from dataclasses import dataclass, field, replace

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.atoms import Atom
from dcmodel.graph.linear import Linear
from dcmodel.problem.problem import Problem
from dcmodel.problem.units import extent

_NEAR = 100  # times a size is still of that order


@dataclass(frozen=True, eq=False)
class Frame:
    """x = origin + units * z.

    The origin is 0, where the l1 norm has its kinks, but for entries that W confines to
    a small set far from there. A solver would see such a set as a single point.
    """

    origin: Array
    units: Array
    _atoms: dict[Atom, Atom] = field(default_factory=dict)

    @staticmethod
    def about(problem: Problem, centre: Array, may_shift: bool = True) -> Frame:
        reach, size = extent(problem.region), np.abs(centre)
        is_confined = (reach > 0) & (_NEAR * reach < size) & may_shift
        units = np.where(is_confined, reach, np.maximum(problem.units, size))
        return Frame(np.where(is_confined, centre, 0.0), units)

    def z(self, x: Array | float) -> Array:
        return (x - self.origin) / self.units

    def x(self, z: Array) -> Array:
        return self.origin + self.units * z

    def suits(self, x: Array) -> bool:
        return bool((np.abs(self.z(x)) <= _NEAR).all())

    def shifted(self, function: Linear) -> Linear:
        """As a function of x - origin."""
        if not self.origin.any():
            return function
        offset, blocks = function.offset, []
        for block in function.blocks:
            if isinstance(block.source, Atom):
                block = replace(block, source=self.shifted_atom(block.source))
            else:
                offset = offset + block.apply(self.origin)
            blocks.append(block)
        return Linear(blocks, offset)

    def shifted_atom[T: Atom](self, atom: T) -> T:
        if atom not in self._atoms:
            self._atoms[atom] = replace(atom, argument=self.shifted(atom.argument))
        return self._atoms[atom]  # type: ignore[return-value]
