"""Curves along iterations, and along the values of a parameter."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.plot.canvas import DESCENT, axes, legend, plain, variable_name
from dcmodel.results import Path, Result, Status

_NAMED = 10  # as many as there are colours
_UNCERTIFIED = "not certified"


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
    path: Any,
    variable: cp.Variable | None = None,
    *,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each coefficient that is ever nonzero against the parameter.

    The legend names 10 of them: those that grow largest or, for an estimator, whose
    columns may have any units, those that enter first. A red dotted line marks each
    value at which the point is not certified.

    Parameters
    ----------
    path : Path or estimator
        From `model.path`; or a CV estimator after `fit`, whose choice is marked. With
        more than two classes, a curve is the 2-norm of a feature's coefficients.
    variable : cvxpy.Variable, optional
        Which to draw, if the path's model has several.
    names : sequence of str, optional
        One for each entry. An estimator has those of its columns.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    curves = _of_path(path, variable) if isinstance(path, Path) else _of_estimator(path)
    labels = list(curves.names if names is None else names)
    if len(labels) != len(curves.names):
        raise ModelError(f"Give {len(curves.names)} names, one for each entry.")
    ax = axes(ax)
    values = _along(ax, curves.values, curves.parameter)
    # Zeros rank too, so that a short vector keeps its colours from plot to plot.
    named = np.sort(np.argsort(-curves.rank, kind="stable")[:_NAMED]).tolist()
    for entry in np.flatnonzero(curves.rows.any(axis=0)):
        style: dict[str, Any] = {"color": "0.7", "lw": 0.8, "zorder": 1}
        if entry in named:
            style = {"color": f"C{named.index(entry)}", "label": str(labels[entry])}
        ax.plot(values, curves.rows[:, entry], **style)
    for count, value in enumerate(values[~curves.certified]):
        ax.axvline(value, color=DESCENT, ls=":", label=None if count else _UNCERTIFIED)
    if not isinstance(path, Path):
        _mark_choice(ax, path)
    ax.set_ylabel(curves.quantity)
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def cross_validation(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the mean score over the folds ± one standard error, and the value chosen.

    Under `criterion=`, it draws that instead. A red cross marks each value at which
    some fit is not certified. The upper axis counts the nonzero coefficients.

    Parameters
    ----------
    estimator : estimator
        A CV estimator, after `fit`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    curves, ax = _of_estimator(estimator), axes(ax)
    grid, score = _along(ax, curves.values, curves.parameter), estimator.criterion_path_
    if score is None:
        score, folds = estimator.cv_scores_.mean(axis=1), estimator.cv_scores_.shape[1]
        error = estimator.cv_scores_.std(axis=1) / np.sqrt(max(folds - 1, 1))
        (line,) = ax.plot(grid, score, ".-", label=f"mean of {folds} folds")
        band: dict[str, Any] = {"color": line.get_color(), "alpha": 0.2, "lw": 0}
        ax.fill_between(
            grid, score - error, score + error, label="± standard error", **band
        )
        ax.set_ylabel("held-out score (higher is better)")
    else:
        ax.plot(grid, score, ".-")
        ax.set_ylabel(f"{estimator.criterion.upper()} (lower is better)")
    if (failed := ~estimator.certified_).any():
        ax.plot(grid[failed], score[failed], "x", color=DESCENT, label=_UNCERTIFIED)
    _mark_choice(ax, estimator)
    counted = np.unique(np.linspace(0, len(grid) - 1, 10).round().astype(int))
    above = ax.secondary_xaxis("top", xlabel="nonzero coefficients")
    above.set_ticks(grid[counted], np.count_nonzero(curves.rows[counted], axis=1))
    above.minorticks_off()
    legend(ax)
    return ax


class _Curves(NamedTuple):
    parameter: str
    values: Array
    certified: Array
    quantity: str
    rows: Array  # one for each value
    names: Sequence[str]
    rank: Array  # the entries that rank highest get a name and a colour


def _of_path(path: Path, variable: cp.Variable | None) -> _Curves:
    layout = path.results[0].layout
    if variable is None and len(layout.variables) > 1:
        raise ModelError("The model has several variables; say which one to draw.")
    variable = layout.variables[0] if variable is None else variable
    rows = path[variable].reshape(len(path), -1)
    certified = np.array([result.status == Status.CONVERGED for result in path])
    names = [str(entry) for entry in range(variable.size)]
    quantity, sizes = variable_name(layout, variable), np.abs(rows).max(axis=0)
    return _Curves(path.label, path.values, certified, quantity, rows, names, sizes)


def _of_estimator(estimator: Any) -> _Curves:
    if not hasattr(estimator, "coef_path_"):
        raise ModelError("Give a Path, or a CV estimator after its fit.")
    grid, size = estimator.grid_, estimator.coef_path_.shape[-1]
    coef = estimator.coef_path_.reshape(len(grid), -1, size)
    quantity, rows = "coefficient", coef[:, 0]
    if coef.shape[1] > 1:
        quantity, rows = "2-norm over the classes", np.linalg.norm(coef, axis=1)
    return _Curves(
        "λ" if estimator.k_ is None else "k",
        grid,
        np.broadcast_to(estimator._path_certified, len(grid)),
        quantity,
        rows,
        [plain(name) for name in estimator.coef_names_],
        np.maximum.accumulate(rows != 0).sum(axis=0),
    )


def _mark_choice(ax: Axes, estimator: Any) -> None:
    value = estimator.grid_[estimator.best_index_]
    ax.axvline(value, color="black", ls="--", lw=1, label=f"chosen: {value:.3g}")


def _along(ax: Axes, values: Array, name: str) -> Array:
    """Set up the x axis to suit the values, and return their places on it."""
    if values.ndim > 1:
        values, name = np.arange(len(values)), f"index of {name}"
    if not (values % 1).any() and np.ptp(values) < 3 * len(values):  # counts
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif 0 < 8 * values.min() < values.max():
        ax.set_xscale("log")
        span = values.max() / values.min()  # over a short one, powers of 10 are few
        ticks = (1, 2, 5) if span < 50 else (1, 3) if span < 500 else (1,)
        ax.xaxis.set_major_locator(LogLocator(subs=ticks))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_xlabel(name)
    return values
