"""Cox regression, against sums over the risk sets written out in full."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dcmodel.estimators import DCSurvival, DCSurvivalCV

rng = np.random.default_rng(0)
n = 80
X = rng.standard_normal((n, 4))
time = np.ceil(8 * rng.exponential(np.exp(X[:, 1] - X[:, 0])))
event, strata = rng.random(n) < 0.75, rng.choice(["a", "b"], n)
y = np.rec.fromarrays([event, time], names="event,time")


def sums(u, ties, rows):
    """For each event: its index, and the sum of the hazards at risk."""
    for i in np.flatnonzero(event & rows):
        peers = rows & (strata == strata[i])
        tied = peers & event & (time == time[i])
        gone = tied[:i].sum() / tied.sum() * (ties == "efron")
        yield i, np.exp(u) @ (peers & (time >= time[i])) - gone * np.exp(u) @ tied


def log_likelihood(u, ties="efron", rows=time > 0):
    return sum(u[i] - np.log(total) for i, total in sums(u, ties, rows))


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_the_fit_and_its_curves_follow_from_the_risk_sets(ties):
    offset = X[:, 0] ** 2 / 9
    fit = DCSurvival(lam=0, ties=ties).fit(X + 3, y, strata=strata, offset=offset)
    slope = approx_fprime(fit.coef_, lambda w: log_likelihood(X @ w + offset, ties))
    assert slope == pytest.approx(0, abs=1e-4)
    u, times = fit.predict(X + 3, offset), np.array([0, 1, 2.5, 1e9])
    reported = fit.summary().statistics["log-likelihood"]
    assert reported == pytest.approx(log_likelihood(u, ties))
    hazard = sum(
        np.outer(strata == strata[i], times >= time[i]) / total
        for i, total in sums(u, ties, time > 0)
    )
    curves = fit.predict_survival_function(X + 3, times, strata=strata, offset=offset)
    assert curves == pytest.approx(np.exp(-hazard * np.exp(u)[:, None]))
    last = hazard[[list(strata).index(label) for label in fit.strata_], -1]
    assert fit.baseline_cumulative_hazard_[:, -1] == pytest.approx(last)


def test_the_origin_of_a_column_changes_no_curve():
    near, far = (
        DCSurvival().fit(A, y).predict_survival_function(A) for A in (X, X + 1e6)
    )
    assert far == pytest.approx(near, abs=1e-7)


@pytest.mark.parametrize("labels", [None, strata])
def test_the_score_is_harrells_concordance(labels):
    fit, weights = DCSurvival().fit(X.round(), y), rng.random(n)
    u = fit.predict(X.round())
    outlasts = (time > time[:, None]) | ((time == time[:, None]) & ~event)
    pairs = np.outer(weights * event, weights) * outlasts
    pairs *= True if labels is None else labels == labels[:, None]
    expected = np.average((np.sign(u[:, None] - u) + 1) / 2, weights=pairs)
    assert fit.score(X.round(), y, weights, strata=labels) == pytest.approx(expected)


def test_a_fold_is_scored_by_what_it_adds_to_the_likelihood():
    options = {"feature_groups": [0, 1, 1, 2], "constraints": lambda w: [w[0] <= 0.5]}
    train = np.arange(n) < 60
    fit = DCSurvivalCV("l1", lams=4, cv=[(train, ~train)], **options)
    assert not fit.fit(X, y, strata=strata).coef_path_[0].any()
    single = DCSurvival("l1", lam=fit.grid_[2], **options)
    u = single.fit(X[train], y[train], strata=strata[train]).predict(X)
    added = log_likelihood(u) - log_likelihood(u, rows=train)
    assert fit.cv_scores_[2] == pytest.approx([added / 20])
    assert fit.coef_path_[-1, 0] == 0.5


def test_the_target_may_be_a_frame_and_may_hold_the_strata():
    expected = DCSurvival().fit(X, y, strata=strata)
    outcomes = pd.DataFrame({"days": time, "dead": 1 * event, "stratum": strata})
    pipeline = make_pipeline(StandardScaler(), DCSurvival())
    search = GridSearchCV(pipeline, {"dcsurvival__lam": [9, 0.1]}, cv=2).fit(
        X, outcomes
    )
    assert search.score(X, outcomes) == expected.score(X, y, strata=strata) > 0.7


def test_a_scorer_may_ask_for_curves():
    def brier(estimator, X, y):
        alive = estimator.predict_survival_function(X, [4], strata=y["stratum"])
        return -np.mean((alive[:, 0] - (y["time"] > 4)) ** 2)

    fit = DCSurvivalCV(lams=[0.1], cv=[(range(60), range(60, n))], scoring=brier)
    single = DCSurvival().fit(X[:60], y[:60], strata=strata[:60])
    expected = brier(single, X[60:], {"time": time[60:], "stratum": strata[60:]})
    assert fit.fit(X, y, strata=strata).cv_scores_[0] == pytest.approx([expected])


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (time, "structured array"),
        (np.rec.fromarrays([event + 1, time]), "read as the event"),
        (np.rec.fromarrays([time < 0, time]), "all are censored"),
        (np.ma.array(np.asarray(y), mask=[(0, t > 9) for t in time]), "masked"),
    ],
)
def test_a_bad_target_is_named(target, message):
    with pytest.raises(ValueError, match=message):
        DCSurvival().fit(X, target)


@pytest.mark.reference
def test_the_veterans_give_the_fits_of_coxph(data):
    rows = pd.read_csv(data / "veteran.csv")
    for known in json.loads((data / "veteran_cox.json").read_text()):
        fit = DCSurvival(lam=0, ties=known["ties"])
        strata = rows["stratum"] if known["stratified"] else None
        fit.fit(rows[known["columns"]], rows[["event", "time"]], strata=strata)
        table = fit.summary()
        assert table.names == known["columns"]
        assert table.coef == pytest.approx(known["coef"])
        assert table.std_error == pytest.approx(known["se"])
        assert table.statistics["log-likelihood"] == pytest.approx(known["loglik"])
