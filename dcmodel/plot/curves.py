"""Curves along iterations, and along the values of a parameter."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.plot.canvas import DESCENT, axes, legend
from dcmodel.results import Path, Result, Status

_NAMED = 10  # as many as there are colours


def convergence(
    result: Result, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the objective at each iteration, naming each move that is not a plain step.

    Parameters
    ----------
    result : Result
    label : str, optional
        For the legend, which adds the verdict. Draw twice on one `ax` to compare.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, verdict = axes(ax), result.certificate.verdict
    values = [step.objective for step in result.history]
    (line,) = ax.plot(values, "o-", label=f"{label}: {verdict}" if label else verdict)
    for step in result.history:
        if step.move not in ("start", "step"):
            ax.annotate(
                step.move,
                (step.number, step.objective),
                (0, 8),
                textcoords="offset points",
                ha="center",
                color=line.get_color(),
            )
    ax.set(xlabel="iteration", ylabel="objective")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(ax)
    return ax


def path(
    path: Path,
    variable: cp.Variable,
    *,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each entry of w*(θ) that is ever nonzero against θ.

    A red dotted line marks each value at which the point is not certified.

    Parameters
    ----------
    path : Path
        From `model.path`.
    variable : cvxpy.Variable
    names : sequence of str, optional
        One for each entry. The legend names the 10 entries that grow largest.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    rows = path[variable].reshape(len(path), -1)
    labels = list(range(variable.size) if names is None else names)
    if len(labels) != variable.size:
        raise ModelError(f"Give {variable.size} names, one per entry of {variable}.")
    ax, sizes = axes(ax), np.abs(rows).max(axis=0)
    values = _along(ax, path.values, path.name)
    # Zeros rank too, so that a short vector keeps its colours from plot to plot.
    named = np.sort(np.argsort(-sizes)[:_NAMED]).tolist()
    for entry in np.flatnonzero(sizes):
        style: dict[str, Any] = {"color": "0.7", "lw": 0.8, "zorder": 1}
        if entry in named:
            style = {"color": f"C{named.index(entry)}", "label": str(labels[entry])}
        ax.plot(values, rows[:, entry], **style)
    for value, result in zip(values, path, strict=True):
        if result.status != Status.CONVERGED:
            ax.axvline(value, color=DESCENT, ls=":")
    ax.set_ylabel(variable.name())
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def cross_validation(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the mean score over the folds ± one standard error, and the value chosen.

    Parameters
    ----------
    estimator : DCRegressorCV or DCClassifierCV
        After `fit`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not hasattr(estimator, "cv_scores_"):
        raise ModelError("Give a DCRegressorCV or a DCClassifierCV, after its fit.")
    scores, best = np.asarray(estimator.cv_scores_), estimator.best_index_
    mean, folds = scores.mean(axis=1), scores.shape[1]
    error = scores.std(axis=1) / np.sqrt(max(folds - 1, 1))
    ax = axes(ax)
    grid = _along(ax, np.asarray(estimator.grid_), "grid value")
    (line,) = ax.plot(grid, mean, ".-", label=f"mean of {folds} folds")
    band: dict[str, Any] = {"color": line.get_color(), "alpha": 0.2, "lw": 0}
    ax.fill_between(grid, mean - error, mean + error, label="± standard error", **band)
    ax.axvline(grid[best], color="black", ls="--", label=f"chosen: {grid[best]:.3g}")
    ax.set_ylabel("held-out score (higher is better)")
    legend(ax)
    return ax


def _along(ax: Axes, values: Array, name: str) -> Array:
    """Set up the x axis to suit the values, and return their places on it."""
    if values.ndim > 1:
        values, name = np.arange(len(values)), f"index of {name}"
    if not (values % 1).any() and np.ptp(values) < 3 * len(values):  # counts
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif 0 < 8 * values.min() < values.max():
        ax.set_xscale("log")
    ax.set_xlabel(name)
    return values
