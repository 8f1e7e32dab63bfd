"""Paths that are large enough to be taken several values at a time."""

from itertools import count

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import dcmodel as dc
import oracles
from dcmodel.check.path import PathCheck
from dcmodel.driver.solve import Driver
from dcmodel.solve.tracker import Tracker
from dcmodel.solve.workspace import OutOfTime, Workspace

SHAPES = [(60, 400), (40, 1500), (700, 120), (200, 90), (90, 1800)]
# Each penalty as declared, and entry by entry in NumPy.
PENALTIES = {
    "mcp": (dc.mcp, oracles.mcp),
    "scad": (dc.scad, oracles.scad),
    "l1": (lambda w, lam: lam * cp.norm1(w), lambda w, lam: lam * np.abs(w).sum()),
    "log": (
        lambda w, lam: dc.log_penalty(w, lam, 1.0),
        lambda w, lam: oracles.log_penalty(w, lam, 1.0),
    ),
    "capped": (
        lambda w, lam: lam * dc.capped_l1(w, 1.0),
        lambda w, lam: lam * oracles.capped_l1(w, 1.0),
    ),
    "mnet": (
        lambda w, lam: dc.mcp(w, lam) + lam * cp.sum_squares(w) / 4,
        lambda w, lam: oracles.mcp(w, lam) + lam * w @ w / 4,
    ),
    "own": (
        lambda w, lam: lam * dc.folded_concave(w, np.arctan, lambda t: 1 / (1 + t**2)),
        lambda w, lam: lam * np.arctan(np.abs(w)).sum(),
    ),
}
BOXES = [(-np.inf, np.inf), (0, np.inf), (-0.5, 0.8), (-np.inf, 0)]


class Case:
    """A seeded path, with optional weights, ridge, tilt, duplicates and sparsity."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        n, m = SHAPES[rng.integers(len(SHAPES))]
        X, self.y = oracles.correlated_regression(seed, n, m, 5, rho=0.85)
        weighted, ridged, tilted, repeated, is_sparse, scaled = rng.random(6) < 0.3
        if repeated:
            X[:, m // 2 :] = X[:, : m - m // 2]
        if is_sparse:
            X *= 2 * (rng.random(X.shape) < 0.3)
        self.weight = rng.integers(1, 4, n) / 1.0 if weighted else np.ones(n)
        self.X, self.ridge = X, 0.05 * ridged
        self.tilt = 0.02 * rng.uniform(-1, 1, m) * (tilted and ridged)
        self.scale = rng.uniform(0.5, 2, m) if scaled else np.ones(m)
        self.lower, self.upper = BOXES[rng.integers(len(BOXES))]
        declare, self.penalty = list(PENALTIES.values())[seed % len(PENALTIES)]

        self.w = w = cp.Variable(m, bounds=[self.lower, self.upper])
        self.lam, A = cp.Parameter(nonneg=True), sp.csc_array(X) if is_sparse else X
        loss = dc.squared_loss(A @ w, self.y, sample_weight=self.weight)
        loss += self.ridge * cp.sum_squares(w) + self.tilt @ w
        self.model = dc.Model(loss, declare(cp.multiply(self.scale, w), self.lam) + 3)
        self.values = np.abs(X.T @ self.y).max() / n * np.geomspace(1.5, 0.08, 24)
        if rng.random() < 0.3:
            self.values = np.r_[self.values[::2], self.values[::-2]]

    def check(self, path):
        share = self.weight / self.weight.sum()
        for lam, w, result in zip(self.values, path[self.w], path, strict=True):
            residual = self.X @ w - self.y
            objective = share @ residual**2 / 2 + (self.ridge * w + self.tilt) @ w
            objective += self.penalty(self.scale * w, lam) + 3
            assert result.certificate.verdict == "stationary"
            assert result.objective == pytest.approx(objective, rel=1e-11)
            assert result.history[0].objective >= result.objective - 1e-11
            assert self.lower <= w.min() <= w.max() <= self.upper
            gradient = (share * residual) @ self.X + 2 * self.ridge * w + self.tilt
            assert self.steepest(w, gradient, lam) > -1e-5

    def steepest(self, w, gradient, lam, h=1e-7):
        """The least slope along an axis, with the penalty's by finite differences."""
        at_zero = self.penalty(np.array([h]), lam) / h * self.scale
        slopes = []
        for sign, can_move in ((1, w < self.upper), (-1, w > self.lower)):
            rate = at_zero.copy()
            for j in np.flatnonzero(w):
                ends = self.scale[j] * np.array([[w[j]], [w[j] + sign * h]])
                rate[j] = np.diff([self.penalty(t, lam) for t in ends])[0] / h
            slopes.append((sign * gradient + rate)[can_move].min(initial=0))
        return min(slopes)


