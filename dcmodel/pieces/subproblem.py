"""Subproblem (4) as users would write it, in their own variables."""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np

from dcmodel.pieces.active import Piece
from dcmodel.pieces.branches import Linearisation
from dcmodel.problem.problem import Problem
from dcmodel.structure.declaration import Declaration
from dcmodel.structure.differences import Difference
from dcmodel.terms.atoms import LossAtom


def subproblem(declaration: Declaration, problem: Problem, piece: Piece) -> cp.Problem:
    """The convex problem of one piece."""
    x = cp.hstack([cp.vec(v, order="C") for v in problem.layout.variables])

    def majorants(group: list[Difference], h: Linearisation) -> Iterator[cp.Expression]:
        slope, start = h.slope[None] if h.slope.ndim == 1 else h.slope, 0
        for function in group:
            rows = slice(start, start := start + function.expression.size)
            minorant = np.atleast_1d(h.constant)[rows] + slope[rows] @ x
            yield cp.vec(_frozen(function.g), order="C") - minorant

    objective, constraints = _frozen(declaration.loss), list(declaration.convex)
    if problem.gamma:
        (penalty,) = majorants([declaration.penalty], piece.parts[0])
        objective = cp.sum(objective) + problem.gamma * cp.sum(penalty)
    parts = zip(
        declaration.nonconvex, problem.constraints, piece.parts[1:], strict=True
    )
    for group, constraint, h in parts:
        constraints += [rows <= constraint.beta for rows in majorants(group, h)]
    sense = cp.Minimize(objective) if declaration.sense > 0 else cp.Maximize(-objective)
    return cp.Problem(sense, constraints)


def _frozen(e: cp.Expression) -> cp.Expression:
    """With constant parts replaced by their values, as they were for the piece."""
    if e.is_constant():
        return e if isinstance(e, cp.Constant) else cp.Constant(e.value)
    args = [_frozen(arg) for arg in e.args]
    unchanged = all(new is old for new, old in zip(args, e.args, strict=True))
    e = e if unchanged else e.copy(args)
    return e.cone_form() if isinstance(e, LossAtom) else e
