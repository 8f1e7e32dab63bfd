"""Where each variable's entries lie in the flat vector x."""

from collections.abc import Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array, Matrix, finite_array
from dcmodel.errors import ModelError


class Layout:
    """The variables, each flattened in C order, end to end.

    With a `shear` N, they are at x + Nx instead: see `problem.centring`. N² is 0.
    """

    shear: Matrix = None

    def __init__(self, variables: Sequence[cp.Variable], shear: Matrix = None) -> None:
        self.variables, self.shear = tuple(variables), shear
        ends = np.cumsum([v.size for v in variables]).tolist()
        self.slices = [
            slice(e - v.size, e) for v, e in zip(variables, ends, strict=True)
        ]
        self.size: int = ends[-1]

    def slice_of(self, variable: cp.Variable) -> slice:
        # A copy made by pickling is another object with the same id and name.
        for same in (lambda v: v is variable, lambda v: _key(v) == _key(variable)):
            for known, entries in zip(self.variables, self.slices, strict=True):
                if same(known):
                    return entries
        raise KeyError(f"{variable} is not a variable of this model.")

    def part(self, x: Array, variable: cp.Variable) -> Array:
        """One variable's share of x, or of each row of x. It may be a view."""
        entries = x[..., self.slice_of(variable)]
        return entries.reshape(x.shape[:-1] + variable.shape)

    def values(self, x: Array) -> Array:
        """The variables' entries at x, or at each row of x."""
        return x if self.shear is None else x + x @ self.shear.T

    def coordinates(self, values: Array) -> Array:
        """The x at which the variables have these entries."""
        return values if self.shear is None else values - self.shear @ values

    def unflatten(self, x: Array) -> Any:
        """A point as users give it: an array, or a dict for several variables."""
        x = self.values(x)
        if len(self.variables) == 1:
            return self.part(x, self.variables[0]).copy()
        pairs = zip(self.variables, self.slices, strict=True)
        return {v: x[entries].reshape(v.shape).copy() for v, entries in pairs}

    def flatten(self, point: Any) -> Array:
        if isinstance(getattr(point, "layout", None), Layout):
            if point.layout is self:  # The way through a shear would round it.
                return point._x
            point = {v: point[v] for v in point.layout.variables}
        if not isinstance(point, Mapping):
            if len(self.variables) > 1:
                raise ModelError(
                    "This model has several variables, so a point is a dict "
                    f"{{variable: value}} for {', '.join(map(str, self.variables))}."
                )
            point = {self.variables[0]: point}
        x = np.full(self.size, np.nan)
        for variable, given in point.items():
            try:
                entries = self.slice_of(variable)
            except KeyError as error:
                raise ModelError(error.args[0]) from None
            value = finite_array(given, f"The value of {variable}")
            if value.shape != variable.shape and not value.size == variable.size == 1:
                raise ModelError(
                    f"The value of {variable} has shape {value.shape}, "
                    f"but the variable has shape {variable.shape}."
                )
            x[entries] = value.ravel()
        for variable, entries in zip(self.variables, self.slices, strict=True):
            if np.isnan(x[entries.start]):
                raise ModelError(f"The point has no value for {variable}.")
        return self.coordinates(x)


def _key(variable: Any) -> tuple[Any, ...] | None:
    if isinstance(variable, cp.Variable):
        return variable.id, variable.name(), variable.shape
    return None
