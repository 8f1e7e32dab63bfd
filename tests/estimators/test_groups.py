"""Groups, factors, offsets, class weights and the multinomial loss."""

import json

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance

from dcmodel.estimators import DCClassifier, DCClassifierCV, DCRegressor, DCRegressorCV

rng = np.random.default_rng(0)
X = rng.standard_normal((90, 6)) @ (np.eye(6) + 0.3) * [1, 10, 0.1, 1, 3, 1] + 1
Z = (X - X.mean(axis=0)) / X.std(axis=0)
y = Z @ [1, 0.5, 0, 0, -1, 0] + rng.standard_normal(90)
labels = (Z[:, [0, 4, 1]] + rng.gumbel(size=(90, 3))).argmax(axis=1)
exposure = rng.uniform(0.5, 4, 90)
counts = rng.poisson(exposure * np.exp(Z[:, 0] / 2))
frame = pd.DataFrame(X, columns=list("abcdef"))
GROUPS = [[0, 2], [1, 3, 5], [4]]


def group_lasso(w, factors=(1, 1, 1)):
    centred = X - X.mean(axis=0)
    return sum(
        factor * np.sqrt(len(g) / 90) * cp.norm(centred[:, g] @ w[g], "fro")
        for factor, g in zip(factors, GROUPS, strict=True)
    )


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("constraints", [None, lambda w: [w[0] <= 0.3, w[1] >= w[3]]])
def test_groups_and_factors_give_the_convex_optimum(container, constraints):
    w, b, factors = cp.Variable(6), cp.Variable(), [0.5, 2, 0]
    objective = cp.sum_squares(X @ w + b - y) / 180 + 0.05 * group_lasso(w, factors)
    cp.Problem(cp.Minimize(objective), constraints and constraints(w)).solve("CLARABEL")
    fit = DCRegressor("l1", lam=0.05, feature_groups=GROUPS, penalty_factor=factors)
    fit.set_params(constraints=constraints).fit(container(X), y)
    assert fit.coef_ == pytest.approx(w.value, abs=2e-4)
    assert fit.certificate_.verdict == "stationary"


@pytest.mark.parametrize(
    ("groups", "factors"),
    [
        (["u", "v", "u", "v", None, "v"], {"v": 2, "e": 0}),
        ([["a", "c"], ["b", "d", "f"]], [1, 2, 1, 2, 0, 2]),
        ({"u": ["a", "c"], "v": [1, 3, 5]}, {"v": 2, 4: 0}),
        (pd.Series(list("vvvuu"), list("fdbca")), pd.Series({"e": 0, "v": 2})),
        (np.array([7, 3, 7, 3, 5, 3]), {3: 2, 5: 0}),
    ],
)
def test_groups_and_factors_may_be_given_in_any_form(groups, factors):
    expected = DCRegressor("l1", feature_groups=GROUPS, penalty_factor=[1, 2, 0])
    fit = DCRegressor("l1", feature_groups=groups, penalty_factor=factors).fit(frame, y)
    assert fit.coef_ == pytest.approx(expected.fit(X, y).coef_)


@pytest.mark.parametrize(
    "penalty", ["mcp", "scad", "log", "capped_l1", "transformed_l1", "l1"]
)
@pytest.mark.parametrize("groups", [None, GROUPS])
def test_a_factor_multiplies_lam(penalty, groups):
    fits = [
        DCRegressor(penalty, lam=lam, feature_groups=groups, penalty_factor=factors)
        for lam, factors in [(0.2, [1, 1, 1, 1, 0, 1]), (0.05, [4, 4, 4, 4, 0, 4])]
    ]
    assert fits[0].fit(X, y).coef_ == pytest.approx(fits[1].fit(X, y).coef_)


def test_the_grid_starts_with_the_unpenalised_and_never_has_the_excluded():
    fit = DCRegressorCV(lams=3, cv=2, penalty_factor={"c": 0, "a": np.inf})
    fit.fit(frame, y)
    slope = np.polyfit(X[:, 2], y, 1)[0]
    assert fit.coef_path_[0] == pytest.approx([0, 0, slope, 0, 0, 0])
    assert (fit.coef_path_[-1] != 0).tolist() == [False, *[True] * 5]


def test_k_counts_the_penalised_groups():
    fit = DCRegressor("k_sparsity", k=1, feature_groups=GROUPS, penalty_factor={4: 0})
    assert np.flatnonzero(fit.fit(X, y).coef_).tolist() == [0, 2, 4]


def test_a_groups_fit_depends_only_on_the_span_of_its_columns():
    mixed = np.c_[X, X[:, 0] + 5]
    mixed[:, 2] += 100 * X[:, 0]
    fit = DCRegressor("l1", feature_groups=[0, 1, 0, 1, 2, 1, 0]).fit(mixed, y)
    expected = DCRegressor("l1", feature_groups=GROUPS).fit(X, y).predict(X)
    assert fit.predict(mixed) == pytest.approx(expected)


