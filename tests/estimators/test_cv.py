"""Cross-validation: the grid, the scores and the choice."""

import cvxpy as cp
import joblib
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GroupKFold, cross_val_score

import dcmodel as dc
from dcmodel.estimators import DCClassifier, DCClassifierCV, DCRegressor, DCRegressorCV
from dcmodel.estimators.grids import choose

rng = np.random.default_rng(0)
X = rng.standard_normal((60, 6)) * [1, 10, 0.1, 1, 3, 1] + 2
y = X @ [2, 0.1, 0, 0, -0.5, 0] + 0.5 * rng.standard_normal(60)
labels = np.where(y + 2 * rng.standard_normal(60) > y.mean(), "yes", "no")


def test_scores_are_those_of_separate_fits_on_each_fold():
    groups, cv = np.arange(60) % 3, GroupKFold(3)
    fit = DCRegressorCV("l1", lams=4, cv=cv).fit(X, y, groups=groups)
    for lam, scores in zip(fit.grid_, fit.cv_scores_, strict=True):
        single, scoring = DCRegressor("l1", lam=lam), "neg_mean_squared_error"
        expected = cross_val_score(single, X, y, groups=groups, cv=cv, scoring=scoring)
        assert scores == pytest.approx(expected / 2)
    assert fit.best_index_ == fit.cv_scores_.mean(axis=1).argmax()
    assert fit.lam_ == fit.grid_[fit.best_index_]
    assert np.array_equal(fit.coef_, fit.coef_path_[fit.best_index_])


@pytest.mark.parametrize(
    ("scoring", "same"), [(None, "neg_log_loss"), ("roc_auc", "roc_auc")]
)
def test_a_classifier_takes_any_scorer(scoring, same):
    fit = DCClassifierCV("l1", lams=7, lam_min_ratio=0.1, cv=2, scoring=scoring)
    fit.fit(X, labels)
    single = DCClassifier("l1", lam=fit.grid_[-1])
    expected = cross_val_score(single, X, labels, cv=2, scoring=same)
    assert fit.cv_scores_[-1] == pytest.approx(expected)
    assert fit.coef_path_.shape == (7, 1, 6)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "scad"},
        {"penalty": "log"},
        {"penalty": lambda w, lam: dc.mcp(w, 2 * lam)},
        {"loss": "quantile"},
        {"loss": "huber"},
        {"constraints": lambda w: [w <= 0]},
    ],
)
def test_the_grid_starts_where_the_first_coefficient_enters(options):
    fit = DCRegressorCV(lams=2, lam_min_ratio=0.99, cv=2, **options).fit(X, y)
    assert fit.coef_path_.any(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    "options",
    [{"penalty": "l1_minus_l2"}, {"constraints": lambda w: [cp.sum(w) == 1]}],
)
def test_if_no_lam_empties_the_model_the_grid_starts_as_the_lassos(options):
    fit = DCRegressorCV(lams=1, cv=2, **options).fit(X, y)
    top = np.abs((X / X.std(axis=0)).T @ (y - y.mean())).max() / 60
    assert fit.grid_ == pytest.approx([top])


def test_the_one_standard_error_rule():
    fit = DCRegressorCV("l1", lams=20, cv=3, rule="1se").fit(X, y)
    means = fit.cv_scores_.mean(axis=1)
    floor = means.max() - fit.cv_scores_[means.argmax()].std(ddof=1) / np.sqrt(3)
    assert fit.best_index_ < means.argmax()
    assert means[: fit.best_index_].max() < floor <= means[fit.best_index_]


def test_k_is_cross_validated():
    fit = DCRegressorCV("k_sparsity", ks=4, cv=3, rule="1se").fit(X, y)
    assert np.count_nonzero(fit.coef_path_, axis=1).tolist() == [1, 2, 3, 4]
    assert (fit.k_, fit.lam_) == (3, None)


