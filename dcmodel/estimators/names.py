"""What the names of losses and penalties stand for."""

from collections.abc import Callable, Mapping
from typing import Any

import cvxpy as cp

import dcmodel as dc

Term = Callable[..., cp.Expression]

REGRESSION_LOSSES: dict[str, Term] = {
    "squared": dc.squared_loss,
    "huber": dc.huber_loss,
    "quantile": dc.quantile_loss,
    "poisson": dc.poisson_loss,
}
CLASSIFICATION_LOSSES: dict[str, Term] = {
    "logistic": dc.logistic_loss,
    "hinge": dc.hinge_loss,
}
PENALTIES: dict[str, Term] = {
    "scad": dc.scad,
    "mcp": dc.mcp,
    "capped_l1": lambda w, lam, a=1.0: lam * dc.capped_l1(w, a),
    "transformed_l1": lambda w, lam, a=1.0: lam * dc.transformed_l1(w, a),
    "log": dc.log_penalty,
    "l1_minus_l2": lambda w, lam: lam * dc.l1_minus_l2(w),
    "k_sparsity": dc.k_sparsity,
    "l1": lambda w, lam: lam * cp.norm1(w),
}
# The estimator's parameter that each name reads.
_SHAPES = {
    "huber": "delta",
    "quantile": "quantile",
    "log": "eps",
    **dict.fromkeys(["scad", "mcp", "capped_l1", "transformed_l1"], "a"),
}


def term(estimator: Any, role: str, table: Mapping[str, Term]) -> Term:
    """The estimator's "loss" or "penalty" as a function, with its shape filled in."""
    given = getattr(estimator, role)
    if callable(given):
        return given
    if not isinstance(given, str) or given not in table:
        names = ", ".join(map(repr, table))
        raise dc.ModelError(
            f"{role} must be one of {names}, or a callable, not {given!r}."
        )
    shape = getattr(estimator, _SHAPES[given]) if given in _SHAPES else None
    if shape is None:
        return table[given]
    return lambda *arguments, **options: table[given](*arguments, shape, **options)