def test_an_offset_is_the_logarithm_of_an_exposure():
    theirs = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10)
    theirs.fit(X, counts / exposure, exposure)
    fit = DCRegressor(lam=0, loss="poisson").fit(X, counts, offset=np.log(exposure))
    assert fit.predict(X) == pytest.approx(theirs.predict(X))
    assert fit.predict(X, np.log(exposure)) == pytest.approx(exposure * fit.predict(X))


def test_an_offset_reaches_the_held_out_scores():
    options, offset = {"penalty": "l1", "loss": "poisson"}, np.log(exposure)
    single = DCRegressor(**options).fit(X[45:], counts[45:], offset=offset[45:])
    mean = single.predict(X[:45], offset[:45])
    for scoring, loss in [
        (None, np.mean(mean - counts[:45] * np.log(mean))),
        ("neg_mean_poisson_deviance", mean_poisson_deviance(counts[:45], mean)),
    ]:
        fit = DCRegressorCV(lams=[0.1], cv=2, scoring=scoring, **options)
        assert -fit.fit(X, counts, offset=offset).cv_scores_[0, 0] == pytest.approx(
            loss
        )


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3}])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_unpenalised_multinomial_is_scikit_learns(class_weight, classes):
    theirs = LogisticRegression(alpha=0, tol=1e-12, solver="newton-cholesky")
    theirs.set_params(class_weight=class_weight).fit(Z, labels % classes, exposure)
    fit = DCClassifier(lam=0, loss="multinomial", class_weight=class_weight)
    fit.fit(Z, labels % classes, exposure)
    assert fit.coef_ == pytest.approx(theirs.coef_, abs=1e-6)
    assert fit.intercept_ == pytest.approx(theirs.intercept_, abs=1e-6)
    assert fit.predict_proba(Z) == pytest.approx(theirs.predict_proba(Z), abs=1e-6)


@pytest.mark.parametrize("constraints", [None, lambda w: [w[4] >= 0]])
def test_a_group_enters_for_all_the_classes_together(constraints):
    W, b, offset = cp.Variable((6, 3)), cp.Variable((1, 3)), Z[:, 3:] / 3
    scores = X @ W + np.ones((90, 1)) @ b + offset
    loss = cp.sum(cp.log_sum_exp(scores, axis=1) - scores[np.arange(90), labels]) / 90
    objective = cp.Minimize(loss + 0.1 * group_lasso(W, [1, 3, 1]))
    cp.Problem(objective, constraints and constraints(W)).solve("CLARABEL")
    fit = DCClassifier("l1", loss="multinomial", feature_groups=GROUPS)
    fit.set_params(penalty_factor=[1, 3, 1], constraints=constraints)
    assert fit.fit(X, labels, offset=offset).coef_ == pytest.approx(W.value.T, abs=5e-4)
    assert not fit.coef_[:, GROUPS[1]].any()


def test_the_multinomial_is_scored_by_its_held_out_loss():
    options = {"penalty": "l1", "loss": "multinomial", "class_weight": {2: 2}}
    fit = DCClassifierCV(lams=3, cv=[(range(60), range(60, 90))], **options)
    assert fit.fit(X, labels).coef_path_.any(axis=(1, 2)).tolist() == [
        False,
        True,
        True,
    ]
    single = DCClassifier(lam=fit.grid_[1], **options).fit(X[:60], labels[:60])
    chances, weights = single.predict_proba(X[60:]), 1 + (labels[60:] == 2)
    loss = log_loss(labels[60:], chances, sample_weight=weights)
    assert fit.cv_scores_[1] == pytest.approx([-loss])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_groups": [0, 1]}, "2 labels, but X has 6"),
        ({"feature_groups": [["a", "z"]]}, "'z', which is not a column"),
        ({"feature_groups": [[0, 1], [1, 2]]}, "in two groups"),
        (
            {"feature_groups": GROUPS, "penalty": lambda t, lam: lam * sum(t)},
            "a vector",
        ),
        ({"penalty_factor": [1, 2]}, r"shape \(2,\)"),
        ({"penalty_factor": {"a": -1}}, ">= 0"),
        ({"feature_groups": GROUPS, "penalty_factor": range(6)}, "'c' and 'a'"),
    ],
)
def test_bad_groups_and_factors_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        DCRegressor(**options).fit(frame, y)


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "penalty"), [("grLasso", "l1"), ("grMCP", "mcp"), ("grSCAD", "scad")]
)
def test_birth_weights_give_the_paths_of_grpreg(data, name, penalty):
    known = json.loads((data / "birthwt_paths.json").read_text())
    (path,) = (path for path in known["paths"] if path["penalty"] == name)
    rows = np.loadtxt(data / "birthwt.csv", delimiter=",", skiprows=1)
    fit = DCRegressorCV(penalty, a=path["gamma"], feature_groups=known["groups"])
    fit.set_params(lams=20, lam_min_ratio=0.02, criterion="bic")
    assert fit.fit(rows[:, :16], rows[:, 16]).grid_ == pytest.approx(path["lambda"])
    fit.set_params(lams=path["lambda"]).fit(rows[:, :16], rows[:, 16])
    assert fit.coef_path_ == pytest.approx(np.array(path["coef"]), abs=1e-7)
    assert fit.intercept_path_ == pytest.approx(path["intercept"])
