"""An error or a status is a claim, as `stationary` is, and needs evidence."""

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc

quietly = pytest.mark.filterwarnings("ignore::dcmodel.errors.ConvergenceWarning")
t, w = cp.Variable(), cp.Variable(2)

BOUNDED = {
    "an unbounded relaxation": (
        lambda: dc.Model(t, cp.square(t) - cp.abs(t)),
        -1,
    ),
    "a linear loss in a budget": (
        lambda: dc.ConstrainedModel(-w[0] - 2 * w[1], dc.scad(w, 1), 0.5),
        -1,
    ),
    "l1 outside a ball": (
        lambda: dc.ConstrainedModel(cp.norm1(w), -cp.sum_squares(w), -1),
        1,
    ),
    "squares outside a ball": (
        lambda: dc.ConstrainedModel(cp.sum_squares(w), -cp.sum_squares(w), -1),
        1,
    ),
    "a budget that is flat at the start": (
        lambda: dc.ConstrainedModel(cp.sum(w), dc.mcp(w - 100, 1), 0),
        200,
    ),
}


@pytest.mark.parametrize("case", BOUNDED)
def test_an_auxiliary_problem_without_a_minimum_is_not_the_users(case):
    declare, least = BOUNDED[case]
    assert declare().solve().objective == pytest.approx(least)


@pytest.mark.parametrize("solver", [None, "conic", "CLARABEL", "SCS"])
@pytest.mark.parametrize(
    "declare",
    [
        lambda: dc.Model(0, cp.abs(t) - 2 * cp.abs(t)),
        lambda: dc.Model(2 * cp.sum(w), dc.mcp(w, 1)),
        lambda: dc.Model(cp.square(w[0] - 3 * w[1]) - w[0], 0, [w >= 1]),
        lambda: dc.Model(-t, 0, [cp.norm(w) <= t, w[0] - 0.3 * t == 2]),
        lambda: dc.Model(w[0], 0, [cp.sum_squares(w) >= 1]),
    ],
)
def test_an_unbounded_model_is_called_so(declare, solver):
    with pytest.raises(dc.UnboundedError):
        declare().solve(solver=solver)


@pytest.mark.parametrize("centre", [1e3, 1e5, 1e7])
@pytest.mark.parametrize("squared", [True, False])
def test_a_small_set_far_from_the_origin_is_not_empty(centre, squared):
    distance = cp.sum_squares(w - centre) if squared else cp.norm(w - centre)
    point = dc.Model(0, dc.mcp(w, 1), [distance <= 1]).solve()[w]
    assert np.linalg.norm(point - centre) <= 1 + 1e-6
    nearest = dc.Model(cp.sum_squares(w), dc.mcp(w, 1), [distance <= 1]).solve()[w]
    assert nearest - centre == pytest.approx(-(0.5**0.5), abs=1e-5)


def test_a_round_start_outside_the_simplex_is_projected():
    loss, simplex = cp.sum_squares(w - np.array([0.7, 0.3])), [w >= 0, cp.sum(w) == 1]
    result = dc.Model(loss, dc.mcp(w, 0.1), simplex).solve(start=[0.5, -0.5])
    assert result[w] == pytest.approx([0.7, 0.3])


S = cp.Variable((2, 2), PSD=True)


@pytest.mark.parametrize(
    "constraints",
    [
        [cp.sum(w) >= 1, cp.sum(w) <= 0],
        [w >= 0, cp.sum(w) == -1e-6],
        [1e6 * cp.sum(w) == 1, 1e-3 * cp.sum(w) == 1],
        [cp.norm(w) <= 1, cp.sum(w) >= 2],
        [cp.sum_squares(w - 5) <= 1, cp.sum_squares(w + 5) <= 1],
        [cp.exp(w[0]) <= w[1], cp.sum(cp.abs(w)) <= 0.5],
        [cp.trace(S) <= 1, S[0, 1] >= 1, w == 0],
    ],
)
def test_an_empty_set_is_proved_so(constraints):
    with pytest.raises(dc.InfeasibleError, match="W is empty"):
        dc.Model(cp.sum_squares(w), 0, constraints).solve()


