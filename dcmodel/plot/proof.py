"""The best objective and the lower bound, closing in."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dcmodel.errors import ModelError
from dcmodel.plot.canvas import axes, legend


def bounds(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the best objective and the bound against time. The optimum lies between.

    Parameters
    ----------
    result : Result or EigenResult
        From a solve with `globally=True`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    inner = getattr(result, "result", result)
    if getattr(inner, "bounds", None) is None:
        raise ModelError("Give the result of a solve with globally=True.")
    seconds, nodes, best, bound = inner.bounds.trace.T
    if inner is not result:  # an eigenvalue is maximised
        best, bound = -best, -bound
    bound = np.where(np.isfinite(bound), bound, np.nan)
    ax = axes(ax)
    ax.step(seconds, best, ".-", where="post", markevery=[-1], label="best point")
    ax.step(seconds, bound, ".-", where="post", markevery=[-1], label="bound")
    ax.fill_between(seconds, bound, best, step="post", color="0.92")
    title = f"Gap {inner.gap:.2g} after {nodes[-1]:,.0f} nodes"
    ax.set(xlabel="seconds", ylabel="objective", title=title)
    legend(ax)
    return ax
