"""Refusing malformed declarations at once, with the cause and the remedy."""

from collections.abc import Iterable
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.perspective import PerspectiveAtom

from dcmodel.errors import ModelError
from dcmodel.terms.functions import Power
from dcmodel.terms.trees import nodes_of as nodes_of

_READABLE = cp.atoms.atom.Atom, cp.Parameter, cp.Constraint
_UNSUPPORTED = {
    "integer": "W must be convex; relax it to bounds",
    "boolean": "W must be convex; relax it to bounds=[0, 1]",
    "complex": "use two real variables",
    "imag": "use a real variable",
    "hermitian": "use two real variables",
    "diag": "use cp.diag of a vector variable",
    "sparsity": "use a vector variable for the nonzero entries",
}


def scalar_expression(value: Any, role: str) -> cp.Expression:
    if isinstance(value, cp.Minimize | cp.Maximize):
        raise ModelError(f"Give the {role} as an expression, without cp.Minimize.")
    if not isinstance(value, cp.Expression | int | float | np.number):
        raise ModelError(
            f"The {role} must be a cvxpy expression or a number, "
            f"not {type(value).__name__}."
        )
    expression = cp.Expression.cast(value)
    if expression.size != 1:
        raise ModelError(
            f"The {role} must be a scalar, but has shape {expression.shape}. "
            "Add up its entries with cp.sum."
        )
    return expression


def constraint_list(constraints: Any) -> list[cp.Constraint]:
    if constraints is None:
        return []
    if isinstance(constraints, cp.Expression) or not isinstance(constraints, Iterable):
        constraints = [constraints]
    listed = list(constraints)
    for constraint in listed:
        if not isinstance(constraint, cp.Constraint):
            raise ModelError(f"{constraint!r} is not a cvxpy constraint.")
        if isinstance(constraint, cp.OpRelEntrConeQuad):
            raise ModelError(
                "cvxpy cannot say whether a point is in an OpRelEntrConeQuad. Write it "
                "with quantum_rel_entr, or with semidefinite constraints."
            )
        if isinstance(constraint, cp.FiniteSet):
            raise ModelError(f"W must be convex, but {constraint} is a finite set.")
    return listed


def check_nodes(nodes: Iterable[Any], role: str) -> None:
    for node in nodes:
        if isinstance(node, cp.Variable):
            for attribute, remedy in _UNSUPPORTED.items():
                if node.attributes[attribute]:
                    raise ModelError(f"The variable {node} is {attribute}: {remedy}.")
        elif isinstance(node, cp.Constant):
            check_numbers(node.value, f"The data in the {role}", role == "constraints")
        elif isinstance(node, PerspectiveAtom) or not isinstance(node, _READABLE):
            raise ModelError(
                f"The {role} uses {type(node).__name__}, which hides a problem of its "
                "own. Write it out with variables and constraints."
            )
        elif isinstance(node, cp.AddExpression | cp.multiply):
            _check_broadcast(node, role)
        elif isinstance(node, cp.Power):
            _check_power(node)


def check_numbers(value: Any, name: str, infinite_allowed: bool = False) -> None:
    entries = value.data if sp.issparse(value) else np.asarray(value)
    if np.iscomplexobj(entries):
        raise ModelError(f"{name} is complex; only real numbers are supported.")
    flat = entries.ravel(order="K")
    if np.isfinite(np.vdot(flat, flat)):  # one fast pass
        return
    if np.isnan(entries).any():
        raise ModelError(f"{name} contains NaN. Remove or fill the missing values.")
    if not infinite_allowed and np.isinf(entries).any():
        raise ModelError(f"{name} contains infinity; only a bound may be infinite.")


def _check_broadcast(node: cp.Expression, role: str) -> None:
    """A vector against a column of the same length is never what was meant."""
    if node.ndim != 2 or not 1 < node.shape[0] == node.shape[1]:
        return
    n = node.shape[0]
    typed = {arg.args[0].shape for arg in node.args if isinstance(arg, broadcast_to)}
    if {(n,), (n, 1)} <= typed:
        raise ModelError(
            f"The {role} combines shapes ({n},) and ({n}, 1), which broadcast to "
            f"({n}, {n}). Flatten the column, as in y.ravel(); or, if all pairs are "
            "meant, write the vector as v[None, :]."
        )


def _check_power(power: cp.Power) -> None:
    """cvxpy takes some even powers to be increasing, and so solves another problem."""
    base, p = power.args[0], power.p_used
    is_clipped = power.is_convex() and not (base.is_affine() or base.is_nonneg())
    if is_clipped and Power(p).everywhere and power.is_incr(0):
        raise ModelError(
            f"{power} is not convex where its base is negative, though cvxpy takes it "
            "to be. Leave out approx=False, or put cp.pos around the base."
        )


def check_convex(loss: cp.Expression, constraints: Iterable[cp.Constraint]) -> None:
    if not loss.is_convex():
        raise ModelError(
            f"The loss is not convex by cvxpy's rules, because of {_culprit(loss)}. "
            "Move nonconvex terms into the penalty (the loss may be 0), and declare "
            "Parameters that scale convex terms with nonneg=True."
        )
    for constraint in constraints:
        if not constraint.is_dcp():
            raise ModelError(
                f"The constraint {constraint} is not convex by cvxpy's rules. Only "
                "inequalities and equalities may be nonconvex."
            )


def domain_note(restricted: list[cp.Expression]) -> str:
    """For an empty W: the atoms whose domains are part of it, unseen."""
    if not restricted:
        return ""
    powers = [a for a in restricted if isinstance(a, cp.Power) and a.p_used > 1]
    named = ", ".join(map(str, (powers or restricted)[:3]))
    remedy = " cvxpy requires a base >= 0; for any sign, put cp.abs around it."
    return f" W includes the domain of {named}." + remedy * bool(powers)


def _culprit(e: cp.Expression) -> cp.Expression:
    """The smallest part of a nonconvex expression that is to blame."""
    for arg in e.args:
        unknown = not (arg.is_convex() or arg.is_concave())
        if unknown or (isinstance(e, cp.AddExpression) and not arg.is_convex()):
            return _culprit(arg)
    return e
