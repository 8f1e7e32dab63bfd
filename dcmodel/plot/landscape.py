"""An objective of one or two entries, with W, the iterates and the majorants."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from scipy.ndimage import morphological_gradient

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.model import BaseModel
from dcmodel.pieces.active import Piece
from dcmodel.plot.canvas import DESCENT, PIECES, axes, intervals, label, legend
from dcmodel.plot.probe import Probe, tabulate
from dcmodel.results import Result

_POINTS = {1: 401, 2: 81}  # along each axis
_OUTSIDE: dict[str, Any] = {"color": "0.6", "alpha": 0.45, "lw": 0}


def objective(
    model: BaseModel,
    limits: Any,
    *,
    result: Result | None = None,
    at: Any = None,
    eps: float = 0.0,
    ax: Axes | None = None,
) -> Axes:
    """Draw Z = ℓ + γP for a model of one or two entries, grey where it is infeasible.

    Each piece i active at `at` has a convex majorant ℓ + γ(g - hᵢ linearised), which
    lies above Z and touches it there. With one entry, the majorants are drawn. With
    two, each is outlined where it is below Z(at); or, under nonconvex constraints,
    where they hold with each h linearised. A triangle marks where each piece leads.

    Parameters
    ----------
    model : Model or ConstrainedModel
    limits : (low, high), or one such pair for each entry
        The range to draw.
    result : Result, optional
        Draw its iterates.
    at : point, optional
        Draw the majorants of its first 8 pieces, its verdict and any descent direction.
    eps : float
        Include the pieces within `eps` of h.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    probe = Probe(model)
    if probe.size > 2:
        raise ModelError(
            f"plot.objective draws one or two entries, but the model has {probe.size}. "
            "plot.certificate and plot.convergence work at any size."
        )
    if probe.is_centred:
        raise ModelError("To draw this model, centre the column that has a huge mean.")
    ends = intervals(limits, probe.size)
    ticks = [np.linspace(low, high, _POINTS[probe.size]) for low, high in ends]
    grid = np.stack(np.meshgrid(*ticks), axis=-1)
    Z, outside = tabulate(probe.objective, grid), _outside(probe, grid)
    ax = axes(ax)
    view = (_Curve if probe.size == 1 else _Map)(ax, probe, grid, Z)
    view.draw(outside)
    ax.set(xlabel=probe.name(0), xlim=ends[0])
    if (outside > 0).any():
        ax.add_artist(Rectangle((0, 0), 0, 0, label="infeasible", **_OUTSIDE))
    if at is not None:
        _draw_pieces(view, at, eps)
    if result is not None:
        steps = np.array([view.place(probe.flatten(step)) for step in result.history])
        ax.plot(*steps.T, ".--", color="black", lw=1, ms=9, label="iterates")
        ax.plot(*steps[-1], "*", color="gold", mec="black", ms=15, label="result")
    legend(ax)
    return ax


class _View(NamedTuple):
    ax: Axes
    probe: Probe
    grid: Array
    Z: Array

    def subproblem(self, piece: Piece) -> Array:
        """Its objective and its greatest DC constraint, each over the grid."""
        values = tabulate(partial(self.probe.subproblem, piece), self.grid)
        return np.moveaxis(values, -1, 0)


class _Curve(_View):
    def draw(self, outside: Array) -> None:
        ax, t = self.ax, self.grid[:, 0]
        ax.plot(t, self.Z, color="black", lw=4, label="objective")
        ax.set_ylim(ax.get_ylim())  # majorants run far above Z
        band = ax.get_xaxis_transform()
        ax.fill_between(t, 0, 1, where=outside > 0, transform=band, **_OUTSIDE)

    def draw_piece(self, piece: Piece, colour: str) -> None:
        majorant, excess = self.subproblem(piece)
        curve = np.where(excess <= 0, majorant, np.nan)
        self.ax.plot(self.grid, curve, color=colour, lw=1.5, label=label(piece))

    def place(self, x: Array, value: float | None = None) -> Array:
        return np.r_[x, self.probe.objective(x) if value is None else value]


class _Map(_View):
    def draw(self, outside: Array) -> None:
        ax, (X, Y) = self.ax, np.moveaxis(self.grid, -1, 0)
        # Levels crowd near the optimum, where the interest is.
        shares = np.linspace(0.06, 1, 16) ** 2
        shares = shares if self.probe.sense > 0 else 1 - shares
        levels = np.unique(np.quantile(self.Z[np.isfinite(self.Z)], shares))
        ax.contour(X, Y, self.Z, levels, colors="0.65", linewidths=0.7, linestyles="-")
        if (outside > 0).any():
            colour, alpha = _OUTSIDE["color"], _OUTSIDE["alpha"]
            ax.contourf(X, Y, outside, [0, outside.max()], colors=colour, alpha=alpha)
        ax.set(ylabel=self.probe.name(1), ylim=Y[[0, -1], 0])

    def draw_piece(self, piece: Piece, colour: str) -> None:
        ax, probe = self.ax, self.probe
        majorant, surface = self.subproblem(piece)
        if not probe.is_constrained:
            surface = probe.sense * (majorant - probe.objective(piece.anchor))
        if (least := np.nanmin(surface)) < 0:
            X, Y = np.moveaxis(self.grid, -1, 0)
            ax.contourf(X, Y, surface, [2 * least, 0], colors=colour, alpha=0.2)
            ax.contour(X, Y, surface, [0], colors=colour, linestyles="-")
        ax.plot([], [], color=colour, label=label(piece))

    def place(self, x: Array, value: float | None = None) -> Array:
        return x


def _draw_pieces(view: _Curve | _Map, at: Any, eps: float) -> None:
    ax, probe = view.ax, view.probe
    certificate, here = probe.model.certify(at), view.place(probe.flatten(at))
    pieces = probe.pieces(at, eps, len(PIECES), certificate.direction)
    for k, (piece, colour) in enumerate(zip(pieces, PIECES, strict=False)):
        view.draw_piece(piece, colour)
        x, value = probe.minimum(piece)
        if x is not None:  # several pieces may share a solution, so sizes differ
            ax.plot(*view.place(x, value), "v", color=colour, ms=max(15 - 2 * k, 5))
    reached = "step on the piece" if probe.is_constrained else "subproblem's solution"
    ax.plot([], [], "v", color="0.3", label=reached)
    ax.plot(*here, "o", color="white", mec="black", zorder=4, label=certificate.verdict)
    if certificate.better_point is not None:
        there = view.place(probe.flatten(certificate.better_point))
        arrow = {"arrowstyle": "-|>", "color": DESCENT, "lw": 2}
        ax.annotate("", tuple(there), tuple(here), arrowprops=arrow)
        way = "descent" if probe.sense > 0 else "ascent"
        ax.plot([], [], color=DESCENT, lw=2, label=way)


def _outside(probe: Probe, grid: Array) -> Array:
    """Positive where infeasible. A set with no interior is widened until it shows."""
    outside = np.full(grid.shape[:-1], -np.inf)
    for excess in np.moveaxis(tabulate(probe.violations, grid), -1, 0):
        if np.isfinite(excess).all() and excess.min() > -1e-9 * excess.max():
            excess = excess - morphological_gradient(excess, 3) / 2
        outside = np.fmax(outside, excess)
    return outside
