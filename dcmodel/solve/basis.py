"""A HiGHS model of a linear program's dual, with a row for each entry of x held.

Successive subproblems differ only in costs and bounds, so the simplex method keeps its
basis from one to the next. It ends on an exact vertex.
"""

from typing import Any, NamedTuple

import highspy
import numpy as np

from dcmodel.arrays import (
    Array,
    Matrix,
    by_rows,
    nonzeros,
    row_maxima,
    scale_columns,
    scale_rows,
)
from dcmodel.solve.backend import Failure
from dcmodel.solve.dual import Dual

_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "presolve": "off",
    "simplex_scale_strategy": 0,  # the model is in units already
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
}
_PIVOTS = 30  # for each row; a run that needs more is probably cycling
FAR = 1e3  # in units: HiGHS may fail if most costs are larger


class Kinks(NamedTuple):
    """Σ max(below * (z - at), above * (z - at)) over a row of each, for an entry z."""

    at: Array
    below: Array
    above: Array


class Vertex(NamedTuple):
    z: Array  # the entries held
    shares: Array  # of their slopes that each of their kinks takes
    slopes: Array  # of the Lagrangian, for all entries


class Basis:
    """In z = (x - origin) / units, and with the objective divided by `size`.

    An entry is the price of its row, which has `width` columns for its own kinks.
    """

    def __init__(
        self, dual: Dual, units: Array, size: float, origin: Array, width: int
    ) -> None:
        self.highs: Any = highspy.Highs()  # its type stubs lack changeRowsBounds
        for name, value in _OPTIONS.items():
            self.highs.setOptionValue(name, value)
        self.dual, self.width, self.origin = dual, width, origin
        self.worth = units / size  # from a slope in x to one in z
        self.scale = np.append(1.0, size / dual.sizes[1:])  # of each multiplier
        moved = nonzeros(origin)
        offsets = dual.offsets + origin[moved] @ dual.slope_rows(moved)
        cost = np.append(0.0, -offsets[1:] / dual.sizes[1:])
        halvings = np.log2(max(np.median(np.abs(cost)) / FAR, 1.0))
        self.highs.setOptionValue("user_objective_scale", -int(halvings))
        bounds = dual.lower / self.scale, dual.upper / self.scale
        self.highs.addCols(
            len(cost), cost, *bounds, 0, np.zeros(len(cost), int), [], []
        )
        for matrix, is_equality in dual.couplings:
            matrix = scale_columns(matrix, self.scale)
            matrix = scale_rows(1 / row_maxima(matrix), matrix)
            self._add_rows(matrix, 0.0 if is_equality else -np.inf)
        self._is_idle = dual.is_optional.copy()  # and in no held entry's row
        self._first, self.held = self.highs.getNumRow(), np.zeros(0, int)

    def _add_rows(self, matrix: Matrix, floor: float = 0.0) -> None:
        A, zeros = by_rows(matrix), np.zeros(matrix.shape[0])
        status = self.highs.addRows(
            len(zeros), zeros + floor, zeros, A.nnz, A.indptr[:-1], A.indices, A.data
        )
        if status == highspy.HighsStatus.kError:
            raise Failure("HiGHS refuses its coefficients")

    def hold(self, entries: Array) -> Array:
        fresh = np.setdiff1d(entries, self.held)
        if count := self.width * len(fresh):
            rows = scale_columns(self.dual.slope_rows(fresh), self.scale)
            self._is_idle &= abs(rows).sum(axis=0) == 0
            starts, zeros = np.arange(count), np.zeros(count)
            own = self.highs.getNumRow() + starts // self.width
            self._add_rows(scale_rows(self.worth[fresh], rows))
            self.highs.addCols(
                count, zeros, zeros, zeros, count, starts, own, zeros + 1
            )
            self.held = np.concatenate([self.held, fresh])
        return self.held

    def release(self, places: Array) -> None:
        """Drop the entries at these places of `held`, given in ascending order."""
        self.highs.deleteRows(len(places), self._first + places)
        own = self.dual.count + self.width * places[:, None] + np.arange(self.width)
        self.highs.deleteCols(own.size, own.ravel())
        self.held = np.delete(self.held, places)

    def run(
        self, least: Array, most: Array, kinks: Kinks, seconds: float
    ) -> Vertex | None:
        """Solve, given the range of slopes in which each held entry rests at 0.

        None if those entries cannot meet the rows of W.
        """
        highs, count = self.highs, kinks.at.size
        columns = self.dual.count + np.arange(count)
        rows = self._first + np.arange(len(least))
        highs.changeRowsBounds(len(rows), rows, least, most)
        highs.changeColsCost(count, columns, kinks.at.ravel())
        highs.changeColsBounds(count, columns, kinks.below.ravel(), kinks.above.ravel())
        highs.setOptionValue("time_limit", highs.getRunTime() + seconds)
        pivots = self.dual.count + _PIVOTS * (50 + highs.getNumRow())
        highs.setOptionValue("simplex_iteration_limit", pivots)
        highs.run()
        if (status := highs.getModelStatus()) == highspy.HighsModelStatus.kUnbounded:
            return None
        if status != highspy.HighsModelStatus.kOptimal:
            raise Failure(f"HiGHS reports '{highs.modelStatusToString(status)}'")
        solution = highs.getSolution()
        d, shares = np.split(np.array(solution.col_value), [self.dual.count])
        d[self._is_idle] = 0.0  # at a vertex, they would name columns for nothing
        slopes = self.dual.slopes(d * self.scale) * self.worth
        z = np.array(solution.row_dual[self._first :])
        return Vertex(z, shares.reshape(-1, self.width), slopes)
