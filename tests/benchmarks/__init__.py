"""Benchmarks against other solvers: ``python -m tests.benchmarks --help``.

A suite is a module with a function ``run(options)`` that prints its tables. To add
one, write the module and name it in ``SUITES``.
"""

from dataclasses import dataclass

SUITES = (
    "constrained",
    "paths",
    "groups",
    "losses",
    "scale",
    "search",
    "families",
    "proofs",
    "enumeration",
    "wide",
    "estimators",
    "selection",
    "eigen",
    "programs",
    "verdicts",
)


@dataclass(frozen=True)
class Options:
    """What the command line asked for."""

    only: str = ""
    peers: bool = True
    seed: int = 0

    def select(self, cases):
        """Keep the cases whose label contains ``only``."""
        return [case for case in cases if self.only.lower() in str(case).lower()]
