"""Branch and bound against enumeration: twin columns, exact fits and extreme scales.

Half the problems start from a random point, so that the tree must find the optimum.
"""

import sys
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import dcmodel as dc

from .table import print_table, target

sys.path.append(str(Path(__file__).parents[1]))  # where the tests find their helpers
import enumerated

PROBLEMS = 2000


def run(options):
    counts, families = defaultdict(Counter), enumerated.FAMILIES
    chosen = options.select(family.__name__ for family in families)
    for seed in range(PROBLEMS * options.seed, PROBLEMS * (options.seed + 1)):
        if families[seed % len(families)].__name__ in chosen:
            name, case = enumerated.draw(seed)
            counts[name][_outcome(seed, case, seed // len(families) % 2)] += 1
    rows = (
        {"family": name.replace("_", " "), "problems": count.total()}
        | {outcome: count[outcome] for outcome in ("closed", "open", "refused")}
        | {"target": target("no false claim", claims=not count["false"])}
        for name, count in counts.items()
    )
    print_table("Proofs against enumeration", rows)


def _outcome(seed, case, is_random):
    rng = np.random.default_rng(seed)
    start = {v: rng.standard_normal(v.shape) for v in case.model.variables}
    try:
        with warnings.catch_warnings(action="ignore"):
            result = case.model.solve(
                start if is_random else None, globally=True, time_limit=2
            )
    except dc.ModelError, dc.InfeasibleError:
        return "refused"
    if faults := list(enumerated.faults(case, result)):
        print(f"seed {seed}:", *faults)
        return "false"
    return "closed" if result.gap <= 1e-4 else "open"
