"""The box test: does any one entry, moved alone, lower a function?

Where the function is smooth but for the magnitudes of its entries, and the feasible set
is a box, no other direction can descend unless an axis does. All arrays broadcast, so
one call may test many points.
"""

import numpy as np

from dcmodel.arrays import Array

type Range = tuple[Array, Array]


def one_sided_rates(x: Array, l1: Array, slopes: Range) -> Range:
    """How fast l1 * |x| - h rises at the least as each entry goes up, and goes down.

    `slopes` holds the least and the greatest slope of any active piece of h.
    """
    return np.where(x < 0, -l1, l1) - slopes[1], np.where(x > 0, -l1, l1) + slopes[0]


def axis_descent(x: Array, gradient: Array, rates: Range, bounds: Range) -> Array:
    """For each entry, the rate at which its better move descends, or else 0.

    It has the sign of that move. A rate that is NaN stays NaN, and so never passes.
    """
    up = np.where(x < bounds[1], rates[0] + gradient, np.inf)
    down = np.where(x > bounds[0], rates[1] - gradient, np.inf)
    return np.where(up < down, -1, 1) * np.minimum(np.minimum(up, down), 0.0)
