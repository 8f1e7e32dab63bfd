"""Constrained fits, against the two ways to solve them with cvxpy alone."""

from . import peers
from .problems import Case
from .race import Rival, race

SMOOTH = [
    Case("squared", "mcp", 200, 1000, "sum"),
    Case("squared", "scad", 200, 500, "simplex"),
    Case("squared", "mcp", 200, 500, "box"),
    Case("squared", "scad", 200, 500, "inequalities"),
    Case("logistic", "mcp", 200, 500, "sum", depth=0.5),
    Case("logistic", "scad", 200, 500, "nonneg", depth=0.5),
]
NONSMOOTH = [
    Case("quantile", "mcp", 200, 500, "sum", depth=0.35),
    Case("hinge", "scad", 200, 500, "box", depth=0.4),
]
SMALL = [
    Case("squared", "mcp", 100, 20, "sum"),
    Case("squared", "scad", 100, 20, "simplex"),
    Case("squared", "mcp", 100, 20, "inequalities"),
    Case("logistic", "mcp", 100, 20, "box", depth=0.3),
    Case("quantile", "scad", 100, 20, "sum", depth=0.3),
]


def run(options):
    def both(least, aim):
        return [Rival(peer, least, aim) for peer in (peers.dccp, peers.cvxpy_loop)]

    race("Smooth loss on a polyhedron", SMOOTH, both(50, 200), options)
    race("Nonsmooth loss on a polyhedron", NONSMOOTH, both(15, 50), options)
    race("Small constrained fits", SMALL, [Rival(peers.dccp, 2, 5)], options)
