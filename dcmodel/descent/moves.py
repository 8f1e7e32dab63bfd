"""Moves to neighbouring pieces (add, drop, swap), ranked by a quadratic model.

A move is only an *anchor*: a point, not necessarily feasible, at which to linearise h.
The subproblem there confirms or rejects it, so a poor estimate costs time and no more.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotrf

from dcmodel.arrays import Array, dense, largest_entries, scale_rows
from dcmodel.certify.rates import Rates
from dcmodel.pieces.active import ActivePieces
from dcmodel.structure.program import Program
from dcmodel.subproblems.restricted import Restricted

_CANDIDATES = 60  # zero entries considered
_LARGE = 500_000
_LARGEST_SUPPORT = 400
_STIFF = 1e6  # active rows enter the model as springs this much stiffer than the loss


def neighbours(pieces: ActivePieces, hopeful: int, doubtful: int) -> Iterator[Array]:
    """Up to `hopeful` anchors that promise a gain, then `doubtful` that do not."""
    program, x = pieces.program, pieces.x
    if not program.has_derivatives:
        return
    rates = Rates(program, pieces)
    slope = pieces.steepest().slope
    _, multiplier, gradient = rates.axes((slope, slope))
    if not np.isfinite(gradient).all():
        return
    yield from _entry_moves(
        rates,
        slope,
        gradient,
        program.gamma + np.nan_to_num(multiplier),
        hopeful,
        doubtful,
    )
    yield from _group_moves(program, x, gradient)


def _entry_moves(
    rates: Rates,
    slope: Array,
    gradient: Array,
    gamma: float,
    hopeful: int,
    doubtful: int,
) -> Iterator[Array]:
    program, x = rates.program, rates.x
    region, q, units = program.region, program.penalty.separable, program.units
    penalised = q.xi > 0
    inside = np.flatnonzero(
        np.where(penalised, x != 0, (region.lower < x) & (x < region.upper))
    )
    promise = (np.abs(gradient) * units + 1e-300) * (
        penalised & (x == 0) & (region.lower < region.upper)
    )
    if program.data_size > _LARGE and program.smooth is not None:
        promise *= (
            program.working.place >= 0
        )  # fetching more would cost another descent
    outside = largest_entries(promise, _CANDIDATES)
    if not penalised.any() or len(inside) > _LARGEST_SUPPORT:
        return
    H = _hessian(rates, np.r_[inside, outside])
    s, u, t = len(inside), x[inside], np.abs(x[inside])
    if H is None:
        return
    factor, failed = dpotrf(H[:s, :s])
    if failed:
        return
    M = cho_solve((factor, False), np.eye(s), check_finite=False)
    T, m = M @ H[:s, s:], np.diag(M)

    # The other entries' penalties are held at their present slopes.
    own, new = q.take(inside), q.take(outside)
    tilt = np.sign(u) * slope[inside] - (own.xi - own.slope(t))
    pull = gradient[inside] + gamma * np.sign(u) * (own.slope(t) - tilt)
    g = gradient[outside] - pull @ T
    S = np.maximum(
        np.diag(H)[s:] - np.einsum("ij,ij->j", H[:s, s:], T), 1e-12 * np.diag(H)[s:]
    )
    drop = u**2 / (2 * m) + gamma * (own.slope(t) * t - own.value(t))
    drop[
        ~penalised[inside] | (region.lower[inside] > 0) | (region.upper[inside] < 0)
    ] = np.inf
    # An entry that is being shrunk may also do better far out, where p is flat.
    jump = gamma * (own.slope(t) - tilt) * m
    release = jump**2 / (2 * m) + gamma * (
        own.value(t + jump) - own.value(t) - own.slope(t) * jump
    )
    release[(jump <= 1e-9 * t) | (u == 0) | (not q.folds)] = np.inf

    # Row i is for entering after entry i has left; the last row, with none leaving.
    g = np.vstack([g - (u / m)[:, None] * T, g])
    S = np.vstack([S + T**2 / m[:, None], S])
    value = np.clip(-g / S, region.lower[outside], region.upper[outside])
    inherited = np.r_[np.where(own.xi > 0, tilt / own.xi, 0.0), 0.0][:, None] * new.xi
    enter = value * (g + S * value / 2) + gamma * (
        new.value(np.abs(value)) - inherited * np.abs(value)
    )
    enter = np.where(value != 0, enter + np.r_[drop, 0.0][:, None], np.inf)

    changes = np.nan_to_num(
        np.r_[drop, release, enter.ravel()], nan=np.inf, posinf=np.inf
    )
    order = np.argsort(changes)[: hopeful + doubtful]
    gains = int((changes[order] < -1e-9 * abs(program.merit(x))).sum())
    for move in order[: min(gains, hopeful) + doubtful]:
        if changes[move] == np.inf:
            return
        i, j = (move % s, None) if move < 2 * s else divmod(move - 2 * s, len(outside))
        anchor, shift = x.copy(), np.zeros(s)
        if j is not None:
            anchor[outside[j]], shift = value[i, j], -T[:, j] * value[i, j]
        if i < s:
            target = u[i] + np.sign(u[i]) * jump[i] if s <= move < 2 * s else 0.0
            shift += M[i] * (target - u[i] - shift[i]) / m[i]
            shift[i] = target - u[i]
        anchor[inside] += shift
        yield anchor


def _hessian(rates: Rates, columns: Array) -> Array | None:
    """A positive definite model of the convex part's curvature, on some entries."""
    program, x = rates.program, rates.x
    if program.smooth is not None:
        working = program.working
        working.hold(np.union1d(columns, np.flatnonzero(x)))
        place = working.place[columns]
        f = Restricted(program.smooth, 0.0)
        H = f.hessian(f.at(x[working.columns]), place, np.zeros(len(columns)))
    else:
        t = rates.tangent
        H = dense(t.hessian(np.r_[1.0, np.zeros(t.roots + t.candidates - 1)], columns))
        # Many kinks together act as a curvature: their weight over their spread.
        for atom, seed, first, *_ in t.visits:
            if (
                atom.polyhedral
                and not first
                and (spread := np.abs(t.point.rows(atom)).mean())
            ):
                weight = np.abs(np.atleast_2d(dense(seed))[0]).repeat(atom.width) / (
                    atom.width**2 * spread
                )
                J = t.jacobian(atom.argument, np.arange(len(weight)), columns)
                H = H + dense(J.T @ scale_rows(weight, J))
    units = program.units[columns]
    size = (
        (np.diag(H) * units**2).max(initial=0.0) if isinstance(H, np.ndarray) else 0.0
    )
    if not 0 < size < np.inf:
        return None
    H = H + np.diag(1e-9 * np.diag(H) + 1e-12 * size / units**2)
    if len(rates.rows):
        A = dense(program.region.A[rates.rows][:, columns])
        lengths = (A**2 / np.diag(H)).sum(axis=1)
        H += _STIFF * A.T @ (A / np.where(lengths > 0, lengths, 1.0)[:, None])
    return H


def _group_moves(program: Program, x: Array, gradient: Array) -> Iterator[Array]:
    """Bring in the zero groups that pull hardest; send out the smallest others."""
    if not program.penalty.g_rest.blocks:
        return
    members, units = program.penalty.groups.members(), program.units
    if not members:
        return
    sizes = np.array([np.linalg.norm(x[group] / units[group]) for group in members])
    pulls = np.array(
        [np.linalg.norm(gradient[group] * units[group]) for group in members]
    )
    leaving = [k for k in np.argsort(sizes) if sizes[k] > 0][:2]
    entering = [k for k in np.argsort(-pulls) if sizes[k] == 0 and pulls[k] > 0][:2]
    for new, old in [(k, j) for k in entering for j in (*leaving, None)] + [
        (None, j) for j in leaving
    ]:
        anchor = x.copy()
        if old is not None:
            anchor[members[old]] = 0.0
        if new is not None:
            group = members[new]
            anchor[group] = (
                -gradient[group] * units[group] ** 2 / pulls[new] * (sizes.max() or 1.0)
            )
        yield anchor
