"""Difference-of-convex learning over cvxpy, with certified d-stationary points."""

from dcmodel import eigen
from dcmodel.eigen import EigenPath, EigenResult, sparse_eigen, sparse_eigen_path
from dcmodel.errors import (
    ConvergenceWarning,
    InfeasibleError,
    ModelError,
    UnboundedError,
)
from dcmodel.model import ConstrainedModel, Model
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.results import Certificate, Iteration, Path, Result, Status, Verdict
from dcmodel.terms.groups import group_norms
from dcmodel.terms.losses import (
    cox_loss,
    custom_loss,
    hinge_loss,
    huber_loss,
    logistic_loss,
    multinomial_loss,
    poisson_loss,
    quantile_loss,
    squared_loss,
)
from dcmodel.terms.penalties import (
    capped_l1,
    folded_concave,
    k_sparsity,
    l1_minus_l2,
    log_penalty,
    mcp,
    scad,
    transformed_l1,
)
from dcmodel.theory.report import (
    Constants,
    Finding,
    GammaAdvice,
    Guarantees,
    Optimality,
)

__all__ = [
    "ActivePieces",
    "Certificate",
    "Constants",
    "ConstrainedModel",
    "ConvergenceWarning",
    "EigenPath",
    "EigenResult",
    "Finding",
    "GammaAdvice",
    "Guarantees",
    "InfeasibleError",
    "Iteration",
    "Model",
    "ModelError",
    "Optimality",
    "Path",
    "Piece",
    "Result",
    "Status",
    "UnboundedError",
    "Verdict",
    "capped_l1",
    "cox_loss",
    "custom_loss",
    "eigen",
    "folded_concave",
    "group_norms",
    "hinge_loss",
    "huber_loss",
    "k_sparsity",
    "l1_minus_l2",
    "log_penalty",
    "logistic_loss",
    "mcp",
    "multinomial_loss",
    "poisson_loss",
    "quantile_loss",
    "scad",
    "sparse_eigen",
    "sparse_eigen_path",
    "squared_loss",
    "transformed_l1",
]
