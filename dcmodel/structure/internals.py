"""Every use of cvxpy's private names, so that an upgrade has one file to check."""

from collections.abc import Iterable
from typing import Any

import cvxpy as cp
from cvxpy.lin_ops import lin_utils

from dcmodel.arrays import Array
from dcmodel.structure.attributes import symmetry
from dcmodel.terms.functions import Power

_SYMMETRIC_ONLY = cp.lambda_max, cp.MatrixFrac, cp.von_neumann_entr


def domain(node: Any) -> list[cp.Constraint]:
    """What cvxpy's solvers require of an atom's arguments, unless it always holds.

    For powers and for some functions of matrices, that is not what `.domain` lists.
    """
    if not isinstance(node, cp.atoms.atom.Atom) or node.is_constant():
        return []
    matrix = node.args[-1]
    symmetric = isinstance(node, _SYMMETRIC_ONLY) and not matrix.is_symmetric()
    match node:
        case cp.Power():
            is_free = node.p_used in (None, 1) or Power(node.p_used).everywhere
            listed = [] if is_free else [node.args[0] >= 0]
        case cp.HuberPerspectiveAtom():
            listed = [node.args[1] >= 0]
        case cp.lambda_max():
            listed = []
        case cp.MatrixFrac() if matrix.is_constant():
            return []
        case cp.GeoMean() if len(node.w) == 1:
            listed = []
        case _:
            listed = node._domain()
    listed += symmetry(matrix) if symmetric else []
    return [c for c in listed if c.is_dcp() and not _always_holds(c)]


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
