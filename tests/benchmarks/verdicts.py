"""Verdicts on random DC programs, against an oracle; and published programs' optima."""

import sys
from pathlib import Path

import dcmodel as dc

from .table import duration, print_table, tally
from .timing import timed

sys.path.append(str(Path(__file__).parents[1]))

from published import PROGRAMS
from random_programs import judge

SWEEP = 250  # for each --seed, so the seeds 0 to 3 make a thousand


def published(name):
    build, optimum = PROGRAMS[name]
    seconds, result = timed(lambda: dc.Model.from_problem(build()).solve(), repeats=1)
    reached = abs(result.objective - optimum) <= 1e-6 * max(abs(optimum), 1e-2)
    return {
        "Program": name,
        "Time": duration(seconds),
        "Verdict": result.certificate.verdict,
        "Optimum": "reached" if reached else f"**missed**: {result.objective:.8g}",
    }


def sweep(first):
    found = {seed: judge(seed, time_limit=1) for seed in range(first, first + SWEEP)}
    faults = [f"{fault} ({s})" for s, (_, each) in found.items() for fault in each]
    yield {
        "Programs": SWEEP,
        "At the degenerate point": tally(v[0] for v, _ in found.values()),
        "After a solve": tally(v[1] for v, _ in found.values()),
        "Faults, with seeds": ", ".join(faults) or "none",
    }


def run(options):
    print_table("Published programs", map(published, options.select(PROGRAMS)))
    if options.select(["random"]):
        print_table("Random programs", sweep(options.seed * SWEEP))
