"""Inputs on which a tolerance, a unit or a cache could hide the truth."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import dcmodel as dc

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 5))
y = X @ [1, 0, -2, 0.5, 0] + 0.1 * rng.normal(size=40)
w, v, b = cp.Variable(5), cp.Variable(2), cp.Variable()


def verdict(model, point):
    return model.certify(point).verdict


@pytest.mark.parametrize("offset", [1e5, 1e6])
def test_a_huge_entry_does_not_hide_descent_beside_an_atom_without_a_rule(offset):
    loss, penalty = dc.squared_loss(X @ w + b, y + offset), dc.mcp(w, 0.05)
    model = dc.Model(loss, penalty, [cp.pnorm(w, 3) <= 100])
    assert verdict(model, {w: np.zeros(5), b: offset}) == "improvable"
    assert model.solve()[w] == pytest.approx(
        dc.Model(loss, penalty).solve()[w], abs=1e-5
    )


@pytest.mark.parametrize("huge", [1e4, 1e7])
def test_a_huge_entry_does_not_hide_descent_in_a_matrix_cone(huge):
    S = cp.Variable((3, 3), PSD=True)
    loss = cp.sum_squares(S - np.diag([huge, 1, 1]))
    model = dc.Model(loss, dc.mcp(cp.upper_tri(S), 0.1))
    assert verdict(model, np.diag([huge, 0.5, 1])) == "improvable"


@pytest.mark.parametrize("loose", [1e3, 1e8, 1e15])
def test_a_loose_row_does_not_set_the_units(loose):
    model = dc.Model(
        -v[0] - 2 * v[1], dc.mcp(v, 0.1), [cp.norm2(v) <= 1, cp.sum(v) <= loose]
    )
    assert model.solve()[v] == pytest.approx(np.array([1, 2]) / 5**0.5)
    assert verdict(model, [3, 6]) == "infeasible"
    rows = [cp.sum_squares(v) <= 1, cp.norm1(v) <= loose]
    assert dc.Model(cp.norm1(v) - 2 * v[0], dc.mcp(v, 0.1), rows).solve()[
        v
    ] == pytest.approx([1, 0])


def test_a_failed_call_leaves_no_stale_constraint():
    low, high = cp.Parameter(value=0.0), cp.Parameter(value=5.0)
    model = dc.Model(cp.sum_squares(v + 3), dc.mcp(v, 1), [v >= low, v <= high])
    low.value, high.value = -5.0, None
    with pytest.raises(dc.ModelError):
        model.solve()
    high.value = 5.0
    assert model.solve()[v] == pytest.approx([-3, -3])


def test_rounding_a_point_does_not_make_it_feasible():
    loss = cp.sum_squares(v - np.array([1e10, 1]))
    assert (
        verdict(dc.ConstrainedModel(loss, dc.k_sparsity(v, 1), 0), [1e10, 1])
        != "stationary"
    )
    assert verdict(dc.Model(loss, 0, [v[1] <= 0]), [1e10, 0.5]) == "infeasible"


@pytest.mark.parametrize("weight", [1e6, 1e8, 1e10])
def test_huge_terms_that_cancel_do_not_hide_descent(weight):
    tied = dc.Model(
        weight * cp.abs(v[0] - v[1]) + cp.sum_squares(v - 1), dc.mcp(v, 0.1)
    )
    assert verdict(tied, [0, 0]) != "stationary"
    loss = cp.sum_squares(v - np.array([3, 1]))
    assert (
        verdict(dc.Model(loss, dc.k_sparsity(v, 1), gamma=1e7 * weight), [2, 0])
        == "improvable"
    )


def test_a_start_on_the_flat_part_of_the_penalty_is_brought_within_the_budget():
    beta, loss = cp.Parameter(), cp.sum_squares(v - np.array([3, 2]))
    path = dc.ConstrainedModel(loss, dc.capped_l1(v, 1), beta).path(beta, [2, 0.5])
    assert path[v] == pytest.approx(np.array([[3, 2], [0.5, 0]]))


def test_an_atom_has_its_limit_on_the_edge_of_its_domain():
    row = cp.quad_over_lin(v[0], v[1]) <= 0.1
    found = dc.Model(cp.sum_squares(v - 1), dc.mcp(v, 0.1), [row]).solve()[v]
    assert found[0] ** 2 / found[1] == pytest.approx(0.1, rel=1e-6)


@pytest.mark.parametrize("outlier", [1e8, 1e10, 1e12])
def test_median_regression_ignores_the_size_of_an_outlier(outlier):
    def fit(first):
        loss = cp.norm1(X @ w - np.r_[first, y[1:]]) / 40
        return dc.Model(loss, dc.mcp(w, 0.05)).solve(start=np.ones(5))[w]

    assert fit(outlier) == pytest.approx(fit(1e3), abs=1e-7)


def test_a_point_where_two_constraints_touch_is_not_improvable():
    rows = [cp.norm2(v - np.array([1, 0])) <= 1, v[0] <= 0]
    assert (
        verdict(dc.Model(cp.sum_squares(v - 1), dc.mcp(v, 0.1), rows), [0, 0])
        != "improvable"
    )


@pytest.mark.parametrize("mean", [1e3, 1e6, 1e8])
def test_uncentred_columns_give_the_centred_answer(mean):
    def fit(A):
        return dc.Model(dc.squared_loss(A @ w + b, y), dc.mcp(w, 0.05)).solve()[w]

    assert fit(X + mean) == pytest.approx(fit(X), abs=1e-6)
    with pytest.raises(dc.ModelError, match="Subtract its mean"):
        fit(X + 1e11)


def test_an_atom_keeps_the_sign_of_its_argument():
    u = cp.Variable(nonneg=True)
    result = dc.Model(cp.xexp(u) - 2 * np.e * u, 0.0).solve()
    assert result[u] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("declare", "named"),
    [
        (lambda: dc.Model(cp.transforms.indicator([v <= 1])), "indicator"),
        (lambda: dc.Model(cp.sum_squares(v), 0, 5), "not a cvxpy constraint"),
        (lambda: dc.Model(cp.quad_over_lin(v, cp.Parameter(value=0.0))), "denominator"),
        (lambda: dc.folded_concave(v, lambda t: min(t, 1), np.ones_like), "NumPy"),
        (lambda: dc.folded_concave(v, lambda t: np.ones(3) * t, np.ones_like), "NumPy"),
    ],
)
def test_mistakes_are_named(declare, named):
    with pytest.raises(dc.ModelError, match=named):
        declare()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.csc_matrix])
def test_a_timestamp_is_resolved_or_refused_in_tall_and_sparse_data(form):
    A = np.random.default_rng(1).normal(size=(5000, 5))
    target = A @ [1, 0, -2, 0.5, 0] + np.random.default_rng(2).normal(size=5000)

    def slopes(offset):
        loss = dc.squared_loss(form(A + offset * np.eye(5)[0]) @ w + b, target)
        return dc.Model(loss, 0.1 * cp.norm1(w)).solve()[w]

    assert slopes(1.7e9) == pytest.approx(slopes(0), abs=1e-6)
    with pytest.raises(dc.ModelError, match="Subtract its mean"):
        slopes(1e12)


@pytest.mark.parametrize("first", [1e15, 1e9, 1.0])
def test_a_path_keeps_no_number_from_an_earlier_value(first):
    lam = cp.Parameter(nonneg=True)
    penalty = dc.mcp(w, lam) + 0.013 * cp.norm1(w)
    for more in (0, dc.mcp(cp.Constant(np.ones(3)), lam)):
        model = dc.Model(dc.squared_loss(X @ w, y), penalty + more)
        last = model.path(lam, [first, 0.3, 0.1]).results[-1]
        assert last.objective == pytest.approx(
            (model.loss + model.penalty).value, 1e-12
        )
        assert verdict(model, last) == "stationary"


def test_a_kinked_loss_leaves_zero_along_an_axis_when_only_axes_are_allowed():
    loss = dc.quantile_loss(X @ w + b, y, 0.3)
    model = dc.ConstrainedModel(loss, dc.l1_minus_l2(w), 0)
    assert verdict(model, {w: np.zeros(5), b: np.sort(y)[12]}) == "improvable"
    assert list(np.flatnonzero(model.solve()[w])) == [2]


def test_dummies_that_add_up_to_an_intercept_do_not_hide_descent():
    A, u = np.random.default_rng(1).normal(size=(3000, 5)), cp.Variable(3)
    dummies = np.eye(3)[np.arange(3000) % 3]
    target = A @ [1, 0, -2, 0.5, 0] + np.random.default_rng(2).normal(size=3000)

    def slopes(offset):
        loss = dc.squared_loss((A + offset * np.eye(5)[0]) @ w + dummies @ u, target)
        return dc.Model(loss, 0.1 * cp.norm1(w)).solve()[w]

    assert slopes(1e5) == pytest.approx(slopes(0), abs=1e-6)
    with pytest.raises(dc.ModelError, match="Subtract its mean"):
        slopes(1e7)


@pytest.mark.parametrize("gap", [1e-5, 1e-7, 1e-9])
def test_nearly_equal_columns_do_not_hide_a_long_descent(gap):
    A = X.copy()
    A[:, 0] = X[:, 1] + gap * X[:, 0]  # the same span, so the same least squares
    model = dc.Model(cp.sum_squares(A @ w - y), dc.mcp(w[4], 1e-3))
    assert model.solve().objective == pytest.approx(np.linalg.lstsq(X, y)[1][0], 1e-3)
    shallow = np.r_[0, np.linalg.lstsq(X[:, 1:], y)[0]]
    assert verdict(model, shallow) == "improvable"


def test_a_wide_ridge_fit_is_certified_without_a_square_matrix():
    A, u = np.random.default_rng(0).normal(size=(20, 8000)), cp.Variable(8000)
    model = dc.Model(cp.sum_squares(A @ u - y[:20]) + cp.sum_squares(u))
    exact = A.T @ np.linalg.solve(A @ A.T + np.eye(20), y[:20])
    tracemalloc.start()
    # Just far enough from exact for the certifier to look for a valley.
    found = verdict(model, exact * (1 + 1e-11))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == "stationary"
    assert peak < 8000**2
