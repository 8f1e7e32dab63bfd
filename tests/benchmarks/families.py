"""How often the default solve finds the optimum, on families that `globally` proves.

Tune the search with a nonzero ``--seed``, and report seed 0.
"""

import warnings
from itertools import combinations
from time import perf_counter

import cvxpy as cp
import numpy as np
import scipy.linalg as la

import dcmodel as dc

from .table import duration, print_table, target

PROBLEMS = 20  # in each family


def _columns(rng, n, m):
    """Correlated columns, and a predictor with four of them."""
    X = rng.standard_normal((n, m))
    for j in range(1, m):
        X[:, j] = 0.7 * X[:, j - 1] + 0.7 * X[:, j]
    return X, X[:, rng.permutation(m)[:4]] @ rng.standard_normal(4)


def _returns(rng, weeks, assets):
    market = 3 * rng.standard_t(5, (weeks, 2)) @ rng.uniform(0.2, 1, (2, assets))
    return 0.3 + market + rng.uniform(2, 4, assets) * rng.standard_t(5, (weeks, assets))


def _at_most(k, loss, w, *constraints):
    return dc.ConstrainedModel(loss, dc.k_sparsity(w, k), 0, list(constraints))


def cvar_portfolio(rng):
    w = cp.Variable(12, nonneg=True)
    return _at_most(4, cp.cvar(-_returns(rng, 100, 12) @ w, 0.95), w, cp.sum(w) == 1)


def quantile_subset(rng):
    (X, signal), w = _columns(rng, 50, 14), cp.Variable(14)
    return _at_most(3, dc.quantile_loss(X @ w, signal + rng.standard_t(3, 50)), w)


def quantile_mcp(rng):
    (X, signal), w = _columns(rng, 50, 8), cp.Variable(8)
    return dc.Model(
        dc.quantile_loss(X @ w, signal + rng.standard_t(3, 50)), dc.mcp(w, 0.15)
    )


def hinge_capped(rng):
    (X, signal), w = _columns(rng, 60, 8), cp.Variable(8)
    loss = dc.hinge_loss(X @ w, signal > rng.logistic(size=60))
    return dc.Model(loss, dc.capped_l1(w, 0.2), [cp.abs(w) <= 5], gamma=0.04)


def minimum_buy_in(rng):
    w, least = cp.Variable(12, nonneg=True), rng.uniform(0.15, 0.3)
    risk = cp.quad_form(w, np.cov(_returns(rng, 60, 12).T))
    between = cp.sum(cp.minimum(w, cp.pos(least - w)))
    return dc.ConstrainedModel(risk, between, 0, [cp.sum(w) == 1])


def boolean_squares(rng):
    A, w = rng.standard_normal((12, 10)), cp.Variable(10, bounds=[-1, 1])
    y = A @ rng.choice([-1, 1], 10) + 2 * rng.standard_normal(12)
    return dc.ConstrainedModel(cp.sum_squares(A @ w - y), -cp.norm1(w), -10)


def concave_on_polytope(rng):
    F, A = rng.standard_normal((3, 8)), rng.standard_normal((5, 8))
    w = cp.Variable(8, bounds=[-1, 1])
    return dc.Model(rng.standard_normal(8) @ w, -cp.sum_squares(F @ w), [A @ w <= 1])


def second_component(rng):
    """The most variance from 3 loadings, orthogonal to the first sparse component."""
    F = _columns(rng, 20, 12)[0] / 20**0.5
    first, v = dc.sparse_eigen(factor=F, k=3).vector, cp.Variable(12)
    W = [cp.sum_squares(v) <= 1, first @ v == 0]
    weight, optimum = 5 * np.linalg.norm(F, 2) ** 2, 0.0
    for support in map(list, combinations(range(12), 3)):
        basis = la.null_space(first[None, support])
        optimum = min(optimum, -(np.linalg.norm(F[:, support] @ basis, 2) ** 2))
    return dc.Model(0, weight * dc.k_sparsity(v, 3) - cp.sum_squares(F @ v), W), optimum


def stiff_poisson(rng):
    X, w, b = rng.standard_normal((40, 200)), cp.Variable(200), cp.Variable()
    counts = rng.poisson(np.exp(3 + X[:, :3] @ [2, -2, 2]))
    # Too many columns to prove in time. The true ones fit to the level of the noise.
    truth = dc.Model(dc.poisson_loss(X[:, :3] @ w[:3] + b, counts)).solve().objective
    return _at_most(3, dc.poisson_loss(X @ w + b, counts), w), truth


def logistic_subset(rng):
    (X, signal), w = _columns(rng, 80, 20), cp.Variable(20)
    return _at_most(4, dc.logistic_loss(X @ w, signal > rng.logistic(size=80)), w)


def logistic_scad(rng):
    (X, signal), w = _columns(rng, 120, 10), cp.Variable(10)
    loss = dc.logistic_loss(X @ w, signal > 2 * rng.logistic(size=120))
    return dc.Model(loss, dc.scad(w, 0.05))


def group_subset(rng):
    (X, signal), w = _columns(rng, 50, 36), cp.Variable(36)
    loss = dc.squared_loss(X @ w, signal + 2 * rng.standard_normal(50))
    return _at_most(3, loss, dc.group_norms(w, np.arange(36) % 12))


def squares_mcp(rng):
    (X, signal), w = _columns(rng, 50, 25), cp.Variable(25)
    return dc.Model(
        dc.squared_loss(X @ w, signal + rng.standard_normal(50)), dc.mcp(w, 0.2)
    )


def least_variance(rng):
    w = cp.Variable(25, nonneg=True)
    return _at_most(4, cp.sum_squares(_returns(rng, 60, 25) @ w), w, cp.sum(w) == 1)


FAMILIES = (
    *(cvar_portfolio, quantile_subset, quantile_mcp, hinge_capped),
    *(minimum_buy_in, boolean_squares, concave_on_polytope, second_component),
    *(stiff_poisson, logistic_subset, logistic_scad),
    *(group_subset, squares_mcp, least_variance),
)


def run(options):
    names = {family.__name__.replace("_", " "): family for family in FAMILIES}
    rows = (_row(name, names[name], options.seed) for name in options.select(names))
    print_table("The default solve, against proved optima", rows)


def draw(family, seed):
    """A model, and its optimum if it comes from enumeration."""
    drawn = family(np.random.default_rng(seed))
    return drawn if isinstance(drawn, tuple) else (drawn, None)


def _row(name, family, seed):
    times, excesses = [], []
    for number in range(PROBLEMS * seed, PROBLEMS * (seed + 1)):
        (model, optimum), start = draw(family, number), perf_counter()
        with warnings.catch_warnings(action="ignore"):
            result = model.solve()
            times.append(perf_counter() - start)
            if optimum is None:  # a proof that does not finish counts as a miss
                optimum = model.solve(result, globally=True, time_limit=10).lower_bound
        excesses.append((result.objective - optimum) / abs(result.objective))
    hits = np.count_nonzero(np.array(excesses) <= 1e-4)
    return {
        "family": name,
        "median time": duration(np.median(times)),
        "optimal": f"{hits} of {PROBLEMS}",
        "worst gap": f"{max(excesses):.2%}",
        "target": target("95% optimal", optima=hits >= 0.95 * PROBLEMS),
    }
