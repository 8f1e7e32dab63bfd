"""Unconstrained paths and single fits, against the compiled specialists.

For a path, the objective is the mean over its values, the residual is the largest,
and the nonzeros are those of the last point.
"""

from dataclasses import replace
from functools import partial

from . import first_fit, peers
from .problems import Case
from .race import Rival, race

path = partial(Case, values=100, depth=0.05)

DENSE = [
    path("squared", penalty, n, m, rho=rho, depth=depth)
    for n, m, depth in [(1000, 5000, 0.05), (10_000, 500, 0.01)]
    for penalty in ("mcp", "scad")
    for rho in (0, 0.5, 0.9)
] + [
    path("squared", "mcp", 500, 20_000, depth=0.08),
    path("squared", "scad", 3000, 1500, rho=0.8, depth=0.02),
    path("squared", "mcp", 5000, 1000, rho=0.8, depth=0.01),
    path("squared", "mcp", 16_000, 250, rho=0.8, depth=0.005),
]
OTHER = [
    path("logistic", "mcp", 1000, 5000, depth=0.3),
    path("logistic", "scad", 10_000, 500),
    path("squared", "mcp", 10_000, 50_000, entries=1_000_000, depth=0.02),
    path("squared", "scad", 50_000, 5000, entries=1_000_000, depth=0.01),
]
SINGLE = [replace(case, values=1) for case in DENSE + OTHER if case.rho > 0]


def run(options):
    pycasso, skglm = Rival(peers.pycasso, 2, 4), Rival(peers.skglm, 5, 20)
    race("Least-squares paths of 100 values", DENSE, [pycasso, skglm], options)
    race("Logistic and sparse paths of 100 values", OTHER, [skglm], options)
    both = [
        Rival(peer, 1, 3) for peer in (peers.skglm, peers.skglm_from_the_same_array)
    ]
    race("Single fits", SINGLE, both, options)
    first_fit.run(options)
