"""From graphs back to cvxpy, in units that make every quantity about 1.

Solvers measure their residuals against 1, so they report success on badly scaled data
that they have not solved.
"""

from collections.abc import Callable

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array, scale_columns, scale_rows
from dcmodel.graph.atoms import Atom, Norm, Opaque
from dcmodel.graph.linear import Block, Linear, Node
from dcmodel.graph.point import Evaluation


class Exporter:
    """Writes functions of x as cvxpy expressions in z = x / units."""

    def __init__(self, units: Array, centre: Array) -> None:
        self.units = units
        self.z = cp.Variable(len(units))
        self.constraints: list[cp.Constraint] = []
        self._lifted: dict[Node, cp.Expression] = {}
        # Of unequal lengths, so that differences of entries do not cancel.
        rng, size = np.random.default_rng(0), len(units)
        signs, lengths = rng.choice([-1, 1], size), rng.uniform(0.5, 1.5, size)
        step = signs * lengths * units / size**0.5
        self._probes = [Evaluation(centre + k * step) for k in (0, 1, -1)]

    def spread(self, function: Linear) -> float:
        """How much a scalar function changes over a typical move; 0 if unknown."""
        values = [probe.value(function.without_offset()) for probe in self._probes]
        changes = np.abs(np.ravel(values[1:]) - values[0])
        return float(changes[np.isfinite(changes)].max(initial=0.0))

    def _typical(self, quantity: Callable[[Evaluation], Array]) -> float:
        values = np.ravel([quantity(probe) for probe in self._probes])
        values = np.abs(values[np.isfinite(values)])
        if len(values):  # drop rounding error, but not on an outlier's account
            values = values[values > 1e-10 * (np.quantile(values, 0.9) or values.max())]
        return float(np.quantile(values, 0.75)) if len(values) else 1.0

    def row_sizes(self, function: Linear) -> Array:
        """The size of the terms in each row of a function."""
        sizes = np.fmax.reduce([p.magnitude(function) for p in self._probes])
        return np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1.0)

    def expression(self, function: Linear, inner: bool = False) -> cp.Expression:
        """A function that is convex by the DCP rules, or affine if `inner`."""
        total = cp.Constant(function.offset)
        for block in function.blocks:
            source = block.source
            if not isinstance(source, Atom):
                total = total + _times(block, self.z, self.units)
            elif inner:
                total = total + _times(block, self._lift(source), None)
            else:
                total = total + _times(block, self._atom(source), None)
        return total

    def _atom(self, atom: Atom) -> cp.Expression:
        unit = self._typical(lambda probe: probe.rows(atom))
        argument = self.expression(atom.argument.scaled(1 / unit), inner=True)
        if isinstance(atom, Norm) and atom.polyhedral:
            # As up + down, which has the data's rows once; cvxpy's form has them twice.
            up, down = cp.Variable(atom.size), cp.Variable(atom.size)
            self.constraints += [up - down == argument, up >= 0, down >= 0]
            return unit * (up + down)
        return cp.vec(atom.express(argument, unit), order="C")

    def _lift(self, atom: Atom) -> cp.Expression:
        """A variable that bounds the atom, so that what is built on it stays DCP."""
        if atom not in self._lifted:
            unit = self._typical(lambda probe: probe.output(atom))
            bound, value = cp.Variable(atom.size), self._atom(atom) / unit
            self.constraints.append(value <= bound if atom.sign > 0 else bound <= value)
            self._lifted[atom] = unit * bound
        return self._lifted[atom]

    def cone(self, cone: Opaque) -> cp.Constraint:
        unit = self._typical(lambda probe: probe.rows(cone))
        argument = self.expression(cone.argument.scaled(1 / unit), inner=True)
        return cone_constraint(cone, argument, unit)


def cone_constraint(
    cone: Opaque, argument: cp.Expression, unit: float
) -> cp.Constraint:
    """The cone's constraint on an argument that has been divided by `unit`."""
    parts = cone.arguments(argument, cp.reshape)
    return cone.template.copy(
        [p if isinstance(p, cp.Expression) else cp.Constant(p / unit) for p in parts]
    )


def _times(block: Block, source: cp.Expression, units: Array | None) -> cp.Expression:
    if not isinstance(block.matrix, np.ndarray):
        matrix = Linear([block], np.zeros(block.size)).matrix(block.source.size)
    else:
        matrix = scale_rows(np.broadcast_to(block.scale, block.size), block.matrix)
        if block.index is not None:
            source = source[block.index]
            units = None if units is None else units[block.index]
    if units is not None:
        matrix = scale_columns(matrix, units)
    return cp.Constant(matrix) @ source
