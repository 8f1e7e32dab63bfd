"""One Newton direction: minimise gᵀd + ½dᵀ(H + diag(bend))d within bounds and rows."""

from typing import Any

import daqp
import numpy as np
from scipy.linalg.lapack import dposv, dpotrf
from scipy.sparse.linalg import LinearOperator, cg

from dcmodel.arrays import Array

# The share of h's curvature kept and the ridge added, until the matrix is definite.
_DAMPING = ((1.0, 1e-13), (0.8, 1e-13), (0.5, 1e-13), (0.0, 1e-13), (0.0, 1e-8))


class Unsuited(Exception):
    """The Newton back end cannot finish this subproblem."""


def _damped(H: Array, bend: Array, share: float, ridge: float) -> Array:
    damped = H.copy()
    diagonal = damped.reshape(-1)[:: len(H) + 1]
    diagonal *= 1 + ridge
    diagonal += share * bend
    return damped.T  # symmetric, and now in the order that LAPACK wants


def free_direction(H: Any, bend: Array, gradient: Array) -> tuple[Array, bool]:
    """The unconstrained minimiser, and whether it used all of the curvature."""
    if not isinstance(H, np.ndarray):
        return _conjugate_gradients(*H, bend, gradient)
    for share, ridge in _DAMPING:
        damped = _damped(H, bend, share, ridge)
        _, step, failed = dposv(damped, -gradient, lower=True, overwrite_a=True)
        if not failed:
            return step, share == 1
    raise Unsuited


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
    bounds: tuple[Array, Array],
    rows: tuple[Array, Array, Array],
    x: Array,
) -> tuple[Array, Array] | None:
    """The minimiser subject to A d <= b (= where marked), and the rows' multipliers.

    None if there is no such d.
    """
    if not isinstance(H, np.ndarray) or len(H) > 600:
        raise Unsuited
    A, b, equal = rows
    unit = 1 / np.sqrt(np.diag(H))
    size = max(np.abs(x / unit).max(), np.median(np.abs(gradient * unit))) or 1.0
    H, bend = H * unit * unit[:, None], bend * unit**2
    unit = unit * size
    A = A * unit
    norms = np.abs(A).max(axis=1)
    norms[norms == 0] = 1.0
    A, b = A / norms[:, None], b / norms
    gradient = gradient * unit / size**2
    # Penalising the equalities changes no answer, and adds curvature across them.
    H, gradient = H + A[equal].T @ A[equal], gradient - b[equal] @ A[equal]
    for share, _ in _DAMPING:
        damped = _damped(H, bend, share, 1e-9)
        if not dpotrf(damped, lower=True)[1]:
            break
    upper = np.concatenate([bounds[1] / unit, b]).clip(-1e30, 1e30)
    lower = np.concatenate([bounds[0] / unit, np.where(equal, b, -np.inf)]).clip(
        -1e30, 1e30
    )
    sense = np.zeros(len(upper), np.intc)
    step, _, flag, info = daqp.solve(
        damped.T,
        gradient,
        np.ascontiguousarray(A),
        upper,
        lower,
        sense,
        primal_tol=1e-12,
    )
    if flag == -1:
        return None
    if flag != 1:
        raise Unsuited
    on_lower, on_upper = (
        step <= lower[: len(x)] + 1e-12,
        step >= upper[: len(x)] - 1e-12,
    )
    held = info["lam"][: len(x)]
    step = np.where(on_lower | (held < 0), bounds[0], step * unit)
    step = np.where(on_upper | (held > 0), bounds[1], step)
    return step, info["lam"][len(x) :] * size**2 / norms
