"""From a declaration to the problem that it poses at the Parameters' current values."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.graph.atoms import Opaque
from dcmodel.graph.fusion import fuse
from dcmodel.graph.joining import stack
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import atoms_in
from dcmodel.problem.centring import flat_columns, read_elsewhere, shear, sheared
from dcmodel.problem.penalty import Penalty
from dcmodel.problem.problem import Constraint, Problem
from dcmodel.problem.region import Region, read_region
from dcmodel.problem.units import natural_units, resolution, sphere_units
from dcmodel.structure.declaration import Declaration
from dcmodel.structure.differences import Difference
from dcmodel.structure.layout import Layout


class Reader:
    """Reads one declaration again and again, and keeps the parts that are unchanged."""

    def __init__(self, declaration: Declaration) -> None:
        self.declaration = declaration
        self._region: tuple[int, Region] | None = None
        self._penalties: dict[Difference, tuple[list[Linear], Penalty]] = {}
        self._last: Problem | None = None
        self._scaled_for: tuple[object, ...] = ()
        self._flat: tuple[Linear, list[tuple[Linear, int]]] | None = None
        self._free: Array | None = None

    @np.errstate(all="ignore")
    def problem(self, previous: Problem | None = None) -> Problem:
        """The problem now. Along a path, it keeps the units of the `previous` one."""
        declaration = self.declaration
        declaration.read_parameters()
        loss, region = declaration.compile(declaration.loss), self._read_region()
        penalty, gamma = self._penalty([declaration.penalty]), declaration.read_gamma()
        constraints = tuple(map(self._constraint, declaration.nonconvex))
        if constraints and not (
            gamma and (penalty.declared.blocks or penalty.constant)
        ):
            penalty, gamma = self._zero, 0.0
        others = [penalty, *(c.penalty for c in constraints)]
        layout, loss = self._centred(loss, region, others)
        parts = layout, loss, penalty, gamma, region, constraints
        scaled_for = loss, region, penalty, *(c.penalty for c in constraints)
        if previous is None and scaled_for == self._scaled_for:
            previous = self._last
        if previous and previous.loss is loss and previous.region is region:
            return Problem(*parts, previous.units, previous.resolution)
        ones = np.ones(declaration.layout.size)
        # The other DC constraints tell of the scale as W's curved rows do.
        rows = [c.penalty.g - c.penalty.h for c in constraints if not c.favours_zeros]
        limits = (
            replace(region, curved=stack([region.curved, *rows])) if rows else region
        )
        combined = Problem(*parts, ones, ones).combined
        declared = stack(
            [c.penalty.declared for c in constraints if not c.favours_zeros]
        )
        units = natural_units(loss, combined, limits, declared)
        for constraint in constraints:
            equal = np.flatnonzero(constraint.opposite > np.arange(constraint.size))
            fixed = sphere_units(constraint.penalty.declared.take(equal), len(ones))
            units = np.where(
                fixed < np.inf, np.maximum(fixed, np.abs(region.clip(0 * ones))), units
            )
        if not declaration.is_balanced:
            declaration.balance(units)
            return self.problem()
        self._last = Problem(*parts, units, resolution(loss, len(ones)))
        self._scaled_for = scaled_for
        return self._last

    def _centred(
        self, loss: Linear, region: Region, others: list[Penalty]
    ) -> tuple[Layout, Linear]:
        """The coordinates to solve in, and the loss in them."""
        layout = self.declaration.layout
        if self._flat is None or self._flat[0] is not loss:
            self._flat, self._free = (loss, flat_columns(loss)), None
        if not self._flat[1]:
            return layout, loss
        functions = (f for p in others for f in (p.declared, p.g, p.h))
        free = ~read_elsewhere(region, functions)
        if self._free is None or (free != self._free).any():
            self._free, self._sheared = free, (layout, loss)
            if (N := shear(self._flat[1], free)) is not None:
                self._sheared = Layout(layout.variables, N), sheared(loss, N)
        return self._sheared

    def _read_region(self) -> Region:
        declaration = self.declaration
        if self._region is None or self._region[0] != declaration.region_version:
            rows, variables = declaration.convex_rows, declaration.layout.variables
            region = read_region(
                rows, variables, declaration.source, declaration.compile
            )
            self._region = declaration.region_version, region
        return self._region[1]

    @cached_property
    def _zero(self) -> Penalty:
        zero = Linear.zero()
        return Penalty(zero, zero, zero, self.declaration.layout.size)

    def _constraint(self, group: list[Difference]) -> Constraint:
        opposite, start = np.arange(sum(f.expression.size for f in group)), 0
        for function in group:
            if function.sign < 0:  # it follows its twin
                size = function.expression.size
                opposite[start - size : start + size] += np.repeat([size, -size], size)
            start += function.expression.size
        beta = self.declaration.read_bound(group[0])
        return Constraint(self._penalty(group), beta, opposite)

    def _penalty(self, group: list[Difference]) -> Penalty:
        """One function, with the rows of all these."""
        compile, known = self.declaration.compile, self._penalties.get(group[0])
        parts = [compile(function.expression) for function in group]
        if known and known[0] == parts:
            return known[1]
        for factor in (factor for f in group for factor in f.assumed_nonneg):
            if np.min(factor.value) < 0:
                raise ModelError(f"The penalty's factor {factor} must not be negative.")

        g = _joined([compile(function.g) for function in group])
        h = _joined([compile(function.h) for function in group])
        for atom in atoms_in(h):
            if isinstance(atom, Opaque):
                raise ModelError(
                    f"The model subtracts {atom.template}, but there is no rule for "
                    f"the pieces of {type(atom.template).__name__}. Write it with "
                    "maxima, absolute values, norms and smooth atoms."
                )
        nonneg = g.size == 1 and group[0].expression.is_nonneg()
        penalty = Penalty(_joined(parts), g, h, self.declaration.layout.size, nonneg)
        self._penalties[group[0]] = parts, penalty
        return penalty


def _joined(rows: list[Linear]) -> Linear:
    return rows[0] if len(rows) == 1 else fuse(stack(rows))
