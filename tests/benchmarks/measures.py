"""The objective and stationarity residual of any solver's answer, without dcmodel."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import expit

from .table import duration

# Interior-point peers never land on a kink or a bound, so this near counts as on it.
NEAR = 1e-6
SAME = 1e-6  # Objectives within this relative distance count as equal.

LOSS = {
    "squared": lambda z, y: (z - y) ** 2 / 2,
    "logistic": lambda z, y: np.logaddexp(0, -y * z),
    "quantile": lambda z, y: np.abs(z - y) / 2,
    "hinge": lambda z, y: np.maximum(1 - y * z, 0),
}
LOSS_SLOPE = {
    "squared": lambda z, y: z - y,
    "logistic": lambda z, y: -y * expit(-y * z),
    "quantile": lambda z, y: np.sign(z - y) / 2,
    "hinge": lambda z, y: -y * (y * z < 1),
}
SMOOTH = ("squared", "logistic")


def _mcp(t, lam, a):
    t = np.minimum(t, a * lam)
    return lam * t - t**2 / (2 * a)


def _scad(t, lam, a):
    return lam * np.minimum(t, lam) + _mcp(np.maximum(t - lam, 0), lam, a - 1)


PENALTY = {
    "mcp": _mcp,
    "scad": _scad,
    "capped_l1": lambda t, lam, a: lam * np.minimum(t / a, 1),
}
PENALTY_SLOPE = {
    "mcp": lambda t, lam, a: np.maximum(lam - t / a, 0),
    "scad": lambda t, lam, a: np.clip((a * lam - t) / (a - 1), 0, lam),
    "capped_l1": lambda t, lam, a: lam / a * (t < a),
}


def cells(problem, time, points):
    """Describe an answer for a table."""
    return {
        "time": duration(time),
        "objective": f"{objectives(problem, points).mean():.7g}",
        "residual": f"{residual(problem, points):.1e}",
        "nonzeros": np.count_nonzero(np.abs(points[-1]) > NEAR),
    }


def is_lower(these, those):
    return these + SAME * np.abs(these) < those


def violation(region, w):
    """Return the most by which w breaks a constraint."""
    amounts = [0.0, region.lower - w.min(), w.max() - region.upper]
    if region.total is not None:
        amounts.append(abs(w.sum() - region.total))
    if region.A is not None:
        amounts.append((region.A @ w - region.b).max())
    return max(amounts)


def objectives(problem, points):
    """Return the objective at each lam, given a point for each."""
    fits = (problem.X @ points.T).T
    loss = LOSS[problem.loss](fits, problem.y).mean(axis=1)
    penalty = PENALTY[problem.penalty](np.abs(points), problem.lams[:, None], problem.a)
    return loss + penalty.sum(axis=1)


def residual(problem, points):
    """Return the largest violation of the KKT conditions over all the points.

    MCP and SCAD have a differentiable concave part, so these conditions are the same
    as d-stationarity. For capped-l1 they are the same unless an entry sits on the cap.
    """
    fits = (problem.X @ points.T).T
    triples = zip(points, fits, problem.lams, strict=True)
    return max(_residual(problem, *triple) for triple in triples)


def _residual(problem, w, fit, lam):
    X, y, region = problem.X, problem.y, problem.region
    kink = 0.0 if problem.loss in SMOOTH else NEAR
    left, right = (LOSS_SLOPE[problem.loss](fit + d, y) for d in (-kink, kink))
    gradient = X.T @ left / len(y)

    # Each coordinate's subgradients, with the bounds' normals, fill [low, high].
    slope = PENALTY_SLOPE[problem.penalty](np.abs(w), lam, problem.a)
    low = gradient + np.where(w > NEAR, slope, -slope)
    high = gradient + np.where(w < -NEAR, -slope, slope)
    low[w <= region.lower + NEAR] = -np.inf
    high[w >= region.upper - NEAR] = np.inf

    # Multipliers shift all the intervals at once, each along its own direction.
    shifts = [
        (X[i] / len(y), (0, right[i] - left[i])) for i in np.where(right > left)[0]
    ]
    if region.total is not None:
        shifts.append((np.ones(w.size), (None, None)))
    if region.A is not None:
        excess = region.A @ w - region.b
        shifts += [(row, (0, None)) for row in region.A[excess >= -NEAR]]
    shift = _best_shift(low, high, shifts) if shifts else 0.0
    return max(violation(region, w), (low + shift).max(), -(high + shift).min())


def _best_shift(low, high, shifts):
    """Choose the multipliers that bring every interval nearest to zero, by an LP."""
    directions, bounds = zip(*shifts, strict=True)
    D = np.column_stack(directions)
    rows, limits = np.vstack([D, -D]), np.concatenate([-low, high])
    finite = np.isfinite(limits)
    solution = linprog(
        c=[0] * len(shifts) + [1],
        A_ub=sparse.csr_array(np.column_stack([rows, -np.ones(len(rows))])[finite]),
        b_ub=limits[finite],
        bounds=[*bounds, (0, None)],
        options={"primal_feasibility_tolerance": 1e-10},
    )
    return D @ solution.x[:-1]
