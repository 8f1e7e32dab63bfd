"""The norms of groups of entries, for penalties that select whole groups."""

from collections.abc import Collection, Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array, nonzeros
from dcmodel.errors import ModelError
from dcmodel.terms.data import label_codes
from dcmodel.terms.trees import nodes_of


def group_norms(w: cp.Expression, groups: Any) -> cp.Expression:
    """‖w[g]‖₂ for each group g, in order of first appearance.

    Parameters
    ----------
    w : cvxpy.Expression
        Affine. For a matrix the groups are groups of rows, unless `groups` is a NumPy
        array of labels in the shape of `w`.
    groups : array-like, list of lists, or dict of lists
        A label for each entry, such as a number or a string. Or the indices of each
        group, counted from 0; then groups may overlap, and may leave entries out.

    Returns
    -------
    cvxpy.Expression
        A convex, nonnegative vector, for any folded penalty or `k_sparsity`. The norms
        are not weighted by size: for that, give the penalty a λ for each group.

    Examples
    --------
    >>> w = cp.Variable(5)
    >>> group_norms(w, ["age", "race", "race", "age", "smoke"]).shape
    (3,)
    """
    if not isinstance(w, cp.Expression):
        raise ModelError(
            f"group_norms needs a cvxpy expression, not {type(w).__name__}. "
            "The order of the arguments is (w, groups)."
        )
    nodes_of([w])  # refuses a tree that is too deep for cvxpy
    entries, sizes = _members(groups, w.shape or (1,))
    starts, flat = sizes.cumsum() - sizes, cp.vec(w, order="C")
    # Groups of one size are the rows of one matrix, and there are few sizes.
    norms = [
        cp.norm(flat[entries[starts[sizes == size, None] + np.arange(size)]], 2, axis=1)
        for size in np.unique(sizes)
    ]
    if len(norms) == 1:
        return norms[0]
    return cp.hstack(norms)[np.argsort(np.argsort(sizes, kind="stable"))]


def _members(groups: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The flat entries of all the groups, end to end, and the size of each group."""
    if is_named := isinstance(groups, Mapping):
        groups = [np.atleast_1d(g) if np.isscalar(g) else g for g in groups.values()]
    if not _is_listing(groups) or isinstance(groups, set) or not len(groups):
        raise ModelError(
            "groups must give a label for each entry, or the indices of each group."
        )
    rows, width = shape[0], int(np.prod(shape[1:]))
    if len(shape) > 1 and getattr(groups, "shape", None) == shape:
        groups, rows, width = np.ravel(groups), rows * width, 1
    if _is_listing(next(iter(groups))):
        members, sizes = _listed(list(groups), rows)
        if len(sizes) == rows and (sizes == width).all() and width > 1 and not is_named:
            raise ModelError(
                "groups has the shape of w, so it may hold labels or lists of rows. "
                "Give labels as a NumPy array, or lists of rows as a dict."
            )
    else:
        codes = label_codes(groups, "groups")
        if len(codes) != rows:
            raise ModelError(
                f"groups has {len(codes)} labels, but w has shape {shape}. Give one "
                "label for each entry, or lists of indices."
            )
        first = np.unique(codes, return_index=True)[1][codes]
        members = np.argsort(first, kind="stable")
        sizes = np.unique(first, return_counts=True)[1]
    return (members[:, None] * width + np.arange(width)).ravel(), sizes * width


def _is_listing(value: Any) -> bool:
    is_single = isinstance(value, str | bytes) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Collection) and not is_single


def _listed(groups: list[Any], count: int) -> tuple[Array, Array]:
    lists = [np.array(list(g)) if _is_listing(g) else np.array(g) for g in groups]
    for number, indices in enumerate(lists):
        if not indices.size:
            raise ModelError(f"Group {number} is empty.")
        if indices.ndim != 1 or indices.dtype.kind not in "iu":
            raise ModelError(
                f"Group {number} must be a list of whole numbers, but it is "
                f"{groups[number]!r:.60}."
            )
    members, sizes = np.concatenate(lists, dtype=int), np.array([len(g) for g in lists])
    owner = np.arange(len(lists)).repeat(sizes)
    if len(outside := nonzeros((members < 0) | (members >= count))):
        raise ModelError(
            f"Group {owner[outside[0]]} has the index {members[outside[0]]}, but "
            f"indices run from 0 to {count - 1}."
        )
    pairs = np.sort(owner * count + members)
    if len(twice := pairs[1:][np.diff(pairs) == 0]):
        number, index = divmod(twice[0], count)
        raise ModelError(f"Group {number} has the index {index} twice.")
    return members, sizes
