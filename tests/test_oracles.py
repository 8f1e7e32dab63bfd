"""The oracles on problems whose answers are known by hand."""

import numpy as np
import pytest

import oracles


def distance_to(y, w):
    return oracles.least_squares(np.eye(len(w)), np.array(y), w)


@pytest.mark.parametrize(
    ("penalty", "parameters", "value"),
    [
        (oracles.scad, (1, 3), 0.5 + 1.75 + 2),
        (oracles.mcp, (1, 2), 0.4375 + 1 + 1),
        (oracles.capped_l1, (2,), 0.25 + 1 + 1),
        (oracles.transformed_l1, (2,), 0.6 + 1.5 + 2),
        (oracles.log_penalty, (2, 0.5), 2 * np.log(2 * 5 * 9)),
        (oracles.l1_minus_l2, (), 6.5 - 4.5),
        (oracles.k_sparsity, (1,), 2.5),
    ],
)
def test_penalties_have_their_textbook_values(penalty, parameters, value):
    assert penalty(np.array([0, 0.5, -2, 4]), *parameters) == pytest.approx(value)


@pytest.mark.parametrize(("point", "expected"), [(0, False), (0.5, True)])
def test_a_spare_slot_must_be_used(point, expected):
    w = np.array([3.0, point, 0])
    loss, slopes = distance_to([3, 0.5, 0], w), oracles.k_sparsity_slopes(w, 2)
    cone = oracles.tangent_cone(w)
    assert oracles.is_d_stationary(loss, w, slopes, 1, cone) is expected


@pytest.mark.parametrize(("upper", "expected"), [(1, True), (2, False)])
def test_a_capped_tie_is_stationary_only_against_a_bound(upper, expected):
    w = np.ones(1)
    loss, slopes = distance_to([2], w), oracles.capped_l1_slopes(w)
    cone = oracles.tangent_cone(w, np.eye(1), upper)
    assert oracles.is_d_stationary(loss, w, slopes, 1, cone) is expected


@pytest.mark.parametrize(("point", "expected"), [(1.0, False), (3.0, True)])
def test_kinks_of_the_loss_are_one_sided(point, expected):
    w = np.array([point])
    loss = oracles.absolute_deviation(np.array([[0.5], [0.75]]), [0.5, 2.25], w)
    slopes, cone = oracles.capped_l1_slopes(w), oracles.tangent_cone(w)
    assert oracles.is_d_stationary(loss, w, slopes, 1, cone) is expected


@pytest.mark.parametrize(("pull", "expected"), [(0.4, False), (0.29, True)])
def test_l1_minus_l2_rises_along_the_diagonal_at_rate_2_minus_root_2(pull, expected):
    cone = oracles.tangent_cone(np.zeros(2), -np.eye(2), 0, np.array([[1.0, -1]]))
    loss = oracles.linear([-pull, -pull])
    assert oracles.is_l1_minus_l2_stationary_at_zero(loss, 1, cone) is expected


@pytest.mark.parametrize(
    ("point", "expected"), [([3.0, 0], True), ([0, 1.0], True), ([2.0, 0], False)]
)
def test_a_fit_on_a_full_support_is_b_stationary(point, expected):
    w = np.array(point)
    loss, slopes = distance_to([3, 1], w), oracles.k_sparsity_slopes(w, 1)
    assert oracles.is_b_stationary(loss, w, slopes, oracles.tangent_cone(w)) is expected


def test_the_best_subset_of_an_orthogonal_design_keeps_the_largest_entries():
    value, w = oracles.best_subset(np.eye(4), np.array([1.0, -4, 2, 3]), 2)
    assert value == pytest.approx(5 / 8)
    assert w == pytest.approx([0, -4, 0, 3])


@pytest.mark.parametrize(
    ("penalty", "parameters"),
    [
        (oracles.mcp, {"lam": 0.5, "a": 3}),
        (oracles.scad, {"lam": 0.4, "a": 3.7}),
        (oracles.capped_l1, {"a": 2}),
    ],
)
def test_no_point_of_a_grid_beats_the_enumerated_minimum(penalty, parameters):
    X, y = oracles.correlated_regression(1, 20, 2, 2)
    value, _ = oracles.global_minimum(X, y, penalty, **parameters)
    axis = np.linspace(-3, 3, 61)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    least = min(np.mean((X @ w - y) ** 2) / 2 + penalty(w, **parameters) for w in grid)
    assert value - 1e-12 <= least <= value + 0.01
