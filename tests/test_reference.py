"""Public data, against ncvreg's paths and optima found by enumeration."""

import json

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc

pytestmark = pytest.mark.reference


def table(path):
    return np.loadtxt(path, delimiter=",", skiprows=1)


def prostate(data, name, a):
    """The model, its variable, its lambda, and ncvreg's path for it."""
    paths = json.loads((data / "prostate_paths.json").read_text())["paths"]
    (path,) = (p for p in paths if (p["penalty"].lower(), p["gamma"]) == (name, a))
    rows = table(data / "prostate_std.csv")
    w, lam = cp.Variable(8), cp.Parameter(nonneg=True, value=1.0)
    loss = dc.squared_loss(rows[:, :-1] @ w, rows[:, -1])
    return dc.Model(loss, getattr(dc, name)(w, lam, a)), w, lam, path


STRICTLY_CONVEX = [("mcp", 8), ("scad", 9)]
every_path = pytest.mark.parametrize(
    ("name", "a"), [("mcp", 3), ("scad", 3.7), *STRICTLY_CONVEX]
)


@every_path
def test_every_point_of_ncvreg_is_stationary(data, name, a):
    model, _, lam, path = prostate(data, name, a)
    points = zip(path["lambda"], np.array(path["coef"]), path["objective"], strict=True)
    for lam.value, coef, objective in points:
        assert model.objective(coef) == pytest.approx(objective, abs=1e-10)
        assert model.certify(coef).verdict == "stationary"


@pytest.mark.parametrize(("name", "a"), STRICTLY_CONVEX)
def test_a_strictly_convex_path_is_that_of_ncvreg(data, name, a):
    model, w, lam, path = prostate(data, name, a)
    for lam.value, coef in zip(path["lambda"], path["coef"], strict=True):
        assert model.solve()[w] == pytest.approx(coef, abs=1e-6)


@every_path
def test_the_search_finds_the_global_minimum_at_every_lambda(data, name, a):
    model, _, lam, path = prostate(data, name, a)
    for lam.value, least in zip(path["lambda"], path["global_objective"], strict=True):
        assert model.solve().objective == pytest.approx(least, abs=1e-8)


def test_nonnegative_scad_on_riboflavin_meets_its_first_order_conditions(data):
    rows = table(data / "riboflavin.csv")
    X, y = rows[:, :-1], rows[:, -1]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    w, b, lam, a = cp.Variable(X.shape[1]), cp.Variable(), 0.1, 3.7
    model = dc.Model(dc.squared_loss(X @ w + b, y), dc.scad(w, lam, a), [w >= 0])
    result = model.solve()
    assert result.certificate.verdict == "stationary"

    coef = result[w]
    slope = np.clip((a * lam - coef) / (a - 1), 0, lam)
    gradient = X.T @ (X @ coef + result[b] - y) / len(y) + slope
    assert coef.min() == 0
    assert 0 < np.count_nonzero(coef) < len(y)
    assert np.abs(gradient[coef > 0]).max() <= 1e-5
    assert gradient.min() >= -1e-5


def tracking(path):
    """The mean squared tracking error over the first 145 weeks, on the simplex."""
    rows = table(path)[:145]
    w = cp.Variable(rows.shape[1] - 1)
    loss = cp.sum_squares(rows[:, 1:] @ w - rows[:, 0]) / len(rows)
    return w, loss, [w >= 0, cp.sum(w) == 1]


def assert_sparse_portfolio(result, w, k):
    assert result.certificate.verdict == "stationary"
    assert np.count_nonzero(result[w]) <= k
    assert result[w].min() == 0
    assert result[w].sum() == pytest.approx(1, abs=1e-8)


def test_a_large_enough_penalty_tracks_an_index_with_k_assets(data):
    w, loss, simplex = tracking(data / "indtrack1.csv")
    result = dc.Model(loss, dc.k_sparsity(w, 5), simplex, gamma=0.05).solve()
    assert_sparse_portfolio(result, w, 5)


@pytest.mark.parametrize("k", range(1, 11))
def test_the_search_finds_the_best_k_of_31_assets(data, k):
    optima = json.loads((data / "indtrack1_optima.json").read_text())["optima"]
    (best,) = (optimum for optimum in optima if optimum["K"] == k)
    w, loss, simplex = tracking(data / "indtrack1.csv")
    result = dc.ConstrainedModel(loss, dc.k_sparsity(w, k), 0, simplex).solve()
    assert_sparse_portfolio(result, w, k)
    assert np.flatnonzero(result[w]).tolist() == best["support"]
    assert result.objective == pytest.approx(best["mse"], rel=1e-6)


def test_ten_of_225_assets_track_as_well_as_those_of_dccp(data):
    w, loss, simplex = tracking(data / "indtrack5.csv")
    result = dc.ConstrainedModel(loss, dc.k_sparsity(w, 10), 0, simplex).solve()
    assert_sparse_portfolio(result, w, 10)
    # The best of ten Dirichlet starts of dccp 1.1.1 on sum_largest(w, 10) >= 1.
    assert result.objective <= 3.9825e-5
