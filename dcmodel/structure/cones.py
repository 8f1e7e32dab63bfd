"""cvxpy's cone constraints as inequalities between atoms.

Those have derivatives, and so hold to rounding error. To measure the violation of most
cones, cvxpy solves a problem.
"""

import cvxpy as cp
import numpy as np


def as_inequalities(cone: cp.Constraint) -> list[cp.Constraint]:
    """Constraints that admit the same points. Only a semidefinite cone stays a cone."""
    flat = (cp.vec(arg, order="C") for arg in cone.args)
    match cone:
        case cp.NonPos():
            return [cone.args[0] <= 0]
        case cp.RSOC():  # 2tu >= ‖x‖²
            (t, u, _), X = flat, _columns(cone.args[2], cone)
            return [cp.SOC(t + u, cp.vstack([2**0.5 * X, (t - u)[None]]))]
        case cp.ExpCone():  # y exp(x / y) <= z
            x, y, z = flat
            return [x + cp.rel_entr(y, z) <= 0, y >= 0, z >= 0]
        case cp.RelEntrConeQuad():
            x, y, z = flat
            return [cp.rel_entr(x, y) <= z, x >= 0, y >= 0]
        case cp.PowCone3D():
            x, y, z = flat
            alpha = np.broadcast_to(np.ravel(cone.alpha.value), z.size)
            return _below_means(z, cp.vstack([x, y]), np.c_[alpha, 1 - alpha])
        case cp.PowConeND():
            W, alpha = (_columns(each, cone) for each in (cone.args[0], cone.alpha))
            return _below_means(cp.vec(cone.args[1], order="C"), W, alpha.value.T)
    return [cone]


def _columns(X: cp.Expression, cone: cp.Constraint) -> cp.Expression:
    """X, with a column for each of the cones that the constraint holds."""
    if X.ndim < 2:
        return cp.reshape(X, (X.size // cone.num_cones(), -1), order="C")
    return X.T if cone.axis else X


def _below_means(
    z: cp.Expression, W: cp.Expression, weights: np.ndarray
) -> list[cp.Constraint]:
    """|zⱼ| <= the geometric mean of column j of W, weighted by row j of `weights`."""
    rows = [W >= 0]
    for own in np.unique(weights, axis=0):
        at = np.flatnonzero((weights == own).all(axis=1))
        means = cp.geo_mean(W[:, at], own, approx=False, axis=0)
        rows += [z[at] <= means, -z[at] <= means]
    return rows
