"""Branch and bound. A `Rule` splits and bounds the nodes; the `Tree` orders them."""

from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Any, NamedTuple, Protocol

import numpy as np

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.problem.problem import Problem
from dcmodel.tolerances import PROGRESS

MEMORY = 200e6  # bytes of open nodes, past which the search goes depth first
_DIVE = 32  # steps below one node, before the node with the least bound is taken again


class Node(NamedTuple):
    """A part of the feasible set, and a lower bound on the objective there.

    `part` is the rule's own description. It is None if the part cannot be split.
    """

    bound: float
    part: Any = None


class Rule(Protocol):
    """How to bound one kind of problem."""

    root: Node
    batch: int  # nodes to branch on at once
    node_bytes: int
    rounding: float  # how far below the optimum rounding error may leave a bound

    def branch(self, nodes: Sequence[Node], best: Incumbent) -> Iterable[Node]:
        """Nodes that cover these between them. Good points go to `best`."""


def no_bound(reason: str) -> ModelError:
    return ModelError(
        f"globally=True can derive no finite bound: {reason}. Give the variables "
        "bounds, such as cp.abs(w) <= 10, or add a ridge term to the loss."
    )


class Incumbent:
    """The best feasible point so far.

    `descend` leads from any point to a feasible local minimum, or to None.
    """

    def __init__(
        self,
        problem: Problem,
        x: Array,
        gap: float,
        descend: Callable[[Array], Array | None],
    ) -> None:
        self.problem, self.gap, self._descend = problem, gap, descend
        self.x, self.value = x, problem.objective(x)
        self.rounding, self._hints = 0.0, 0

    @property
    def cutoff(self) -> float:
        """A node with this bound holds nothing better by more than the gap."""
        # A little is held back, for a last descent may change the last digits.
        return self.value - 0.99 * max(self.gap * abs(self.value), self.rounding)

    def offer(self, x: Array) -> None:
        """Take x if it is feasible and better, and likewise the end of its descent."""
        self._take(self.problem.region.clip(x))
        if (y := self._descend(x)) is not None:
            self._take(y)

    def hint(self, x: Array) -> None:
        """Offer a point that may be of no use, ever more rarely."""
        self._hints += 1
        if self._hints >= 16 and self._hints.bit_count() == 1:
            self.offer(x)

    def _take(self, x: Array) -> None:
        value = self.problem.objective(x)
        is_lower = value < self.value - PROGRESS * abs(value)
        if is_lower and self.problem.is_feasible(x):
            self.x, self.value = x, value


class Tree:
    """The open nodes. `bound` is valid at every moment, so a search may stop anywhere.

    It dives from the node with the least bound, since neighbouring nodes warm-start
    each other, and then returns what is left of the dive to the heap if there is room.
    """

    def __init__(self, rule: Rule, best: Incumbent) -> None:
        self.rule, self.best, best.rounding = rule, best, rule.rounding
        self.bound, self.nodes = min(rule.root.bound, best.value), 0
        self._dive = [rule.root]
        self._heap: list[tuple[float, int, Node]] = []
        self._closed = np.inf  # the least bound of a node that was set aside
        self._steps, self._ties = count(1), count()

    @property
    def open_nodes(self) -> int:
        return len(self._dive) + len(self._heap)

    @property
    def gap(self) -> float:
        return relative_gap(self.best.value, self.bound, self.rule.rounding)

    def step(self) -> None:
        """Branch on one batch of nodes."""
        heap, batch = self._heap, self.rule.batch
        has_room = self.open_nodes * self.rule.node_bytes < MEMORY
        if has_room and not next(self._steps) % _DIVE:
            while self._dive:
                node = self._dive.pop()
                heappush(heap, (node.bound, next(self._ties), node))
        if has_room or not self._dive:
            while heap and len(self._dive) < batch:
                self._dive.append(heappop(heap)[-1])
        nodes, self._dive[-batch:] = self._kept(self._dive[-batch:]), []
        if nodes:
            self.nodes += len(nodes)
            children = self._kept(list(self.rule.branch(nodes, self.best)))
            self._dive += sorted(children, key=lambda node: -node.bound)
        least = min((node.bound for node in self._dive), default=np.inf)
        least = min(least, heap[0][0] if heap else np.inf, self._closed)
        self.bound = min(max(self.bound, least), self.best.value)

    def _kept(self, nodes: list[Node]) -> list[Node]:
        cutoff, kept = self.best.cutoff, []
        for node in nodes:
            if np.isnan(node.bound):
                node = node._replace(bound=-np.inf)
            if node.part is None or node.bound >= cutoff:
                self._closed = min(self._closed, node.bound)
            else:
                kept.append(node)
        return kept


def relative_gap(value: float, bound: float, rounding: float) -> float:
    """(value - bound) / |value|, or 0 if they differ by no more than rounding error."""
    if value - bound <= rounding:
        return 0.0
    return float((value - bound) / abs(value)) if value else np.inf
