"""What a slope is judged against: the size of the terms that add up to it.

So the verdict does not change with the units of the objective, a column or a row.
"""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, nonzeros
from dcmodel.graph.atoms import Opaque
from dcmodel.graph.joining import stack
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.pieces.active import ActivePieces
from dcmodel.pieces.tangent import Tangent
from dcmodel.tolerances import CANCELLED, CARRIED, FADED, MARGINAL, NOISE, TIE


class Scales:
    """A positive scale for each entry of the gradient, at the pieces' point."""

    def __init__(self, pieces: ActivePieces) -> None:
        self.pieces, self.problem, self.point = pieces, pieces.problem, pieces.point

    def residual(self, descent: Array, of_loss: Array) -> float:
        """The largest ratio of a rate of descent to its scale, or a bound on it.

        The loss's gradient is no larger than its terms, and often large enough.
        """
        ratio = np.abs(descent / of_loss) / self.problem.resolution
        is_small = (ratio <= NOISE) & np.isfinite(of_loss)
        return max(
            self._residual(np.where(is_small, 0.0, descent)),
            float(ratio[is_small].max(initial=0.0)),
        )

    def _residual(self, descent: Array) -> float:
        if not len(falling := nonzeros(descent)):
            return 0.0
        # The floor and the rows can only raise the scales, and need every column.
        problem, rate = self.problem, np.abs(descent[falling])
        least = Evaluation(self.point.x).sensitivity(problem.loss, np.ones(1), falling)
        if (
            residual := (rate / (least * problem.resolution)[falling]).max()
        ) <= MARGINAL and np.isfinite(least).all():
            return float(residual)
        own = self.of_objective(falling)[falling]
        residual = (rate / own).max()
        if not (residual <= MARGINAL or (own.all() and not self._rows.nnz)):
            residual = (rate / self.all[falling]).max()
        return np.inf if np.isnan(residual) else float(residual)

    @cached_property
    def all(self) -> Array:
        problem, rows, scale = self.problem, self._rows, self.of_objective(None)
        if problem.gamma and (lossless := scale == 0).any():
            own = self.point.sensitivity(problem.penalty.declared, np.ones(1))
            scale[lossless] = problem.gamma * own[lossless]
        scale = np.where(np.isfinite(scale), scale, 0.0)
        if rows.nnz and scale.any():
            # An entry with little effect of its own matters through its rows.
            prices = _typical_prices(rows, scale * (self.point.x != 0))
            prices = np.where(prices > 0, prices, _typical_prices(rows, scale))
            carried = prices @ rows
            scale = np.where(scale > 0, np.maximum(scale, CARRIED * carried), carried)
        worth = (scale * problem.units)[scale > 0]
        least = worth.min() if len(worth) else 1.0
        return np.where(scale > 0, scale, least / problem.units)

    def of_objective(self, wanted: Array | None) -> Array:
        """Right for the wanted entries, and 0 where the loss does not reach."""
        problem, point, one = self.problem, self.point, np.ones(1)
        scale = point.sensitivity(problem.loss, one, wanted) * problem.resolution
        if problem.gamma:
            terms = problem.penalty.separable.xi
            if problem.penalty.g_rest.blocks:
                terms = terms + point.sensitivity(problem.penalty.g_rest, one)
            # Where a loss fades away, this share alone would hide all of its slope.
            scale += np.minimum(CANCELLED * problem.gamma * terms, scale / FADED)
        return np.where(np.isfinite(scale), scale, 0.0)

    @cached_property
    def _rows(self) -> Matrix:
        """The sizes of the binding rows' slopes."""
        region, pieces = self.problem.region, self.pieces
        rows = abs(sp.csr_array(region.A[pieces.linear_rows]))
        functions = [region.curved.take(pieces.curved_rows)]
        for constraint, binds in zip(
            self.problem.constraints, pieces.binding, strict=True
        ):
            penalty = constraint.penalty
            functions += [
                f.take(nonzeros(binds)) for f in (penalty.g_rest, penalty.h_rest)
            ]
        curved = stack(functions)
        if not curved.size or any(isinstance(a, Opaque) for a in atoms_in(curved)):
            return rows
        t = Tangent(curved, self.point, TIE, sp.eye_array(curved.size, format="csr"))
        slopes = sp.csr_array(abs(t.gradient)) + abs(t.weights[:, t.owner]) @ abs(
            t.rows
        )
        return sp.vstack([rows, slopes], format="csr")


def _typical_prices(rows: Matrix, scale: Array) -> Array:
    """For each row, the geometric mean of the positive ratios scale / coefficient."""
    row, column, size = sp.find(rows)
    known = scale[column] > 0
    count = np.bincount(row, known, rows.shape[0])
    logs = np.bincount(row[known], np.log(scale[column] / size)[known], rows.shape[0])
    return np.where(count > 0, np.exp(logs / count), 0.0)
