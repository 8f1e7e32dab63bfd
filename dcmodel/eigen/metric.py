"""The matrix C = RᵀR, diagonal or full, and the lasso problem that it defines."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.linalg as la
from scipy.linalg.lapack import dpotrf, dpotrs

from dcmodel.arrays import Array, Matrix, dense, scale_columns
from dcmodel.tolerances import NOISE


class Signs(NamedTuple):
    """The cone lower <= v <= upper, where each bound is 0 or infinite."""

    lower: Any = None
    upper: Any = None

    def clip(self, v: Array) -> Array:
        if self.lower is None:
            return v
        return np.minimum(np.maximum(v, self.lower), self.upper)


class Metric:
    """A diagonal C."""

    is_diagonal = True

    def __init__(self, diagonal: Array) -> None:
        self.diagonal, self.root = diagonal, np.sqrt(diagonal)

    def __matmul__(self, v: Array) -> Array:
        return self.diagonal * v

    def normalised(self, v: Array) -> Array:
        """v / √(vᵀCv), or 0."""
        return v / (np.sqrt(v @ (self @ v)) or 1.0)

    def diagonal_norm(self, v: Array) -> float:
        """√(vᵀ diag(C) v), which is quick to find."""
        return float(v @ (self.diagonal * v)) ** 0.5

    def least_eigenvalue(self) -> float:
        return float(self.diagonal.min())

    def expression(self, v: cp.Expression) -> cp.Expression:
        """vᵀCv."""
        return cp.sum_squares(cp.multiply(self.root, v))

    def block(self, support: Array) -> Array:
        return np.diag(self.diagonal[support])

    def solve(self, support: Array, b: Array) -> Array:
        """C⁻¹b, for the block of C on the support."""
        return b / self.diagonal[support]

    def whitened(self, support: Array, F: Matrix) -> Matrix:
        """FR⁻¹, for the block of C on the support."""
        return scale_columns(F, 1 / self.root[support])

    def lasso(self, a: Array, t: Any, signs: Signs, start: Array) -> Array:
        """The q with allowed signs that minimises ½qᵀCq - aᵀq + Σ tᵢ|qᵢ|.

        An infinite tᵢ holds qᵢ at zero. `start` affects only the time taken.
        """
        a = signs.clip(a)
        return (a - np.minimum(np.maximum(a, -t), t)) / self.diagonal


class FullMetric(Metric):
    """Any positive definite C."""

    is_diagonal = False

    def __init__(self, matrix: Array) -> None:
        super().__init__(matrix.diagonal())
        self.matrix = matrix
        self._last: tuple[bytes, Array] = b"", matrix[:0, :0]
        self._whole = la.cholesky(matrix, check_finite=False)

    def __matmul__(self, v: Array) -> Array:
        if len(v) < 200 or 4 * len(used := np.flatnonzero(v)) > len(v):
            return self.matrix @ v
        return v[used] @ self.matrix[used]

    def least_eigenvalue(self) -> float:
        return float(la.eigvalsh(self.matrix, subset_by_index=(0, 0))[0])

    def expression(self, v: cp.Expression) -> cp.Expression:
        return cp.sum_squares(self._whole @ v)

    def block(self, support: Array) -> Array:
        return self.matrix[support[:, None], support]

    def _cholesky(self, support: Array) -> Array:
        """R on a sorted support. Successive steps mostly ask for the same one."""
        if len(support) == len(self.matrix):
            return self._whole
        if self._last[0] != (key := support.tobytes()):
            self._last = key, dpotrf(self.block(support))[0]
        return self._last[1]

    def solve(self, support: Array, b: Array) -> Array:
        return dpotrs(self._cholesky(support), b)[0] if len(b) else b

    def whitened(self, support: Array, F: Matrix) -> Matrix:
        R = self._cholesky(support)
        return la.solve_triangular(R, dense(F).T, trans="T", check_finite=False).T

    def lasso(self, a: Array, t: Any, signs: Signs, start: Array) -> Array:
        """An active-set method: minimise with the signs fixed, then let entries in."""
        t = t + np.zeros(len(a))
        q = np.where(t < np.inf, signs.clip(start), 0.0)
        pattern, floor = np.sign(q), NOISE * np.abs(a / self.root).max()
        for _ in range(10 + 2 * len(a)):
            before, q = q, self._within_orthant(a, t, pattern, q)
            residual = signs.clip(a - self @ q)
            excess = np.where(q == 0, (np.abs(residual) - t) / self.root, 0.0)
            entering = np.flatnonzero(excess > floor)
            refused = (pattern != np.sign(before)).any() and np.array_equal(q, before)
            if not len(entering) or refused:  # the latter only through rounding
                break
            room = 5 + np.count_nonzero(q)
            entering = entering[np.argsort(-excess[entering])[:room]]
            pattern = np.sign(q)
            pattern[entering] = np.sign(residual[entering])
        return q

    def _within_orthant(self, a: Array, t: Array, pattern: Array, q: Array) -> Array:
        """From q, descend to the minimiser on a face of the pattern's orthant."""
        support = np.flatnonzero(pattern)
        s, u = pattern[support], q[support]
        while True:
            b = a[support] - t[support] * s
            target = self.solve(support, b)
            wrong = target * s <= 0
            if not wrong.any():
                q = np.zeros(len(a))
                q[support] = target
                return q
            # Drop all that cross zero if that descends, or else just the first.
            block, cut = self.block(support), np.where(wrong, 0.0, target)
            if cut @ (block @ cut / 2 - b) < u @ (block @ u / 2 - b):
                u, kept = cut, ~wrong
            else:
                length = np.where(wrong, u / np.where(u != 0, u - target, 1.0), np.inf)
                u, kept = u + length.min() * (target - u), length > length.min()
            support, s, u = support[kept], s[kept], u[kept]
