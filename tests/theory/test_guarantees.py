"""What is claimed, and above all what is not."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit

import dcmodel as dc
import oracles

# Each has slope t at 0.
PENALTIES = {
    "scad": lambda w, t: dc.scad(w, t),
    "mcp": lambda w, t: dc.mcp(w, t),
    "capped": lambda w, t: 2 * t**2 * dc.capped_l1(w, 2 * t),
    "transformed": lambda w, t: t / 2 * dc.transformed_l1(w, 1),
    "log": lambda w, t: dc.log_penalty(w, t / 2, 0.5),
    "k": lambda w, t: t * dc.k_sparsity(w, 3),
    "l1-l2": lambda w, t: t * dc.l1_minus_l2(w),
}


def near(w, y):
    return cp.sum_squares(w - np.array(y)) / 2


def solved(model, **options):
    return model.guarantees(model.solve(), **options)


def strong_signal(seed, n, m, rho):
    """Three coefficients of size 1 to 2, noise 0.5, and t = ‖∇ℓ(0)‖∞ / 10."""
    X, _ = oracles.correlated_regression(seed, n, m, 3, rho)
    rng = np.random.default_rng([seed, 1])
    truth = rng.choice([-1, 1], 3) * rng.uniform(1, 2, 3)
    y = X[:, rng.choice(m, 3, replace=False)] @ truth + rng.normal(0, 0.5, n)
    return X, y, np.abs(X.T @ y).max() / (10 * n)


def share_global(name, seeds, n, m, rho):
    claims = []
    for seed in seeds:
        X, y, t = strong_signal(seed, n, m, rho)
        w = cp.Variable(m)
        model = dc.Model(dc.squared_loss(X @ w, y), PENALTIES[name](w, t))
        claims.append(solved(model).optimality == "global")
    return np.mean(claims)


@pytest.mark.parametrize("name", PENALTIES)
def test_strong_signals_are_proved_global(name):
    assert share_global(name, range(10), 100, 20, 0.3) >= 0.9


def test_a_best_subset_is_claimed_only_when_it_is_one():
    claimed = missed = 0
    for seed in range(20):
        X, y = oracles.correlated_regression(seed, 40, 8, 3, rho=0.3, noise=0.5)
        w = cp.Variable(8)
        model = dc.ConstrainedModel(dc.squared_loss(X @ w, y), dc.k_sparsity(w, 3), 0)
        least, best = oracles.best_subset(X, y, 3)
        other = np.r_[np.linalg.lstsq(X[:, :3], y)[0], np.zeros(5)]
        claimed += model.guarantees(best).optimality == "global"
        if model.objective(other) > least + 1e-9:
            missed += 1
            assert model.guarantees(other).optimality == "local"
    assert min(claimed, missed) >= 10


@pytest.mark.parametrize("name", ["scad", "mcp", "capped", "k", "l1-l2"])
@pytest.mark.parametrize("rho", [0.0, 0.95])
def test_units_change_nothing(name, rho):
    X, y, t = strong_signal(0, 60, 8, rho)
    w, b = cp.Variable(8), cp.Variable()

    def model(cost, unit):
        loss = cost * dc.squared_loss(X @ w + b, unit * y)
        return dc.Model(loss, PENALTIES[name](w, unit * t), [w[0] == w[1]], cost)

    point = model(1, 1).solve().point
    expected = model(1, 1).guarantees(point)
    for cost, unit in [(1e-6, 1), (1e6, 1), (1, 1e-6), (1, 1e6)]:
        found = model(cost, unit).guarantees({v: unit * x for v, x in point.items()})
        assert [f.holds for f in found] == [f.holds for f in expected]
        assert found.growth == pytest.approx(cost * expected.growth)


def test_the_units_of_an_unpenalised_column_change_nothing():
    X, y, t = strong_signal(0, 60, 8, 0.0)
    w, loads = cp.Variable(8), []
    for unit in (1e-6, 1, 1e6):
        loss = dc.squared_loss(X * np.r_[unit, np.ones(7)] @ w, y)
        loads.append(
            solved(dc.Model(loss, dc.mcp(w[1:], t)))["Pointwise curvature"].left
        )
    assert loads == pytest.approx([loads[1]] * 3)
    assert loads[1] < 1


def test_an_intercept_can_take_away_a_column_s_curvature():
    x, y = np.array([0.9, 1.1]), np.array([-1.0, 1.0])
    w, b = cp.Variable(), cp.Variable()
    model = dc.Model(dc.squared_loss(x * w + b, y), dc.mcp(w, 0.2))
    assert model.objective({w: 10, b: -10}) < model.objective({w: 0, b: 0})
    assert model.guarantees({w: 0, b: 0}).optimality == "local"


def test_a_nearly_singular_design_proves_nothing_global():
    X, y = np.array([[1, 1], [0, 1e-9]]), np.array([0, 1.0])
    w = cp.Variable(2)
    model = dc.Model(near(X @ w, y), dc.mcp(w, 0.1))
    assert model.objective([-1e9, 1e9]) < model.objective([0, 0])
    assert model.guarantees([0, 0]).optimality == "local"


@pytest.mark.parametrize(("tilt", "expected"), [(1e-8, "none"), (0, "global")])
def test_convexity_is_not_trusted_where_the_tolerance_hides_a_descent(tilt, expected):
    column, y, w = np.array([1, 2.0]), np.array([2, -1.0]), cp.Variable(2)
    loss = near(np.c_[column, column + tilt * y] @ w, y)
    model = dc.Model(loss, constraints=[cp.sum(w) <= 1])
    assert (model.objective([-1e8, 1e8]) < 0.5) == (expected == "none")
    assert model.guarantees([0, 0]).optimality == expected


NO_MINIMISER = {
    "log": lambda t: -cp.log(t),
    "reciprocal": cp.inv_pos,
    "exponential": lambda t: cp.exp(-t),
    "hyperbola": lambda t: cp.norm(cp.hstack([t, 1])) - t,
    "cox": lambda t: dc.cox_loss(np.arange(4.0) * t, [4, 3, 2, 1], [1, 1, 1, 1]),
    "custom": lambda t: dc.custom_loss(
        t * np.ones(1), lambda u: np.logaddexp(0, -u), lambda u: -expit(-u)
    ),
}


@pytest.mark.parametrize("name", NO_MINIMISER)
def test_a_point_that_has_run_away_is_no_minimiser(name):
    w = cp.Variable(2)
    loss = NO_MINIMISER[name](w[0]) + cp.square(w[1] - 1)
    for penalty in 0, dc.mcp(w, 0.01), dc.capped_l1(w, 0.5) / 1000:
        for far in 40, 800, 1e6, 1e12, 1e24:
            report = dc.Model(loss, penalty).guarantees([far, 1])
            assert report.optimality in ("none", "stationary"), (penalty, far)


def test_a_flat_objective_that_is_attained_keeps_its_claim():
    w = cp.Variable(2)
    assert dc.Model(cp.sum(cp.pos(1 - w))).guarantees([9, 9]).optimality == "global"
    twins = dc.logistic_loss(np.ones((2, 2)) @ w, [0, 1])
    assert dc.Model(twins).guarantees([5, -5]).optimality == "global"


def test_a_smooth_loss_with_no_bound_on_a_box_gives_a_local_minimiser():
    X, y = oracles.correlated_regression(0, 60, 6, 2)
    w = cp.Variable(6)
    loss = dc.cox_loss(X @ w, np.exp(X[:, 0] / 3 + np.sin(9 * y)), np.ones(60))
    report = solved(dc.Model(loss, dc.log_penalty(w, 0.02, 0.5)))
    assert report.optimality == "local"
    assert report["Second order"].left > 0


def test_the_hessian_at_the_point_is_not_taken_for_a_bound():
    w = cp.Variable(1)
    loss = cp.sum(cp.huber(w, 0.1) + cp.huber(w - 100, 0.11))
    model = dc.Model(loss, dc.mcp(w, 0.3))
    assert model.objective([99]) < model.objective([0])
    assert model.guarantees([0]).optimality == "local"


@pytest.mark.parametrize("loss", [dc.logistic_loss, dc.poisson_loss, dc.hinge_loss])
def test_a_ridge_in_the_loss_or_in_the_penalty_makes_a_classifier_global(loss):
    X, y = oracles.correlated_regression(0, 60, 4, 2)
    w, b = cp.Variable(4), cp.Variable()
    fit, ridge = loss(X @ w + b, 1.0 * (y > 0)), cp.sum_squares(w) / 5
    assert solved(dc.Model(fit, dc.mcp(w, 0.1))).optimality != "global"
    assert solved(dc.Model(fit + ridge, dc.mcp(w, 0.1))).optimality == "global"
    assert solved(dc.Model(fit, dc.mcp(w, 0.1) + ridge)).optimality == "global"


def test_a_local_maximum_is_only_stationary():
    w = cp.Variable(2)
    model = dc.Model(0, dc.l1_minus_l2(w), [cp.sum(w) == 1])
    assert model.guarantees([0.5, 0.5]).optimality == "stationary"
    assert model.guarantees([1, 0]).optimality == "global"
    assert not model.guarantees([1, 0]).unique


@pytest.mark.parametrize("point", [[1, 1], [-1, 0]])
def test_an_uncertified_point_gets_no_claim(point):
    w = cp.Variable(2)
    report = dc.Model(near(w, [3, 0]), cp.norm1(w), [w >= 0]).guarantees(point)
    assert report.optimality == "none"
    assert [finding.holds for finding in report] == [False]


def test_the_lagrangian_proves_optimality_under_nonconvex_constraints():
    w = cp.Variable(2)
    outside = dc.Model(near(w, [0.5, 0]), constraints=[cp.sum_squares(w) >= 1])
    assert outside.guarantees([1, 0]).optimality == "global"
    assert outside.guarantees([-1, 0]).optimality == "stationary"  # a saddle
    both = dc.Model(near(w, [3, 1]), dc.scad(w, 0.1), [dc.k_sparsity(w, 1) <= 0])
    assert both.guarantees([3, 0]).optimality == "global"
    assert both.guarantees([0, 1]).optimality == "local"
    assert both.gamma_advice().global_below < 0


def test_a_slack_constraint_does_not_make_a_point_global():
    w = cp.Variable(1)
    model = dc.Model(near(w, [2.9]), 3 * dc.capped_l1(w, 1), [cp.square(w + 5) >= 1])
    assert model.guarantees([0]).optimality == "local"


def test_the_report_says_when_the_objective_is_negated():
    t = cp.Variable()
    report = dc.Model.from_problem(cp.Problem(cp.Maximize(-cp.square(t)))).guarantees(0)
    assert report.optimality == "global"
    assert "maximises" in repr(report)


def test_growth_is_in_the_users_variables_when_a_column_is_centred():
    t, w, b = 1.7e9 + 10 * np.arange(20.0), cp.Variable(), cp.Variable()
    model = dc.Model(dc.squared_loss(t * w + b, np.arange(20.0)), dc.mcp(w, 0.01))
    result = model.solve()
    moved = {w: result[w] + 1e-3, b: result[b] - 1e-3 * t.mean()}
    rise, distance = model.objective(moved) - result.objective, 1e-3 * t.mean()
    assert 0 < model.guarantees(result).growth / 2 * distance**2 <= rise


def test_sampled_constants_prove_nothing():
    w = cp.Variable(2)
    own = dc.folded_concave(w, np.arctan, lambda t: 1 / (1 + t**2))
    report = solved(dc.Model(100 * near(w, [3, 0]), own))
    assert (report.optimality, report.constants.h_lipschitz) == ("stationary", None)
    assert solved(dc.Model(near(w, [3, 0]), own, gamma=0)).optimality == "global"


def test_any_piecewise_affine_h_gives_a_local_minimiser():
    w = cp.Variable(2)
    model = dc.Model(near(w, [0, 1.8]), dc.capped_l1(w[1] - w[0], 1))
    assert model.guarantees([0.9, 0.9]).optimality == "local"


def test_spare_places_are_global_only_if_the_loss_is_least():
    w = cp.Variable(3)
    wide = dc.Model(near(w[0] + w[1], 1), dc.k_sparsity(w, 2))
    assert wide.guarantees([1, 0, 0])["Loss and penalty least"].holds
    tied = dc.Model(near(w, [1, 1, 1]), dc.k_sparsity(w, 1), [cp.diff(w) == 0], 3)
    assert tied.guarantees([0, 0, 0]).optimality == "local"


def test_a_penalty_that_can_be_negative_is_not_least_at_zero():
    w = cp.Variable(1)
    model = dc.Model(near(w, [0]), cp.norm1(w) - 9 * cp.sum(cp.pos(w - 1)))
    assert model.objective([8]) < model.objective([0])
    assert model.guarantees([0]).optimality == "local"


def test_a_cone_s_normal_is_not_overlooked():
    W, Y = cp.Variable((2, 2), PSD=True), np.array([[1, 2], [2, 1.0]])
    report = solved(dc.Model(near(W, Y), dc.mcp(W, 0.1)))
    assert report.optimality == "global"
    assert not report.constants.assumption_b


def test_equalities_lend_curvature_and_their_normals_count():
    w = cp.Variable(2)
    model = dc.Model(near(w[0], 1), dc.mcp(w, 0.1), [w[0] == w[1]])
    assert solved(model).constants.strong_convexity == pytest.approx(0.5, rel=1e-3)
    # The loss's own gradient at w[1] is zero; the multiplier carries all of it.
    model = dc.Model(near(w[0], 1), dc.capped_l1(w[1], 0.1), [w[0] == w[1]], 0.2)
    assert model.objective([1, 1]) < model.objective([0, 0])
    assert model.guarantees([0, 0]).optimality == "local"


def test_rounding_in_the_zeros_changes_nothing():
    w = cp.Variable(2)
    model = dc.Model(near(w, [3, 0.1]), dc.capped_l1(w, 1))
    assert model.guarantees([3, 1e-12]).optimality == "global"


@pytest.mark.parametrize("store", [np.array, sp.csr_array])
def test_wide_problems_form_no_square_matrix(store):
    X, y, t = strong_signal(0, 30, 4000, 0.0)
    w, b = cp.Variable(4000), cp.Variable()
    loss = dc.squared_loss(store(X) @ w + b, y)
    for ridge, expected in [(0, "local"), (0.2, "global")]:
        model = dc.Model(loss + ridge * cp.sum_squares(w), dc.mcp(w, 5 * t))
        result = model.solve(start={w: np.zeros(4000), b: 0})
        tracemalloc.start()
        report = model.guarantees(result)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert report.optimality == expected
        assert peak < 2 * 4000**2


@pytest.mark.parametrize("bound", [1, [1, 1], np.eye(2)])
def test_a_given_bound_is_marked_as_assumed(bound):
    w = cp.Variable(2)
    loss = cp.sum(cp.exp(w) + cp.exp(-w)) - 3 * w[0]  # its curvature is at least 2
    model = dc.Model(loss, dc.mcp(w, 1))
    assert not solved(model).assumed
    assert solved(model).optimality == "local"
    report = solved(model, hessian_bound=bound)
    assert (report.optimality, report.assumed) == ("global", True)
    assert "assuming hessian_bound" in repr(report)
    advice = model.gamma_advice(hessian_bound=bound)
    assert advice.assumed
    assert advice.global_below == pytest.approx(3, rel=1e-5)


@pytest.mark.parametrize(
    ("bound", "message"),
    [
        (-1, "semidefinite"),
        ([[1, 2], [2, 1]], "semidefinite"),
        ([1, 1, 1], "shape"),
        (np.nan, "NaN"),
        (2, "not a lower bound"),
    ],
)
def test_a_bad_bound_is_refused(bound, message):
    w = cp.Variable(2)
    with pytest.raises(dc.ModelError, match=message):
        dc.Model(near(w, [0, 0]), dc.mcp(w, 1)).guarantees([0, 0], hessian_bound=bound)


def test_the_report_is_data_and_leaves_values_alone():
    w = cp.Variable(2)
    report = dc.Model(near(w, [3, 0]), dc.scad(w, 0.5)).guarantees([3, 0])
    assert w.value is None
    assert [row["name"] for row in report.table] == [f.name for f in report]
    assert all(finding.name in repr(report) for finding in report)
    assert repr(report["Theorem 6.1"]).startswith("Theorem 6.1: holds")
    with pytest.raises(KeyError, match="try one of"):
        report["Theorem 5.2"]


def test_advice_gives_each_entry_its_own_constant():
    w, Q = cp.Variable(2), np.diag([1, 10.0])
    penalty = dc.mcp(w[0], 1, 2) + 10 * dc.mcp(w[1], 1, 2)
    model = dc.Model(cp.quad_form(w, Q) / 2, penalty)
    assert model.gamma_advice().global_below == pytest.approx(2, rel=1e-5)
    report = model.guarantees([0, 0])
    assert report["Matrix curvature"].holds
    assert not report["Proposition 3.1"].holds


def test_advice_on_convex_and_piecewise_penalties():
    w = cp.Variable(2)
    for penalty, below in [(cp.norm1(w), np.inf), (dc.capped_l1(w, 1), 0)]:
        advice = dc.Model(near(w, [1, 2]), penalty).gamma_advice()
        assert (advice.global_below, advice.sparse_above) == (below, np.inf)


def test_advice_on_k_sparsity_needs_no_strong_convexity():
    X, y = oracles.correlated_regression(0, 10, 30, 3)
    w, gamma = cp.Variable(30), cp.Parameter(value=1.0)
    model = dc.Model(near(X @ w, y), dc.k_sparsity(w, 2), gamma=gamma)
    advice = model.gamma_advice()
    assert advice.sparse_above == pytest.approx(np.linalg.norm(y) * 10**0.5)
    gamma.value = 1.01 * advice.sparse_above
    assert np.count_nonzero(model.solve(start=np.ones(30))[w]) <= advice.k == 2
    on_simplex = dc.Model(model.loss, model.penalty, [cp.sum(w) == 1])
    assert on_simplex.gamma_advice().sparse_above == np.inf


if __name__ == "__main__":  # the share of points proved global, as in the docs
    for shape in [(100, 20, 0.0), (100, 20, 0.3), (250, 50, 0.3), (100, 20, 0.9)]:
        print(shape, {p: float(share_global(p, range(40), *shape)) for p in PENALTIES})
