"""Data as people hold it give the fit of clean data, or an error naming the cause."""

import cvxpy as cp
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn
from sklearn.metrics import get_scorer, log_loss, make_scorer, max_error
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

import dcmodel as dc
from dcmodel.estimators import DCClassifier, DCClassifierCV, DCRegressor, DCRegressorCV

rng = np.random.default_rng(0)
X = rng.standard_normal((60, 3))
y = 10 + 2 * X[:, 0] + 0.3 * rng.standard_normal(60)
weights = rng.integers(1, 4, 60)
site = rng.choice(["north", "east", "south"], 60)
effect = np.select([site == "north", site == "east"], [1.5, -1.0])
columns = {"age": X[:, 0], "site": site, "smokes": X[:, 1] > 0, "noise": X[:, 2]}
frame = pd.DataFrame(columns)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "options",
    [
        {"lam": 0.01},
        {"penalty": "l1", "lam": 0.5, "ridge": 0.1},
        {"penalty": "k_sparsity", "k": 1},
        {"penalty": lambda w, lam: lam * cp.norm1(w)},
    ],
)
def test_a_constant_column_of_ones_own_is_the_intercept(container, options):
    usual = DCRegressor(**options).fit(X, y)
    own = DCRegressor(fit_intercept=False, **options)
    own.fit(container(np.c_[np.full(60, 2.0), X, np.ones(60)]), y)
    expected = [usual.intercept_ / 2, *usual.coef_, 0]
    assert own.coef_ == pytest.approx(expected, abs=1e-7)


def test_a_full_set_of_dummies_is_the_intercept():
    dummies = site[:, None] == np.unique(site)
    fits = [
        DCRegressor("l1", feature_groups=[[0, 1, 2]], fit_intercept=intercept)
        for intercept in (True, False)
    ]
    usual, own = (fit.fit(dummies, y + effect).predict(dummies) for fit in fits)
    assert own == pytest.approx(usual)


@pytest.mark.parametrize("value", [0, 1])
def test_a_constant_column_meets_its_bound(value):
    data = np.c_[X[:, 0], np.full(60, value)]
    fit = DCRegressor(constraints=lambda w: [w[1] >= 0.5]).fit(data, y)
    assert fit.coef_[1] == 0.5
    assert fit.predict(data) == pytest.approx(DCRegressor().fit(data, y).predict(data))


def test_a_dummy_that_is_constant_in_one_fold_meets_its_bound():
    data = np.c_[X[:, 0], np.arange(60) < 3]
    fit = DCRegressorCV(lams=3, cv=3, constraints=lambda w: [w[1] >= 0.5]).fit(data, y)
    assert fit.coef_path_[:, 1].min() >= 0.5
    assert fit.certified_.all()


@pytest.mark.parametrize(
    "options",
    [
        {"feature_groups": [0, 0, 1, 1]},
        {
            "penalty": lambda w, lam: dc.mcp(
                cp.hstack([cp.norm(w[:2]), cp.norm(w[2:])]), lam
            )
        },
    ],
)
def test_a_group_may_hold_a_constant_column(options):
    fit = DCRegressorCV(lams=2, cv=2, **options).fit(np.insert(X, 1, 3, axis=1), y)
    assert fit.coef_[:2].tolist() == [pytest.approx(2, abs=0.1), 0]
    assert not fit.coef_path_[0].any()


@pytest.mark.filterwarnings("ignore:The least populated")
@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_a_class_that_a_fold_lacks_is_still_scored(loss):
    labels, data = np.repeat(["a", "b", "c"], [20, 20, 3]), X[:43]
    options = {"penalty": "l1", "loss": loss}
    fit = DCClassifierCV(lams=[0.05], scoring="neg_log_loss", **options)
    expected = []
    for train, test in StratifiedKFold(5).split(data, labels):
        single = DCClassifier(lam=0.05, **options).fit(data[train], labels[train])
        chances = single.predict_proba(data[test])
        expected.append(-log_loss(labels[test], chances, labels=["a", "b", "c"]))
    assert fit.fit(data, labels).cv_scores_[0] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:The least populated", "ignore:Only one class")
