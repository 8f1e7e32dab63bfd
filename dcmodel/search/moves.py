"""Moves to neighbouring pieces (add, drop, swap), ranked by a quadratic model.

A move is only an *anchor*: a point, not necessarily feasible, at which to linearise h.
The subproblem there confirms or rejects it, so a poor estimate costs time and no more.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dposv, dpotrf

from dcmodel.arrays import Array, dense, largest_entries, nonzeros, scale_rows
from dcmodel.certify.multipliers import guess_multipliers
from dcmodel.certify.rates import Rates
from dcmodel.pieces.active import ActivePieces
from dcmodel.problem.separable import Separable
from dcmodel.problem.smooth import Smooth
from dcmodel.solve.fixed_sign import FixedSignNewton
from dcmodel.solve.workspace import Workspace

_CANDIDATES = 60  # zero entries considered
_SEVERAL = 3  # moves, which are then first tried together
_SAMPLES = 20  # for each nonzero after that; with fewer, classes may come to separate
_LARGE = 500_000
_LARGEST_SUPPORT = 400
_STIFF = 1e6  # active rows enter the model as springs this much stiffer than the loss


def neighbours(
    work: Workspace, pieces: ActivePieces, hopeful: int, doubtful: int
) -> Iterator[Array]:
    """Up to `hopeful` anchors that promise a gain, then `doubtful` that do not.

    Where several moves promise one, an anchor that makes them all comes first.
    """
    x = pieces.x
    if not work.problem.has_derivatives:
        return
    if work.smooth_loss and not work.problem.combined.separable.xi.any():
        yield from _group_moves(work, x, work.smooth_loss.gradient(x))
        return
    rates = Rates(work, pieces)
    slope = (piece := pieces.steepest()).slope
    guess = guess_multipliers(rates, piece)
    multiplier, gradient = guess.price, guess.gradient
    if not np.isfinite(gradient).all():
        return
    yield from _group_moves(work, x, gradient)
    if exchange := _exchange(rates, gradient):
        gamma = work.problem.gamma + np.nan_to_num(multiplier)
        changes = exchange.changes(gradient, slope, gamma)
        order = np.argsort(changes)[: hopeful + doubtful]
        savings = np.where(changes < -1e-9 * abs(work.value(x)), -changes, 0.0)
        if (anchor := exchange.all_at_once(savings, work.smooth_loss)) is not None:
            yield anchor
        gains = int(np.count_nonzero(savings[order]))
        for move in order[: min(gains, hopeful) + doubtful]:
            if changes[move] < np.inf:
                yield exchange.anchor(int(move))


def _exchange(rates: Rates, gradient: Array) -> _Exchange | None:
    """The model on the free entries, and on the zeros that pull hardest."""
    work, x = rates.work, rates.x
    problem = work.problem
    region, penalised = problem.region, problem.combined.separable.xi > 0
    free = np.where(penalised, x != 0, (region.lower < x) & (x < region.upper))
    eligible = penalised & (x == 0) & (region.lower < region.upper)
    if work.data_size > _LARGE and work.smooth is not None:
        eligible &= work.working.place >= 0  # more would cost another descent
    pull = (np.abs(gradient) * problem.units + 1e-300) * eligible
    inside, outside = nonzeros(free), largest_entries(pull, _CANDIDATES)
    if not penalised.any() or len(inside) > _LARGEST_SUPPORT:
        return None
    if (H := _hessian(rates, np.r_[inside, outside])) is None:
        return None
    factor, failed = dpotrf(H[: len(inside), : len(inside)])
    q, bounds = problem.combined.separable, (region.lower, region.upper)
    return None if failed else _Exchange(q, bounds, x, inside, outside, H, factor)


def promising_start(newton: FixedSignNewton, x: Array) -> Array | None:
    """From the point x that Newton's method has just reached: the best move, if any.

    It looks no further than the working set, and so is cheap enough for a whole path.
    """
    q, point = newton.regulariser.entries, newton.smooth.at(x)
    is_crowded = _SAMPLES * np.count_nonzero(x) > newton.smooth.samples
    if is_crowded or len(newton.regulariser.parts) > 1 or not q.folds:
        return None
    pull = np.abs(point.gradient) * newton.units * (x == 0)
    inside, outside = nonzeros(x), largest_entries(pull, _CANDIDATES // 6)
    H = point.hessian(np.r_[inside, outside]).matrix()
    factor, failed = dpotrf(H[: len(inside), : len(inside)])
    if failed:
        return None
    exchange = _Exchange(q, newton.bounds, x, inside, outside, H, factor)
    changes = exchange.changes(point.gradient, q.excess_gradient(x), 1.0)
    if not changes.min(initial=0.0) < -1e-9 * abs(point.value):
        return None
    anchor = exchange.all_at_once(np.maximum(-changes, 0.0), newton.smooth)
    return exchange.anchor(int(changes.argmin())) if anchor is None else anchor


class _Exchange:
    """The quadratic model, with the inside entries refitted after each move.

    Moves are numbered: each drop, each release, then each pair of an entry that leaves
    (or none) and one that enters. The others' penalties keep their present slopes.
    """

    def __init__(
        self,
        q: Separable,
        bounds: tuple[Array, Array],
        x: Array,
        inside: Array,
        outside: Array,
        H: Array,
        factor: Array,
    ) -> None:
        self.q, self.bounds = q, bounds
        self.x, self.inside, self.outside = x, inside, outside
        s = len(inside)
        self.inverse = cho_solve((factor, False), np.eye(s), check_finite=False)
        self.response = self.inverse @ H[:s, s:]  # of the inside, to each outside entry
        own = np.diag(H)[s:]
        explained = (H[:s, s:] * self.response).sum(axis=0)
        self.schur = np.maximum(own - explained, 1e-12 * own)

    def changes(self, gradient: Array, slope: Array, gamma: float) -> Array:
        """The estimated change in the objective, for every move."""
        inside, outside, T = self.inside, self.outside, self.response
        q, (lower, upper) = self.q, self.bounds
        own, new = q.take(inside), q.take(outside)
        u, m = self.x[inside], np.diag(self.inverse)
        t, sign = np.abs(u), np.sign(u)
        value, rate = own.value(t), own.slope(t)
        waived = sign * slope[inside] - (own.xi - rate)  # by the rest of h

        drop = u**2 / (2 * m) + gamma * (rate * t - value)
        excludes_zero = (lower[inside] > 0) | (upper[inside] < 0)
        drop[(own.xi == 0) | excludes_zero] = np.inf
        # An entry that is being shrunk may also do better far out, where p is flat.
        self.jump = jump = gamma * (rate - waived) * m
        saving = value + rate * jump - own.value(t + jump)
        release = jump**2 / (2 * m) - gamma * saving
        release[(jump <= 1e-9 * t) | (u == 0) | (not q.folds)] = np.inf

        # Row i is for entering after entry i has left; the last row, with none leaving.
        g = gradient[outside] - (gradient[inside] + gamma * sign * (rate - waived)) @ T
        g = np.vstack([g - (u / m)[:, None] * T, g])
        S = np.vstack([self.schur + T**2 / m[:, None], self.schur])
        self.entry = v = np.clip(-g / S, lower[outside], upper[outside])
        inherited = np.r_[np.where(own.xi > 0, waived / own.xi, 0.0), 0.0]
        inherited = inherited[:, None] * new.xi
        cost = new.value(np.abs(v)) - inherited * np.abs(v)
        swap = v * (g + S * v / 2) + gamma * cost + np.r_[drop, 0.0][:, None]
        changes = np.r_[drop, release, np.where(v != 0, swap, np.inf).ravel()]
        return np.where(np.isnan(changes), np.inf, changes)

    def all_at_once(self, gains: Array, loss: Smooth | None) -> Array | None:
        """The releases and additions that promise a gain, if there are several."""
        s = len(self.inside)
        room = (loss.samples if loss else 0) // _SAMPLES - s
        if room <= 0 or not self.q.folds:
            return None
        released = nonzeros(gains[s : 2 * s])
        added = largest_entries(gains[len(gains) - len(self.outside) :], room)
        if len(released) + len(added) < _SEVERAL:
            return None
        anchor, inside = self.x.copy(), self.inside[released]
        anchor[inside] += np.sign(anchor[inside]) * self.jump[released]
        anchor[self.outside[added]] = self.entry[-1, added]
        return anchor

    def anchor(self, move: int) -> Array:
        s, u = len(self.inside), self.x[self.inside]
        anchor, shift = self.x.copy(), np.zeros(s)
        if move < 2 * s:
            i = move % s
        else:
            i, j = divmod(move - 2 * s, len(self.outside))
            anchor[self.outside[j]] = self.entry[i, j]
            shift = -self.response[:, j] * self.entry[i, j]
        if i < s:
            wanted = np.sign(u[i]) * self.jump[i] if s <= move < 2 * s else -u[i]
            shift += self.inverse[i] * (wanted - shift[i]) / self.inverse[i, i]
            shift[i] = wanted
        anchor[self.inside] += shift
        return anchor


def _hessian(rates: Rates, columns: Array) -> Array | None:
    """A positive definite model of the convex part's curvature, on some entries."""
    work, x = rates.work, rates.x
    if work.smooth is not None:
        H = work.hessian(x, columns)
    else:
        t = rates.tangent
        H = dense(t.hessian(np.r_[1.0, np.zeros(t.roots + t.candidates - 1)], columns))
        # Many kinks together act as a curvature: their weight over their spread.
        for atom, seed, first, *_ in t.visits:
            is_kinked = atom.polyhedral and not first
            if is_kinked and (spread := np.abs(t.point.rows(atom)).mean()):
                weight = np.abs(np.atleast_2d(dense(seed))[0]).repeat(atom.width)
                weight /= atom.width**2 * spread
                J = t.jacobian(atom.argument, np.arange(len(weight)), columns)
                H = H + dense(J.T @ scale_rows(weight, J))
    units = work.problem.units[columns]
    size = (np.diag(H) * units**2).max(initial=0.0)
    if not 0 < size < np.inf:
        return None
    H = H + np.diag(1e-9 * np.diag(H) + 1e-12 * size / units**2)
    if len(rates.rows):
        A = dense(work.problem.region.A[rates.rows][:, columns])
        lengths = (A**2 / np.diag(H)).sum(axis=1)
        H += _STIFF * A.T @ (A / np.where(lengths > 0, lengths, 1.0)[:, None])
    return H


