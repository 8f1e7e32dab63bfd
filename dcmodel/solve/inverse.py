"""The inverse of a Hessian, kept up to date as its rows and its diagonal change."""

import numpy as np
from scipy.linalg.blas import dger
from scipy.linalg.lapack import dposv

from dcmodel.arrays import Array, nonzeros
from dcmodel.solve.backend import Failure

_LEAST = 1e-4  # no change of curvature may leave a pivot less than this share of itself
_NEGLIGIBLE = 1e-3  # one that alters it by less is left for later steps to correct
_SINGULAR = 1e-10  # the least pivot of a new row, beside its diagonal
_FEW = 6  # so many updates, and an eighth of the rows, cost as much as inverting


class Inverse:
    """(H + diag(shift))⁻¹. A change in one entry costs an update of rank one.

    `shift` follows the penalty's curvature as far as the matrix stays definite.
    """

    def __init__(self, H: Array, shift: Array) -> None:
        if not (self._invert(H, shift) or self._invert(H, 0 * shift, _SINGULAR)):
            raise Failure("its Hessian is not positive definite")

    def _invert(self, H: Array, shift: Array, ridge: float = 0.0) -> bool:
        matrix, failed = np.eye(len(H)), False
        if len(H):
            _, matrix, failed = dposv(
                H + np.diag(shift + ridge * H.diagonal()), matrix, lower=True
            )
        if not failed:
            self.matrix, self.shift = matrix.T, shift.copy()
        return not failed

    def append(self, row: Array) -> None:
        """Give H a new last row and column, with a shift that keeps it definite."""
        size, v = len(self.shift), np.full(len(row), -1.0)
        v[:size] = self.matrix @ row[:size]
        matrix, shift = np.zeros((size + 1, size + 1)), np.zeros(size + 1)
        matrix[:size, :size], shift[:size] = self.matrix, self.shift
        pivot = -(row @ v)
        lifted = max(abs(pivot), _SINGULAR * row[size])
        self.matrix, self.shift, shift[size] = matrix, shift, lifted - pivot
        self._update(1 / lifted, v)

    def remove(self, entry: int) -> None:
        """Strike out a row and a column of H, and put the last ones in their place."""
        self._update(-1 / self.matrix[entry, entry], self.matrix[entry].copy())
        matrix, shift = self.matrix, self.shift
        matrix[entry], shift[entry] = matrix[-1], shift[-1]
        matrix[:, entry] = matrix[:, -1]
        self.matrix, self.shift = matrix[:-1, :-1].copy(), shift[:-1]

    def follow(self, H: Array, shift: Array) -> int | None:
        """Take on this curvature. Returns an entry whose own could not be, if any."""
        change, refused = shift - self.shift, None
        changed = nonzeros(np.abs(change) * self.matrix.diagonal() > _NEGLIGIBLE)
        if len(changed) > _FEW + len(H) // 8 and self._invert(H, shift):
            return None
        for entry in sorted(changed, key=change.__getitem__, reverse=True):
            row = self.matrix[entry].copy()
            if (pivot := 1 + change[entry] * row[entry]) < _LEAST:
                refused = entry
            else:
                self._update(-change[entry] / pivot, row)
                self.shift[entry] = shift[entry]
        return refused

    def _update(self, weight: float, v: Array) -> None:
        self.matrix = dger(weight, v, v, a=self.matrix.T, overwrite_a=True).T
