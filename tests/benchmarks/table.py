"""Markdown tables, printed a row at a time so that a long run shows progress."""

import itertools
from collections import Counter


def print_table(title, rows):
    """Print dicts under the first one's keys. Print nothing if there are none."""
    rows = iter(rows)
    if (first := next(rows, None)) is None:
        return
    print(f"\n### {title}\n")
    _print_line(first)
    _print_line("---" for _ in first)
    for row in itertools.chain([first], rows):
        _print_line(row.get(column, "") for column in first)


def _print_line(cells):
    print(
        "|", " | ".join(str(cell).replace("|", "/") for cell in cells), "|", flush=True
    )


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def ratio(factor):
    return f"{factor:.1f}x" if factor < 100 else f"{factor:.0f}x"


def target(text, **conditions):
    """State a target and name the conditions, if any, that were missed."""
    missed = [name for name, holds in conditions.items() if not holds]
    return f"{text}: **missed** ({', '.join(missed)})" if missed else f"{text}: met"


def tally(labels):
    """Summarise labels as "98 stationary, 2 undecided"; a lone label stands alone."""
    counts = Counter(map(str, labels))
    if counts.total() == 1:
        return next(iter(counts))
    return ", ".join(f"{count} {label}" for label, count in counts.most_common())
