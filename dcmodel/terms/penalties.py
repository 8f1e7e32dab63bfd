"""The penalties, as ordinary scalar cvxpy expressions."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.wraps import nonneg_wrap

from dcmodel.arrays import Array, finite_array
from dcmodel.errors import ModelError
from dcmodel.terms import formulas
from dcmodel.terms.atoms import Folded, Trimmed, whole_number
from dcmodel.terms.custom import Custom
from dcmodel.terms.trees import nodes_of


def scad(x: cp.Expression, lam: Any, a: Any = 3.7) -> cp.Expression:
    """Σ p(|xᵢ|), where p(t) is λt up to λ, then bends to (a + 1)λ²/2 at aλ.

    Between λ and aλ, p(t) = λt - (t - λ)²/(2(a - 1)).

    Parameters
    ----------
    x : cvxpy.Expression
        Affine, or convex and nonnegative (such as the norms of groups).
    lam : float, array or cvxpy.Parameter
        λ >= 0, for all entries or for each.
    a : float, array or cvxpy.Parameter
        a > 2. ncvreg and skglm call it gamma.
    """
    return _folded(formulas.Scad(), x, lam, a)


def mcp(x: cp.Expression, lam: Any, a: Any = 3.0) -> cp.Expression:
    """Σ p(|xᵢ|), where p(t) is λt - t²/(2a) up to aλ, then aλ²/2.

    Ahn, Pang and Xin's MCP is twice this one.

    Parameters
    ----------
    x : cvxpy.Expression
        Affine, or convex and nonnegative (such as the norms of groups).
    lam : float, array or cvxpy.Parameter
        λ >= 0, for all entries or for each.
    a : float, array or cvxpy.Parameter
        a > 1. ncvreg and skglm call it gamma.
    """
    return _folded(formulas.Mcp(), x, lam, a)


def capped_l1(x: cp.Expression, a: Any) -> cp.Expression:
    """Σ min(|xᵢ|/a, 1).

    Parameters
    ----------
    x : cvxpy.Expression
        Affine, or convex and nonnegative.
    a : float, array or cvxpy.Parameter
        a > 0, for all entries or for each.
    """
    return _folded(formulas.CappedL1(), x, a)


def transformed_l1(x: cp.Expression, a: Any) -> cp.Expression:
    """Σ (a + 1)|xᵢ|/(a + |xᵢ|).

    Parameters
    ----------
    x : cvxpy.Expression
        Affine, or convex and nonnegative.
    a : float, array or cvxpy.Parameter
        a > 0, for all entries or for each.
    """
    return _folded(formulas.TransformedL1(), x, a)


def log_penalty(x: cp.Expression, lam: Any, eps: Any) -> cp.Expression:
    """Σ λ log(1 + |xᵢ|/ε).

    Parameters
    ----------
    x : cvxpy.Expression
        Affine, or convex and nonnegative.
    lam, eps : float, array or cvxpy.Parameter
        λ >= 0 and ε > 0, for all entries or for each.
    """
    return _folded(formulas.LogPenalty(), x, lam, eps)


def folded_concave(
    x: cp.Expression, value: Callable[[Array], Array], slope: Callable[[Array], Array]
) -> cp.Expression:
    """Σ p(|xᵢ|), for a concave p of your own.

    The functions are checked on a grid from 1e-12 to 1e12: p(0) = 0, a finite slope
    at 0, concavity, and `slope` against `value`. p may have kinks.

    Parameters
    ----------
    x : cvxpy.Expression
        Affine, or convex and nonnegative.
    value, slope : callable
        p(t) and p'(t) for an array of t >= 0.

    Examples
    --------
    >>> w = cp.Variable(3)
    >>> penalty = folded_concave(w, np.arctan, lambda t: 1 / (1 + t**2))
    """
    t = _magnitudes(x, "folded_concave")
    entry = np.arange(t.size).reshape(t.shape)
    return cp.sum(Folded(t, entry, Custom(value, slope, t.shape)))


def l1_minus_l2(x: cp.Expression) -> cp.Expression:
    """‖x‖₁ - ‖x‖₂, which is zero exactly when at most one entry is nonzero.

    Parameters
    ----------
    x : cvxpy.Expression
        Affine, or convex and nonnegative. A matrix is read as the list of its entries.
    """
    t = cp.vec(_magnitudes(x, "l1_minus_l2"), order="C")
    inside = cp.vec(x, order="C") if x.is_affine() else t
    return nonneg_wrap(cp.sum(t) - cp.norm2(inside))


def k_sparsity(x: cp.Expression, k: Any) -> cp.Expression:
    """The sum of all but the k largest |xᵢ|: zero exactly when at most k are nonzero.

    Parameters
    ----------
    x : cvxpy.Expression
        Affine, or convex and nonnegative (the norms of groups, to keep k groups).
    k : int or cvxpy.Parameter
        A whole number, k >= 0.
    """
    k = _constant(k, "k_sparsity's k")
    if not k.parameters():
        whole_number(k.value)
    return Trimmed(_magnitudes(x, "k_sparsity"), k)


def _magnitudes(x: Any, name: str) -> cp.Expression:
    if not isinstance(x, cp.Expression):
        raise ModelError(
            f"{name} needs a cvxpy expression, not {type(x).__name__}. "
            "Stack a list of expressions with cp.hstack."
        )
    nodes_of([x])  # refuses a tree that is too deep for cvxpy
    if x.is_affine():
        return cp.abs(x)
    if x.is_convex() and x.is_nonneg():
        return x
    raise ModelError(
        f"{name} needs an affine expression, or a convex and nonnegative one such as "
        f"a norm, but {x} is neither."
    )


def _constant(value: Any, name: str) -> cp.Expression:
    if not isinstance(value, cp.Expression):
        return cp.Constant(finite_array(value, name))
    nodes_of([value])
    if not value.is_constant():
        raise ModelError(f"{name} must be a number or a Parameter, not {value}.")
    return value


def _folded(formula: formulas.Formula, x: Any, *settings: Any) -> cp.Expression:
    t = _magnitudes(x, formula.name)
    parameters = []
    for (name, *_), setting in zip(formula.limits, settings, strict=True):
        parameter = _constant(setting, f"{formula.name}'s {name}")
        sizes = zip(parameter.shape[::-1], t.shape[::-1], strict=False)
        if parameter.ndim > t.ndim or any(m not in (1, n) for m, n in sizes):
            raise ModelError(
                f"{formula.name}'s {name} has shape {parameter.shape}; give one "
                f"number, or one per entry of shape {t.shape}."
            )
        parameters.append(parameter)
    formula.check(*(np.inf if p.parameters() else p.value for p in parameters))
    return cp.sum(Folded(t, *parameters, formula))
