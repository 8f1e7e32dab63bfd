"""Reading and checking what users give for Q, C and the level of sparsity."""

from typing import Any

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from scipy.linalg.lapack import dpocon, dpotrf

from dcmodel.arrays import Array, Matrix, finite_array, semidefinite_root
from dcmodel.eigen.metric import FullMetric, Metric
from dcmodel.eigen.pencil import Pencil
from dcmodel.errors import ModelError
from dcmodel.tolerances import DISTINCT, NOISE, SINGLE_PRECISION


def read_pencil(Q: Any, C: Any, factor: Any) -> Pencil:
    if (Q is None) == (factor is None):
        raise ModelError("Give exactly one of Q and factor, where Q = factorᵀ factor.")
    if Q is None:
        F = _read_factor(factor)
        return Pencil(F, _read_metric(C, F.shape[1]))
    Q = _symmetric(finite_array(Q, "Q"), "Q")
    metric = _read_metric(C, len(Q))
    return Pencil(np.asfortranarray(_factorised(Q, metric.diagonal)), metric, Q)


def read_levels(name: str, value: Any) -> Array:
    """Values of lam, tau or k, in an array of any shape."""
    levels = finite_array(value, name)
    if name == "k" and ((levels < 0) | (levels % 1 != 0)).any():
        raise ModelError(f"k must be a whole number >= 0, not {value}.")
    if (levels < 0).any():
        raise ModelError(f"{name} must be >= 0, not {value}.")
    return levels


def read_level(name: str, value: Any) -> float:
    level = read_levels(name, value)
    if level.ndim:
        raise ModelError(
            f"{name} must be one number. To solve at several, use sparse_eigen_path."
        )
    return float(level)


def _read_factor(factor: Any) -> Matrix:
    if sp.issparse(factor) and factor.ndim == 2 and np.prod(factor.shape) > 1e5:
        F = sp.csc_array(factor, copy=True)
        F.data = finite_array(F.data, "factor")
        return F
    F = np.atleast_2d(finite_array(factor, "factor"))
    if F.ndim != 2 or not F.size:
        raise ModelError(
            f"factor must have a column for each entry of v, but has shape {F.shape}."
        )
    return np.asfortranarray(np.linalg.qr(F, mode="r") if len(F) > F.shape[1] else F)


def _symmetric(matrix: Array, name: str) -> Array:
    matrix = matrix.reshape(1, 1) if matrix.size == 1 else matrix
    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1]:
        hint = " To give F, where Q = FᵀF, use factor=F." * (name == "Q")
        raise ModelError(f"{name} must be square, but has shape {matrix.shape}.{hint}")
    if la.issymmetric(matrix):
        return matrix
    if np.abs(matrix - matrix.T).max() > SINGLE_PRECISION * np.abs(matrix).max():
        raise ModelError(f"{name} is not symmetric. Use ({name} + {name}.T) / 2.")
    return (matrix + matrix.T) / 2


def _factorised(Q: Array, c: Array) -> Array:
    """F with FᵀF = Q and as few rows as Q's rank, which makes each step that cheap."""
    floor = DISTINCT * c * np.abs(Q.diagonal() / c).max()
    if (F := semidefinite_root(Q, SINGLE_PRECISION, floor)) is None:
        least = la.eigvalsh(Q, subset_by_index=(0, 0))[0]
        raise ModelError(
            f"Q is not positive semidefinite: it has the eigenvalue {least:.3g}. "
            "Add a ridge, Q + r * np.eye(p), with r at least that large in size."
        )
    return F


def _read_metric(C: Any, size: int) -> Metric:
    if C is None:
        return Metric(np.ones(size))
    if sp.issparse(C) and C.shape == (size, size):
        diagonal = C.diagonal()
        C = diagonal if C.count_nonzero() == np.count_nonzero(diagonal) else C
    C = np.atleast_1d(finite_array(C, "C"))
    if C.shape not in ((size,), (size, size)):
        raise ModelError(
            f"C must have shape ({size}, {size}), or ({size},) for its diagonal, "
            f"to match Q; but it has shape {C.shape}."
        )
    diagonal = C if C.ndim == 1 else C.diagonal()
    if (diagonal > 0).all():
        if np.count_nonzero(C) == size:
            return Metric(diagonal)
        C = _symmetric(C, "C")
        scaled = C / np.sqrt(diagonal) / np.sqrt(diagonal)[:, None]
        R, failed = dpotrf(scaled)
        if not failed and dpocon(R, la.norm(scaled, 1))[0] > NOISE:
            return FullMetric(C)
    raise ModelError(
        "C is not positive definite, as no covariance of fewer samples than variables "
        "is. Add a ridge, C + r * np.eye(p), or use C's diagonal alone."
    )
