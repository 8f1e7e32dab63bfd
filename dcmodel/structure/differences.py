"""Nonconvex constraints, as differences of convex functions held below a bound."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

from dcmodel.errors import ModelError
from dcmodel.structure.checks import nodes_of
from dcmodel.structure.products import SizeOf
from dcmodel.structure.split import split
from dcmodel.terms.atoms import NumericAtom, without_cone_form

PLAIN = Equality, Inequality, NonNeg, Zero  # the constraints that are rows, not cones
_MOST_APART = 20  # with more sparsity constraints than this, one vector is quicker


@dataclass(frozen=True, eq=False)
class Difference:
    """expression = g - h, with convex g and h.

    If it stands for a `constraint`, it is at most `bound`. An equality gives two, and
    the second has `sign` -1.
    """

    expression: cp.Expression
    g: cp.Expression
    h: cp.Expression
    assumed_nonneg: list[cp.Expression]  # factors whose sign the split relies on
    bound: cp.Expression | None = None
    constraint: Any = None
    sign: int = 1


def grouped(constraints: list[Any], size_of: SizeOf) -> list[list[Difference]]:
    """Each sparsity constraint alone, for exact zeros; then all the rest as one."""
    sparse = [c for c in constraints if _is_sparsity(c)]
    apart = set(map(id, sparse if len(sparse) <= _MOST_APART else ()))
    rest = [
        f for c in constraints if id(c) not in apart for f in _differences(c, size_of)
    ]
    return [[_budget(c, size_of)] for c in constraints if id(c) in apart] + [
        rest
    ] * bool(rest)


def _is_sparsity(constraint: Any) -> bool:
    if constraint.size > 1 or not isinstance(constraint, Inequality):
        return False
    kinds = NumericAtom, cp.abs, cp.norm1
    return any(isinstance(node, kinds) for node in nodes_of(constraint.args[:1]))


def _budget(constraint: Inequality, size_of: SizeOf) -> Difference:
    left, right = constraint.args
    if not right.is_constant():
        return _differences(constraint, size_of)[0]
    return Difference(left, *split(left, size_of), right, constraint)


def _differences(constraint: Any, size_of: SizeOf) -> list[Difference]:
    e = -constraint.expr if isinstance(constraint, NonNeg) else constraint.expr
    g, h, assumed = split(e, size_of)
    found = [Difference(e, g, h, assumed, None, constraint)]
    if isinstance(constraint, Equality | Zero):
        if (culprit := without_cone_form(h)) is not None:
            raise ModelError(
                f"The equality {constraint} bounds {culprit} from both sides, and no "
                "convex solver can handle that. Use <=."
            )
        found.append(Difference(-e, h, g, [], None, constraint, -1))
    return found
