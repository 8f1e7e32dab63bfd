"""A certificate, piece by piece."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dcmodel.arrays import Array, largest_entries
from dcmodel.model import BaseModel
from dcmodel.plot.canvas import DESCENT, axes, label
from dcmodel.plot.probe import Probe
from dcmodel.results import Verdict, counted

_PIECES = 12
_ENTRIES = 3  # of the direction


def certificate(model: BaseModel, point: Any, *, ax: Axes | None = None) -> Axes:
    """Draw Z(w*) less the optimal value of each active piece's subproblem.

    The point is stationary exactly when every bar has length 0. The title gives the
    verdict and the largest entries of any descent direction. Of more than 12 pieces,
    the first are drawn, and the one that the direction descends on. Under nonconvex
    constraints a bar is the gain of a step, which may follow their curve.

    Parameters
    ----------
    model : Model or ConstrainedModel
    point : point
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    probe, found = Probe(model), model.certify(point)
    feasible = found.verdict != Verdict.INFEASIBLE
    pieces = probe.pieces(point, 0.0, _PIECES, found.direction) if feasible else []
    reached = np.array([probe.minimum(piece)[1] for piece in pieces])
    gains = probe.sense * (model.objective(point) - reached)
    longest = float(gains[np.isfinite(gains)].max(initial=0.0))
    # Rounding must not be magnified into a bar.
    noise = np.inf if found.verdict == Verdict.STATIONARY else 1e-6 * longest
    gains[gains <= noise] = 0.0
    longest = longest if longest > noise else 1.0

    ax = axes(ax)
    rows = np.arange(len(pieces))
    bars = ax.barh(rows, np.nan_to_num(gains, posinf=longest), 0.6, color=DESCENT)
    ax.bar_label(bars, [_caption(gain) for gain in gains], padding=8)
    ax.plot(gains[gains == 0], rows[gains == 0], "o", color="tab:green", clip_on=False)
    ax.set_yticks(rows, map(label, pieces), fontsize="small")
    ax.set(xlim=(0, 1.3 * longest), ylim=(max(len(rows), 1) - 0.5, -0.5))
    change = "decrease" if probe.sense > 0 else "increase"
    ax.set_xlabel(f"{change} offered by the piece")
    title = str(found.verdict)
    if feasible and len(pieces) < found.active_pieces:
        title += f" ({len(pieces)} of {counted(found.active_pieces)} pieces shown)"
    if found.direction is not None:
        title += "\n" + _direction(probe, probe.flatten(found.direction))
    ax.set_title(title, fontsize="medium")
    return ax


def _caption(gain: float) -> str:
    if np.isfinite(gain):
        return f"{gain:.3g}" if gain else "no descent"
    return "unbounded" if gain > 0 else "not solved"


def _direction(probe: Probe, step: Array) -> str:
    moving = np.abs(step) * (np.abs(step) > 1e-9 * np.abs(step).max())
    entries = np.sort(largest_entries(moving, _ENTRIES))
    moves = [f"{probe.name(entry)} {step[entry]:+.3g}" for entry in entries]
    more = ["…"] if np.count_nonzero(moving) > _ENTRIES else []
    return ("descent: " if probe.sense > 0 else "ascent: ") + ", ".join(moves + more)
