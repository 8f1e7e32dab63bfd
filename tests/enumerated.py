"""Seeded problems that are small enough to enumerate, with their optima.

The optima come from NumPy and SciPy alone. Each is the objective at a feasible point,
so no valid lower bound can exceed it.
"""

from itertools import combinations, product
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy.optimize import linprog, minimize, nnls

import dcmodel as dc
import oracles


class Case(NamedTuple):
    model: object
    optimum: float
    size: float  # of the objective at zero, against which rounding error is measured


def draw(seed):
    """The families in turn."""
    family = FAMILIES[seed % len(FAMILIES)]
    return family.__name__, family(np.random.default_rng(seed))


def _data(rng, n, m, is_nasty=True):
    """Correlated columns; at times with twins, or with a nearly exact fit."""
    X = rng.standard_normal((n, m)) + rng.uniform(0, 2) * rng.standard_normal((n, 1))
    if is_nasty and rng.random() < 0.3:
        X[:, 1] = X[:, 0] + rng.choice([0, 1e-8, 1e-6, 1e-3]) * rng.standard_normal(n)
    noise = rng.choice([1, 1, 0.3, 1e-4, 1e-8, 0]) if is_nasty else 1
    return X, X[:, -3:] @ rng.uniform(-1, 1, 3) + noise * rng.standard_normal(n)


def _scale(rng, size=None):
    return 10.0 ** (rng.integers(-6, 7, size) * (rng.random() < 0.5))


def _squares(X, y):
    w = np.linalg.lstsq(X, y, rcond=1e-12)[0]
    return np.mean((X @ w - y) ** 2) / 2


def _over_supports(fit, X, k, groups=None):
    groups = groups or [[j] for j in range(X.shape[1])]
    return min(fit(X[:, np.ravel(some)]) for some in combinations(groups, k))


def subset(rng):
    n, m, k = rng.choice([7, 15, 30]), rng.integers(6, 11), rng.integers(1, 6)
    (X, y), scale, w = _data(rng, n, m), _scale(rng), cp.Variable(m)
    loss = dc.squared_loss(X * _scale(rng, m) @ w, scale * y)
    optimum = scale**2 * _over_supports(lambda A: _squares(A, y), X, k)
    model = dc.ConstrainedModel(loss, dc.k_sparsity(w, k), 0)
    return Case(model, optimum, scale**2 * np.mean(y**2))


def group_subset(rng):
    (X, y), scale, k = _data(rng, 25, 12), _scale(rng), rng.integers(1, 4)
    w, b = cp.Variable(12), cp.Variable()
    norms = cp.norm(cp.reshape(w, (6, 2), order="C"), axis=1)
    loss = dc.squared_loss(X @ w + b, scale * y)
    groups = np.arange(12).reshape(6, 2).tolist()
    best = _over_supports(lambda A: _squares(np.c_[A, np.ones(25)], y), X, k, groups)
    model = dc.ConstrainedModel(loss, dc.k_sparsity(norms, k), 0)
    return Case(model, scale**2 * best, scale**2 * np.mean(y**2))


def nonnegative_subset(rng):
    (X, y), scale, k = _data(rng, 20, 8), _scale(rng), rng.integers(1, 5)
    w = cp.Variable(8, nonneg=True)
    loss = dc.squared_loss(X * _scale(rng, 8) @ w, scale * y)
    best = _over_supports(lambda A: np.mean((A @ nnls(A, y)[0] - y) ** 2) / 2, X, k)
    model = dc.ConstrainedModel(loss, dc.k_sparsity(w, k), 0)
    return Case(model, scale**2 * best, scale**2 * np.mean(y**2))


def _on_simplex(A, y):
    """The fit whose weights sum to 1; infinite if one of them is negative."""
    rest = np.linalg.lstsq(A[:, 1:] - A[:, :1], y - A[:, 0], rcond=1e-12)[0]
    w = np.r_[1 - rest.sum(), rest]
    return np.mean((A @ w - y) ** 2) / 2 if w.min() >= 0 else np.inf


