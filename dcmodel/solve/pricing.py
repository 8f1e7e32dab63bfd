"""The working-set loop: solve on a few columns, price the others, and repeat."""

from collections.abc import Callable

import numpy as np

from dcmodel.arrays import Array, largest_entries
from dcmodel.solve.backend import Failure
from dcmodel.solve.workspace import Workspace

_ROUNDS = 200
_BATCH = 20  # fewer columns than this cost less than the round that adds them


def most_gainful(gains: Array, held: int) -> Array:
    """The columns that gain the most: enough to double the working set."""
    return largest_entries(gains, max(_BATCH, held))


def solve_by_pricing[S](
    work: Workspace,
    columns: Array,
    solve_on: Callable[[Array], S],
    price: Callable[[S], Array],
    choose: Callable[[Array, int], Array] = most_gainful,
) -> S:
    """The solution on a set of columns, grown from these until no other would gain.

    `price` says how fast the Lagrangian falls as each column leaves its resting value.
    From those gains and the size of the set, `choose` picks the columns to add.
    """
    for _ in range(_ROUNDS):
        work.time_left()
        solution = solve_on(columns)
        gains = price(solution)
        gains[columns] = -np.inf
        if not (gains > 0).any():
            return solution
        columns = np.concatenate([columns, choose(gains, len(columns))])
    raise Failure("its working set did not settle")
