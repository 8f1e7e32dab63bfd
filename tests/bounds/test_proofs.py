import json
import pickle
from itertools import cycle, product

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc
import enumerated
import oracles
from dcmodel.bounds import tree
from dcmodel.solve.workspace import OutOfTime


def subset_model(seed=0, n=40, m=16, k=4):
    X, y = oracles.correlated_regression(seed, n, m, k, noise=3.0)
    w = cp.Variable(m)
    model = dc.ConstrainedModel(dc.squared_loss(X @ w, y), dc.k_sparsity(w, k), 0)
    return model, *oracles.best_subset(X, y, k)


def mcp_model(lam=0.2, seed=3):
    X, y = oracles.correlated_regression(seed, 20, 5, 3)
    w = cp.Variable(5)

    def optimum(lam):
        return oracles.global_minimum(X, y, oracles.mcp, lam=lam, a=3.0)[0]

    return dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, lam)), optimum


def assert_proved(result, optimum):
    assert result.status == "converged"
    assert result.lower_bound <= optimum + 1e-9 * abs(optimum)
    assert result.objective == pytest.approx(optimum, rel=1e-4)
    assert result.gap <= 1e-4


@pytest.mark.parametrize("seed", range(len(enumerated.FAMILIES)))
def test_from_a_poor_start_the_tree_proves_what_enumeration_finds(seed):
    _, case = enumerated.draw(seed)
    rng = np.random.default_rng(seed)
    start = {v: rng.standard_normal(v.shape) for v in case.model.variables}
    result = case.model.solve(start, globally=True)
    assert not list(enumerated.faults(case, result))
    assert result.status == "converged"


def test_without_the_option_there_is_no_bound():
    result = subset_model()[0].solve()
    assert result.lower_bound is None
    assert result.gap is None


def test_the_bound_is_shown_stored_and_reported():
    model, optimum, _ = subset_model()
    result = model.solve(globally=True)
    assert_proved(result, optimum)
    assert "lower bound" in repr(result)
    assert pickle.loads(pickle.dumps(result)).lower_bound == result.lower_bound
    report = model.guarantees(result)
    assert report.optimality == "global"
    assert report["Branch and bound"].holds


def test_a_bound_is_not_reported_for_other_parameters():
    lam = cp.Parameter(nonneg=True, value=0.2)
    model, _ = mcp_model(lam)
    result = model.solve(globally=True)
    lam.value = 0.2 + 1e-12
    names = [finding.name for finding in model.guarantees(result).findings]
    assert "Branch and bound" not in names


def test_each_point_of_a_path_is_proved():
    lam = cp.Parameter(nonneg=True)
    model, optimum = mcp_model(lam)
    path = model.path(lam, [0.6, 0.3, 0.1], globally=True)
    for value, result in zip(path.values, path, strict=True):
        assert_proved(result, optimum(value))
    assert model.guarantees(result)["Branch and bound"].holds


@pytest.mark.parametrize(
    ("stop", "status"), [(KeyboardInterrupt, "interrupted"), (OutOfTime, "time_limit")]
)
def test_a_stopped_search_keeps_its_point_and_a_valid_bound(monkeypatch, stop, status):
    model, optimum, _ = subset_model(m=20, k=6)
    step = tree.Tree.step

    def stopping(self):
        if self.nodes > 2:
            raise stop
        step(self)

    monkeypatch.setattr(tree.Tree, "step", stopping)
    with pytest.warns(dc.ConvergenceWarning, match="gap to the bound"):
        result = model.solve(globally=True)
    assert (result.status, result.certificate.verdict) == (status, "stationary")
    assert 0 < result.lower_bound < optimum
    assert result.gap == pytest.approx(1 - result.lower_bound / result.objective)
    assert model.guarantees(result).optimality != "global"


def test_with_no_memory_the_search_goes_depth_first(monkeypatch):
    model, optimum, _ = subset_model(m=20, k=6)
    step, sizes = tree.Tree.step, []
    monkeypatch.setattr(tree, "MEMORY", 0)
    monkeypatch.setattr(
        tree.Tree, "step", lambda t: (step(t), sizes.append(t.open_nodes))
    )
    assert_proved(model.solve(globally=True), optimum)
    assert max(sizes) <= 6 * 20


def test_a_maximum_is_bounded_from_above():
    x = cp.Variable(2, bounds=[0, 3])
    problem = cp.Problem(cp.Maximize(x[0] + 2 * x[1]), [x[0] * x[1] <= 2])
    result = dc.Model.from_problem(problem).solve([3, 0], globally=True)
    assert result.lower_bound == result.objective == pytest.approx(20 / 3)
    assert 20 / 3 <= result.upper_bound <= 20 / 3 * (1 + 1e-4)
    assert "upper bound" in repr(result)


