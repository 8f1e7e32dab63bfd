"""A folded penalty on entries, with a smooth loss on a polyhedron.

A node is a box. As much diagonal curvature as the loss can spare is moved into the
penalty, which is then replaced on each interval by a convex minorant. At any point, the
loss's tangent plus the minorants has a minimum in closed form, and that is the bound.
So a few steps of ADMM, on many nodes at once, are enough to choose the point.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy.linalg as la

from dcmodel.arrays import Array, nonzeros, row_maxima
from dcmodel.bounds.smooth import SmoothProblem
from dcmodel.bounds.tree import Incumbent, Node
from dcmodel.problem.separable import Separable
from dcmodel.tolerances import NOISE, TIE

_STEPS = 20  # of ADMM, between two bounds
_PATIENCE = 10  # rounds of them, after which a node is split even if it is unsolved
_RELAXATION = 1.7
_CONDITION = 1e7  # of a Hessian, past which ADMM is too slow to be of use
_GRID = np.r_[0.0, np.geomspace(1e-7, 1e-2, 8), np.geomspace(0.015, 1, 24)]
# A node's rows: its box, and a minorant on each side of the point nearest to zero,
# LEVEL + SLOPE t + ½ curvature (t - BEND)₊² at a distance t from that point.
LOWER, UPPER, LEVEL, SLOPE_DOWN, BEND_DOWN, SLOPE_UP, BEND_UP = range(7)


class Folded:
    """Works in z = x / unit, so that the incumbent's Hessian has a unit diagonal."""

    def __init__(
        self, smooth: SmoothProblem, q: Separable, lower: Array, upper: Array, x: Array
    ) -> None:
        H = smooth.hessian(smooth.rows("curvature", smooth.predictor(x)))
        self.unit = unit = np.where(H.diagonal() > 0, H.diagonal(), 1.0) ** -0.5
        A = smooth.A * unit
        norms = np.linalg.norm(A / row_maxima(A)[:, None], axis=1) * row_maxima(A)
        norms[norms == 0] = 1.0
        self.smooth = smooth = replace(
            smooth,
            X=smooth.X * unit,
            linear=smooth.linear * unit,
            A=A / norms[:, None],
            b=smooth.b / norms,
        )
        self.q, size = q, len(x)
        # Only squares keep their curvature everywhere.
        sure = np.zeros(len(smooth.offset))
        if (last := smooth.terms[-1]) and replace(smooth, terms=[last]).is_quadratic:
            sure[last.rows] = 2.0
        self.moved = _spare_diagonal(smooth.hessian(sure), q.xi > q.l1)
        self.H = H * unit * unit[:, None] - np.diag(self.moved)
        self.B = np.r_[np.eye(size), smooth.A]
        self.spectrum, self.basis = la.eigh(self.H, self.B.T @ self.B)
        self.rho = (
            float(np.exp(np.log(self.spectrum + self.moved.mean() + 1e-3).mean())) / 2
        )
        self.at_zero = smooth.rows("slope", smooth.offset) @ smooth.X + smooth.linear

        box = self._relaxed(np.arange(size), lower / unit, upper / unit)
        z = x / unit
        iterate = np.r_[1.0, z, self.B @ z, np.zeros(len(self.B))]
        self.root = Node(-np.inf, (box, iterate, 0))
        self.batch = int(np.clip(1e6 / smooth.X.size, 8, 128))
        self.node_bytes = 500 + box.nbytes + iterate.nbytes
        at_origin = np.abs(smooth.rows("value", smooth.offset)).sum()
        self.rounding = 100 * TIE * float(at_origin + abs(smooth.constant))

    @staticmethod
    def read(smooth: SmoothProblem, q: Separable, best: Incumbent) -> Folded | None:
        """None if there is no finite box that holds every better point."""
        if (q.slope(np.full(len(q.xi), 1e100)) < 0).any():
            return None
        box = _root_box(smooth, best)
        return None if box is None else Folded(smooth, q, *box, best.x)

    def _penalty(self, entries: Array, t: Array) -> Array:
        """For magnitudes t, with the entries along the last axis."""
        return self.q.take(entries).value(t * self.unit[entries])

    def _relaxed(self, entries: Array, lower: Array, upper: Array) -> Array:
        """The columns of a node for these entries, on these intervals."""
        d, near = self.moved[entries], np.clip(0.0, lower, upper)
        start = np.abs(near)
        lengths = np.array([near - lower, upper - near])
        t = _GRID[:, None, None] * lengths
        rise = self._penalty(entries, start + t)
        level, error = rise[0, 0].copy(), NOISE * np.abs(rise[-1])
        rise -= level
        # The penalty lies above its chords. On each, the least slope from the start:
        chord = np.diff(rise, axis=0) / np.diff(t, axis=0)
        height = np.maximum(rise[:-1] - chord * t[:-1], 0.0)
        at = np.fmin(np.fmax(np.sqrt(2 * height / d), t[:-1]), t[1:])
        slopes = chord + np.where(at > 0, height / at, 0.0) + d * at / 2
        slope = np.where(lengths > 0, slopes.min(axis=0), 0.0)
        # The bend that meets the far end. A concave penalty stays above it in between.
        spare = rise[-1] + (d * lengths / 2 - slope) * lengths - error
        bend = lengths - np.fmin(np.sqrt(2 * np.maximum(spare, 0.0) / d), lengths)
        slope += d * start
        level += d * start**2 / 2
        return np.array([lower, upper, level, slope[0], bend[0], slope[1], bend[1]])

    def _minorant(self, box: Array, z: Array) -> Array:
        t = z - np.clip(0.0, box[LOWER], box[UPPER])
        slope = np.where(t > 0, box[SLOPE_UP], box[SLOPE_DOWN])
        past = np.abs(t) - np.where(t > 0, box[BEND_UP], box[BEND_DOWN])
        return (
            box[LEVEL] + slope * np.abs(t) + self.moved * np.maximum(past, 0.0) ** 2 / 2
        )

    def _least(self, box: Array, gradient: Array) -> Array:
        """For each entry, the minimum of its minorant plus gradient * z."""
        near, least = np.clip(0.0, box[LOWER], box[UPPER]), 0.0
        for sign, wall, slope, bend in (
            (-1, LOWER, SLOPE_DOWN, BEND_DOWN),
            (1, UPPER, SLOPE_UP, BEND_UP),
        ):
            rate = np.minimum(box[slope] + sign * gradient, 0.0)
            past = np.fmin(
                np.abs(rate) / self.moved, sign * (box[wall] - near) - box[bend]
            )
            value = rate * (box[bend] + past) + self.moved * past**2 / 2
            least = np.minimum(least, value)
        return box[LEVEL] + gradient * near + least

    def _gradient(self, w: Array) -> Array:
        """Of the loss, less the curvature that was moved."""
        smooth = self.smooth
        if smooth.is_quadratic:
            return w @ self.H + self.at_zero
        slope = smooth.rows("slope", smooth.predictor(w))
        return slope @ smooth.X + smooth.linear - self.moved * w

    def _admm(self, box: Array, iterates: Array) -> tuple[Array, ...]:
        """Steps on: minimise loss(w) + minorants(z), with z = Bw and its rows in W.

        The loss is replaced by a quadratic model, made `stiffness` times as curved.
        """
        B, rho, size, smooth = self.B, self.rho, len(self.unit), self.smooth
        stiffness, w, z, u = np.split(
            iterates, [1, 1 + size, 1 + size + len(B)], axis=1
        )
        near = np.clip(0.0, box[LOWER], box[UPPER])
        flat = near - box[SLOPE_DOWN] / rho, near + box[SLOPE_UP] / rho
        straight, shrink = (
            (-box[BEND_DOWN], box[BEND_UP]),
            self.moved / (self.moved + rho),
        )
        floor, has_rows = np.where(smooth.equal, smooth.b, -np.inf), len(B) > size
        is_quadratic, gradient = smooth.is_quadratic, self._gradient(w)
        inverse = (self.basis / (self.spectrum + rho)) @ self.basis.T
        pull, push = rho * B @ inverse @ B.T, self.at_zero @ inverse @ B.T
        for _ in range(_STEPS):
            if is_quadratic:
                Bw = (z - u) @ pull - push
            else:
                force = (gradient + rho * (w @ B.T - z + u) @ B) @ self.basis
                move = -force / (stiffness * self.spectrum + rho)
                step, old = move @ self.basis.T, gradient
                w = w + step
                gradient, Bw = self._gradient(w), w @ B.T
                seen = ((gradient - old) * step).sum(axis=1) / (move**2 @ self.spectrum)
                stiffness = np.fmax(0.9 * stiffness, seen[:, None])
            u = u + z + _RELAXATION * (Bw - z)
            t = u[:, :size]
            t = t - np.minimum(np.maximum(t, flat[0]), flat[1])
            t -= shrink * (t - np.minimum(np.maximum(t, straight[0]), straight[1]))
            z = np.minimum(np.maximum(near + t, box[LOWER]), box[UPPER])
            if has_rows:
                z = np.hstack([z, np.clip(u[:, size:], floor, smooth.b)])
            u -= z
        return stiffness, Bw[:, :size], z, u

    def branch(self, nodes: Sequence[Node], best: Incumbent) -> Iterator[Node]:
        smooth, size = self.smooth, len(self.unit)
        boxes, iterates, rounds = (
            np.array(a) for a in zip(*(n.part for n in nodes), strict=True)
        )
        box = np.ascontiguousarray(boxes.swapaxes(0, 1))
        _, w, z, u = state = self._admm(box, iterates)
        z, prices = z[:, :size], self.rho * u[:, size:]
        prices = np.where(smooth.equal, prices, np.maximum(prices, 0.0))
        bounds, least, gradient = self._bounds(box, w, prices)
        bounds = np.fmax(bounds, [node.bound for node in nodes])

        penalty, minorant = (
            self._penalty(np.arange(size), np.abs(z)),
            self._minorant(box, z),
        )
        excess = np.maximum(
            z @ smooth.A.T - smooth.b, (smooth.b - z @ smooth.A.T) * smooth.equal
        )
        values = (
            smooth.value(z)
            + penalty.sum(axis=1)
            + (np.abs(prices) * excess).sum(axis=1)
        )
        values = np.where(np.isnan(values) | (bounds >= best.cutoff), np.inf, values)
        if values.min() < np.inf:
            is_better = (
                values.min() < (best.cutoff + best.value) / 2
                and not excess[values.argmin()].max(initial=0.0)
                > 1e-4 * np.abs(z).max()
            )
            (best.offer if is_better else best.hint)(z[values.argmin()] * self.unit)

        # What the bound loses to the minorants, and to ADMM's not having converged.
        loose = penalty + self.moved * z**2 / 2 - minorant
        unsolved = np.abs(values - loose.sum(axis=1) - bounds)
        is_open, iterates = bounds < best.cutoff, np.hstack(state)
        iterates[~np.isfinite(iterates).all(axis=1)] = self.root.part[1]
        yield Node(bounds[~is_open].min(initial=np.inf))
        waits = is_open & ~(unsolved < loose.sum(axis=1)) & (rounds < _PATIENCE)
        for i in nonzeros(waits):
            yield Node(bounds[i], (nodes[i].part[0], iterates[i].copy(), rounds[i] + 1))

        split = nonzeros(is_open & ~waits)
        late = (rounds >= _PATIENCE)[:, None]
        scores = (loose + late * (minorant + gradient * z - least))[split]
        entries = np.nan_to_num(scores).argmax(axis=1)
        lower, upper = box[LOWER, split, entries], box[UPPER, split, entries]
        at = self._split_points(
            entries, lower, upper, z[split, entries], late[split, 0]
        )
        halves = self._relaxed(
            np.r_[entries, entries], np.r_[lower, at], np.r_[at, upper]
        )
        for k, (i, entry) in enumerate(zip(split, entries, strict=True)):
            if not scores[k, entry] * size > self.rounding / 2:
                yield Node(bounds[i])
                continue
            iterate = iterates[i].copy()
            for column in (k, k + len(split)):
                child = boxes[i].copy()
                child[:, entry] = halves[:, column]
                yield Node(bounds[i], (child, iterate, 0))

    def _split_points(
        self, entries: Array, lower: Array, upper: Array, z: Array, late: Array
    ) -> Array:
        return np.where(late | ~((lower < z) & (z < upper)), (lower + upper) / 2, z)

    def _bounds(
        self, box: Array, w: Array, prices: Array
    ) -> tuple[Array, Array, Array]:
        """From the tangent at w, recomputed from the data, less its rounding error."""
        smooth = self.smooth
        u = smooth.predictor(w)
        value, slope = smooth.rows("value", u), smooth.rows("slope", u)
        gradient = slope @ smooth.X + smooth.linear - self.moved * w + prices @ smooth.A
        least = self._least(box, gradient)
        total = (value - slope * (u - smooth.offset)).sum(axis=1) + smooth.constant
        total += w**2 @ self.moved / 2 - prices @ smooth.b + least.sum(axis=1)
        sizes = np.abs(slope) @ np.abs(smooth.X) + np.abs(prices) @ np.abs(smooth.A)
        error = ((sizes + np.abs(smooth.linear)) * np.abs(w) + np.abs(least)).sum(
            axis=1
        )
        error += (np.abs(value) + np.abs(slope * smooth.offset)).sum(axis=1)
        error += np.abs(prices) @ np.abs(smooth.b) + abs(smooth.constant)
        return total - NOISE * error, least, gradient


