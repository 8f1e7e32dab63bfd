"""For problem (3): which constraint qualification holds, and the multipliers."""

from dataclasses import replace
from itertools import islice

import numpy as np

from dcmodel.certify.first_order import FEW_PIECES, FirstOrder
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import atoms_in
from dcmodel.pieces.active import ActivePieces
from dcmodel.solve.solver import Solver
from dcmodel.solve.workspace import Workspace

_ROOM = 1e-6  # a Slater point leaves this much of the budget, relative to P's terms
_LEEWAY = 1e-4  # a little in the budget makes the least multiplier the only one


def qualification(work: Workspace, pieces: ActivePieces) -> str | None:
    region = work.problem.region
    atoms = atoms_in(work.problem.combined.g, region.curved)
    if not region.cones and all(atom.polyhedral for atom in atoms):
        return "piecewise affine"
    return "pointwise Slater" if _has_slater_direction(work, pieces) else None


def _has_slater_direction(work: Workspace, pieces: ActivePieces) -> bool:
    """Does one feasible direction lower g - hⱼ for every active j?"""
    problem = work.problem
    if pieces.count > FEW_PIECES or (
        problem.combined.nonneg and problem.constraints[0].beta == 0
    ):
        return False
    x, listed = pieces.x, list(pieces)
    size = problem.at(x).magnitude(problem.combined.declared)[0]
    units = np.maximum(problem.units, np.abs(x))
    problems = [problem.linearised(p.slope, p.constant) for p in listed]
    # Try the minimiser of the mean of the convex functions, within a box about x.
    mean = np.mean([p.slope for p in listed], axis=0)
    lowest = replace(
        problem.linearised(mean, 0.0).penalised(1.0),
        loss=Linear.zero(),
        region=problem.region.narrowed(x - units, x + units),
    )
    y = Solver().step(Workspace(lowest), ActivePieces(lowest, x).steepest())
    return y is not None and all(
        p.constraints[0].excess(y)[0] < -_ROOM * size for p in problems
    )


def multipliers(test: FirstOrder) -> tuple[float, ...]:
    """The least γⱼ of Proposition 2.4(b), for each of the first few active pieces."""
    pieces = islice(test.pieces, FEW_PIECES)
    return tuple(float(test.slope(piece, _LEEWAY).multiplier) for piece in pieces)