def test_a_wider_gap_takes_fewer_nodes():
    model, optimum = mcp_model()
    loose, tight = (model.solve(globally=True, gap=gap) for gap in (0.2, 1e-7))
    assert loose.bounds.trace[-1, 1] < tight.bounds.trace[-1, 1]
    assert optimum(0.2) * (1 - 1e-7) <= tight.lower_bound <= optimum(0.2)


def test_a_model_with_no_finite_bound_is_refused_with_the_remedy():
    X, y = oracles.correlated_regression(0, 10, 40, 2)
    w = cp.Variable(40)
    with pytest.raises(dc.ModelError, match=r"bounds.*ridge"):
        dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, 0.3)).solve(globally=True)
    assert w.value is None
    separable = dc.logistic_loss(X[:, :2] @ w[:2], X[:, 0] > 0)
    with pytest.raises(dc.ModelError, match=r"bounds.*ridge"):
        dc.Model(separable, dc.mcp(w[:2], 0.01)).solve(globally=True)


@pytest.mark.parametrize("options", [{"gap": -1}, {"gap": np.nan}, {"globally": "yes"}])
def test_bad_options_are_refused(options):
    with pytest.raises(dc.ModelError, match=next(iter(options))):
        mcp_model()[0].solve(**options)


PENALTIES = {
    "own": lambda w: dc.folded_concave(w, np.arctan, lambda t: 1 / (1 + t**2)),
    "log": lambda w: dc.log_penalty(w, 0.3, 0.1),
    "transformed": lambda w: dc.transformed_l1(w, 0.2),
    "l1 - l2": dc.l1_minus_l2,
    "one nonzero": lambda w: 0.3 * dc.k_sparsity(w, 1),
    "fused": lambda w: dc.mcp(w[1] - w[0], 1.0, 1.5),
    "group": lambda w: dc.scad(cp.norm(w), 0.8),
    "smooth maximum": lambda w: -cp.log_sum_exp(2 * w),
    "bumps": lambda w: cp.sum(cp.minimum(cp.square(w - 1), cp.abs(w + 1))),
}


@pytest.mark.parametrize(
    ("name", "is_ball"), list(zip(PENALTIES, cycle([True, False])))
)
def test_no_point_of_a_grid_is_below_the_bound(name, is_ball):
    X, y = oracles.correlated_regression(1, 10, 2, 2, rho=0.9)
    w = cp.Variable(2)
    W = cp.norm(w) <= 2 if is_ball else cp.abs(w) <= 2
    model = dc.Model(dc.huber_loss(X @ w, y), PENALTIES[name](w), [W])
    result = model.solve(np.array([-1.0, 1.0]), globally=True)
    grid = [np.array(p) for p in product(np.linspace(-2, 2, 11), repeat=2)]
    least = min(model.objective(p) for p in grid if p @ p <= 4 or not is_ball)
    assert result.status == "converged"
    assert result.lower_bound <= least


@pytest.mark.reference
def test_the_index_tracking_optima_are_proved(data):
    table = np.loadtxt(data / "indtrack1.csv", delimiter=",", skiprows=1)[:145]
    w, k = cp.Variable(31, nonneg=True), cp.Parameter()
    loss = cp.sum_squares(table[:, 1:] @ w - table[:, 0]) / 145
    model = dc.ConstrainedModel(loss, dc.k_sparsity(w, k), 0, [cp.sum(w) == 1])
    known = json.loads((data / "indtrack1_optima.json").read_text())["optima"]
    path = model.path(k, [optimum["K"] for optimum in known], globally=True)
    for result, optimum in zip(path, known, strict=True):
        assert_proved(result, optimum["mse"] * (1 + 1e-8))


@pytest.mark.reference
def test_the_prostate_optima_are_proved(data):
    table = np.loadtxt(data / "prostate_std.csv", delimiter=",", skiprows=1)
    w, lam = cp.Variable(8), cp.Parameter(nonneg=True)
    loss = dc.squared_loss(table[:, :8] @ w, table[:, 8])
    for known in json.loads((data / "prostate_paths.json").read_text())["paths"]:
        penalty = getattr(dc, known["penalty"].lower())(w, lam, known["gamma"])
        path = dc.Model(loss, penalty).path(lam, known["lambda"], globally=True)
        for result, optimum in zip(path, known["global_objective"], strict=True):
            assert_proved(result, optimum)


def test_the_plot_shows_the_two_figures_closing_in():
    plot = pytest.importorskip("dcmodel.plot")
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    model, optimum = mcp_model()
    best, bound = plot.bounds(model.solve(globally=True), ax=ax).lines
    assert (np.diff(bound.get_ydata()) >= 0).all()
    assert bound.get_ydata()[-1] <= optimum(0.2) <= best.get_ydata()[-1] + 1e-12
    with pytest.raises(dc.ModelError, match="globally=True"):
        plot.bounds(model.solve(), ax=ax)
