"""Counterexamples to statements as printed, and examples of the corrected ones."""

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc


def near(w, y):
    return cp.sum_squares(w - np.array(y)) / 2


def test_the_log_penalty_has_curvature_lam_over_eps_squared():
    w = cp.Variable(1)
    model = dc.Model(near(w, [0.9]), dc.log_penalty(w, 1, 0.1), gamma=0.1)
    report = model.guarantees([0])
    assert model.objective([0.7873]) < model.objective([0])
    assert report.constants.h_lipschitz == pytest.approx(100)
    assert not report["Theorem 6.4"].holds
    assert report.optimality == "local"


def test_the_error_bound_holds_only_among_points_that_share_a_piece():
    w = cp.Variable(1)
    model = dc.Model(near(w, [2.9]), dc.capped_l1(w, 1), gamma=3)
    report = model.guarantees([0])
    assert model.objective([2.9]) < model.objective([0])
    assert (report.optimality, report.growth, report.unique) == ("local", 0, False)
    assert report["Error bound (23)"].conclusion.endswith("on W_*")
    assert "capped entries" in report.restricted_set


@pytest.mark.parametrize(
    ("weight", "y", "point", "better"),
    [
        (1, [0.9] * 25, [0.1] * 25, [0.9] + [0] * 24),
        (3, [2.7, 2.6], [0.3, 0.4], [0.7, 0]),
    ],
)
def test_theorem_3_2_needs_gamma_above_c_times_the_gradient(weight, y, point, better):
    w = cp.Variable(len(y))
    model = dc.Model(near(w, y), weight * cp.norm1(w) - cp.norm2(w))
    report = model.guarantees(point)
    assert model.objective(better) < model.objective(point)
    assert report["Theorem 3.2"].left > report["Theorem 3.2"].right
    assert report.optimality == "stationary"


def test_the_lipschitz_constant_must_hold_on_the_segment_from_zero():
    w, point = cp.Variable(2), np.array([4.0, 1.0])
    outside = 0.1 * cp.square(cp.pos(1 - w[0] + 2 * w[1]))
    loss = near(w, point) / 1000 - cp.sum(w) + outside
    report = dc.Model(loss, cp.norm1(w), [w[0] - 2 * w[1] >= 1]).guarantees(point)
    assert report.optimality == "global"
    assert not report["Proposition 3.4"].holds


def test_a_curvature_that_vanishes_on_w_still_counts_towards_l():
    w = cp.Variable(1)
    report = dc.Model(cp.sum(cp.huber(w)), cp.norm1(w), [w >= 2]).guarantees([2])
    assert report.constants.loss_lipschitz == pytest.approx(2)


def test_theorem_5_1_needs_assumption_b():
    w = cp.Variable(2)
    model = dc.Model(near(w, [1, 0]), dc.k_sparsity(w, 1), [w[1] == w[0] / 100], 10)
    report = model.guarantees(0.9 / 1.0001 * np.array([1, 0.01]))
    assert report.optimality != "none"
    assert not report.constants.assumption_b
    assert report["Theorem 5.1(b)"].conclusion == "assumption (B) fails"


def test_a_tight_zero_joins_the_second_order_test():
    w = cp.Variable(1)
    model = dc.Model(near(w, [1]), dc.log_penalty(w, 1, 0.1), gamma=0.1)
    assert model.objective([0.01]) < model.objective([0])
    assert model.guarantees([0]).optimality == "stationary"


def test_a_stationary_point_suits_only_the_budget_that_it_spends():
    w = cp.Variable(1)
    report = dc.Model(near(w, [2]), cp.norm1(w)).guarantees([1])
    assert report["Proposition 2.4(a)"].conclusion.endswith("P(w) <= 1")
    spent, spare = (dc.ConstrainedModel(near(w, [2]), cp.norm1(w), b) for b in (1, 1.5))
    assert spent.guarantees([1]).optimality == "global"
    assert spare.guarantees([1]).optimality == "none"


def test_theorem_5_1_bounds_the_nonzeros():
    w = cp.Variable(2)
    report = dc.Model(near(w, [1, 0.5]), dc.k_sparsity(w, 1), gamma=11).guarantees(
        [1, 0]
    )
    found = report["Theorem 5.1(b)"]
    assert (found.left, found.right) == pytest.approx((1 + 1.25**0.5, 11))
    assert found.max_nonzeros == 1


def test_theorem_6_2_keeps_nonzeros_above_the_cap():
    w = cp.Variable(1)
    report = dc.Model(near(w, [2]), dc.capped_l1(w, 1), gamma=5).guarantees([2])
    found = report["Theorem 6.2, sparsity"]
    assert found.holds
    assert (found.left, found.right) == pytest.approx((4, 5))


def test_the_global_branch_of_theorem_5_2_can_occur():
    m = 12_000
    point = np.r_[18, np.full(m - 1, 1e-4)]
    z = np.r_[np.cos(1.35), np.full(m - 1, -np.sin(1.35) / (m - 1) ** 0.5)]
    b = point + 24 * z * (z @ point) + 1 - point / np.linalg.norm(point)
    w = cp.Variable(m)
    loss = cp.sum_squares(w) / 2 + 12 * cp.square(z @ w) - b @ w
    report = dc.Model(loss, dc.l1_minus_l2(w)).guarantees(point)
    assert report.constants.gradient_at_zero == pytest.approx(42.43, abs=0.01)
    assert report.constants.loss_lipschitz == pytest.approx(25)
    assert report["Theorem 5.2"].optimality == "global"
