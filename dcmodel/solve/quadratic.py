"""One Newton direction: minimise gᵀd + ½dᵀ(H + diag(bend))d within bounds and rows."""

from typing import Any, NamedTuple

import daqp
import numpy as np
from scipy.linalg.lapack import dposv, dpotrf
from scipy.sparse.linalg import LinearOperator, cg

from dcmodel.arrays import Array, row_maxima
from dcmodel.solve.backend import Failure

# The share of h's curvature kept and the ridge added, until the matrix is definite.
_DAMPING = ((1.0, 1e-13), (0.8, 1e-13), (0.5, 1e-13), (0.0, 1e-13), (0.0, 1e-8))


class Rows(NamedTuple):
    """A d <= b, with = where `equal`."""

    A: Array
    b: Array
    equal: Array
    binding: Array  # which are expected to hold with equality


def damped(H: Array, bend: Array, share: float, ridge: float) -> Array:
    matrix = H.copy()
    diagonal = matrix.reshape(-1)[:: len(H) + 1]
    diagonal *= 1 + ridge
    diagonal += share * bend
    return matrix.T  # symmetric, and now in the order that LAPACK wants


def free_direction(H: Any, bend: Array, gradient: Array) -> tuple[Array, bool]:
    """The unconstrained minimiser, and whether it used all of the curvature."""
    if not isinstance(H, np.ndarray):
        return _conjugate_gradients(H[0], H[1], bend, gradient)
    for share, ridge in _DAMPING:
        matrix = damped(H, bend, share, ridge)
        _, step, failed = dposv(matrix, -gradient, lower=True, overwrite_a=True)
        if not failed:
            return step, share == 1
    raise Failure


def _conjugate_gradients(
    product: Any, diagonal: Array, bend: Array, gradient: Array
) -> tuple[Array, bool]:
    shape, root = (len(bend),) * 2, np.sqrt(diagonal)
    for share in (1.0, 0.0):
        shift = share * bend + 1e-13 * diagonal

        def scaled(v: Array, shift: Array = shift) -> Array:
            return (product(v / root) + shift * v / root) / root

        operator = LinearOperator(shape, scaled, dtype=float)
        step, unfinished = cg(operator, -gradient / root, rtol=1e-8, maxiter=100)
        if not share or (not unfinished and step @ (gradient / root) < 0):
            break
    return step / root, share == 1


def constrained_direction(
    H: Any,
    bend: Array,
    gradient: Array,
    x: Array,
    bounds: tuple[Array, Array],
    rows: Rows,
) -> tuple[Array, Array, bool] | None:
    """The minimiser x + d, the rows' prices, and whether it used all of the curvature.

    None if no d satisfies the bounds and the rows.
    """
    if not isinstance(H, np.ndarray) or len(H) > 600:
        raise Failure
    A, b, equal, binding = rows
    unit = H.diagonal() ** -0.5
    size = max(np.abs(x / unit).max(), np.abs(gradient * unit).min()) or 1.0
    H, bend = H * unit * unit[:, None], bend * unit**2
    unit = unit * size
    A, gradient = A * unit, gradient * unit / size**2
    norms = row_maxima(A)
    A, b = A / norms[:, None], b / norms
    # Curvature across rows that stay binding changes no answer, and aids definiteness.
    across = 30 * A[binding].T
    H, gradient = H + across @ A[binding], gradient - across @ b[binding]
    for share, _ in _DAMPING:
        matrix = damped(H, bend, share, 0.0)
        factor, failed = dpotrf(matrix, lower=True)
        if not failed and factor.diagonal().min() > 1e-4:
            break
    else:
        matrix = damped(H, bend, 0.0, 1e-9)
    lower = np.concatenate([(bounds[0] - x) / unit, np.where(equal, b, -np.inf)])
    upper = np.concatenate([(bounds[1] - x) / unit, b])
    lower, upper = np.maximum(lower, -1e30), np.minimum(upper, 1e30)
    sense, A = np.zeros(len(upper), np.intc), np.ascontiguousarray(A)
    step, _, flag, info = daqp.solve(
        matrix.T, gradient, A, upper, lower, sense, primal_tol=1e-12
    )
    if flag == -1:
        return None
    if flag != 1:
        raise Failure
    count, prices = len(x), info["lam"]
    y = np.where(
        (step <= lower[:count] + 1e-12) | (prices[:count] < 0),
        bounds[0],
        x + step * unit,
    )
    y = np.where((step >= upper[:count] - 1e-12) | (prices[:count] > 0), bounds[1], y)
    return y, prices[count:] * size**2 / norms, share == 1
