"""The quality of the points that descent and the default search return."""

from itertools import combinations, product

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc
import oracles


def test_the_search_nearly_always_finds_the_best_subset():
    found = 0
    for seed in range(1000, 1010):
        X, y = oracles.correlated_regression(seed, 40, 24, 5)
        w = cp.Variable(24)
        model = dc.ConstrainedModel(dc.squared_loss(X @ w, y), dc.k_sparsity(w, 5), 0)
        result = model.solve()
        assert result.certificate.verdict == "stationary"
        assert np.count_nonzero(result[w]) <= 5
        found += result.objective <= oracles.best_subset(X, y, 5)[0] + 1e-8
    assert found >= 9


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("mcp", {"lam": 0.25, "a": 3}),
        ("scad", {"lam": 0.2, "a": 3.7}),
        ("capped_l1", {"a": 0.5}),
    ],
)
def test_the_search_nearly_always_finds_the_global_minimum(name, parameters):
    # A larger loss stands for a smaller gamma, which capped-ℓ1 needs to keep anything.
    size = 3 if name == "capped_l1" else 1
    found = 0
    for seed in range(2000, 2010):
        X, y = (size * a for a in oracles.correlated_regression(seed, 30, 5, 3))
        least, _ = oracles.global_minimum(X, y, getattr(oracles, name), **parameters)
        w = cp.Variable(5)
        model = dc.Model(dc.squared_loss(X @ w, y), getattr(dc, name)(w, **parameters))
        objective = model.solve().objective
        assert objective >= least - 1e-9
        found += objective <= least + 1e-7
    assert found >= 9


@pytest.fixture
def rugged():
    """With so large a gamma, the fit on almost any support of 3 is stationary."""
    X, y = oracles.correlated_regression(3000, 30, 12, 3)
    w = cp.Variable(12)
    return dc.Model(dc.squared_loss(X @ w, y), dc.k_sparsity(w, 3), gamma=10), w, X, y


def worst_fit(X, y):
    support = np.argsort(np.abs(X.T @ y))[:3]
    point = np.zeros(X.shape[1])
    point[support] = np.linalg.lstsq(X[:, support], y)[0]
    return point


def test_a_stationary_start_is_kept_although_the_search_does_better(rugged):
    model, w, X, y = rugged
    start = worst_fit(X, y)
    assert model.solve(start=start)[w] == pytest.approx(start, abs=1e-6)
    assert model.solve().objective == pytest.approx(oracles.best_subset(X, y, 3)[0])


def test_restarts_return_the_least_of_the_distinct_objectives_met(rugged):
    model, _, X, y = rugged
    start = worst_fit(X, y)
    result = model.solve(start=start, restarts=8)
    assert result.objective < model.objective(start)
    assert len(result.objectives_met) > 1
    assert np.all(np.diff(result.objectives_met) > 0)
    assert result.objectives_met[0] == pytest.approx(result.objective)


def test_the_same_call_gives_the_same_answer_whatever_value_is_left_over(rugged):
    model, w, X, y = rugged
    first = model.solve(restarts=3, seed=7)
    w.value = worst_fit(X, y)
    second = model.solve(restarts=3, seed=7)
    assert np.array_equal(first[w], second[w])
    assert np.array_equal(first.objectives_met, second.objectives_met)


@pytest.mark.parametrize("solver", ["newton", "conic", "CLARABEL"])
def test_the_objective_never_rises_during_a_descent(solver):
    X, y = oracles.correlated_regression(3001, 30, 12, 3)
    w, start = cp.Variable(12), np.ones(12)
    model = dc.Model(dc.squared_loss(X @ w, y), dc.log_penalty(w, 0.1, 0.5))
    result = model.solve(start=start, solver=solver)
    objectives = [model.objective(start), *(step.objective for step in result.history)]
    assert np.diff(objectives).max() <= 1e-8
    assert objectives[-1] == pytest.approx(result.objective)


def test_an_iteration_limit_returns_the_best_point_with_a_warning():
    X, y = oracles.correlated_regression(3001, 30, 12, 3)
    w, start = cp.Variable(12), np.ones(12)
    model = dc.Model(dc.squared_loss(X @ w, y), dc.log_penalty(w, 0.1, 0.5))
    with pytest.warns(dc.ConvergenceWarning):
        result = model.solve(start=start, solver="CLARABEL", max_iter=1)
    assert result.status == "iteration_limit"
    assert result.certificate.verdict != "stationary"
    assert result.objective < model.objective(start)


