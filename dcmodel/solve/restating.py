"""Restating a subproblem whose DC constraints leave a solver no interior to work in."""

from dataclasses import replace

import numpy as np

from dcmodel.arrays import Array
from dcmodel.pieces.active import Piece
from dcmodel.pieces.branches import Linearisation
from dcmodel.pieces.scaled import balance
from dcmodel.problem.problem import Constraint, Problem
from dcmodel.problem.regulariser import GroupRegulariser
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NOISE

_EXACT_WEIGHTS = 1e2, 1e5  # times the weight that balances the loss


def restatements(work: Workspace, piece: Piece) -> list[tuple[Problem, Piece]]:
    """Equivalent subproblems to try in turn; none, if it is plainly infeasible."""
    problem, kept = work.problem, []
    region = problem.region
    for constraint, part in zip(problem.constraints, piece.parts[1:], strict=True):
        if bounds := _as_bounds(constraint, part, piece.anchor):
            region = region.narrowed(*bounds)
        else:
            kept.append((constraint, part))
    if len(kept) < len(problem.constraints):
        if (region.lower > region.upper).any():
            return []
        problem = replace(problem, region=region, constraints=tuple(c for c, _ in kept))
        parts = [piece.parts[0], *(part for _, part in kept)]
        piece = Piece(piece.source, parts, parts[1 if problem.budget else 0])
    budget = problem.budget
    is_floor = budget and budget.penalty.nonneg and budget.beta == 0
    if budget and is_floor and budget.favours_zeros and budget.penalty.g_rest.blocks:
        # A large enough weight makes the penalty exact.
        weight = work.remembered("exact", lambda: balance(problem, piece.anchor))
        piece = Piece(piece.source, [piece.main], piece.main)
        return [(problem.penalised(k * weight), piece) for k in _EXACT_WEIGHTS]
    return [(problem, piece)]


def _as_bounds(
    constraint: Constraint, part: Linearisation, anchor: Array
) -> tuple[Array, Array] | None:
    """Bounds, if the convexified constraint holds a sum of norms at zero."""
    penalty = constraint.penalty
    if not constraint.favours_zeros or penalty.blocks.g_rest.blocks:
        return None
    room = constraint.beta + part.constant - penalty.g.offset[0]
    norms = penalty.blocks.regulariser.without_folds()
    if abs(room) > NOISE * norms.value(anchor):
        return None
    norms, slope = penalty.majorant(norms, part.slope)
    l1, noise = norms.parts[0].l1, NOISE * penalty.separable.xi
    if (np.abs(slope) > l1 + noise).any() or (len(norms.parts) > 1 and slope.any()):
        return None
    if isinstance(norms, GroupRegulariser):
        l1 = l1 + norms.norms.l1[norms.label] * norms.scale
    # Every term of Σ l1 |x| - slope @ x is nonnegative, so each must be zero.
    lower = np.where(l1 + slope > noise, 0.0, -np.inf)
    return lower, np.where(l1 - slope > noise, 0.0, np.inf)
