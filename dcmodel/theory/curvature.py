"""Positive semidefinite matrices in factored form, and the concavity they offset."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, dense, scale_columns, scale_rows
from dcmodel.problem.region import Region
from dcmodel.tolerances import MARGIN

LARGEST = 3000  # the side of the largest matrix that is factored
_SMALL = 64  # below this many entries, no problem counts as wide
_STIFF = 1e4  # the curvature lent to directions that leave the equality constraints


def _joined(left: Matrix, right: Matrix) -> Matrix:
    if not (left.shape[1] and right.shape[1]):
        return left if left.shape[1] else right
    if sp.issparse(left) or sp.issparse(right):
        return sp.hstack([sp.csr_array(left), sp.csr_array(right)], format="csr")
    return np.hstack([left, right])


@dataclass(frozen=True, eq=False)
class Gram:
    """FFᵀ + diag(ridge), where the factor F has a row for each entry of x."""

    factor: Matrix
    ridge: Array

    @staticmethod
    def of_diagonal(ridge: Array) -> Gram:
        return Gram(np.zeros((len(ridge), 0)), ridge)

    @staticmethod
    def of_columns(columns: Matrix, weight: Array) -> Gram:
        """Σ weight[j] cⱼcⱼᵀ, for weights >= 0."""
        used = np.flatnonzero(weight)
        kept = columns if len(used) == len(weight) else columns[:, used]
        gram = Gram(scale_columns(kept, weight[used] ** 0.5), np.zeros(kept.shape[0]))
        if ((kept != 0).sum(axis=0) <= 1).all():
            return Gram.of_diagonal(gram.diagonal)
        return gram

    def __add__(self, other: Gram) -> Gram:
        return Gram(_joined(self.factor, other.factor), self.ridge + other.ridge)

    @cached_property
    def diagonal(self) -> Array:
        return (self.factor * self.factor).sum(axis=1) + self.ridge

    @property
    def diagonal_bound(self) -> Array:
        """A diagonal matrix that lies above this one, by Cauchy-Schwarz."""
        sizes = abs(self.factor)
        return sizes @ sizes.sum(axis=0) + self.ridge

    @property
    def norm(self) -> float:
        """At least the largest eigenvalue; equal to it if the ridge is uniform."""
        F = self.factor
        if not 0 < min(F.shape) <= LARGEST:
            return float(self.diagonal_bound.max())
        inner = dense(F.T @ F if F.shape[0] > F.shape[1] else F @ F.T)
        return float(la.eigvalsh(inner)[-1] + self.ridge.max())


@dataclass(frozen=True, eq=False)
class HessianBound:
    """A lower bound H on a Hessian, for moves that stay in W.

    Attributes
    ----------
    scale : numpy.ndarray
        H's diagonal, by which each entry is measured, so that units do not matter.
    moving : numpy.ndarray
        The entries that may move.
    """

    gram: Gram
    scale: Array
    moving: Array
    margin: float

    @staticmethod
    def within(
        gram: Gram, region: Region, units: Array, margin: float = MARGIN
    ) -> HessianBound:
        """Ad = 0 for the equality rows A, so any multiple of AᵀA may be added."""
        scale, rows = gram.diagonal, np.flatnonzero(region.equal)
        if len(rows) and scale.any():
            normals = sp.csr_array(region.A[rows]).T.tocsr()
            typical = np.median((scale * units**2)[scale > 0]) / units**2
            only_in_rows = (scale == 0) & (abs(normals).sum(axis=1) > 0)
            scale = np.where(only_in_rows, typical, scale)
            lengths = np.where(scale > 0, 1 / scale, 0.0) @ (normals * normals)
            if not sp.issparse(gram.factor) and len(rows) <= _SMALL:
                normals = normals.toarray()
            gram += Gram.of_columns(normals, np.where(lengths > 0, _STIFF / lengths, 0))
        return HessianBound(gram, scale, region.lower < region.upper, margin)

    def on(self, entries: Array) -> HessianBound:
        return replace(self, moving=self.moving & entries)

    def ratio(self, concavity: Array, less: Array | float = 0.0) -> float:
        """The least ρ with diag(concavity) ⪯ ρ(H - diag(less)), given the margin."""
        if not concavity[self.moving].any():
            return 0.0
        flat = self.moving & (self.scale == 0)
        if (
            not np.isfinite(concavity[self.moving]).all()
            or (concavity + less)[flat].any()
        ):
            return np.inf
        at, scale = self._kept, self.scale[self._kept]
        concavity = concavity[at] / scale
        ridge = (self.gram.ridge - less)[at] / scale - self.margin
        if self._is_wide:
            return self._bisect(ridge, concavity)
        try:
            pencil = np.diag(concavity), self._product + np.diag(ridge)
            return float(la.eigh(*pencil, eigvals_only=True)[-1])
        except la.LinAlgError:
            return np.inf

    def modulus(self, less: Array | float = 0.0) -> float:
        """The least eigenvalue of H - diag(less), or 0 if it is within the margin."""
        ratio = self.ratio(np.ones(len(self.scale)), less)
        return 1 / ratio if ratio else np.inf

    @cached_property
    def _kept(self) -> Array:
        return np.flatnonzero(self.moving & (self.scale > 0))

    @cached_property
    def _factor(self) -> Matrix:
        if min(len(self._kept), self.gram.factor.shape[1]) > LARGEST:
            return np.zeros((len(self._kept), 0))  # the ridge alone is still a bound
        return scale_rows(self.scale[self._kept] ** -0.5, self.gram.factor[self._kept])

    @property
    def _is_wide(self) -> bool:
        return len(self._kept) > max(self._factor.shape[1], _SMALL)

    @cached_property
    def _product(self) -> Array:
        return dense(self._factor @ self._factor.T)

    def _bisect(self, ridge: Array, concavity: Array) -> float:
        """`ratio` for a wide problem, by bisection on a logarithmic scale."""
        if not self._is_definite_with(ridge):
            return np.inf
        diagonal = (self._factor * self._factor).sum(axis=1) + ridge
        fails, passes = (concavity / diagonal).max(), np.inf
        trial = 1e12 * fails
        for _ in range(28):
            if self._is_definite_with(ridge - concavity / trial):
                passes = trial
            else:
                fails = trial
            trial = fails * (passes / fails) ** 0.5
        return float(passes)

    def _is_definite_with(self, diagonal: Array) -> bool:
        """Is FFᵀ + diag(diagonal) definite? No matrix here has more rows than Fᵀ."""
        if (diagonal > 0).all():
            return True
        # Eliminate the entries with a firm diagonal, by Woodbury's identity. Dividing
        # by a tiny one would cost accuracy, so that counts as zero.
        weak, rank = diagonal <= 1e-4, self._factor.shape[1]
        if weak.sum() > rank:
            return False
        firm = scale_rows(diagonal[~weak] ** -0.5, self._factor[np.flatnonzero(~weak)])
        root = la.cholesky(np.eye(rank) + dense(firm.T @ firm), lower=True)
        rest = dense(self._factor[np.flatnonzero(weak)]).T
        rest = la.solve_triangular(root, rest, lower=True)
        schur = rest.T @ rest + np.diag(np.minimum(diagonal[weak], 0.0))
        return not la.lapack.dpotrf(schur)[1]
