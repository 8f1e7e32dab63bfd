"""Many small constraints of one form, as a loop writes them, as one vector constraint.

cvxpy takes about a millisecond to analyse an expression, however small. So forms are
compared by a plain walk, and only the vector constraint is analysed.
"""

import pickle
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache
from math import prod
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.constraints import Equality, Inequality

from dcmodel.arrays import Array
from dcmodel.graph.compiler import REARRANGEMENTS, paired_entries, positions_of

_FEW = 20  # so many constraints of one form are left as they are
_SMALL = 256  # entries; a larger expression is worth its analysis

_ROLES = {
    "constant": cp.Constant,
    "leaf": cp.Variable | cp.Parameter,
    "index": index | special_index,
    "entrywise": (
        Elementwise,
        cp.AddExpression,
        NegExpression,
        DivExpression,
        cp.multiply,
    ),
    "product": cp.MulExpression,
    "claim": Wrap,  # which has no rule: a matrix of rows would lose it
    "rearrangement": REARRANGEMENTS,
    "reduction": (cp.Sum, cp.max, cp.min, cp.norm1, cp.norm_inf, cp.log_sum_exp),
    "norm": cp.Pnorm,
    "squares": cp.quad_over_lin,
}


class Batch(NamedTuple):
    """A constraint with a row for each member, which holds its entries in C order."""

    constraint: cp.Constraint
    members: list[cp.Constraint]

    def share_dual(self) -> None:
        """Give each member its row of the constraint's multiplier."""
        if len(self.members) > 1:
            dual = self.constraint.dual_value
            for k, member in enumerate(self.members):
                own = None if dual is None else dual[k].reshape(member.shape)
                member.dual_variables[0].save_value(own)


class _Irregular(Exception):
    """There is no rule for a vector of expressions like this one."""


def batched(constraints: Sequence[cp.Constraint]) -> list[Batch]:
    """The same constraints, with those of one form together."""
    forms: dict[Hashable, list[cp.Constraint]] = defaultdict(list)
    for constraint in constraints:
        key: Hashable = len(forms)  # a form of its own
        if len(constraints) > _FEW and type(constraint) in (Equality, Inequality):
            with suppress(_Irregular):
                key = _form(constraint.expr), isinstance(constraint, Equality)
        forms[key].append(constraint)
    found = []
    for members in forms.values():
        if len(members) > _FEW:
            rows = _stacked([member.expr for member in members])
            found.append(Batch(type(members[0])(rows, cp.Constant(0.0)), members))
        else:
            found += [Batch(member, [member]) for member in members]
    return found


def _role_of_type(kind: Any) -> str | None:
    return next((r for r, kinds in _ROLES.items() if issubclass(kind, kinds)), None)


_role: Callable[[type], str | None] = cache(_role_of_type)


def _leaf(e: Any) -> Any:
    """The Variable or Parameter that e is, or picks entries of; or else None."""
    inner = e.args[0] if _role(type(e)) == "index" else e
    return inner if _role(type(inner)) == "leaf" else None


def _form(e: Any) -> tuple[Any, ...]:
    """All about e but its numbers, short of their signs, and which entries it reads."""
    role, shape = _role(type(e)), e.shape
    if role in (None, "claim") or not 0 < prod(shape) <= _SMALL:
        raise _Irregular
    if (leaf := _leaf(e)) is not None:
        return type(leaf), shape, leaf.is_nonneg(), leaf.is_nonpos()
    if role == "constant":
        if sp.issparse(value := e.value) or value.dtype.kind == "c":
            raise _Irregular
        least, most = (value.min(), value.max()) if shape else (float(value),) * 2
        return role, shape, least >= 0, most <= 0
    data = e.get_data() or ()
    if (
        (role in ("reduction", "norm", "squares") and prod(shape) > 1)
        or (role == "norm" and e.p != 2)
        or (role == "squares" and _role(type(e.args[1])) != "constant")
        or (role == "entrywise" and any(isinstance(d, cp.Expression) for d in data))
    ):
        raise _Irregular
    return type(e), shape, data and pickle.dumps(data), *map(_form, e.args)


def _stacked(alike: list[Any]) -> cp.Expression:
    """A matrix with a row for each expression, which holds its entries in C order."""
    e, role = alike[0], _role(type(alike[0]))
    if role == "constant":
        return cp.Constant(np.reshape([each.value for each in alike], (-1, e.size)))
    if _leaf(e) is not None:
        return _entries(alike)
    args = [_stacked(list(each)) for each in zip(*(e.args for e in alike), strict=True)]
    match role:
        case "entrywise":
            spread = (np.broadcast_to(positions_of(arg), e.shape) for arg in e.args)
            return e.copy(list(map(_columns, args, spread, strict=True)))
        case "product":
            terms = cp.multiply(*map(_columns, args, paired_entries(e), strict=True))
            sums = cp.sum(cp.reshape(terms, (len(alike) * e.size, -1), "C"), axis=1)
            return cp.reshape(sums, (len(alike), e.size), "C")
        case "reduction":
            return type(e)(args[0], axis=1, keepdims=True)
        case "norm":
            return cp.norm(args[0], 2, axis=1, keepdims=True)
        case "squares":
            return cp.sum(cp.square(args[0]), axis=1, keepdims=True) / args[1]
    starts = np.cumsum([0] + [arg.size for arg in e.args])
    labels = [
        start + positions_of(arg) for start, arg in zip(starts, e.args, strict=False)
    ]
    return _columns(cp.hstack(args), np.asarray(e.numeric(labels), int))


def _entries(alike: list[Any]) -> cp.Expression:
    """`_stacked`, for Variables or Parameters, or entries of them."""
    leaves, positions, rows, size = [], {}, [], 0
    for e in alike:
        leaf = _leaf(e)
        if id(leaf) not in positions:
            positions[id(leaf)] = size + positions_of(leaf)
            leaves.append(cp.vec(leaf, order="C"))
            size += leaf.size
        own = positions[id(leaf)]
        rows.append(own[e.key] if e.args else own)
    return cp.hstack(leaves)[np.concatenate(rows, axis=None).reshape(len(alike), -1)]


def _columns(matrix: cp.Expression, at: Array) -> cp.Expression:
    is_whole = np.array_equal(at.ravel(), np.arange(matrix.shape[1]))
    return matrix if is_whole else matrix[:, at.ravel()]