@pytest.mark.parametrize("lam", [100, 1e4])
def test_an_infinite_slope_is_not_stationary(lam):
    model = dc.Model(cp.sum(w) - cp.sum(cp.sqrt(w)), dc.mcp(w, lam), [w >= 0])
    certificate = model.certify([0, 0])
    assert certificate.verdict == "improvable"
    assert model.objective(certificate.better_point) < 0


@pytest.mark.parametrize(
    "loss",
    [
        -cp.log(t),
        cp.inv_pos(t),
        cp.exp(-t),
        cp.norm(cp.hstack([t, 1])) - t,
        -cp.sqrt(t),
    ],
    ids=str,
)
@pytest.mark.parametrize("penalty", [dc.mcp(t, 0.01), dc.capped_l1(t, 100) / 100, 0])
@quietly
def test_a_point_that_runs_away_is_diverging(loss, penalty):
    model = dc.Model(loss, penalty)
    result = model.solve(start=200.0)
    assert result.status == "diverging"
    assert model.guarantees(result).optimality == "none"


@pytest.mark.parametrize("weight", [1e10, 1e12])
def test_a_huge_term_that_an_equality_cancels_hides_no_descent(weight):
    loss = weight * cp.sum(w) + cp.square(w[0] - 2)
    model = dc.Model(loss, dc.mcp(w, 0.1), [cp.sum(w) == 0])
    assert model.certify([1, -1]).verdict == "improvable"


@pytest.mark.parametrize("weight", [1e6, 1e9])
@quietly
def test_no_verdict_leans_on_the_tolerance_of_a_constraint(weight):
    loss = weight * cp.sum(w) + cp.square(w[0] - 2)
    model = dc.Model(loss, dc.mcp(w, 0.1), [cp.sum(w) == 0])
    result = model.solve()
    assert result.objective == pytest.approx(0.03, abs=1e-5)
    assert result[w] == pytest.approx([2, -2], abs=1e-3)
    for leaning in ([2, -2 - 1e-9], [1, -1]):
        assert model.certify(leaning).verdict != "stationary"


def test_diverging_does_not_deny_a_minimiser():
    loss = dc.logistic_loss(np.array([1.0, -1]) * t, [1, -1])
    model = dc.Model(loss, dc.mcp(t, 1))
    with pytest.warns(dc.ConvergenceWarning, match="may lie elsewhere"):
        assert model.solve(start=10).status == "diverging"
    assert model.solve()[t] == 0


@pytest.mark.parametrize("as_loss", [False, True])
def test_norms_that_meet_at_zero_are_certified_without_their_pieces(as_loss):
    x = cp.Variable(6)
    z = np.vander(np.linspace(0, 1, 22), 6) @ (x - 1)
    g, h = 22 * cp.norm_inf(z), cp.norm1(z)
    result = (dc.Model(g, -h) if as_loss else dc.Model(0, g - h)).solve()
    assert result.certificate.method == "loss minimum"
    assert result[x] == pytest.approx(1)
    lighter = dc.Model(0, 1.01 * cp.norm_inf(z) - h)
    assert lighter.certify(np.ones(6)).verdict == "improvable"


@pytest.mark.parametrize(
    "penalty", [dc.mcp(w[0], 0.1), dc.l1_minus_l2(w), dc.scad(cp.norm(w), 0.1)], ids=str
)
def test_a_penaltys_terms_do_not_hide_a_slope_that_has_faded(penalty):
    model = dc.Model(cp.power(w[0], -8) + cp.square(w[1]), penalty)
    assert model.certify([500, 0]).verdict != "stationary"


def test_a_huge_entry_does_not_hide_descent_at_a_repeated_eigenvalue():
    loss = cp.lambda_max(cp.diag(w)) + cp.sum_squares(w - 1) + cp.square(t - 1e7)
    assert dc.Model(loss).certify({w: [2, 2], t: 1e7}).verdict != "stationary"
