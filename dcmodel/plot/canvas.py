"""What all the pictures share."""

from textwrap import fill
from typing import Any

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from dcmodel.arrays import Array, finite_array
from dcmodel.errors import ModelError
from dcmodel.pieces.active import Piece
from dcmodel.structure.layout import Layout

DESCENT = "tab:red"
# Without red and grey, which mean descent and "outside W".
PIECES = [f"C{k}" for k in (0, 1, 2, 4, 9, 5, 6, 8)]
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def legend(ax: Axes, **placement: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", framealpha=0.9, **placement)


def label(piece: Piece) -> str:
    """The piece's name, wrapped so that it leaves room for the picture."""
    return fill(str(piece), 44, max_lines=2, placeholder=" …")


def plain(text: str) -> str:
    """Text from the user's data, safe from matplotlib's markup.

    It reads $...$ as mathematics, and hides a label that starts with an underscore.
    """
    return " " * text.startswith("_") + text.replace("$", r"\$")


def variable_name(layout: Layout, variable: cp.Variable) -> str:
    """The user's name for it; or w, or w₁, w₂, ..., in place of cvxpy's var12."""
    if variable.name() != f"var{variable.id}":
        return variable.name()
    place = layout.slices.index(layout.slice_of(variable)) + 1
    return "w" if len(layout.variables) == 1 else f"w{place}".translate(_SUBSCRIPTS)


def intervals(limits: Any, size: int) -> Array:
    """A row (low, high) for each entry of x."""
    ends = finite_array(limits, "limits")
    if ends.shape not in ((2,), (size, 2)) or (np.diff(ends) <= 0).any():
        raise ModelError(
            "limits must be (low, high) with low < high, or one such pair per entry."
        )
    return np.broadcast_to(ends, (size, 2))
