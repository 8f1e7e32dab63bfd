"""The results in Gaynanova, Booth and Wells's supplement, where they can be computed.

They are about *global* maximisers with no extra constraints. Throughout, σ is the
least eigenvalue of C, and rᵢ(k) is the norm of the k largest entries of row i of Q.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dcmodel.arrays import Array, finite_array
from dcmodel.eigen.ball import maximise_in_ball
from dcmodel.eigen.metric import Metric, Signs
from dcmodel.eigen.pencil import Pencil
from dcmodel.eigen.reading import read_level, read_levels, read_pencil
from dcmodel.errors import ModelError
from dcmodel.tolerances import TIE


def objective_bound(
    Q: Any = None, C: Any = None, *, lam: float, k: int, factor: Any = None
) -> float:
    """‖the k largest of (rᵢ(k) - λ√σ)₊‖₂ / σ, from Proposition 1.

    No feasible v with at most k nonzeros has a larger vᵀQv - λ‖v‖₁. So if any v
    does, every global maximiser has more than k nonzeros.

    Parameters
    ----------
    Q, C, lam, k, factor
        As for `sparse_eigen`.
    """
    pencil, lam = read_pencil(Q, C, factor), read_level("lam", lam)
    k, sigma = int(min(read_level("k", k), pencil.size)), pencil.C.least_eigenvalue()
    if not k:
        return 0.0
    r = np.concatenate([norms[:, k - 1].copy() for norms in _row_norms(pencil)])
    excess = np.maximum(np.sort(r)[-k:] - lam * np.sqrt(sigma), 0.0)
    return float(np.linalg.norm(excess) / sigma)


def min_nonzeros(Q: Any = None, C: Any = None, *, lam: Any, factor: Any = None) -> Any:
    """The least k with maxᵢ rᵢ(k) >= λ√σ, from Proposition 1.

    Every global maximiser of the penalised form is 0 or has at least k nonzeros.
    For a point that is merely stationary, use the bound at λ/2.

    Parameters
    ----------
    Q, C, factor
        As for `sparse_eigen`.
    lam : float or array_like

    Returns
    -------
    int or numpy.ndarray
        Shaped like `lam`. It is p + 1 where only v = 0 can be optimal.
    """
    levels = read_levels("lam", lam)
    # At equality a nonzero v can tie with 0, so rounding must not exclude it.
    limits = _lam_limits(read_pencil(Q, C, factor)) * (1 + TIE)
    counts = np.searchsorted(limits, levels) + 1
    return counts if levels.ndim else int(counts)


def lam_max(Q: Any = None, C: Any = None, *, factor: Any = None) -> float:
    """maxᵢ ‖row i of Q‖₂ / √σ. Above it, the only global maximiser is 0.

    The jump to 0 may come well before this bound, which is Proposition 1's at k = p.

    Parameters
    ----------
    Q, C, factor
        As for `sparse_eigen`.
    """
    pencil = read_pencil(Q, C, factor)
    F = pencil.F
    squares = (F * ((F @ F.T) @ F)).sum(axis=0)  # of the rows' norms, without Q
    return float(np.sqrt(squares.max() / pencil.C.least_eigenvalue()))


def tau_range(
    Q: Any = None, C: Any = None, *, factor: Any = None
) -> tuple[float, float]:
    """(1/√Cⱼⱼ, ‖the leading generalised eigenvector‖₁), where Qⱼⱼ is the largest.

    Up to the first, τeⱼ is a global maximiser; from the second on, the eigenvector is
    (Proposition 3). In between, the count of nonzeros need not rise with τ.

    Parameters
    ----------
    Q, C, factor
        As for `sparse_eigen`.
    """
    pencil = read_pencil(Q, C, factor)
    low = 1 / pencil.C.root[pencil.diagonal == pencil.diagonal.max()].min()
    return float(low), float(max(low, np.abs(pencil.leading).sum()))


def l1_ratio(a: Any, threshold: float) -> float:
    """T(t) = ‖S(a, t)‖₁ / ‖S(a, t)‖₂, where S is the soft threshold (Lemma 1).

    T never rises. `rank_one(a, T(t))` keeps just the entries of a larger than t.

    Parameters
    ----------
    a : (p,) array_like
    threshold : float
        t, with 0 <= t < max |aᵢ|.
    """
    kept = np.maximum(np.abs(_vector(a)) - read_level("threshold", threshold), 0.0)
    if not kept.any():
        raise ModelError("threshold must be less than the largest entry of |a|.")
    return float(kept.sum() / np.linalg.norm(kept))


def rank_one(a: Any, tau: float) -> Array:
    """S(a, t) / ‖S(a, t)‖₂ with T(t) = τ: a global maximiser for Q = aaᵀ and C = I.

    This is Proposition 4, with the signs of a. If τ >= T(0), then t = 0. If r entries
    tie for the largest size and τ <= √r, they share τ equally, and ‖v‖₂ <= 1.

    Parameters
    ----------
    a : (p,) array_like
    tau : float
    """
    a, tau = _vector(a), read_level("tau", tau)
    return maximise_in_ball(a, Metric(np.ones(len(a))), tau, Signs(), a) + 0.0


def _vector(a: Any) -> Array:
    a = finite_array(a, "a")
    if a.ndim != 1 or not len(a):
        raise ModelError(f"a must be a vector, but has shape {a.shape}.")
    return a


def _row_norms(pencil: Pencil) -> Iterator[Array]:
    """rᵢ(k) for every k, a few million entries at a time."""
    for index in np.array_split(np.arange(pencil.size), 1 + pencil.size**2 // 2**21):
        squares = np.sort(pencil.rows(index) ** 2, axis=1)
        yield np.sqrt(squares[:, ::-1].cumsum(axis=1))


def _lam_limits(pencil: Pencil) -> Array:
    """maxᵢ rᵢ(k) / √σ for each k."""
    largest = np.zeros(pencil.size)
    for norms in _row_norms(pencil):
        largest = np.maximum(largest, norms.max(axis=0))
    return largest / np.sqrt(pencil.C.least_eigenvalue())
