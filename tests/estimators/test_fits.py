"""An estimator solves the model that its parameters describe."""

import json
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_iris
from sklearn.linear_model import ElasticNet, PoissonRegressor

import dcmodel as dc
import oracles
from dcmodel.estimators import DCClassifier, DCRegressor, DCRegressorCV

rng = np.random.default_rng(0)
X = rng.standard_normal((60, 5)) * [1, 10, 0.1, 1, 3] + [0, 50, 0, 0.5, 0]
y = X @ [2, 0.1, 0, 0, -0.5] + 0.5 * rng.standard_normal(60)
Z = (X - X.mean(axis=0)) / X.std(axis=0)
counts = rng.poisson(np.exp(X[:, 0]))


@pytest.mark.parametrize(
    ("options", "penalty"),
    [
        ({"penalty": "scad"}, lambda w: dc.scad(w, 0.1)),
        ({"penalty": "mcp", "a": 9}, lambda w: dc.mcp(w, 0.1, 9)),
        ({"penalty": "capped_l1", "a": 0.5}, lambda w: 0.1 * dc.capped_l1(w, 0.5)),
        ({"penalty": "transformed_l1"}, lambda w: 0.1 * dc.transformed_l1(w, 1)),
        ({"penalty": "log", "eps": 2}, lambda w: dc.log_penalty(w, 0.1, 2)),
        ({"penalty": "l1_minus_l2"}, lambda w: 0.1 * dc.l1_minus_l2(w)),
        ({"penalty": lambda w, lam: dc.mcp(w[1:], lam)}, lambda w: dc.mcp(w[1:], 0.1)),
    ],
)
def test_the_penalty_acts_on_standardised_coefficients(options, penalty):
    w = cp.Variable(5)
    expected = dc.Model(dc.squared_loss(Z @ w, y - y.mean()), penalty(w)).solve()[w]
    fit = DCRegressor(**options).fit(X, y)
    assert fit.coef_ * X.std(axis=0) == pytest.approx(expected, abs=1e-6)
    assert np.array_equal(fit.coef_ == 0, expected == 0)
    assert fit.predict(X).mean() == pytest.approx(y.mean())
    assert fit.certificate_.verdict == "stationary"


@pytest.mark.parametrize(
    ("options", "loss"),
    [
        ({"loss": "huber", "delta": 0.3}, lambda p: dc.huber_loss(p, y, 0.3)),
        ({"loss": "quantile", "quantile": 0.8}, lambda p: dc.quantile_loss(p, y, 0.8)),
        ({"loss": lambda p, y: cp.norm2(p - y)}, lambda p: cp.norm2(p - y)),
    ],
)
def test_each_loss_reaches_the_convex_optimum(options, loss):
    w, b = cp.Variable(5), cp.Variable()
    objective = loss(X @ w + b) + 0.1 * cp.norm1(w)
    least = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    fit = DCRegressor("l1", standardize=False, **options).fit(X, y)
    w.value, b.value = fit.coef_, fit.intercept_
    assert objective.value == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
def test_l1_with_a_ridge_is_the_elastic_net(intercept):
    ours = DCRegressor("l1", ridge=0.1, standardize=False, fit_intercept=intercept)
    theirs = ElasticNet(0.2, fit_intercept=intercept, tol=1e-13).fit(X, y)
    assert ours.fit(X, y).predict(X) == pytest.approx(theirs.predict(X), abs=1e-6)


def test_poisson_predicts_counts():
    theirs = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-8)
    ours = DCRegressor(lam=0, loss="poisson").fit(X, counts)
    assert ours.predict(X) == pytest.approx(theirs.fit(X, counts).predict(X), rel=1e-6)


def test_bounds_are_met_exactly_in_the_units_of_the_data():
    fit = DCRegressor(constraints=lambda w: [w >= 0, w <= 0.7]).fit(X, y)
    assert (fit.coef_[0], fit.coef_[4]) == (0.7, 0)


def test_at_most_k_nonzeros():
    fit = DCRegressor("k_sparsity", k=3).fit(X, y)
    assert np.flatnonzero(fit.coef_).tolist() == [0, 1, 4]


