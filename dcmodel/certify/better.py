"""Looking for the better point that earns the verdict `improvable`."""

import numpy as np

from dcmodel.arrays import Array, dense, nonzeros, selector
from dcmodel.certify.multipliers import guess_multipliers
from dcmodel.certify.rates import Rates
from dcmodel.check.verifier import Verifier
from dcmodel.problem.losses import Diagonal
from dcmodel.solve.polish import polish, restore
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import ROUNDING, TIE

_STEPS = 0.25 ** np.arange(24)  # from 1 down to rounding error
_RESTORED = 8  # of those, so many are corrected back onto curved constraints
_MOST_WORK = 1e10  # multiplications, in a factorisation


def by_line_search(
    work: Workspace, verifier: Verifier, direction: Array, share: float = 0.0
) -> Array | None:
    """A point along the direction that gains more than a `share` of the objective."""
    units = np.maximum(work.problem.units, np.abs(verifier.x))
    if not 0 < (length := np.abs(direction / units).max()) < np.inf:
        return None
    return _along(work, verifier, direction / length, share)


def by_newton(rates: Rates, verifier: Verifier, share: float) -> Array | None:
    """The same along Newton's direction.

    Where columns are nearly collinear, or huge terms cancel, a slope within the
    tolerance can lead far down.
    """
    work, x = rates.work, rates.x
    step = _valley(rates)
    if step is not None and (y := _along(work, verifier, step, share)) is not None:
        return y
    if rates.is_separable or not work.can_polish:
        return None
    y = polish(work, x, strict=True)
    is_clear = work.value(y) < _ceiling(work, x, share)
    return y if is_clear and verifier.is_better(y) else None


def _valley(rates: Rates) -> Array | None:
    """Newton's step on the free entries, from a square root of the Hessian.

    The root keeps twice as many digits as the Hessian would.
    """
    problem, smooth, x = rates.problem, rates.work.smooth, rates.x
    if smooth is None:
        return None
    is_smooth = (x != 0) | (problem.gamma * problem.penalty.separable.xi == 0)
    free = nonzeros(is_smooth & ~np.any(rates.blocked, axis=0))
    ridged = nonzeros(smooth.ridge[free])
    rows = len(ridged) + smooth.samples
    if not 0 < len(free) * rows * min(len(free), rows) <= _MOST_WORK:
        return None
    roots = [dense(selector(ridged, len(free), smooth.ridge[free[ridged]] ** 0.5)).T]
    for term, H in zip(smooth.terms, smooth.at(x).curvatures, strict=True):
        if isinstance(H, Diagonal):
            roots.append(dense(term.design.take(free).matrix) * np.sqrt(H.diagonal))
    slope = guess_multipliers(rates).gradient + problem.gamma * rates.penalty_rates()[0]
    step = np.zeros(len(x))
    step[free] = valley_step(np.hstack(roots), slope[free])
    return step if step.any() else None


def valley_step(root: Array, slope: Array) -> Array:
    """Newton's step for the Hessian root @ root.T, which may be singular."""
    size = np.linalg.norm(root, axis=1)
    size[size == 0] = 1.0
    axes, lengths, _ = np.linalg.svd(root / size[:, None], full_matrices=False)
    axes, lengths = axes[:, lengths > TIE], lengths[lengths > TIE]
    return -axes @ (slope / size @ axes / lengths**2) / size


def _ceiling(work: Workspace, x: Array, share: float) -> float:
    value = work.value(x)
    return value - share * abs(value) - work.problem.rounding(x) if share else value


def _along(
    work: Workspace, verifier: Verifier, step: Array, share: float
) -> Array | None:
    problem, x = work.problem, verifier.x
    ceiling = _ceiling(work, x, share)
    is_curved = not share and (problem.region.curved.size or problem.constraints)
    for count, shrink in enumerate(_STEPS):
        y = problem.region.clip(x + shrink * step)
        if not work.value(y) < ceiling:
            continue
        if (
            is_curved
            and count < _RESTORED
            and not problem.is_feasible(y, 10 * ROUNDING)
        ):
            y = restore(work, y)
        # A gain that comes from the tolerance on the rows is no gain.
        if problem.is_feasible(y, 10 * ROUNDING) and verifier.is_better(y):
            return y
    return None
