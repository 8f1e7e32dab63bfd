"""At most k nonzero entries or groups, with any smooth loss on a polyhedron.

A node forces some groups in and leaves others free. The fit on all of them bounds it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dcmodel.arrays import Array, nonzeros
from dcmodel.bounds.smooth import Fit, SmoothProblem
from dcmodel.bounds.tree import Incumbent, Node
from dcmodel.graph.atoms import Largest, Norm
from dcmodel.graph.linear import Linear
from dcmodel.problem.penalty import Penalty, weights
from dcmodel.tolerances import NOISE, TIE


@dataclass
class Cardinality:
    """At most k of the `groups` are nonzero. The entries `others` are not counted.

    `weight` is the slope that the penalty puts on each entry beyond the k largest.
    """

    k: int
    groups: list[Array]
    others: Array
    weight: Array

    @staticmethod
    def read(penalty: Penalty, lower: Array, upper: Array) -> Cardinality | None:
        """If P is the sum of all but the k largest norms of disjoint groups."""
        blocks, size = penalty.h.blocks, len(lower)
        if len(blocks) != 1 or penalty.constant:
            return None
        atom = blocks[0].source
        if not (isinstance(atom, Largest) and atom.size == 1):
            return None
        ranked = atom.argument.scaled(weights(blocks[0])[0])
        in_g, in_h = _norms(penalty.g.without_offset(), size), _norms(ranked, size)
        if in_g is None or in_h is None or len(set(in_h[0])) != atom.width:
            return None
        (_, label, weight), (rows, ranked_label, ranked_weight) = in_g, in_h
        if len(rows) != atom.width or not np.array_equal(label, ranked_label):
            return None
        if not np.allclose(weight, ranked_weight, rtol=NOISE, atol=0):
            return None
        # A group whose bounds exclude zero takes a place for good.
        required = np.unique(label[(label >= 0) & ((lower > 0) | (upper < 0))])
        label = np.where(np.isin(label, required), -1, label)
        groups = [nonzeros(label == first) for first in np.unique(label[label >= 0])]
        k = atom.k - len(required)
        return Cardinality(k, groups, nonzeros(label < 0), weight) if k > 0 else None

    @cached_property
    def sizes(self) -> Array:
        return np.array([len(group) for group in self.groups])

    @cached_property
    def _singles(self) -> Array | None:
        return np.concatenate(self.groups) if self.sizes.max() == 1 else None

    def columns(self, *chosen: Array) -> Array:
        """The uncounted entries, and then those of the groups in the order given."""
        groups = np.concatenate(chosen)
        if self._singles is not None:
            return np.concatenate([self.others, self._singles[groups]])
        return np.concatenate([self.others, *(self.groups[g] for g in groups)])

    def starts(self, groups: Array) -> Array:
        """Where each group begins among the entries of these groups, and the end."""
        return np.concatenate([[0], self.sizes[groups].cumsum()])


def _norms(function: Linear, size: int) -> tuple[list[int], Array, Array] | None:
    """Read a function as norms of disjoint groups of entries.

    Returns the row of each norm; and for each entry, its group's first and its weight.
    """
    rows: list[int] = []
    label, weight = np.full(size, -1), np.zeros(size)
    for block in function.blocks:
        atom = block.source
        if not (isinstance(atom, Norm) and atom.argument.selection):
            return None
        row, output, factor = block.triplets()
        index, scale = np.broadcast_arrays(*atom.argument.selection)
        index, scale = (a.reshape(atom.size, -1)[output] for a in (index, scale))
        own = factor[:, None] * np.abs(scale)
        if (label[index] >= 0).any() or np.bincount(index.ravel()).max() > 1:
            return None
        if not (own > 0).all():
            return None
        rows += row.tolist()
        label[index], weight[index] = index.min(axis=1, keepdims=True), own
    return None if function.offset.any() else (rows, label, weight)


class Subsets:
    """Newton's method at each node. Of any k + 1 free groups, one must go."""

    batch = 1

    def __init__(self, smooth: SmoothProblem, limit: Cardinality) -> None:
        self.smooth, self.limit = smooth, limit
        origin = np.zeros(len(smooth.linear))
        groups = np.arange(len(limit.groups))
        self.root = Node(smooth.least, (groups[:0], groups, origin))
        self.node_bytes = 500 + 16 * len(origin)
        at_origin = np.abs(smooth.rows("value", smooth.offset)).sum()
        self.rounding = TIE * float(at_origin + abs(smooth.constant))

    def branch(self, nodes: Sequence[Node], best: Incumbent) -> Iterator[Node]:
        [(bound, (forced, free, x))] = nodes
        limit, places = self.limit, self.limit.k - len(forced)
        if len(free) <= places:
            yield Node(max(bound, self.leaf(limit.columns(forced, free), x, best)))
            return
        if places == 1 and self.smooth.is_unconstrained:
            yield from self._last_place(bound, forced, free, x, best)
            return
        columns = limit.columns(forced, free)
        smooth = self.smooth.on(columns)
        fit = smooth.minimise(x[columns], best.cutoff, to_rank=True)
        bound, x = max(bound, fit.bound), self._whole(columns, fit.x)
        if fit.inverse is None:
            yield Node(bound)
            return
        # Wald's statistic: what the quadratic model loses when an entry is dropped.
        starts = limit.starts(free)
        starts += len(columns) - starts[-1]
        costs = (fit.x + fit.step) ** 2 / (2 * fit.inverse.diagonal())
        costs = np.add.reduceat(costs, starts[:-1])
        order = np.argsort(-costs)
        if not costs[order[places]] > 0:  # W has made the fit sparse enough
            self.leaf(limit.columns(forced, free[order[:places]]), x, best)
        # The last place is quicker to fill by trying each group in it.
        count = places - self.smooth.is_unconstrained
        spans = [np.arange(starts[g], starts[g + 1]) for g in order[:count]]
        bounds = np.fmax(bound, _without(smooth, fit, spans, best.cutoff))
        free = free[order]
        for i in range(count):
            yield Node(bounds[i], (np.r_[forced, free[:i]], free[i + 1 :], x))
        rest = free[count:] if count < places else free[:0]
        yield Node(bound, (np.r_[forced, free[:count]], rest, x))

    def leaf(self, columns: Array, x: Array, best: Incumbent) -> float:
        """The bound on one support. Its minimiser is offered, if it is better."""
        fit = self.smooth.on(columns).minimise(x[columns], best.value)
        if fit.value < best.cutoff or fit.value < best.value - NOISE * abs(best.value):
            best.offer(self._whole(columns, fit.x))
        return fit.bound

    def _last_place(
        self, bound: float, forced: Array, free: Array, x: Array, best: Incumbent
    ) -> Iterator[Node]:
        """Bound each addition to the forced groups by a Newton step from their fit."""
        base, columns = self.limit.columns(forced), self.limit.columns(forced, free)
        x = self._whole(base, self.smooth.on(base).minimise(x[base]).x)
        smooth, starts = self.smooth.on(columns), len(base) + self.limit.starts(free)
        u = smooth.predictor(x[columns])
        gradient = smooth.rows("slope", u) @ smooth.X + smooth.linear
        H = smooth.hessian(smooth.rows("curvature", u))
        index = np.arange(len(columns))
        used = (starts[:-1, None] <= index) & (index < starts[1:, None])
        used[:, : len(base)] = True
        steps = _solved_on(used, H, np.broadcast_to(-gradient, used.shape))
        bounds = np.fmax(bound, smooth.bounds(x[columns], steps, smooth.b, ~used))
        is_open = bounds < best.cutoff
        yield Node(bounds[~is_open].min(initial=np.inf))
        for i in nonzeros(is_open):
            start = self._whole(columns, x[columns] + steps[i])
            yield Node(bounds[i], (np.r_[forced, free[i]], free[:0], start))

    def _whole(self, columns: Array, values: Array) -> Array:
        x = np.zeros(len(self.smooth.linear))
        x[columns] = values
        return x


