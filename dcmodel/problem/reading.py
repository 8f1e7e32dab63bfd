"""From a declaration to the problem that it poses at the Parameters' current values."""

import numpy as np

from dcmodel.errors import ModelError
from dcmodel.graph.atoms import Opaque
from dcmodel.graph.point import atoms_in
from dcmodel.problem.penalty import Penalty
from dcmodel.problem.problem import Constraint, Problem
from dcmodel.problem.region import Region, read_region
from dcmodel.problem.units import natural_units, resolution
from dcmodel.structure.declaration import Declaration, Difference


class Reader:
    """Reads one declaration again and again, and keeps the parts that are unchanged."""

    def __init__(self, declaration: Declaration) -> None:
        self.declaration = declaration
        self._region: tuple[int, Region] | None = None
        self._penalties: dict[Difference, Penalty] = {}
        self._last: Problem | None = None
        self._scaled_for: tuple[object, ...] = ()

    @np.errstate(all="ignore")
    def problem(self, previous: Problem | None = None) -> Problem:
        """The problem now. Along a path, it keeps the units of the `previous` one."""
        declaration = self.declaration
        declaration.read_parameters()
        loss, region = declaration.compile(declaration.loss), self._read_region()
        penalty, gamma = self.penalty(declaration.penalty), declaration.read_gamma()
        constraints = tuple(
            Constraint(self.penalty(function), declaration.read_bound(function))
            for function in declaration.nonconvex
        )
        parts = declaration.layout, loss, penalty, gamma, region, constraints
        scaled_for = loss, region, penalty, *(c.penalty for c in constraints)
        if previous is None and scaled_for == self._scaled_for:
            previous = self._last
        if previous and previous.loss is loss and previous.region is region:
            return Problem(*parts, previous.units, previous.resolution)
        ones = np.ones(declaration.layout.size)
        units = natural_units(loss, Problem(*parts, ones, ones).combined, region)
        self._last = Problem(*parts, units, resolution(loss, len(ones)))
        self._scaled_for = scaled_for
        return self._last

    def _read_region(self) -> Region:
        declaration = self.declaration
        if self._region is None or self._region[0] != declaration.region_version:
            rows, variables = declaration.convex_rows, declaration.layout.variables
            region = read_region(
                rows, variables, declaration.source, declaration.compile
            )
            self._region = declaration.region_version, region
        return self._region[1]

    def penalty(self, function: Difference) -> Penalty:
        compile, known = self.declaration.compile, self._penalties.get(function)
        if known and known.declared is compile(function.expression):
            return known
        for factor in function.assumed_nonneg:
            if np.min(factor.value) < 0:
                raise ModelError(f"The penalty's factor {factor} must not be negative.")
        declared, g, h = map(compile, (function.expression, function.g, function.h))
        for atom in atoms_in(h):
            if isinstance(atom, Opaque):
                raise ModelError(
                    f"The penalty subtracts {atom.template}, but there is no rule for "
                    f"the pieces of {type(atom.template).__name__}. Write it with "
                    "maxima, absolute values, 1-, 2- and max-norms, and smooth atoms."
                )
        size, nonneg = self.declaration.layout.size, function.expression.is_nonneg()
        self._penalties[function] = Penalty(declared, g, h, size, nonneg)
        return self._penalties[function]