def test_a_best_subset_is_proved():
    fit = DCRegressor("k_sparsity", k=2, globally=True).fit(X, y)
    best = oracles.best_subset(X - X.mean(axis=0), y - y.mean(), 2)[1]
    assert fit.coef_ == pytest.approx(best)
    assert fit.gap_ <= 1e-4
    assert "global optimum" in repr(fit.summary())


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix, sp.coo_array])
@pytest.mark.parametrize("standardize", [True, False])
def test_constant_columns_get_exactly_zero(container, standardize):
    wider = container(np.c_[X, np.full(60, 0.1), np.zeros(60)])
    estimator = DCRegressor(
        standardize=standardize, constraints=lambda w: [cp.sum(w) == 1]
    )
    expected, coef = estimator.fit(X, y).coef_, estimator.fit(wider, y).coef_
    assert coef[5:].tolist() == [0, 0]
    assert coef[:5] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("container", [np.asarray, sp.csc_array])
def test_the_units_and_origins_of_the_columns_do_not_matter(container):
    units = np.array([1e-6, 1, 1e6, 1, 1])
    moved = DCRegressor().fit(container(X * units + [0, 1e9, 0, 0, 1e8]), y)
    assert moved.coef_ * units == pytest.approx(DCRegressor().fit(X, y).coef_, abs=1e-6)


def test_sparse_data_stay_sparse():
    big = sp.random_array((4000, 4000), density=0.002, rng=0, format="csr")
    tracemalloc.start()
    fit = DCRegressor(lam=0.01).fit(big, 5 * big[:, [7]].toarray().ravel())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.flatnonzero(fit.coef_).tolist() == [7]
    assert peak < 8 * 4000**2 / 4


def test_a_duplicate_column_changes_no_prediction():
    twice = np.c_[X, X[:, 0]]
    expected = DCRegressor().fit(X, y).predict(X)
    assert DCRegressor().fit(twice, y).predict(twice) == pytest.approx(expected)


def test_interpolation_is_named():
    with pytest.warns(UserWarning, match="interpolate"):
        DCRegressor(lam=1e-6).fit(X[:4], y[:4])


def test_separation_is_named_and_a_ridge_prevents_it():
    labels = X[:, 0] > 0
    with pytest.warns(dc.ConvergenceWarning, match="separation"):
        assert DCClassifier().fit(X[:, :1], labels).score(X[:, :1], labels) == 1
    assert DCClassifier(ridge=0.01).fit(X, labels).certificate_.verdict == "stationary"


def test_several_classes_are_each_fitted_against_the_rest():
    iris = load_iris()
    names = iris.target_names[iris.target]
    fit = DCClassifier(ridge=0.01).fit(iris.data, names)
    alone = DCClassifier(ridge=0.01).fit(iris.data, names == "virginica")
    assert np.array_equal(fit.coef_[2], alone.coef_[0])
    assert len(fit.certificates_) == 3
    assert fit.predict_proba(1e6 * iris.data).sum(axis=1) == pytest.approx(1)


def test_the_hinge_loss_gives_no_probabilities():
    fit = DCClassifier("l1", lam=0.01, loss="hinge").fit(X, y > 5)
    assert fit.score(X, y > 5) > 0.9
    assert not hasattr(fit, "predict_proba")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "lasso"}, "penalty must be one of"),
        ({"loss": "logistic"}, "loss must be one of"),
        ({"lam": -1}, "lam"),
        ({"ridge": -1}, "ridge"),
        ({"k": 2}, "only with penalty='k_sparsity'"),
        ({"penalty": "k_sparsity"}, "k must be"),
        ({"constraints": []}, "must be a callable"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DCRegressor(**options).fit(X, y)


@pytest.mark.reference
@pytest.mark.parametrize(("name", "a"), [("mcp", 8), ("scad", 9)])
def test_raw_prostate_data_give_the_coefficients_of_ncvreg(data, name, a):
    paths = json.loads((data / "prostate_paths.json").read_text())["paths"]
    (path,) = (p for p in paths if (p["penalty"].lower(), p["gamma"]) == (name, a))
    rows = np.loadtxt(data / "prostate.csv", delimiter=",", skiprows=1)
    X, y = rows[:, :-1], rows[:, -1]
    expected = np.array(path["coef"]) / X.std(axis=0)
    fit = DCRegressorCV(name, a=a, lams=path["lambda"], cv=2).fit(X, y)
    assert fit.coef_path_ == pytest.approx(expected, abs=1e-8)
    for lam, coef in zip(path["lambda"][::10], expected[::10], strict=True):
        fit = DCRegressor(name, a=a, lam=lam).fit(X, y)
        assert fit.coef_ == pytest.approx(coef, abs=1e-8)
        assert fit.intercept_ == pytest.approx(y.mean() - X.mean(axis=0) @ coef)