def _group_moves(work: Workspace, x: Array, gradient: Array) -> Iterator[Array]:
    """Bring in a zero group that pulls hard, send out a small one, or do both.

    With a smooth loss, the other entries are refitted, and the best moves come first.
    """
    problem, loss = work.problem, work.smooth_loss
    label, units = problem.combined.groups.label, problem.units
    if label.max() < 0:
        return
    is_single = (label < 0) & (problem.combined.separable.xi > 0)  # a group of one
    label = np.where(is_single, label.max() + is_single.cumsum(), label)
    gradient = loss.gradient(x) if loss else gradient
    sizes, pulls = (
        np.bincount(label + 1, v**2)[1:] for v in (x / units, gradient * units)
    )
    can_refit = loss is not None and problem.region.is_box
    can_refit &= bool(np.count_nonzero(x) <= _LARGEST_SUPPORT)
    count = 2 if not can_refit else 4 if np.count_nonzero(x) <= _CANDIDATES else 1
    leaving = [k for k in np.argsort(sizes) if sizes[k] > 0][:count]
    entering = largest_entries(pulls * (sizes == 0), 2 * count if can_refit else count)
    moves = [*product(entering, [*leaving, -2]), *product([-2], leaving)]  # -2 is none
    if not can_refit:
        for new, old in moves:
            step = (
                gradient * units**2 * np.sqrt((sizes.max() or 1.0) / pulls[max(new, 0)])
            )
            yield np.where(label == new, -step, x * (label != old))
        return
    columns = nonzeros((x != 0) | np.isin(label, entering))
    H, own = work.hessian(x, columns, loss), label[columns]
    H += np.diag(1e-9 * H.diagonal() + 1e-300)
    target, ranked = H @ x[columns] - gradient[columns], []
    for new, old in moves:
        free, y = (
            nonzeros(((x[columns] != 0) | (own == new)) & (own != old)),
            np.zeros(len(x)),
        )
        if len(free):
            y[columns[free]] = dposv(H[free].take(free, 1), target[free])[1]
        y = problem.region.clip(y)
        if problem.is_feasible(y):
            ranked.append((work.value(y), y))
    ranked.sort(key=lambda pair: pair[0])
    yield from (y for value, y in ranked if value < work.value(x))
