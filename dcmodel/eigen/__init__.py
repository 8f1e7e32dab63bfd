"""Sparse generalised eigenproblems: maximise vᵀQv subject to vᵀCv <= 1, with v sparse.

Each is a `Model` with h = vᵀQv, on the shared loop and with the shared certificate.
This package adds closed-form steps, starts, and Gaynanova, Booth and Wells's results.
"""

from dcmodel.eigen.interface import sparse_eigen, sparse_eigen_path
from dcmodel.eigen.propositions import (
    l1_ratio,
    lam_max,
    min_nonzeros,
    objective_bound,
    rank_one,
    tau_range,
)
from dcmodel.eigen.results import EigenPath, EigenResult

__all__ = [
    "EigenPath",
    "EigenResult",
    "l1_ratio",
    "lam_max",
    "min_nonzeros",
    "objective_bound",
    "rank_one",
    "sparse_eigen",
    "sparse_eigen_path",
    "tau_range",
]