@pytest.mark.parametrize("seed", range(49))
def test_every_point_meets_the_conditions(seed):
    case = Case(seed)
    case.check(case.model.path(case.lam, case.values))


@pytest.mark.parametrize("fault", ["stale", "off", "dropped", "nan", "outside"])
@pytest.mark.parametrize("seed", [0, 1, 4, 6, 7])
def test_a_wrong_proposal_is_never_certified(monkeypatch, fault, seed):
    step, calls = Tracker.step, count()

    def faulty(self, penalty):
        x = np.zeros(len(self.order))
        x[self.order[: len(self.u)]] = self.u
        y = step(self, penalty)
        if y is None or next(calls) % 3:
            return y
        largest = np.abs(y) == np.abs(y).max()
        return {
            "stale": x,
            "off": y * (1 - 1e-4),
            "dropped": y * ~largest,
            "nan": y * np.nan,
            "outside": y - 1.0 * (y == 0) * (np.cumsum(y == 0) == 1),
        }[fault]

    monkeypatch.setattr(Tracker, "step", faulty)
    case = Case(seed)
    case.check(case.model.path(case.lam, case.values))
    assert next(calls) > 3


@pytest.mark.parametrize("seed", [5, 19, 26, 33])
def test_a_ridge_that_follows_the_parameter_does_not_end_batches(monkeypatch, seed):
    case, solve, solves = Case(seed), Driver.solve, count()

    def counted(*arguments, **options):
        next(solves)
        return solve(*arguments, **options)

    monkeypatch.setattr(Driver, "solve", counted)
    case.model.path(case.lam, case.values)
    assert next(solves) < 5


def mcp_excess(X, y, W, lams):
    """The largest violation of the first-order conditions along a path."""
    gradients = (W @ X.T - y) @ X / len(y)
    rates = np.maximum(lams[:, None] - np.abs(W) / 3, 0)
    moving, resting = np.abs(gradients + np.sign(W) * rates), np.abs(gradients) - rates
    return np.where(W, moving, resting).max()