def test_the_search_serves_a_nonsmooth_loss():
    X, _ = oracles.correlated_regression(3002, 25, 8, 2)
    truth = np.array([0, 2.0, 0, 0, 0, -1, 0, 0])
    y = X @ truth + np.r_[8, -8, np.zeros(23)]
    w = cp.Variable(8)
    model = dc.ConstrainedModel(dc.quantile_loss(X @ w, y), dc.k_sparsity(w, 2), 0)
    assert model.solve()[w] == pytest.approx(truth, abs=1e-5)


POINTS = np.array([[0.0, 0], [1, 0], [0, 2], [2, 2], [4, 3], [5, 5], [6, 3], [3, 6]])


def two_means(typed_as_minimum):
    u, v = cp.Variable(2), cp.Variable(2)
    to_u, to_v = (cp.sum(cp.square(POINTS - c), axis=1) for c in (u, v))
    if typed_as_minimum:
        return dc.Model(0, cp.sum(cp.minimum(to_u, to_v))), u, v
    return dc.Model(cp.sum(to_u + to_v), -cp.sum(cp.maximum(to_u, to_v))), u, v


@pytest.mark.parametrize("typed_as_minimum", [False, True])
def test_two_means_finds_the_best_partition(typed_as_minimum):
    partitions = map(np.array, product([False, True], repeat=len(POINTS)))
    least = min(
        sum(np.sum((part - part.mean(axis=0)) ** 2) for part in (POINTS[s], POINTS[~s]))
        for s in partitions
        if 0 < s.sum() < len(s)
    )
    model, _, _ = two_means(typed_as_minimum)
    assert model.solve(restarts=4).objective == pytest.approx(least)


def test_two_centres_at_the_mean_are_improvable():
    model, u, v = two_means(typed_as_minimum=False)
    point = {u: POINTS.mean(axis=0), v: POINTS.mean(axis=0)}
    assert model.active_pieces(point).count == 2 ** len(POINTS)
    assert model.certify(point).verdict == "improvable"


@pytest.mark.parametrize("typed_as_abs", [False, True])
def test_max_affine_regression_recovers_a_convex_broken_line(typed_as_abs):
    x = np.linspace(-2, 2, 9)
    X, y = np.c_[x, np.ones(9)], np.maximum(2 * x - 1, -x + 0.25)
    W = cp.Variable((2, 2))
    pred = cp.max(X @ W, axis=1)
    if typed_as_abs:
        model = dc.Model(0, cp.sum(cp.abs(pred - y)))
    else:
        model = dc.Model(2 * cp.sum(cp.maximum(pred, y)), -cp.sum(pred + y))
    result = model.solve(restarts=4)
    assert result.certificate.verdict == "stationary"
    assert np.max(X @ result[W], axis=1) == pytest.approx(y, abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_the_best_change_points_are_found(seed):
    rng, v = np.random.default_rng(seed), cp.Variable(24)
    z = np.repeat(3 * rng.normal(size=4), 6) + rng.normal(size=24)
    model = dc.ConstrainedModel(cp.sum_squares(v - z), dc.k_sparsity(cp.diff(v), 3), 0)
    least = min(
        sum(len(part) * part.var() for part in np.split(z, cuts))
        for cuts in combinations(range(1, 24), 3)
    )
    assert model.solve().objective == pytest.approx(least)


@pytest.mark.parametrize("seed", range(4))
def test_the_best_groups_are_found(seed):
    A, b = oracles.correlated_regression(seed, 40, 24, 9, noise=3.0)
    w, columns = cp.Variable(24), np.arange(24).reshape(12, 2)
    norms = cp.norm(cp.reshape(w, (12, 2), order="C"), axis=1)
    model = dc.ConstrainedModel(cp.sum_squares(A @ w - b), dc.k_sparsity(norms, 3), 0)
    least = min(
        np.linalg.lstsq(A[:, np.ravel(groups)], b)[1][0]
        for groups in combinations(columns, 3)
    )
    assert model.solve().objective == pytest.approx(least)


def test_the_search_can_leave_no_group_at_all():
    w = cp.Variable((3, 2))
    model = dc.Model(cp.sum_squares(w - 0.1), dc.mcp(cp.norm(w, axis=1), 1))
    assert not model.solve()[w].any()


def test_many_entries_that_each_do_better_far_out_are_all_moved():
    """With orthogonal columns that are flatter than MCP, the optimum is a threshold."""
    rng = np.random.default_rng(0)
    Q = np.linalg.qr(rng.normal(size=(2000, 220)))[0]
    fit = np.r_[rng.uniform(5, 9, 25), rng.uniform(0, 4, 195)]
    w = cp.Variable(220)
    loss = 0.05 * cp.sum_squares(Q @ w - Q @ fit)
    optimum = np.minimum(0.05 * fit**2, 1.5).sum()
    assert dc.Model(loss, dc.mcp(w, 1.0)).solve().objective == pytest.approx(optimum)
