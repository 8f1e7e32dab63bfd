"""Time dcmodel and its peers on one thread, and print Markdown tables."""

import argparse
import importlib
import os

from . import SUITES, Options

THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=f"{', '.join(SUITES)}; default: all")
    add("--only", default="", metavar="TEXT", help="run the rows that contain TEXT")
    add("--no-peers", action="store_true", help="time dcmodel alone")
    add("--seed", type=int, default=0, help="draw other random problems")
    args = parser.parse_args()
    if unknown := [name for name in args.suites if name not in SUITES]:
        parser.error(f"no suite {unknown[0]!r}; choose from {', '.join(SUITES)}")

    # The pools read these when they load, so no suite may be imported earlier.
    os.environ.update({f"{pool}_NUM_THREADS": "1" for pool in THREAD_POOLS})
    os.environ["VECLIB_MAXIMUM_THREADS"] = "1"

    options = Options(args.only, not args.no_peers, args.seed)
    for name in args.suites or SUITES:
        importlib.import_module(f".{name}", __package__).run(options)


if __name__ == "__main__":
    main()
