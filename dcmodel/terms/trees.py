"""Walking expressions without recursion, which cvxpy's own methods all use."""

from collections.abc import Iterable
from typing import Any

from dcmodel.errors import ModelError

MAX_DEPTH = 100
MAX_NODES = 1_000_000  # counting a shared subexpression each time that it is used


def nodes_of(roots: Iterable[Any]) -> list[Any]:
    """Every node under the roots, once, children first. Refuses oversized trees."""
    nodes: list[Any] = []
    measures: dict[int, tuple[int, int]] = {}
    waiting = list(roots)[::-1]
    while waiting:
        node = waiting[-1]
        unseen = [arg for arg in node.args if id(arg) not in measures]
        if unseen and id(node) not in measures:
            waiting += unseen[::-1]
            continue
        if id(waiting.pop()) in measures:
            continue
        below = [measures[id(arg)] for arg in node.args]
        depth = 1 + max((depth for depth, _ in below), default=0)
        count = 1 + sum(count for _, count in below)
        if depth > MAX_DEPTH or count > MAX_NODES:
            raise ModelError(
                f"An expression is nested more than {MAX_DEPTH} deep, or has more than "
                f"{MAX_NODES:,} nodes. Write it with vectors and matrices."
            )
        measures[id(node)] = depth, count
        nodes.append(node)
    return nodes
