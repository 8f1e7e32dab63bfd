"""Denoising on a graph, by splitting and merging the plateaus on which x is constant.

On fixed plateaus, with the sign of each jump fixed too, each level has a closed form.
They are optimal if a flow through the edges inside them can balance every entry. Where
none can, the narrowest cut is the steepest way down, and the plateau splits there.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, connected_components, maximum_flow

from dcmodel.arrays import Array, nonzeros
from dcmodel.problem.separable import Separable
from dcmodel.solve.backend import Failure
from dcmodel.tolerances import TIE

_ROUNDS = 500
_REWEIGHTINGS = 30  # between splits; they converge linearly, and each is cheap
_CROSSINGS = 5  # of an image by the dual steps, which then cost about one cut
_CAPACITY = 2**29  # SciPy's flows are 32-bit integers, and two capacities may add up
_ROUNDED = 1e-4  # a share of the excess that rounding to those integers may leave


class Graph(NamedTuple):
    """Σ mass x²/2 - supply @ x on the nodes, and the edges that join them."""

    mass: Array
    supply: Array
    tail: Array
    head: Array

    def outflow(self, flow: Array) -> Array:
        size = len(self.mass)
        return np.bincount(self.tail, flow, size) - np.bincount(self.head, flow, size)

    def contracted(self, label: Array, edges: Array) -> Graph:
        """With a node for each label, and only these edges."""
        sums = np.bincount(label, self.mass), np.bincount(label, self.supply)
        return Graph(*sums, label[self.tail[edges]], label[self.head[edges]])

    def components(self, edges: Array) -> Array:
        """A label for each node, shared by those that these edges connect."""
        size, ends = len(self.mass), (self.tail[edges], self.head[edges])
        if (ends[1] == ends[0] + 1).all():
            starts = np.ones(size, int)
            starts[ends[1]] = starts[0] = 0
            return starts.cumsum()
        links = sp.csr_array((np.ones(len(ends[0])), ends), (size, size))
        return connected_components(links, directed=False)[1]


class Plateaus:
    """A point, the sign of each edge's jump, and a flow through each edge."""

    def __init__(self, graph: Graph, x: Array, time_left: Callable) -> None:
        self.move(x, graph)
        self.flow, self.time_left = np.zeros(len(self.sign)), time_left
        ends = graph.tail, graph.head
        self.is_chain = all(np.bincount(nodes).max() == 1 for nodes in ends)
        if self.is_chain:  # the nodes, chain after chain, and the place of each tail
            chains = graph.components(np.arange(len(graph.tail)))
            self._order = np.argsort(chains, kind="stable")
            self._places = np.argsort(self._order, kind="stable")[graph.tail]

    def move(self, x: Array, graph: Graph) -> None:
        self.graph, self.x = graph, x
        self.sign = np.sign(x[graph.tail] - x[graph.head])

    def minimise(self, q: Separable) -> None:
        """Descend to a stationary point of the graph's cost + Σ q(|jump|)."""
        cut = self._cut_chains if self.is_chain else self._cut_by_flow
        for _ in range(_ROUNDS):
            self.time_left()
            if self._level(q) and cut(q.xi):
                return
        raise Failure("its plateaus did not settle")

    def approach(self, q: Separable) -> None:
        """Solve subproblem (4) first, so that the folds start from where DCA's would.

        Off a chain each cut is slow. So accelerated steps on the dual solve it roughly,
        and then follow the folds, which leaves few cuts to make.
        """
        mass, supply, tail, head = graph = self.graph
        capacity = q.slope(np.abs(self.x[tail] - self.x[head]))
        if self.is_chain:
            self.minimise(Separable(capacity, capacity, []))
            return
        stiffness = np.bincount(np.r_[tail, head], minlength=len(mass)) / mass
        step, ahead = 1 / (stiffness[tail] + stiffness[head]), self.flow
        width = int(np.sqrt(len(mass)))  # a step carries flow over about one edge
        for crossing in range(_CROSSINGS):
            self.time_left()
            ahead = self.flow
            for count in range(width):
                self.x = (supply - graph.outflow(ahead)) / mass
                jump = self.x[tail] - self.x[head]
                if 0 < crossing < _CROSSINGS - 1 and count % 10 == 0:
                    capacity = q.slope(np.abs(jump))
                flow = np.minimum(np.maximum(ahead + step * jump, -capacity), capacity)
                ahead, self.flow = flow + count / (count + 3) * (flow - self.flow), flow
        self.sign = np.sign(jump) * (np.abs(self.flow) == capacity)

    def _level(self, q: Separable) -> bool:
        """Move the plateaus towards their best levels, and merge those that meet.

        The folds are linearised anew at each move. Say whether they have stopped.
        """
        label, edges = self.graph.components(self.sign == 0), nonzeros(self.sign)
        graph, sign = self.graph.contracted(label, edges), self.sign[edges]
        level, merged = np.empty(len(graph.mass)), np.arange(len(graph.mass))
        level[label], q = self.x, q.take(edges)
        for _ in range(_REWEIGHTINGS):
            jump = np.maximum(sign * (level[graph.tail] - level[graph.head]), 0.0)
            flow, start = sign * q.slope(jump), level
            while True:
                level = (graph.supply - graph.outflow(flow)) / graph.mass
                if not len(met := _first_meetings(graph, sign, start, level)):
                    break
                joined = graph.components(met)
                kept = nonzeros(joined[graph.tail] != joined[graph.head])
                start = np.bincount(joined, graph.mass * start)
                graph, merged = graph.contracted(joined, kept), joined[merged]
                edges, sign, flow, q = edges[kept], sign[kept], flow[kept], q.take(kept)
                start /= graph.mass
            jump = sign * (level[graph.tail] - level[graph.head])
            if is_level := (np.abs(q.slope(jump) - sign * flow) <= TIE * q.xi).all():
                break
        self.x, self.sign = level[merged][label], np.zeros(len(self.sign))
        self.sign[edges], self.flow[edges] = sign, flow
        return bool(is_level)

    def _excess(self, label: Array) -> Array:
        """What the flow leaves at each node, less each plateau's rounding error."""
        graph = self.graph
        excess = graph.supply - graph.mass * self.x - graph.outflow(self.flow)
        return excess - (np.bincount(label, excess) / np.bincount(label))[label]

    def _noise(self, capacity: Array) -> float:
        return TIE * (capacity.max() + np.abs(self.graph.mass * self.x).max())

    def _cut_chains(self, capacity: Array) -> bool:
        """Split each plateau where its flow most exceeds the capacity, either way.

        On a chain the flow is a running sum. Say whether no split was needed.
        """
        graph, is_flat = self.graph, self.sign == 0
        self.flow[is_flat], label = 0.0, graph.components(is_flat)
        self.flow += is_flat * self._excess(label)[self._order].cumsum()[self._places]
        excess = np.abs(self.flow) - capacity
        over = nonzeros(is_flat & (excess > self._noise(capacity)))
        if not len(over):
            return True
        # As in the taut string's construction, the worst point on each side is a knot.
        side = self.flow[over] > 0
        kind = 2 * label[graph.tail[over]] + side
        worst = np.zeros(kind.max() + 1)
        np.maximum.at(worst, kind, excess[over])
        knots = over[excess[over] == worst[kind]]
        self.sign[knots] = np.sign(self.flow[knots])
        return False

    def _cut_by_flow(self, capacity: Array) -> bool:
        """The same on any graph: push what flow there is room for, and split the rest.

        Each push starts from the last flow, and so also mends its rounding error.
        """
        graph, flat = self.graph, nonzeros(self.sign == 0)
        self.flow = self.flow.clip(-capacity, capacity)
        excess = self._excess(graph.components(flat))
        if np.abs(excess).max() <= self._noise(capacity):
            return True
        tail, head, flow = graph.tail[flat], graph.head[flat], self.flow[flat]
        room = capacity[flat] - flow, capacity[flat] + flow
        pushed, rises, is_stuck = _push(excess, tail, head, room)
        self.flow[flat] += pushed
        if is_stuck:
            self.sign[flat] = 1.0 * rises[tail] - rises[head]
        return False