def _without(
    smooth: SmoothProblem, fit: Fit, spans: list[Array], cutoff: float
) -> Array:
    """Bounds with each span of entries at zero, from the fit's own Hessian.

    A step goes only as far as the cutoff needs, since the model fails on long ones.
    """
    assert fit.inverse is not None
    held = np.zeros((len(spans), len(fit.x)), bool)
    for row, span in zip(held, spans, strict=True):
        row[span] = True
    y = fit.x + fit.step
    pulls = _solved_on(held, fit.inverse, held * y)
    needed = 1.5 * (cutoff - fit.bound) / (pulls @ y / 2)
    lengths = 1 - np.sqrt(1 - np.clip(needed, 0.0, 1.0))
    steps = fit.step - lengths[:, None] * pulls @ fit.inverse
    return smooth.bounds(fit.x, steps, fit.prices, held)


def _solved_on(used: Array, H: Array, sides: Array) -> Array:
    """For each row of a mask, the solution of H's block there, and zero elsewhere."""
    index = np.argsort(~used, axis=1, kind="stable")[:, : used.sum(axis=1).max()]
    kept = np.take_along_axis(used, index, axis=1)
    blocks = (
        H[index[:, :, None], index[:, None, :]] * kept[:, :, None] * kept[:, None, :]
    )
    diagonal = np.einsum("kii->ki", blocks)
    diagonal += np.where(diagonal > 0, 1e-14 * diagonal, 1.0)
    sides = np.take_along_axis(sides, index, axis=1) * kept
    solutions = np.zeros(used.shape)
    try:
        found = np.linalg.solve(blocks, sides[:, :, None])[:, :, 0]
    except np.linalg.LinAlgError:
        return solutions
    np.put_along_axis(solutions, index, found, axis=1)
    return solutions
