"""What the names of losses and penalties stand for."""

from collections.abc import Callable, Mapping
from typing import Any

import cvxpy as cp

import dcmodel as dc
from dcmodel.arrays import Array

Term = Callable[..., cp.Expression]

REGRESSION_LOSSES: dict[str, Term] = {
    "squared": dc.squared_loss,
    "huber": dc.huber_loss,
    "quantile": dc.quantile_loss,
    "poisson": dc.poisson_loss,
}
CLASSIFICATION_LOSSES: dict[str, Term] = {
    "logistic": dc.logistic_loss,
    "multinomial": dc.logistic_loss,  # which it is, for two classes
    "hinge": dc.hinge_loss,
}
# Each is given the entries or the norms of groups, λ, and their factors or else None.
PENALTIES: dict[str, Any] = {
    "scad": lambda t, lam, m, a=3.7: dc.scad(t, times(lam, m), a),
    "mcp": lambda t, lam, m, a=3.0: dc.mcp(t, times(lam, m), a),
    "capped_l1": lambda t, lam, m, a=1.0: lam * _reweighted(dc.capped_l1(t, a), m),
    "transformed_l1": lambda t, lam, m, a=1.0: (
        lam * _reweighted(dc.transformed_l1(t, a), m)
    ),
    "log": lambda t, lam, m, eps=0.1: dc.log_penalty(t, times(lam, m), eps),
    "l1_minus_l2": lambda t, lam, m: lam * dc.l1_minus_l2(times(t, m)),
    "k_sparsity": lambda t, k, m: dc.k_sparsity(t, k),
    "l1": lambda t, lam, m: lam * (cp.norm1 if t.is_affine() else cp.sum)(times(t, m)),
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


def penalty(estimator: Any) -> Term:
    """(t, lam, factors) -> P. A user's function gets the factors within its lam."""
    function = term(estimator, "penalty", PENALTIES)

    def own(t: cp.Expression, lam: Any, factors: Array | None) -> cp.Expression:
        value = function(t, times(lam, factors))
        if factors is not None and getattr(value, "size", 1) > 1:
            raise dc.ModelError(
                "With groups, categorical columns or penalty_factor, a callable "
                "penalty's lam is a vector. Write lam @ cp.abs(w), or dc.mcp(w, lam)."
            )
        return value

    return own if callable(estimator.penalty) else function


def times(value: Any, factors: Array | None) -> Any:
    return value if factors is None else cp.multiply(factors, value)


def _reweighted(total: cp.Expression, factors: Array | None) -> cp.Expression:
    """A sum of terms, with each multiplied by its factor."""
    return cp.sum(times(total.args[0], factors))
