"""Memory on the largest problems, and the growth of time with size."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from scipy import sparse

from . import measures, ours
from .problems import Case
from .table import print_table, ratio, tally, target

MB = 1e6

LARGEST = [
    Case("squared", "mcp", 1000, 100_000),
    Case("squared", "mcp", 100_000, 1_000_000, entries=10_000_000),
    Case("logistic", "scad", 1000, 100_000, depth=0.4),
    Case("squared", "mcp", 1000, 100_000, "sum"),
]
SMALLER = [
    Case("squared", "mcp", 1000, 5000),
    Case("squared", "mcp", 1000, 5000, values=100),
    Case("squared", "scad", 1000, 2000, "simplex"),
    Case("logistic", "mcp", 1000, 5000, depth=0.4),
    Case("squared", "mcp", 10_000, 50_000, entries=500_000),
    Case("squared", "mcp", 500, 2000, "sum", values=100),
    Case("quantile", "mcp", 200, 500, "sum", depth=0.5),
    Case("hinge", "scad", 2000, 50, "box", depth=0.3),
]


def run(options):
    largest = (_memory(case, options.seed) for case in options.select(LARGEST))
    print_table("Peak memory of the whole process, X included", largest)
    growth = (
        row for case in options.select(SMALLER) for row in _growth(case, options.seed)
    )
    print_table("Ten times the rows or columns", growth)


def _memory(case, seed):
    # A child of the small fork server does not inherit this process's peak.
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context) as pool:
        row, size, peak = pool.submit(_fit_and_weigh, case, seed).result()
    allowed = 3 * size + 500 * MB
    return row | {
        "X": f"{size / MB:.0f} MB",
        "peak": f"{peak / MB:.0f} MB",
        "target": target(
            f"{allowed / MB:.0f} MB",
            memory=peak <= allowed,
            certificate=ours.certified([row["verdict"]]),
        ),
    }


def _fit_and_weigh(case, seed):
    problem = case.build(seed)
    time, points, verdicts = ours.fit(problem, repeats=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    X = problem.X
    arrays = (X.data, X.indices, X.indptr) if sparse.issparse(X) else (X,)
    return (
        _row(case, problem, time, points, verdicts),
        sum(array.nbytes for array in arrays),
        peak if sys.platform == "darwin" else 1024 * peak,
    )


def _growth(case, seed):
    problem = case.build(seed)
    base, *answer = ours.fit(problem)
    yield _row(case, problem, base, *answer) | {"growth": "", "target": ""}
    entries = case.entries and 10 * case.entries
    for change in ({"n": 10 * case.n}, {"m": 10 * case.m}):
        larger = replace(case, entries=entries, **change)
        problem = larger.build(seed)
        time, points, verdicts = ours.fit(problem)
        yield _row(larger, problem, time, points, verdicts) | {
            "growth": ratio(time / base),
            "target": target(
                "about 10x",
                time=time <= 12 * base,
                certificate=ours.certified(verdicts),
            ),
        }


def _row(case, problem, time, points, verdicts):
    cells = measures.cells(problem, time, points)
    return {"work": str(case), **cells, "verdict": tally(verdicts)}
