"""What a variable's attributes, such as nonneg or PSD, add to W."""

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array


def symmetry(matrices: cp.Expression) -> list[cp.Constraint]:
    """That the last two axes may be exchanged, with one row for each pair."""
    if matrices.ndim < 2 or matrices.shape[-1] == 1:
        return []
    rows, columns = np.triu_indices(matrices.shape[-1], 1)
    return [matrices[..., rows, columns] == matrices[..., columns, rows]]


def implicit_constraints(variable: cp.Variable) -> list[cp.Constraint]:
    """What a variable's attributes require, beyond signs and bounds."""
    attributes = variable.attributes
    if not (attributes["symmetric"] or attributes["PSD"] or attributes["NSD"]):
        return []
    found = symmetry(variable)
    if attributes["PSD"]:
        found.append(variable >> 0)
    if attributes["NSD"]:
        found.append(variable << 0)
    return found


def attribute_bounds(variable: cp.Variable) -> list[Array]:
    attributes = variable.attributes
    given = variable.bounds if attributes["bounds"] else None
    lower, upper = (
        bound.value if isinstance(bound, cp.Expression) else bound
        for bound in given or (-np.inf, np.inf)
    )
    if attributes["nonneg"] or attributes["pos"]:
        lower = np.maximum(lower, 0)
    if attributes["nonpos"] or attributes["neg"]:
        upper = np.minimum(upper, 0)
    return [np.broadcast_to(bound, variable.shape).ravel() for bound in (lower, upper)]