def test_folds_with_no_score_are_left_out():
    with pytest.warns(UserWarning, match="not defined on 2 of the 5"):
        fit = DCClassifierCV("l1", lams=2, scoring="roc_auc").fit(X, np.arange(60) < 3)
    assert fit.cv_scores_.shape == (2, 3)


def test_a_scorer_that_takes_no_weights_scores_without_them():
    fit = DCRegressorCV(lams=[0.1], cv=2, scoring="neg_max_error")
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        fit.fit(X, y, weights)
    single = DCRegressor().fit(X[30:], y[30:], weights[30:])
    error = max_error(y[:30], single.predict(X[:30]))
    assert fit.cv_scores_[0, 0] == pytest.approx(-error)


def test_metadata_go_only_where_they_are_requested():
    def scores(scorer, **metadata):
        fit = DCRegressorCV(lams=[0.1], cv=GroupKFold(2), scoring=scorer)
        return fit.fit(X, y, groups=np.arange(60) % 2, **metadata).cv_scores_

    weighted = scores("r2", sample_weight=weights)
    with sklearn.config_context(enable_metadata_routing=True):
        wants, refuses = (
            get_scorer("r2").set_score_request(sample_weight=request)
            for request in (True, False)
        )
        assert scores(wants, sample_weight=weights) == pytest.approx(weighted)
        assert scores(refuses, sample_weight=weights) != pytest.approx(weighted)
        total = make_scorer(lambda y, _, cost: sum(cost)).set_score_request(cost=True)
        assert scores(total, cost=weights).sum() == weights.sum()
    with pytest.raises(TypeError, match="enable_metadata_routing"):
        scores("r2", cost=weights)


@pytest.mark.parametrize("name", ["X", "y", "sample_weight", "offset"])
@pytest.mark.parametrize("estimator", [DCRegressor(), DCRegressorCV(lams=2, cv=2)])
def test_a_mask_is_refused(estimator, name):
    data = {"X": X, "y": y, "sample_weight": weights, "offset": y}
    estimator.fit(**data | {name: np.ma.array(data[name])})
    with pytest.raises(ValueError, match=f"{name} has masked"):
        estimator.fit(**data | {name: np.ma.masked_equal(data[name], data[name].max())})
    with pytest.raises(ValueError, match="X has masked"):
        estimator.predict(np.ma.masked_less(X, 0))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.date_range("2020", periods=60), "'odd' holds values of type"),
        (pd.date_range("2020", periods=60).date, "'odd' holds values of type"),
        (pd.to_timedelta(np.arange(60), "D"), "'odd' holds values of type"),
        (["n/a", *y[1:]], "'odd' holds values of type float64 and str"),
        ([None, *site[1:]], "'odd' has missing"),
        (pd.Categorical([np.nan, *site[1:]]), "'odd' has missing"),
        (pd.array([None, *weights[1:]], "Int64"), "NaN or infinity, in 'odd'"),
        (pd.array([None, *(y[1:] > 10)], "boolean"), "NaN or infinity, in 'odd'"),
        ([f"id{i}" for i in range(60)], "'odd' has 60 levels"),
    ],
)
@pytest.mark.parametrize("others", [["age"], ["age", "site"]])
def test_a_bad_column_is_named_and_the_last_fit_is_kept(column, message, others):
    fit = DCRegressor().fit(frame, y)
    before = fit.predict(frame)
    with pytest.raises(ValueError, match=message):
        fit.fit(frame[others].assign(odd=column), y)
    assert np.array_equal(fit.predict(frame), before)


def test_dates_are_refused_in_polars_and_in_arrays():
    dates = np.arange(60).astype("datetime64[D]")
    with pytest.raises(ValueError, match="'day' holds values of type date"):
        DCRegressor().fit(pl.DataFrame({"age": y, "day": dates}), y)
    with pytest.raises(ValueError, match="X holds dates"):
        DCRegressor().fit(dates[:, None], y)
    with pytest.raises(ValueError, match="y holds dates"):
        DCRegressor().fit(X, dates)


