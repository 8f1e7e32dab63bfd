"""The stopwatch."""

import gc
from time import perf_counter


def timed(work, *args, repeats=5, budget=1.0):
    """Return the best time of ``work(*args)``, in seconds, and its last answer.

    Repeating stops once ``budget`` seconds are spent, so slow work runs once.
    """
    times = []
    if repeats > 1:
        gc.collect()
    while len(times) < repeats and sum(times) < budget:
        start = perf_counter()
        answer = work(*args)
        times.append(perf_counter() - start)
    return min(times), answer
