"""For problem (3): which constraint qualification holds, and the least multipliers.

They inform the user and the theorems. The verdict needs neither.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from dcmodel.certify.first_order import FEW_PIECES, FirstOrder
from dcmodel.certify.gap import GAP_METHODS
from dcmodel.graph.linear import Linear
from dcmodel.pieces.active import ActivePieces
from dcmodel.results import Certificate
from dcmodel.solve.solver import Solver
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NEAR

_LEEWAY = 1e-4  # in the budget, beside rates of about 1


def qualified(certificate: Certificate, test: FirstOrder) -> Certificate:
    work, pieces = test.rates.work, test.pieces
    if not test.rates.rests:
        least = (0.0,) if work.problem.budget else ()
        return replace(certificate, qualification="slack", multipliers=least)
    holds = "piecewise affine" if work.problem.is_piecewise_affine else None
    if not work.problem.budget:
        return replace(certificate, qualification=holds)
    if not holds and _has_slater_direction(work, pieces):
        holds = "pointwise Slater"
    # The least γⱼ of Proposition 2.4(b), for each of the first few active pieces.
    if certificate.method in GAP_METHODS or not test.rates.has_slopes:
        found = []
    elif certificate.duals and pieces.count == 1 and certificate.method == "box test":
        found = [certificate.duals.rows[-1]]
    else:
        each = (test.least_multipliers(p, _LEEWAY) for p in islice(pieces, FEW_PIECES))
        found = [0.0 if m.nonconvex is None else m.nonconvex[0] for m in each]
    return replace(
        certificate, qualification=holds, multipliers=tuple(map(float, found))
    )


def _has_slater_direction(work: Workspace, pieces: ActivePieces) -> bool:
    """Does one feasible direction lower g - hⱼ for every active j?"""
    problem, (budget,) = work.problem, work.problem.constraints
    if pieces.count > FEW_PIECES or (budget.penalty.nonneg and budget.beta == 0):
        return False
    x, listed = pieces.x, list(pieces)
    room = NEAR * pieces.point.magnitude(budget.penalty.declared)[0]
    units = np.maximum(problem.units, np.abs(x))
    # Try the minimiser of the mean of the convex functions, within a box about x.
    mean = np.mean([piece.slope for piece in listed], axis=0)
    lowest = replace(
        problem.linearised(mean, 0.0).penalised(1.0),
        loss=Linear.zero(),
        region=problem.region.narrowed(x - units, x + units),
    )
    piece = ActivePieces(lowest, x).steepest()
    if (y := Solver().step(Workspace(lowest, work.deadline), piece)) is None:
        return False
    g = problem.at(y).value(budget.penalty.g)[0]
    return all(g - p.constant - p.slope @ y < budget.beta - room for p in listed)
