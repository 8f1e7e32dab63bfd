"""Cox's loss against its definition, finite differences and R's survival package."""

import json
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime, linprog
from scipy.special import logsumexp

import dcmodel as dc
from dcmodel.terms.cox import Risks

N = 30
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 4))
TIME = np.ceil(4 * rng.exponential(np.exp(-X[:, 0])))  # with many ties
EVENT = rng.random(N) < 0.7
STRATA = rng.choice(["a", "b", "c"], N)
WEIGHTS = rng.integers(0, 4, N)

every_kind = pytest.mark.parametrize(
    "options",
    [
        {"ties": ties, **more}
        for ties in ("efron", "breslow")
        for more in ({}, {"strata": STRATA, "sample_weight": WEIGHTS})
    ],
)


def by_definition(u, ties, strata=None, sample_weight=None):
    weights = np.ones(N) if sample_weight is None else sample_weight
    strata, total = np.zeros(N) if strata is None else strata, 0.0
    counts = EVENT & (weights > 0)
    for stratum, t in set(zip(strata[counts], TIME[counts], strict=True)):
        at_risk = (strata == stratum) & (t <= TIME)
        died = at_risk & counts & (t == TIME)
        for gone in np.arange(died.sum()) / died.sum() * (ties == "efron"):
            present = weights * (at_risk - gone * died)
            total += weights[died].mean() * logsumexp(
                u[present > 0], b=present[present > 0]
            )
        total -= weights[died] @ u[died]
    return total / weights.sum()


@every_kind
@pytest.mark.parametrize("scale", [1, 1e4])
def test_the_value_and_the_cone_form_follow_the_definition(options, scale):
    u = cp.Variable(N, value=scale * X[:, 1])
    loss = dc.cox_loss(u, TIME, EVENT, **options)
    expected = by_definition(u.value, **options)
    assert loss.value == pytest.approx(expected, rel=1e-12)
    assert loss.cone_form().value == pytest.approx(expected, rel=1e-12)


@every_kind
@pytest.mark.parametrize("scale", [1, 1e3])
def test_the_derivatives_match_finite_differences(options, scale):
    sets, u = dc.cox_loss(X[:, 0], TIME, EVENT, **options).function, scale * X[:, 1]

    def gradient(u):
        risks = Risks(sets, u)
        return risks.expected - risks.observed

    slopes = approx_fprime(u, lambda u: by_definition(u, **options), 1e-6)
    assert gradient(u) == pytest.approx(slopes, abs=1e-5)
    hessian = Risks(sets, u).curved(np.eye(N))
    assert hessian == pytest.approx(approx_fprime(u, gradient, 1e-6), abs=1e-5)


@pytest.mark.reference
@pytest.mark.parametrize("case", range(4))
def test_the_veterans_fit_is_that_of_coxph(data, case):
    known = json.loads((data / "veteran_cox.json").read_text())[case]
    frame = pd.read_csv(data / "veteran.csv")
    w = cp.Variable(5)
    loss = dc.cox_loss(
        frame[known["columns"]].to_numpy() @ w,
        frame.time,
        frame.event,
        strata=frame.stratum if known["stratified"] else None,
        ties=known["ties"],
    )
    result = dc.Model(loss, 0).solve()
    assert result.status == "converged"
    assert result[w] == pytest.approx(known["coef"], rel=1e-6)
    assert -len(frame) * result.objective == pytest.approx(known["loglik"], rel=1e-10)


def test_a_constrained_fit_is_certified_and_pickles():
    w = cp.Variable(4)
    loss = dc.cox_loss(X @ w, TIME, EVENT)
    model = dc.Model(loss, dc.mcp(w, 0.1), [cp.sum(w) == 0, cp.norm(w) <= 0.5])
    result = model.solve(restarts=0)
    assert result.certificate.verdict == "stationary"
    (piece,) = model.active_pieces(result)
    assert model.subproblem(piece).solve() == pytest.approx(result.objective, rel=1e-6)
    assert (
        pickle.loads(pickle.dumps(model)).solve(restarts=0).objective
        == result.objective
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"event": np.zeros(N)}, "no events"),
        ({"sample_weight": ~EVENT}, "no events"),
        ({"event": 1 + EVENT}, "event holds 2"),
        ({"time": np.r_[np.nan, TIME[1:]]}, "time contains NaN"),
        ({"time": np.ma.masked_greater(TIME, 3)}, "time contains NaN"),
        ({"time": pd.to_timedelta(np.r_[np.nan, TIME[1:]], "D")}, "time contains NaN"),
        ({"time": TIME[1:]}, "time has shape"),
        ({"strata": [None, *STRATA[1:]]}, "strata contains NaN"),
        ({"strata": [np.nan, *STRATA[1:]]}, "strata contains NaN"),
        ({"strata": pd.array([None, *STRATA[1:]], "string")}, "strata contains NaN"),
        ({"strata": STRATA[1:]}, "strata has shape"),
        ({"ties": "exact"}, "ties must be"),
        ({"pred": cp.Variable((N, 2))}, "must be a vector"),
    ],
)
def test_bad_input_is_named(change, cause):
    given = {"pred": cp.Variable(N), "time": TIME, "event": EVENT} | change
    with pytest.raises(dc.ModelError, match=cause):
        dc.cox_loss(**given)


def test_durations_and_columns_are_read_as_plain_vectors():
    days = pd.Series(pd.to_timedelta(TIME, "D"))
    held = dc.cox_loss(
        X[:, :1], days, pd.DataFrame(EVENT), strata=pd.Categorical(STRATA)
    )
    assert held.value == dc.cox_loss(X[:, 0], TIME, EVENT, strata=STRATA).value


def test_breslows_hazard_steps_are_one_over_the_risk_sets_sums():
    sets = dc.cox_loss(X[:, 0], TIME, EVENT, ties="breslow").function
    sums = (TIME[:, None] <= TIME) @ np.exp(X[:, 0])
    assert np.exp(Risks(sets, X[:, 0]).log_hazards) == pytest.approx(EVENT / sums)


@pytest.mark.parametrize("column", [~EVENT, TIME <= 1, -TIME])
def test_a_monotone_likelihood_diverges(column):
    w = cp.Variable(5)
    model = dc.Model(dc.cox_loss(np.c_[X, column] @ w, TIME, EVENT), dc.mcp(w, 0.01))
    with pytest.warns(dc.ConvergenceWarning):
        assert model.solve().status == "diverging"


@pytest.mark.filterwarnings("ignore::dcmodel.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(10))
def test_it_diverges_exactly_if_a_direction_ranks_each_event_first(seed):
    rng, w = np.random.default_rng(seed), cp.Variable(3)
    Z, time, strata = rng.normal(size=(10, 3)), *rng.integers(0, [[6], [2]], (2, 10))
    event = np.arange(10) % 2 == 0
    at_risk = event[:, None] & (time[:, None] <= time) & (strata[:, None] == strata)
    leads = (Z[:, None] - Z)[at_risk]
    widest = linprog(-leads.sum(axis=0), -leads, np.zeros(len(leads)), bounds=(-1, 1))
    result = dc.Model(dc.cox_loss(Z @ w, time, event, strata=strata), 0).solve()
    assert result.status == ("diverging" if widest.fun < -1e-7 else "converged")
