"""Run dcmodel and its peers on the same problems, and set the answers side by side."""

from collections.abc import Callable
from typing import NamedTuple

from . import measures, ours
from .measures import is_lower
from .table import print_table, ratio, tally, target


class Rival(NamedTuple):
    """A peer, with the least speed-up over it that is accepted and the one aimed at."""

    peer: Callable
    least: float
    aim: float


def race(title, cases, rivals, options, fit=ours.fit):
    """Print a table with a row for dcmodel and for each rival on each case."""
    rivals = rivals if options.peers else []
    rows = (
        row
        for case in options.select(cases)
        for row in _heat(str(case), case.build(options.seed), fit, rivals)
    )
    print_table(title, rows)


def _heat(label, problem, fit, rivals):
    our_time, points, verdicts = fit(problem)
    our_values = measures.objectives(problem, points)
    cells = measures.cells(problem, our_time, points)
    row = {"work": label, "solver": "dcmodel", **cells, "verdict": tally(verdicts)}
    if rivals:
        row |= {"dcmodel lower / higher": "", "speed-up": "", "target (aim)": ""}
    yield row

    for peer, least, aim in rivals:
        time, points = peer(problem)
        values = measures.objectives(problem, points)
        lower, higher = is_lower(our_values, values), is_lower(values, our_values)
        yield {
            "solver": peer.__name__.replace("_", " "),
            **measures.cells(problem, time, points),
            "dcmodel lower / higher": f"{lower.sum()} / {higher.sum()}",
            "speed-up": ratio(time / our_time),
            "target (aim)": target(
                f"{least}x ({aim}x)",
                time=time >= least * our_time,
                objective=not is_lower(values.mean(), our_values.mean()),
                certificate=ours.certified(verdicts),
            ),
        }