def tracking(rng):
    (X, y), scale, k = (
        _data(rng, rng.choice([6, 20]), 8),
        _scale(rng),
        rng.integers(2, 5),
    )
    y = y * rng.choice([0, 0.1, 1]) + rng.choice([0, 1]) * X.mean(axis=1)
    w = cp.Variable(8, nonneg=True)
    loss = dc.squared_loss(scale * X @ w, scale * y)
    best = min(_over_supports(lambda A: _on_simplex(A, y), X, j + 1) for j in range(k))
    model = dc.ConstrainedModel(loss, dc.k_sparsity(w, k), 0, [cp.sum(w) == 1])
    return Case(model, scale**2 * best, scale**2 * np.mean(X**2))


def folded(rng):
    (X, y), scale = _data(rng, 15, 4), _scale(rng)
    lam, w = rng.uniform(0.05, 0.6), cp.Variable(4)
    name, a = [("mcp", 3.0), ("scad", 3.7), ("mcp", 1.2)][rng.integers(3)]
    best = oracles.global_minimum(X, y, getattr(oracles, name), lam=lam, a=a)[0]
    loss = dc.squared_loss(X @ w, scale * y)
    model = dc.Model(loss, getattr(dc, name)(w, scale * lam, a))
    return Case(model, scale**2 * best, scale**2 * np.mean(y**2))


def _logistic(A, signs, l1=0.0, bound=None):
    """With a small ridge, and w split into its positive and negative parts."""
    m = A.shape[1]

    def objective(parts):
        w = parts[:m] - parts[m:]
        margins = signs * (A @ w)
        slope = -(signs * np.exp(-np.logaddexp(0, margins))) @ A / len(A) + 0.01 * w
        value = np.logaddexp(0, -margins).mean() + 0.005 * w @ w
        return value + np.sum(l1 * (parts[:m] + parts[m:])), np.r_[
            l1 + slope, l1 - slope
        ]

    options = {"ftol": 1e-14, "gtol": 1e-9}
    box = [(0, bound)] * 2 * m
    return minimize(
        objective, np.zeros(2 * m), jac=True, bounds=box, options=options
    ).fun


def _classes(rng, m):
    X, y = _data(rng, 40, m)
    signs, w = np.where(y > 0, 1, -1), cp.Variable(m)
    return X, signs, w, dc.logistic_loss(X @ w, signs) + 0.005 * cp.sum_squares(w)


def logistic_subset(rng):
    (X, signs, w, loss), scale, k = _classes(rng, 6), _scale(rng), rng.integers(1, 4)
    bound = rng.choice([None, 0.5])
    best = _over_supports(lambda A: _logistic(A, signs, bound=bound), X, k)
    box = [] if bound is None else [cp.abs(w) <= bound]
    model = dc.ConstrainedModel(scale * loss, dc.k_sparsity(w, k), 0, box)
    return Case(model, scale * best, scale)


def _over_caps(fit, m, gamma, a):
    """Each entry of a capped l1 penalty pays either its slope or its cap."""
    caps = map(np.array, product([0, 1], repeat=m))
    return min(fit(gamma / a * (1 - capped)) + gamma * capped.sum() for capped in caps)


def logistic_capped(rng):
    (X, signs, w, loss), scale = _classes(rng, 4), _scale(rng)
    gamma, a, bound = rng.uniform(0.01, 0.1), rng.uniform(0.1, 1), rng.choice([None, 2])
    best = _over_caps(lambda l1: _logistic(X, signs, l1, bound), 4, gamma, a)
    box = [] if bound is None else [cp.abs(w) <= bound]
    model = dc.Model(scale * loss, dc.capped_l1(w, a), box, gamma=scale * gamma)
    return Case(model, scale * best, scale)


def _median(A, y, l1=0.0):
    n, m = A.shape
    cost = np.r_[np.tile(l1 * np.ones(m), 2), np.full(2 * n, 0.5 / n)]
    parts = linprog(cost, A_eq=np.c_[A, -A, np.eye(n), -np.eye(n)], b_eq=y).x
    w = parts[:m] - parts[m : 2 * m]
    return np.abs(A @ w - y).mean() / 2 + np.sum(l1 * np.abs(w))