def test_weights_are_repetitions_even_in_the_grid_of_wide_data():
    wide = np.c_[X, np.random.default_rng(1).standard_normal((60, 60))]
    weights = np.arange(60) % 4
    rows, halves = np.arange(60).repeat(weights), np.arange(60) // 30
    estimator = DCRegressorCV("l1", lams=4, cv=GroupKFold(2))
    weighted = vars(estimator.fit(wide, y, weights, halves)).copy()
    estimator.fit(wide[rows], y[rows], groups=halves[rows])
    assert estimator.grid_[-1] / estimator.grid_[0] == pytest.approx(0.05)
    assert weighted["coef_path_"] == pytest.approx(estimator.coef_path_, abs=1e-6)
    means = estimator.cv_scores_.mean(axis=1)
    assert weighted["cv_scores_"].mean(axis=1) == pytest.approx(means)


def test_a_path_stops_at_separation_and_still_classifies():
    separable = X[:, 0] > 2
    with pytest.warns(dc.ConvergenceWarning, match="separation"):
        fit = DCClassifierCV(lams=12, cv=2).fit(X, separable)
    assert fit.score(X, separable) == 1
    assert np.array_equal(fit.coef_path_[-1], fit.coef_path_[3])
    assert not fit.cv_certified_[-1].any()


def test_on_wide_data_the_grid_stops_before_the_classes_separate():
    wide = np.c_[X, np.random.default_rng(1).standard_normal((60, 60))]
    fit = DCClassifierCV(lams=20, cv=2, n_jobs=2)
    with joblib.parallel_config("threading"):
        fit.fit(wide, labels)
    assert 1 < len(fit.grid_) == len(fit.coef_path_) == len(fit.cv_scores_) < 20
    assert fit.certified_[fit.best_index_]
    assert "separates" in repr(fit.summary())


@pytest.mark.filterwarnings("ignore::dcmodel.ConvergenceWarning")
def test_a_multinomial_path_stops_once_one_class_is_separated():
    iris = load_iris(return_X_y=True)
    fit = DCClassifierCV(loss="multinomial", lams=10, criterion="bic").fit(*iris)
    assert np.array_equal(fit.coef_path_[-1], fit.coef_path_[1])
    assert fit.score(*iris) > 0.9


def test_a_rare_level_that_is_separated_does_not_end_the_grid():
    rare = (labels == "yes") & (np.arange(60) % 30 < 6)
    fit = DCClassifierCV(lams=12, cv=2, penalty_factor=[0, 1])
    with pytest.warns(dc.ConvergenceWarning):
        fit.fit(np.c_[rare, y], labels)
    assert len(fit.grid_) == 12
    assert fit.coef_.all()
    assert not fit.certified_.any()


@pytest.mark.reference
def test_on_the_colon_data_some_genes_are_chosen_among_certified_fits(data):
    rows = np.loadtxt(data / "colon.csv", delimiter=",", skiprows=1)
    fit = DCClassifierCV().fit(rows[:, :-1], rows[:, -1])
    assert fit.certified_.all()
    assert fit.coef_.any()


def test_a_value_that_is_not_certified_must_win_by_a_standard_error():
    certified, noise = np.array([True, True, False]), np.array([-1, 1])
    assert choose(np.c_[[0, 1, 1.5]] + noise, certified, "best") == 1
    assert choose(np.c_[[0, 1, 2.5]] + noise, certified, "best") == 2


def test_a_constant_target_gives_the_empty_model():
    fit = DCRegressorCV(lams=2, cv=2).fit(X, np.ones(60))
    assert not fit.coef_.any()
    assert fit.intercept_ == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lams": [-1.0]}, "lams must be"),
        ({"lam_min_ratio": 2}, "lam_min_ratio"),
        ({"penalty": "k_sparsity", "ks": [1.5]}, "whole numbers"),
        ({"criterion": "gcv"}, "criterion must be"),
        ({"criterion": "bic", "loss": "huber"}, "needs a loss that is a likelihood"),
        ({"criterion": "bic", "rule": "1se"}, "only with criterion='cv'"),
        ({"rule": "min"}, "rule must be"),
        ({"lams": [1], "scoring": lambda *_: np.nan}, "finite score"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        DCRegressorCV(**options).fit(X, y)