@pytest.mark.parametrize("seed", range(4))
def test_strongly_correlated_columns_meet_the_conditions_deep_in_a_path(seed):
    """Here solutions jump, and the Hessian on the support is often indefinite."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(120, 900)) / 2 + rng.normal(size=(120, 1))
    y = X[:, :6] @ np.tile([1, -1], 3) + rng.normal(size=120)
    w, lam, values = cp.Variable(900), cp.Parameter(), np.geomspace(0.5, 0.01, 40)
    path = dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, lam)).path(lam, values)
    assert mcp_excess(X, y, path[w], values) < 1e-10
    assert len(path.results[-1].support) > 40


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_path_does_not_depend_on_units(unit):
    X, y = oracles.correlated_regression(0, 80, 300, 5, rho=0.3)
    w, lam, values = cp.Variable(300), cp.Parameter(), np.geomspace(2, 0.3, 20)

    def path(unit):
        model = dc.Model(dc.squared_loss(X @ w, unit * y), dc.mcp(w, lam))
        return model.path(lam, unit * values, start=np.zeros(300))[w] / unit

    assert path(unit) == pytest.approx(path(1.0), abs=1e-10)


def test_a_condition_sees_the_value_of_its_result():
    case, seen = Case(0), []
    case.model.path(case.lam, case.values, until=lambda _: seen.append(case.lam.value))
    assert seen == list(case.values)


@pytest.mark.parametrize("role", ["ridge", "gamma"])
def test_a_parameter_that_is_computed_from_the_varying_one_follows_it(role):
    X, y = oracles.correlated_regression(0, 100, 600, 5, rho=0.3)
    w, lam = cp.Variable(600), cp.Parameter(nonneg=True, value=1.0)

    def objectives(other):
        ridge, gamma = (other, 1.0) if role == "ridge" else (0.0, other)
        loss = dc.squared_loss(X @ w, y) + ridge * cp.sum_squares(w)
        model = dc.Model(loss, dc.mcp(w, lam, 30), gamma=gamma)
        return model.path(lam, np.geomspace(1, 0.3, 12)).objectives

    computed = cp.CallbackParam(lambda: lam.value / 2 + 0.5, nonneg=True)
    assert objectives(computed) == pytest.approx(objectives(lam / 2 + 0.5), rel=1e-9)


@pytest.mark.parametrize("rows", [300, 2000])
def test_a_path_meets_the_conditions_as_its_support_grows_large(rows):
    X, y = oracles.correlated_regression(0, rows, 450, 5, rho=0.3)
    w, lam, values = cp.Variable(450), cp.Parameter(), np.geomspace(2, 0.004, 30)
    path = dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, lam)).path(lam, values)
    assert mcp_excess(X, y, path[w], values) < 1e-10
    assert len(path.results[-3].support) > 60


def correlated_path():
    X, y = oracles.correlated_regression(0, 100, 200, 20, rho=0.9)
    w, lam = cp.Variable(200), cp.Parameter(nonneg=True)
    a = cp.Parameter(value=3.0)
    values = np.abs(X.T @ y).max() / 100 * np.geomspace(1, 0.01, 40)
    return w, lam, a, dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, lam, a)), values


def test_watching_changes_no_point_and_sees_every_iteration(capsys):
    w, lam, _, model, values = correlated_path()
    plain, seen = model.path(lam, values), []
    watched = model.path(lam, values, callback=lambda i: seen.append((lam.value, i)))
    assert np.array_equal(watched[w], plain[w])
    pairs = zip(values, watched, strict=True)
    assert seen == [(value, i) for value, result in pairs for i in result.history]
    assert np.array_equal(model.path(lam, values, verbose=True)[w], plain[w])
    assert capsys.readouterr().out.count("Result: converged") == len(values)


def test_a_condition_may_change_a_parameter_for_the_values_that_follow():
    w, lam, a, model, values = correlated_path()

    def until(_):
        if lam.value == values[14]:
            a.value = 30.0

    path = model.path(lam, values, until=until)
    X, y = oracles.correlated_regression(0, 100, 200, 20, rho=0.9)
    for k, (value, x, result) in enumerate(zip(values, path[w], path, strict=True)):
        penalty = oracles.mcp(x, value, 3.0 if k <= 14 else 30.0)
        assert result.objective == pytest.approx(
            np.mean((X @ x - y) ** 2) / 2 + penalty
        )


@pytest.mark.parametrize("at", [0, 14])
def test_a_callback_that_changes_a_parameter_is_refused(at):
    _, lam, a, model, values = correlated_path()

    def callback(_):
        if lam.value == values[at]:
            a.value = 30.0

    with pytest.raises(dc.ModelError, match="callback changed a Parameter"):
        model.path(lam, values, callback=callback)


@pytest.mark.parametrize("stop", [OutOfTime, KeyboardInterrupt])
def test_the_deadline_and_ctrl_c_reach_a_batch(monkeypatch, stop):
    _, lam, _, model, values = correlated_path()
    calls = count()

    def time_left(_):
        if next(calls) > 60:
            raise stop
        return 1.0

    monkeypatch.setattr(Workspace, "time_left", time_left)
    with pytest.warns(dc.ConvergenceWarning):
        first, *others, _ = model.path(lam, values)
    assert 0 < len(others) < len(values) - 2
    assert {result.certificate.verdict for result in (first, *others)} == {"stationary"}


def test_a_logistic_path_moves_to_lower_minima_than_warm_starts_reach(monkeypatch):
    X, y = oracles.correlated_regression(0, 600, 200, 8, rho=0.3)
    y = y + 2 * y.std() * np.random.default_rng(0).normal(size=600) > 0
    w, lam, values = cp.Variable(200), cp.Parameter(), np.geomspace(0.12, 0.04, 15)
    model = dc.Model(dc.logistic_loss(X @ w, y), dc.mcp(w, lam))
    moved = model.path(lam, values).objectives
    monkeypatch.setattr("dcmodel.driver.path.promising_start", lambda *_: None)
    assert moved.mean() < model.path(lam, values).objectives.mean() - 1e-4


def test_separated_classes_are_not_certified_in_a_batch():
    """Two dummies and the intercept add up to a direction that separates six rows."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 30)), rng.random(300) < 0.5
    X[:, 0], y[:6] = np.arange(300) >= 6, True
    w, b, lam = cp.Variable(30), cp.Variable(), cp.Parameter()
    model = dc.Model(dc.logistic_loss(X @ w + b, y), dc.mcp(w, lam))
    problem = (setattr(lam, "value", 0.2), model._problem())[1]
    logit = np.log(y[6:].mean() / (1 - y[6:].mean()))
    far = problem.layout.flatten({w: -60.0 * np.eye(30)[0], b: 60 + logit})
    penalty, columns = problem.penalty.blocks.regulariser, np.arange(31)
    checked = PathCheck(problem, 1e-7).verify([penalty], columns, np.array([far, far]))
    assert not checked.certificates
