"""Standard errors, information criteria, and the table that shows them."""

import pickle
from math import comb

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit, softmax
from scipy.stats import norm

from dcmodel.estimators import DCClassifier, DCClassifierCV, DCRegressor, DCRegressorCV

rng = np.random.default_rng(0)
n = 120
Z = rng.standard_normal((n, 5)) @ (np.eye(5) + 0.2)
X = Z * [1, 10, 0.1, 1, 3] + [0, 50, 0, 1, 0]
signal = Z @ [1, 0.8, 0, 0, -1]
y = signal + 0.5 * rng.standard_normal(n)
A = np.c_[np.ones(n), X]


def errors(fit):
    table = fit.summary()
    return np.r_[table.intercept_std_error, table.std_error]


def roots(covariance):
    return np.sqrt(np.diag(covariance))


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("options", [{}, {"penalty": "k_sparsity", "k": 3}])
def test_where_the_penalty_is_flat_the_errors_are_those_of_least_squares(
    container, options
):
    fit, used = DCRegressor(**options).fit(container(X), y), A[:, [0, 1, 2, 5]]
    variance = np.linalg.lstsq(used, y)[1] / (n - 4)
    assert fit.summary().names == ["x0", "x1", "x4"]
    assert errors(fit) == pytest.approx(roots(variance * np.linalg.inv(used.T @ used)))


def test_logistic_and_poisson_errors_are_the_inverse_information():
    fit = DCClassifier(lam=0).fit(X, rng.random(n) < expit(signal), offset=y / 9)
    variance = fit.predict_proba(X, y / 9).prod(axis=1)
    assert errors(fit) == pytest.approx(roots(np.linalg.inv(A.T * variance @ A)))
    fit = DCRegressor(lam=0, loss="poisson").fit(X, rng.poisson(np.exp(signal / 2)))
    assert errors(fit) == pytest.approx(roots(np.linalg.inv(A.T * fit.predict(X) @ A)))


def test_multinomial_errors_are_of_coefficients_that_sum_to_zero():
    labels = (Z[:, :3] + rng.gumbel(size=(n, 3))).argmax(axis=1)
    fit = DCClassifier(lam=0, loss="multinomial").fit(X, labels)
    information = sum(
        np.kron(np.diag(p) - np.outer(p, p), np.outer(a, a))
        for p, a in zip(softmax(fit.decision_function(X), axis=1), A, strict=True)
    )
    expected = roots(np.linalg.pinv(information, 1e-12)).reshape(3, 6)
    assert errors(fit) == pytest.approx(np.r_[expected[:, 0], expected[:, 1:].flat])
    assert (fit.summary().names[5], fit.summary().statistics["df"]) == ("1: x0", 12)


@pytest.mark.parametrize("groups", [[[0], [1], [2], [3], [4]], [[0, 3], [1, 2], [4]]])
def test_where_the_penalty_slopes_the_errors_are_fan_and_lis(groups):
    fit = DCRegressor(lam=0.002, a=400, ridge=0.01, feature_groups=groups).fit(X, y)
    assert fit.coef_.all()
    bend = np.zeros((6, 6))
    for g in map(np.array, groups):
        metric = np.atleast_2d(np.cov(X[:, g].T, ddof=0))
        t = np.sqrt(fit.coef_[g] @ metric @ fit.coef_[g])
        slope = max(0.002 * np.sqrt(len(g)) - t / 400, 0)
        bend[np.ix_(g + 1, g + 1)] = n * (slope / t + 0.01) * metric
    bread = np.linalg.inv(A.T @ A + bend)
    variance = np.sum((fit.predict(X) - y) ** 2) / (n - 6)
    assert errors(fit) == pytest.approx(roots(variance * bread @ A.T @ A @ bread))


@pytest.mark.parametrize(
    "constraints",
    [
        lambda w: [w[0] <= 0.5, w <= 9],
        lambda w: [w[0] == 0.5, 2 * w[0] <= 1],
        lambda w: [cp.abs(w[0]) <= 0.5],
        lambda w: [cp.SOC(cp.Constant(0.5), w[:1])],
    ],
)
def test_a_coefficient_that_a_constraint_holds_has_no_error(constraints):
    fit = DCRegressor(lam=0, constraints=constraints).fit(X, y)
    rest = errors(DCRegressor(lam=0).fit(X[:, 1:], y - X[:, 0] / 2))
    assert errors(fit) == pytest.approx(np.insert(rest, 1, np.nan), 1e-5, nan_ok=True)
    assert "active constraint" in repr(fit.summary())


