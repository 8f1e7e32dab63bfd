"""The better point that earns the verdict `improvable`."""

import numpy as np

from dcmodel.arrays import Array
from dcmodel.errors import UnboundedError
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.pieces.active import Piece
from dcmodel.structure.program import Program
from dcmodel.subproblems.solver import Solver

_STEPS = 0.25 ** np.arange(24)  # in units: from 1 down to rounding error
_CLEAR_GAIN = 1e-6  # a share of the objective too large to come from a row's tolerance


def by_subproblem(program: Program, piece: Piece, solver: Solver) -> Array | None:
    """The solution of (4) for the piece, if it is better than the piece's point."""
    try:
        y = solver.step(program.linearised(piece.slope, piece.constant), piece)
    except UnboundedError:
        return None
    return y if y is not None and _is_better(program, piece.anchor, y) else None


def by_line_search(
    program: Program, x: Array, direction: Array, share: float = 0.0
) -> Array | None:
    """A point along the direction that gains more than a `share` of the objective."""
    length = np.abs(direction / np.maximum(program.units, np.abs(x))).max()
    if not length > 0:
        return None
    ceiling = program.merit(x)
    if share:
        ceiling -= share * abs(ceiling) + program.rounding(x)
    for shrink in _STEPS:
        y = program.region.clip(x + shrink / length * direction)
        # A gain that comes from the tolerance on the rows is no gain.
        lower = program.merit(y) < ceiling and program.is_feasible(y, 1e-14)
        if lower and _is_better(program, x, y):
            return y
    return None


def _is_better(program: Program, x: Array, y: Array) -> bool:
    before, curved = program.objective(x), program.region.curved
    gain = before - program.objective(y)
    if not (gain > 4 * np.spacing(abs(before)) and program.is_feasible(y)):
        return False
    if gain > _CLEAR_GAIN * abs(program.merit(x)):
        return True
    if all(atom.polyhedral for atom in atoms_in(curved)):
        return True
    # Along a tangent, a round row is violated only to second order, so unseen.
    return bool((Evaluation((x + y) / 2).value(curved) < 0).all())