@pytest.mark.parametrize(
    "data",
    [
        frame,
        frame.astype(object),
        frame.astype({"site": "category"}),
        frame.convert_dtypes(),
        pl.DataFrame(columns),
        pl.DataFrame(columns).cast({"site": pl.Categorical}),
    ],
)
def test_a_categorical_column_is_one_group_of_dummies(data):
    encoded = np.c_[X[:, 0], site == "north", site == "south", X[:, 1] > 0, X[:, 2]]
    expected = DCRegressor("l1", feature_groups=[0, 1, 1, 2, 3])
    expected.fit(encoded, y + effect)
    fit = DCRegressor("l1").fit(data, y + effect)
    assert fit.coef_names_ == ["age", "site_north", "site_south", "smokes", "noise"]
    assert fit.coef_ == pytest.approx(expected.coef_)
    assert fit.predict(data) == pytest.approx(expected.predict(encoded))
    assert DCRegressor(lam=0.3).fit(data, y + effect).support_.tolist() == [1, 1, 0, 0]


def test_a_sparse_frame_is_a_sparse_matrix():
    data = pd.DataFrame(X).astype(pd.SparseDtype(float, 0))
    assert DCRegressor().fit(data, y).coef_ == pytest.approx(
        DCRegressor().fit(X, y).coef_
    )


def test_a_score_of_probabilities_knows_which_label_is_positive():
    fit, high = DCClassifierCV(lams=[0.1], scoring="neg_brier_score"), X[:, 1] + y > 10
    expected = fit.set_params(ridge=0.1).fit(X, high).cv_scores_
    assert fit.fit(X, np.where(high, "yes", "no")).cv_scores_ == pytest.approx(expected)


def test_the_first_declared_level_that_occurs_is_the_reference():
    order = ["west", "south", "north", "east"]
    for data in (
        pd.DataFrame({"site": pd.Categorical(site, order)}),
        pl.DataFrame({"site": site}).cast(pl.Enum(order)),
    ):
        fit = DCRegressor().fit(data, effect)
        assert fit.coef_names_ == ["site_north", "site_east"]
        assert fit.coef_ == pytest.approx([1.5, -1])


@pytest.mark.parametrize("levels", [pd.cut(y, 3), pd.Categorical(weights)])
def test_levels_need_not_be_strings(levels):
    data = pd.DataFrame({"x": levels})
    fit = DCRegressor(lam=0).fit(data, levels.codes**2)
    assert fit.coef_ == pytest.approx([1, 4])
    assert fit.predict(data[:5]) == pytest.approx(levels.codes[:5] ** 2, abs=1e-9)


@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": False}, {"fit_intercept": False}, {"scoring": "r2"}],
)
def test_the_order_of_the_levels_changes_nothing_even_if_a_fold_lacks_one(options):
    rare, results = np.where(np.arange(60) < 2, "west", site), []
    for order in ["west", "east", "north", "south"], ["south", "north", "west", "east"]:
        data = frame.assign(site=pd.Categorical(rare, order))
        fit = DCRegressorCV("l1", lams=4, cv=3, **options).fit(data, y + effect)
        results.append(np.r_[fit.grid_, fit.cv_scores_.flat, fit.predict(data)])
    assert results[0] == pytest.approx(results[1], rel=1e-5)


def test_an_unseen_level_gets_the_average_effect():
    fit = DCRegressor().fit(frame[["site"]], effect, weights)
    with pytest.warns(UserWarning, match="'site' has levels .* 'west'"):
        predicted = fit.predict(pd.DataFrame({"site": ["west", "north"]}))
    assert predicted == pytest.approx([np.average(effect, weights=weights), 1.5])


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_each_back_end_gives_the_serial_answer(backend):
    fit = DCRegressorCV(lams=4, cv=KFold(3), constraints=lambda w: [w >= 0])
    expected = fit.fit(X, y).cv_scores_
    with joblib.parallel_config(backend, n_jobs=2):
        assert np.array_equal(fit.fit(X, y).cv_scores_, expected)