def test_the_other_errors_allow_for_coefficients_that_move_together():
    fit = DCRegressor(lam=0, constraints=lambda w: [w[0] == w[3]]).fit(X, y)
    merged = DCRegressor(lam=0).fit(np.c_[X[:, 0] + X[:, 3], X[:, [1, 2, 4]]], y)
    assert errors(fit)[[0, 2, 3, 5]] == pytest.approx(errors(merged)[[0, 2, 3, 4]])
    assert np.isnan(errors(fit)[[1, 4]]).all()


def test_whole_weights_are_repetitions_and_others_are_relative():
    weights = np.arange(n) % 3
    repeated = DCRegressor().fit(X.repeat(weights, 0), y.repeat(weights))
    assert errors(DCRegressor().fit(X, y, weights)) == pytest.approx(errors(repeated))
    shares = DCRegressor().fit(X, y, np.full(n, 1 / n))
    assert errors(shares) == pytest.approx(errors(DCRegressor().fit(X, y)))


@pytest.mark.filterwarnings("ignore::dcmodel.ConvergenceWarning")
@pytest.mark.parametrize(
    ("estimator", "target", "note"),
    [
        (DCRegressor(loss="huber"), y, "not a likelihood"),
        (DCClassifier(), X[:, 0] > 0, "not certified"),
    ],
)
def test_errors_that_would_mean_nothing_are_not_given(estimator, target, note):
    assert np.isnan(errors(estimator.fit(X, target))).all()
    assert note in repr(estimator.summary())


@pytest.mark.parametrize("criterion", ["aic", "bic", "ebic"])
def test_a_criterion_is_minimised_over_one_path(criterion):
    fit = DCRegressorCV(lams=12, criterion=criterion).fit(X, y)
    expected = []
    for coef, intercept in zip(fit.coef_path_, fit.intercept_path_, strict=True):
        residual, k = y - X @ coef - intercept, np.count_nonzero(coef)
        value = -2 * norm.logpdf(residual, scale=residual.std()).sum()
        value += (k + 2) * (2 if criterion == "aic" else np.log(n))
        expected.append(value + 2 * np.log(comb(5, k)) * (criterion == "ebic"))
    assert fit.criterion_path_ == pytest.approx(expected)
    assert fit.criterion_path_[fit.best_index_] == pytest.approx(min(expected))
    assert fit.cv_scores_.shape == (12, 0)


def test_a_criterion_does_not_choose_a_fit_that_interpolates():
    wide = np.c_[X, rng.standard_normal((n, 60))][:30]
    fit = DCRegressorCV(lams=15, lam_min_ratio=0.001, criterion="bic").fit(wide, y[:30])
    assert np.count_nonzero(fit.coef_path_[fit.criterion_path_.argmin()]) > 15
    assert 3 <= np.count_nonzero(fit.coef_) <= 15


def test_the_table_names_everything_and_keeps_names_as_text():
    frame = pd.DataFrame(
        {"<b>dose</b>": X[:, 0], "arm": np.where(Z[:, 4] > 0, "<i>", "&")}
    )
    fit = DCClassifierCV(lams=4, cv=2).fit(frame, rng.random(n) < expit(signal))
    table = pickle.loads(pickle.dumps(fit)).summary()
    assert table.names == ["<b>dose</b>", "arm_<i>"]
    assert np.array_equal(table.coef, fit.coef_[0])
    for text in repr(table), table._repr_html_():
        for part in f"{fit.lam_:.4g}", "stationary", "BIC", "odds ratio", "selection":
            assert part in text
    assert "&lt;b&gt;dose" in text
    assert "<i>" not in text
    assert "Reference levels: arm_&amp;." in text
    assert pd.DataFrame(table.to_dict())["name"][0] == "(intercept)"