def _spare_diagonal(H: Array, wanted: Array) -> Array:
    """A large d >= 0, zero where it is not wanted, with H - diag(d) semidefinite."""
    values, vectors = np.linalg.eigh(H)
    d = np.zeros(len(H))
    if wanted.any() and values[0] * _CONDITION > values[-1]:
        C = ((vectors / values) @ vectors.T)[np.ix_(wanted, wanted)]
        root = C.diagonal() ** -0.5
        d[wanted] = 0.999 * root**2 / np.linalg.eigvalsh(C * root * root[:, None])[-1]
    return d


def _root_box(smooth: SmoothProblem, best: Incumbent) -> tuple[Array, Array] | None:
    """Bounds on every point whose loss alone is below the incumbent's objective."""
    fit = smooth.minimise(smooth.minimise(best.x).x, to_rank=True)
    assert fit.inverse is not None
    H = smooth.hessian(smooth.rows("curvature", smooth.predictor(fit.x)))
    level = best.value + TIE * abs(best.value)
    radii = np.sqrt(2 * (level - fit.bound) * fit.inverse.diagonal())
    box = np.array([smooth.lower, smooth.upper])
    is_flat = ~(fit.inverse.diagonal() * H.diagonal() < _CONDITION) | (
        H.diagonal() == 0
    )
    if np.isinf(box[:, is_flat]).any():
        return None
    if smooth.is_quadratic and not is_flat.any() and np.isfinite(radii).all():
        # On W, the loss is at least its minimum plus ½ dᵀHd, for a move d from there.
        centre, radii = fit.x + fit.step, 1.001 * radii + np.abs(fit.step)
        return np.maximum(box[0], centre - radii), np.minimum(box[1], centre + radii)
    # If loss(x) - tilt * x[i] >= bound everywhere, then tilt * x[i] <= level - bound.
    for side, i in np.argwhere(np.isinf(box) | ~is_flat):
        tilt = (2 * side - 1) * np.nan_to_num(radii[i] / fit.inverse[i, i], posinf=0.0)
        for _ in range(6 if tilt else 0):
            linear = smooth.linear - tilt * (np.arange(len(H)) == i)
            bound = replace(smooth, linear=linear).minimise(fit.x).bound
            if bound > -np.inf:
                tighter = np.minimum if side else np.maximum
                box[side, i] = tighter(box[side, i], (level - bound) / tilt)
                break
            tilt /= 4
        if np.isinf(box[side, i]):
            return None
    return box[0], box[1]
