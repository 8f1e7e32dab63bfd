"""The better point that earns the verdict `improvable`."""

import numpy as np

from dcmodel.arrays import Array, dense, nonzeros, selector
from dcmodel.certify.rates import Rates
from dcmodel.errors import UnboundedError
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.pieces.active import Piece
from dcmodel.problem.losses import Diagonal
from dcmodel.solve.solver import Solver
from dcmodel.solve.workspace import Workspace

_STEPS = 0.25 ** np.arange(24)  # from 1 down to rounding error
_NULL = 1e-12  # a shorter axis is rounding error: its columns are exactly dependent
_MOST_WORK = 1e10  # multiplications, in a factorisation
_CLEAR_GAIN = 1e-6  # a share of the objective too large to come from a row's tolerance


def by_subproblem(work: Workspace, piece: Piece, solver: Solver) -> Array | None:
    """The solution of (4) for the piece, if it is better than the piece's point."""
    try:
        y = solver.step(
            work.on(work.problem.linearised(piece.slope, piece.constant)), piece
        )
    except UnboundedError:
        return None
    return y if y is not None and _is_better(work, piece.anchor, y) else None


def by_line_search(
    work: Workspace, x: Array, direction: Array, share: float = 0.0
) -> Array | None:
    """A point along the direction that gains more than a `share` of the objective."""
    length = np.abs(direction / np.maximum(work.problem.units, np.abs(x))).max()
    return _along(work, x, direction / length, share) if length > 0 else None


def by_valley(rates: Rates, share: float) -> Array | None:
    """The same along Newton's direction, if nearly collinear columns make it long.

    There a slope within the tolerance can lead far down.
    """
    work, x = rates.work, rates.x
    problem = work.problem
    smooth, region, q = work.smooth, problem.region, problem.combined.separable
    if smooth is None or problem.constraints or not region.is_box:
        return None
    is_smooth = (x != 0) | (problem.gamma * q.xi == 0)
    free = nonzeros(is_smooth & (region.lower < x) & (x < region.upper))
    ridged = nonzeros(smooth.ridge[free])
    rows = len(ridged) + smooth.samples
    if not 0 < len(free) * rows * min(len(free), rows) <= _MOST_WORK:
        return None
    # A square root of the Hessian, which keeps twice as many digits as it would.
    roots = [dense(selector(ridged, len(free), smooth.ridge[free[ridged]] ** 0.5)).T]
    for term, H in zip(smooth.terms, smooth.at(x).curvatures, strict=True):
        if isinstance(H, Diagonal):
            roots.append(dense(term.design.take(free).matrix) * np.sqrt(H.diagonal))
    rise, _ = rates.penalty_rates(rates.pieces.slope_range)
    slope = (smooth.gradient(x) + problem.gamma * rise)[free]
    step = np.zeros(len(x))
    step[free] = valley_step(np.hstack(roots), slope)
    return _along(work, x, step, share) if step.any() else None


def valley_step(root: Array, slope: Array) -> Array:
    """Newton's step for the Hessian root @ root.T, which may be singular."""
    size = np.linalg.norm(root, axis=1)
    size[size == 0] = 1.0
    axes, lengths, _ = np.linalg.svd(root / size[:, None], full_matrices=False)
    axes, lengths = axes[:, lengths > _NULL], lengths[lengths > _NULL]
    return -axes @ (slope / size @ axes / lengths**2) / size


def _along(work: Workspace, x: Array, step: Array, share: float) -> Array | None:
    problem = work.problem
    ceiling = work.value(x)
    if share:
        ceiling -= share * abs(ceiling) + problem.rounding(x)
    for shrink in _STEPS:
        y = problem.region.clip(x + shrink * step)
        # A gain that comes from the tolerance on the rows is no gain.
        lower = work.value(y) < ceiling and problem.is_feasible(y, 1e-14)
        if lower and _is_better(work, x, y):
            return y
    return None


def _is_better(work: Workspace, x: Array, y: Array) -> bool:
    problem = work.problem
    before, curved = problem.objective(x), problem.region.curved
    gain = before - problem.objective(y)
    if not (gain > 4 * np.spacing(abs(before)) and problem.is_feasible(y)):
        return False
    if gain > _CLEAR_GAIN * abs(work.value(x)):
        return True
    if all(atom.polyhedral for atom in atoms_in(curved)):
        return True
    # Along a tangent, a round row is violated only to second order, so unseen.
    return bool((Evaluation((x + y) / 2).value(curved) < 0).all())
