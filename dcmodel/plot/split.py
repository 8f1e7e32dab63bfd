"""A penalty of one variable, with its g, its h and the pieces of h."""

from typing import Any

import cvxpy as cp
import numpy as np
from matplotlib.axes import Axes

from dcmodel.errors import ModelError
from dcmodel.model import Model
from dcmodel.plot.canvas import PIECES, axes, intervals, label, legend
from dcmodel.plot.probe import Probe, tabulate


def penalty(
    expression: cp.Expression,
    limits: Any = (-4.0, 4.0),
    *,
    at: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw P = g - h, with the convex g and h that a model derives from it.

    Parameters
    ----------
    expression : cvxpy.Expression
        A penalty of one scalar variable t. For a penalty that couples entries, draw a
        slice, such as ``dc.l1_minus_l2(cp.hstack([t, 1]))``.
    limits : (low, high)
        The range of t.
    at : float, optional
        Also draw the tangent of each piece of h that is active here.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    probe = Probe(Model(0, expression))
    if probe.size != 1:
        raise ModelError(
            f"plot.penalty needs a penalty of one scalar, not of {probe.size} entries. "
            "Build it on t = cp.Variable(), or on a slice such as cp.hstack([t, 1])."
        )
    ((low, high),) = intervals(limits, 1)
    grid = np.linspace(low, high, 401)[:, None]
    P, h = tabulate(probe.objective, grid), tabulate(probe.h, grid)
    ax = axes(ax)
    ax.plot(grid, P, color="black", lw=2.5, label="P = g − h")
    ax.plot(grid, P + h, color="0.45", ls="--", label="g")
    ax.plot(grid, h, color="0.45", label="h")
    if at is not None:
        bottom, top = ax.get_ylim()
        ax.set_ylim(bottom - (top - bottom) / 5, top)  # tangents run far below h
        pieces = probe.pieces(at, 0.0, len(PIECES), None)
        for piece, colour in zip(pieces, PIECES, strict=False):
            tangent = piece.constant + grid @ piece.slope
            ax.plot(grid, tangent, color=colour, ls=":", lw=2.5, label=label(piece))
        ax.plot(at, probe.h(probe.flatten(at)), "o", color="0.45")
    ax.set(xlabel=probe.name(0), xlim=(low, high))
    legend(ax)
    return ax