def _first_meetings(graph: Graph, sign: Array, start: Array, end: Array) -> Array:
    """The edges on which some node first meets a neighbour, between two levellings."""
    after = sign * (end[graph.tail] - end[graph.head])
    if not len(met := nonzeros(after <= 0)):
        return met
    ends = np.array([graph.tail[met], graph.head[met]])
    before = np.maximum(sign[met] * (start[ends[0]] - start[ends[1]]), 0.0)
    when, first = np.nan_to_num(before / (before - after[met])), np.ones(len(end))
    np.minimum.at(first, ends.ravel(), np.tile(when, 2))
    return met[(when <= first[ends]).any(axis=0)]


def _push(
    excess: Array, tail: Array, head: Array, room: tuple[Array, Array]
) -> tuple[Array, Array, bool]:
    """A maximum flow from the nodes with an excess to those with a deficit.

    With it come the nodes that what is left can still reach, and whether any is left.
    """
    size, nodes, has_excess = len(excess), np.arange(len(excess)), excess > 0
    source, sink, sizes = size, size + 1, np.abs(excess)
    unit = min(sizes.sum(), max(sizes.max(), np.max(room, initial=0.0))) / _CAPACITY
    starts = np.r_[tail, head, np.where(has_excess, source, nodes)]
    ends = np.r_[head, tail, np.where(has_excess, nodes, sink)]
    limits = np.rint(np.r_[*room, sizes] / unit).clip(0, _CAPACITY).astype(np.int32)
    network = sp.csr_array((limits, (starts, ends)), (size + 2, size + 2))
    found = maximum_flow(network, source, sink)
    rises = np.zeros(size + 2, bool)
    rises[breadth_first_order(network - found.flow, source, True, False)] = True
    pushed = unit * found.flow[tail, head] if len(tail) else np.zeros(0)
    sent = unit * found.flow[[source]].sum(dtype=float)
    return pushed, rises, sent < (1 - _ROUNDED) * sizes.sum() / 2
