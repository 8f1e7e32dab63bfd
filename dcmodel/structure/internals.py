"""Every use of cvxpy's private names, so that an upgrade has one file to check."""

from collections.abc import Iterable
from typing import Any

import cvxpy as cp
from cvxpy.lin_ops import lin_utils

from dcmodel.arrays import Array


def domain(node: Any) -> list[cp.Constraint]:
    """The constraints of an atom's own domain, less those that its argument meets."""
    if not isinstance(node, cp.atoms.atom.Atom) or node.is_constant():
        return []
    return [c for c in node._domain() if c.is_dcp() and not _always_holds(c)]


def _always_holds(constraint: cp.Constraint) -> bool:
    is_inequality = isinstance(constraint, cp.constraints.Inequality)
    return is_inequality and constraint.expr.is_nonpos()


def reserve_ids(nodes: Iterable[Any]) -> None:
    """Keep new cvxpy objects from taking the numbers of these unpickled ones.

    Unpickling does not advance cvxpy's counter. An auxiliary variable that took one of
    these numbers would silently be confused with its owner.
    """
    counter = lin_utils.ID_COUNTER
    counter.count = max(counter.count, *(getattr(n, "id", 0) + 1 for n in nodes))


def borrowed(matrix: Array) -> cp.Constant:
    """A constant that does not copy its floats, which must then stay as they are."""
    constant = cp.Constant(0.0)
    constant._value, constant._shape = matrix, matrix.shape
    return constant
