"""The box test for a regulariser: does any one block, moved alone, lower a function?"""

import numpy as np

from dcmodel.arrays import Array
from dcmodel.check.box import Range, axis_descent
from dcmodel.problem.regulariser import Regulariser


def steepest_descent(
    regulariser: Regulariser, x: Array, gradient: Array, bounds: Range
) -> Array:
    """Minus the least subgradient of gradient @ x + regulariser(x) within the bounds.

    It is zero just where x is stationary, provided that no fold is at a kink.
    """
    rate = regulariser.entries.slope(np.abs(x))  # with the folds' own slopes for h's
    rates = np.where(x < 0, -rate, rate), np.where(x > 0, -rate, rate)
    descent = axis_descent(x, gradient + regulariser.group_slope(x), rates, bounds)
    return regulariser.shrink(x, descent)


def pull_from_zero(gradient: Array, bounds: Range | None) -> Array:
    """How fast gradient @ x can fall as each entry leaves 0."""
    if bounds is None:
        return np.abs(gradient)
    up = np.where(bounds[1] > 0, -gradient, -np.inf)
    return np.maximum(up, np.where(bounds[0] < 0, gradient, -np.inf), out=up)
