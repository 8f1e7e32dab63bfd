"""The parts of a cone program that a few of its columns can affect.

Each group's norm, or each difference, brings auxiliary columns and rows of its own.
While its entries rest they are a constant, yet a solver would work on them.
"""

from typing import Any

import clarabel
import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from dcmodel.arrays import Array, Matrix, selector

_ROW_BY_ROW = clarabel.ZeroConeT, clarabel.NonnegativeConeT


class Parts:
    """Auxiliary columns and rows are in one part if a chain of entries links them.

    The cones must not be semidefinite, whose `dim` is not their count of rows.
    """

    def __init__(self, A: Matrix, P: Matrix, cones: list[Any], is_own: Array) -> None:
        self.A, self.P, self.cones, self.is_own = A, P, cones, is_own
        sizes = [getattr(cone, "dim", 3) for cone in cones]
        self._cone = np.arange(len(cones)).repeat(sizes)  # of each row
        is_loose = np.array([isinstance(cone, _ROW_BY_ROW) for cone in cones], bool)
        # Rows that must stay together share a number.
        rows = np.arange(len(self._cone))
        unit = np.where(is_loose[self._cone], len(cones) + rows, self._cone)
        auxiliary = sp.diags_array(1.0 * ~is_own)
        links = selector(unit, len(cones) + len(rows)).T @ abs(A) @ auxiliary
        graph = sp.vstack([auxiliary @ abs(P) @ auxiliary, links], format="csr")
        graph.resize((graph.shape[0],) * 2)
        graph.eliminate_zeros()
        _, labels = connected_components(graph, directed=False)
        self._of_column, of_unit = np.split(labels, [len(is_own)])
        self._of_row = of_unit[unit]

    def reached(self, columns: Array) -> tuple[Array, Array, list[Any]]:
        """The columns, the rows and the cones that matter while only these move."""
        parts = np.r_[
            self._of_column[columns],
            self._of_column[self.P[:, columns].indices],
            self._of_row[self.A[:, columns].indices],
        ]
        rows = np.isin(self._of_row, parts)
        counts = np.bincount(self._cone[rows], minlength=len(self.cones))
        cones = [
            type(cone)(int(count)) if isinstance(cone, _ROW_BY_ROW) else cone
            for cone, count in zip(self.cones, counts, strict=True)
            if count
        ]
        return columns | (np.isin(self._of_column, parts) & ~self.is_own), rows, cones