def median_subset(rng):
    (X, y), scale, k = _data(rng, 15, 6), _scale(rng), rng.integers(1, 4)
    w = cp.Variable(6)
    loss = dc.quantile_loss(X * _scale(rng, 6) @ w, scale * y)
    best = _over_supports(lambda A: _median(A, y), X, k)
    model = dc.ConstrainedModel(loss, dc.k_sparsity(w, k), 0)
    return Case(model, scale * best, scale * np.abs(y).mean())


def median_capped(rng):
    (X, y), scale = _data(rng, 15, 4), _scale(rng)
    gamma, a, w = rng.uniform(0.02, 0.2), rng.uniform(0.05, 0.5), cp.Variable(4)
    best = _over_caps(lambda l1: _median(X, y, l1), 4, gamma, a)
    loss = dc.quantile_loss(X @ w, scale * y)
    model = dc.Model(loss, dc.capped_l1(w, scale * a), gamma=scale * gamma)
    return Case(model, scale * best, scale * np.abs(y).mean())


def max_affine(rng):
    """Least squares less the largest of some affine functions."""
    (X, y), scale = _data(rng, 12, 3, is_nasty=False), _scale(rng)
    slopes, heights, w = (
        rng.standard_normal((5, 3)),
        rng.standard_normal(5),
        cp.Variable(3),
    )
    points = np.linalg.solve(X.T @ X / 12, (X.T @ y / 12 + slopes).T).T
    values = np.mean((points @ X.T - y) ** 2, axis=1) / 2
    best = (values - (points * slopes).sum(axis=1) - heights).min()
    h = cp.max(scale * slopes @ w + scale**2 * heights)
    model = dc.Model(dc.squared_loss(X @ w, scale * y), -h)
    return Case(model, scale**2 * best, scale**2 * np.mean(y**2))


def concave(rng):
    """A concave quadratic on a box, whose minimum is at a corner."""
    m, scale = rng.integers(2, 6), _scale(rng)
    F, c, w = rng.standard_normal((3, m)), rng.standard_normal(m), cp.Variable(m)
    corners = np.array(list(product([-1, 2], repeat=m)))
    best = (3 * corners @ c - ((corners @ F.T) ** 2).sum(axis=1)).min()
    box = [w >= -scale, w <= 2 * scale]
    model = dc.Model(3 * scale * c @ w, -cp.sum_squares(F @ w), box)
    return Case(model, scale**2 * best, scale**2 * np.sum(F**2))


def boolean(rng):
    """Least squares on the corners of a cube, as a reverse convex constraint."""
    (X, y), scale, w = _data(rng, 8, 4), _scale(rng), cp.Variable(4)
    corners = np.array(list(product([-1, 1], repeat=4)))
    best = np.mean((corners @ X.T - y) ** 2, axis=1).min() / 2
    loss = dc.squared_loss(scale * X @ w, scale * y)
    model = dc.ConstrainedModel(loss, -cp.norm1(w), -4, [cp.abs(w) <= 1])
    return Case(model, scale**2 * best, scale**2 * np.mean(X**2))


FAMILIES = (
    *(subset, group_subset, nonnegative_subset, tracking, folded, subset, folded),
    *(logistic_subset, logistic_capped, median_subset, median_capped),
    *(max_affine, concave, boolean),
)


def faults(case, result):
    """What the result claims that enumeration refutes."""
    # Enumeration's own rounding error, in the squares of a nearly exact fit.
    slack = 1e-7 * abs(case.optimum) + 1e-15 * case.size
    if result.lower_bound > case.optimum + slack:
        yield f"the bound {result.lower_bound} exceeds the optimum {case.optimum}"
    allowed = 1e-4 * abs(result.objective) + 1e-7 * case.size
    if result.gap <= 1e-4 and result.objective > case.optimum + allowed:
        yield f"the gap is closed at {result.objective}, not at {case.optimum}"
