"""Saddle-point systems that may be singular."""

from collections.abc import Callable

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from dcmodel.arrays import Array, Matrix, dense


def kkt_solver(H: Matrix, C: Matrix) -> Callable[[Array, Array], tuple[Array, Array]]:
    """A solver for [H Cᵀ; C 0], which may be singular: regularise, then refine."""
    rows, count = C.shape
    if rows > 2 * count > 0 and np.isfinite(C.sum()):  # so most rows repeat others
        basis, triangle = la.qr(dense(C), mode="economic")
        solve_reduced = kkt_solver(H, triangle)

        def solve_tall(top: Array, bottom: Array) -> tuple[Array, Array]:
            step, multipliers = solve_reduced(top, bottom @ basis)
            return step, basis @ multipliers

        return solve_tall
    shift = np.r_[np.full(count, 1e-9), np.full(rows, -1e-11)]
    stored = H.size + 2 * C.size  # a sparse array's size counts its nonzeros
    if count + rows < 200 or 8 * stored > (count + rows) ** 2:
        K = np.zeros((count + rows, count + rows))
        K[:count, :count], K[count:, :count] = dense(H), dense(C)
        K[:count, count:] = K[count:, :count].T
        lu, pivots, _ = la.lapack.dgetrf(K + np.diag(shift))

        def inverse(b: Array) -> Array:
            return la.lapack.dgetrs(lu, pivots, b)[0]
    else:
        C = sp.csr_array(C)
        K = sp.block_array([[sp.csr_array(H), C.T], [C, None]], format="csc")
        try:
            inverse = splu(K + sp.diags_array(shift, format="csc")).solve
        except RuntimeError:  # exactly singular, or not finite
            return lambda top, bottom: (np.nan * top, np.nan * bottom)

    def solve(top: Array, bottom: Array) -> tuple[Array, Array]:
        b, v = np.r_[top, bottom], np.zeros(count + rows)
        for _ in range(3):
            v += inverse(b - K @ v)
        return v[:count], v[count:]

    return solve
