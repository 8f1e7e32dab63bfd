"""What a slope is judged against: the size of the terms that add up to it.

So the verdict does not change with the units of the objective, a column or a row.
"""

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix
from dcmodel.graph.point import Evaluation
from dcmodel.problem.problem import Problem

# g and h may cancel, so their terms count only as far as they cause rounding error.
_CANCELLED = 1e-7
_CARRIED = 1e-3  # no scale is below this share of what the active rows carry to it


def gradient_scales(problem: Problem, point: Evaluation, rows: Matrix) -> Array:
    """A positive scale for each entry. `rows` holds the active rows' |slopes|."""
    penalty, one = problem.combined, np.ones(1)
    scale = point.sensitivity(problem.loss, one) * problem.resolution
    if problem.gamma:
        if (lossless := scale == 0).any():
            own = point.sensitivity(penalty.declared, one)
            scale[lossless] = problem.gamma * own[lossless]
        scale += cancelled_terms(problem, point)
    scale = np.where(np.isfinite(scale), scale, 0.0)
    if rows.nnz and scale.any():
        # An entry with little effect of its own matters through the rows that hold it.
        prices = _typical_prices(rows, scale * (point.x != 0))
        prices = np.where(prices > 0, prices, _typical_prices(rows, scale))
        carried = prices @ rows
        scale = np.where(scale > 0, np.maximum(scale, _CARRIED * carried), carried)
    worth = (scale * problem.units)[scale > 0]
    least = worth.min() if len(worth) else 1.0
    return np.where(scale > 0, scale, least / problem.units)


def cancelled_terms(problem: Problem, point: Evaluation) -> Array:
    """The penalty's share of the scales."""
    terms, rest = problem.combined.separable.xi, problem.combined.g_rest
    if rest.blocks and problem.gamma:
        terms = terms + point.sensitivity(rest, np.ones(1))
    return _CANCELLED * problem.gamma * terms


def _typical_prices(rows: Matrix, scale: Array) -> Array:
    """For each row, the geometric mean of the positive ratios scale / coefficient."""
    row, column, size = sp.find(rows)
    known = scale[column] > 0
    count = np.bincount(row, known, rows.shape[0])
    logs = np.bincount(row[known], np.log(scale[column] / size)[known], rows.shape[0])
    return np.where(count > 0, np.exp(logs / count), 0.0)
