"""Functions of a matrix's eigenvalues or singular values. Each row is one matrix."""

from dataclasses import dataclass
from math import isqrt
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np
from scipy.sparse.linalg import LinearOperator

from dcmodel.arrays import Array, Matrix, dense
from dcmodel.graph.atoms import ROUNDING, Atom
from dcmodel.terms.functions import Entropy, Function, Log, Power

# Between eigenvalues this close, relative to their size, a difference quotient has
# lost half its digits, and the derivative takes its place.
_CLOSE = 1e-8


def symmetric_part(matrices: Any) -> Any:
    return (matrices + (matrices.mT if matrices.ndim > 2 else matrices.T)) / 2


@dataclass(eq=False)
class Spectral(Atom):
    """Σ fᵢ(λᵢ), for the ascending eigenvalues λ of each row's symmetric part."""

    def terms(self, eigenvalues: Array) -> tuple[Array, Array, Array]:
        """fᵢ(λᵢ), and its first and second derivatives."""
        raise NotImplementedError

    def of_matrix(self, matrix: cp.Expression, unit: float) -> cp.Expression:
        """The value at unit * matrix."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, int]:
        return isqrt(self.width), isqrt(self.width)

    def _symmetric(self, u: Array) -> Array:
        return symmetric_part(u.reshape(-1, *self.shape))

    def _pulled(self, matrices: Array) -> Array:
        """The adjoint of `_symmetric`, on symmetric matrices."""
        return matrices.reshape(len(matrices), self.width)

    def _eigenvalues(self, u: Array) -> Array:
        # LAPACK raises an error on NaN, which a trial point may hold.
        finite = np.isfinite(u).all(axis=1, keepdims=True)
        found = np.linalg.eigvalsh(self._symmetric(np.where(finite, u, 0.0)))
        return np.where(finite, found, np.nan)

    def value(self, u: Array) -> Array:
        return self.terms(self._eigenvalues(u))[0].sum(axis=1)

    def gradient(self, u: Array) -> Array:
        eigenvalues, Q = np.linalg.eigh(self._symmetric(u))
        return self._pulled(Q * self.terms(eigenvalues)[1][:, None] @ Q.mT)

    def hessian(self, u: Array, weight: Array) -> Matrix:
        """An operator: the matrix of a 100 x 100 argument would take 800 MB.

        In the eigenbasis it is diagonal, with the difference quotients of the slopes.
        """
        eigenvalues, Q = np.linalg.eigh(self._symmetric(u))
        _, slope, curvature = self.terms(eigenvalues)
        gap, rise = (v[:, :, None] - v[:, None, :] for v in (eigenvalues, slope))
        apart = np.abs(gap) > _CLOSE * np.abs(eigenvalues[:, None])
        quotient = np.where(apart, rise / gap, curvature[:, None])
        quotient *= weight[:, None, None]

        def times(columns: Matrix) -> Array:
            moves = self._symmetric(dense(columns).T.reshape(-1, self.width))
            moves = Q.mT @ moves.reshape(-1, *Q.shape) @ Q
            changes = (Q @ (quotient * moves) @ Q.mT).reshape(-1, *Q.shape[1:])
            return self._pulled(changes).reshape(-1, u.size).T

        return LinearOperator((u.size, u.size), times, matmat=times, dtype=float)

    def sensitivity(self, u: Array, magnitude: Array) -> Array:
        # An entry of the gradient is a sum over the eigenvectors, which may cancel.
        eigenvalues, Q = np.linalg.eigh(self._symmetric(u))
        _, slope, curvature = self.terms(eigenvalues)
        slope = np.abs(slope) + ROUNDING * np.abs(curvature * eigenvalues)
        diagonal = np.sqrt(np.einsum("kij,kj->ki", Q**2, slope))
        return self._pulled(diagonal[:, :, None] * diagonal[:, None, :])

    def express(self, u: cp.Expression, unit: float) -> cp.Expression:
        rows = self._rows(u)
        matrices = (cp.reshape(rows[k], self.shape, "C") for k in range(self.size))
        return cp.hstack([self.of_matrix(matrix, unit) for matrix in matrices])


class Trace(Spectral):
    """tr f(U) = Σ f(λᵢ), for positive semidefinite U."""

    function: ClassVar[Function]

    def terms(self, eigenvalues: Array) -> tuple[Array, Array, Array]:
        f, t = self.function, np.maximum(eigenvalues, 0.0)
        return f.value(t), f.slope(t), f.curvature(t)


class LogDet(Trace):
    """log det U."""

    function, sign = Log(0), -1

    def of_matrix(self, matrix: cp.Expression, unit: float) -> cp.Expression:
        return cp.log_det(matrix) + self.shape[0] * np.log(unit)


class TraceOfInverse(Trace):
    """tr U⁻¹."""

    function = Power(-1)

    def of_matrix(self, matrix: cp.Expression, unit: float) -> cp.Expression:
        return cp.tr_inv(matrix) / unit


class MatrixEntropy(Trace):
    """-tr(U log U)."""

    function, sign, has_derivatives = Entropy(), -1, False

    def is_differentiable(self, u: Array, reach: Array) -> Array:
        return self._eigenvalues(u)[:, 0] > np.linalg.norm(reach, axis=1)

    def of_matrix(self, matrix: cp.Expression, unit: float) -> cp.Expression:
        entropy = cp.von_neumann_entr(cp.symmetric_wrap(symmetric_part(matrix)))
        return unit * (entropy - np.log(unit) * cp.trace(matrix))


@dataclass(eq=False)
class LargestEigenvalues(Spectral):
    """The sum of the k largest eigenvalues, for 0 < k < their number."""

    k: int

    has_derivatives = False

    def terms(self, eigenvalues: Array) -> tuple[Array, Array, Array]:
        slope = np.zeros_like(eigenvalues)
        slope[..., -self.k :] = 1.0
        return slope * eigenvalues, slope, 0 * slope

    def is_differentiable(self, u: Array, reach: Array) -> Array:
        # No eigenvalue moves by more than the norm of the change in the matrix.
        gaps = np.diff(self._eigenvalues(u))
        return gaps[:, -self.k] > 2 * np.linalg.norm(reach, axis=1)

    def sensitivity(self, u: Array, magnitude: Array) -> Array:
        return np.ones_like(u)

    def of_matrix(self, matrix: cp.Expression, unit: float) -> cp.Expression:
        matrix = cp.symmetric_wrap(symmetric_part(matrix))
        if self.k == 1:
            return unit * cp.lambda_max(matrix)
        return unit * cp.lambda_sum_largest(matrix, self.k)


@dataclass(eq=False)
class LargestSingularValues(LargestEigenvalues):
    """The largest singular value (k = 1), or the sum of them all.

    They are the largest eigenvalues of [[0, U], [Uᵀ, 0]].
    """

    height: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width // self.height

    def _symmetric(self, u: Array) -> Array:
        whole = np.zeros((len(u), sum(self.shape), sum(self.shape)))
        whole[:, : self.height, self.height :] = 2 * u.reshape(-1, *self.shape)
        return symmetric_part(whole)

    def _pulled(self, matrices: Array) -> Array:
        return 2 * super()._pulled(matrices[:, : self.height, self.height :])

    def of_matrix(self, matrix: cp.Expression, unit: float) -> cp.Expression:
        return unit * (cp.sigma_max if self.k == 1 else cp.normNuc)(matrix)
