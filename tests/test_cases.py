"""Small problems whose answers are known by hand."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import dcmodel as dc


def Q(w, *y):
    return cp.sum_squares(w - np.array(y)) / 2


def M(w):
    return dc.mcp(w, lam=1, a=3)


def C(w):
    return dc.capped_l1(w, a=1)


def assert_reaches(result, w, answer, objective=None):
    assert result.status == "converged"
    assert result.certificate.verdict == "stationary"
    assert result[w] == pytest.approx(np.array(answer), abs=1e-5)
    if objective is not None:
        assert result.objective == pytest.approx(objective, abs=1e-6)


def assert_improvable(model, point):
    point = np.array(point, dtype=float)
    certificate = model.certify(point)
    assert certificate.verdict == "improvable"
    assert model.objective(certificate.better_point) < model.objective(point)


# Points that solve the subproblem of one active piece, but not of all.

DIAGONAL = 1 - 1.2 / np.sqrt(2)
CRITICAL = {
    "l1 - l2 at zero": (
        lambda w: (Q(w, 0.5, 0), dc.l1_minus_l2(w)),
        ([0, 0], [0.5, 0], 0),
    ),
    "a spare slot": (
        lambda w: (Q(w, 3, 0.5, 0), dc.k_sparsity(w, 2)),
        ([3, 0, 0], [3, 0.5, 0], 0),
    ),
    "at the cap": (lambda w: (Q(w, 2), C(w)), ([1], [2], 1)),
    "at the cap and a kink of the loss": (
        lambda w: (0.5 * cp.norm1(w - 1) + 0.75 * cp.norm1(w - 3), C(w)),
        ([1], [3], 2),
    ),
    "a difference at the cap": (
        lambda w: (Q(w, 0, 3), C(w[1] - w[0])),
        ([1, 2], [0, 3], 1),
    ),
    "a hinge in h": (lambda w: (Q(w, 0), -cp.sum(cp.pos(-w))), ([0], [-1], -0.5)),
    "two ties that must flip together": (
        lambda w: (Q(w, 0, 0), 1.2 * cp.norm2(w) - cp.sum(cp.pos(w))),
        ([0, 0], [DIAGONAL, DIAGONAL], -(DIAGONAL**2)),
    ),
    "2^200 pieces": (
        lambda w: (cp.sum_squares(w) + cp.sum(w), -cp.norm1(w)),
        ([0] * 200, [-1] * 200, -200),
    ),
}


@pytest.mark.parametrize("name", CRITICAL)
def test_a_critical_point_with_a_descent_direction_is_improvable(name):
    declare, (point, _, _) = CRITICAL[name]
    assert_improvable(dc.Model(*declare(cp.Variable(len(point)))), point)


@pytest.mark.parametrize("name", CRITICAL)
def test_descent_leaves_a_critical_point(name):
    declare, (point, answer, objective) = CRITICAL[name]
    w = cp.Variable(len(point))
    result = dc.Model(*declare(w)).solve(start=np.array(point, dtype=float))
    assert_reaches(result, w, answer, objective)


def test_descent_passes_a_kink_that_its_iterates_only_tend_to():
    w = cp.Variable()
    model = dc.Model(cp.square(w) / 2, -cp.pos(-w))
    assert_reaches(model.solve(start=1.0), w, -1, -0.5)


def test_descent_passes_the_cap_from_below():
    w = cp.Variable(1)
    model = dc.Model(Q(w, 1.5), C(w), gamma=0.5)
    assert_improvable(model, [1])
    assert_reaches(model.solve(start=np.zeros(1)), w, [1.5], 0.5)


@pytest.mark.parametrize("penalty", [lambda w: dc.k_sparsity(w, 1), dc.l1_minus_l2])
def test_zero_is_not_stationary_when_one_entry_is_free(penalty):
    w = cp.Variable(2)
    model = dc.Model(Q(w, 1, 0.5), penalty(w), gamma=2)
    assert_improvable(model, [0, 0])
    descended = model.solve(start=np.zeros(2))
    assert descended.certificate.verdict == "stationary"
    assert np.count_nonzero(descended[w]) == 1
    assert_reaches(model.solve(), w, [1, 0], 0.125)


@pytest.mark.filterwarnings("ignore::dcmodel.ConvergenceWarning")
def test_plain_dca_claims_success_only_at_a_stationary_point():
    w = cp.Variable()
    result = dc.Model(cp.square(w) / 2, -cp.pos(-w)).solve(start=1.0, method="dca")
    at_minimiser = abs(result[w] + 1) < 1e-5
    assert at_minimiser or abs(result[w]) < 1e-5
    assert (result.status == "converged") == at_minimiser
    assert (result.certificate.verdict == "stationary") == at_minimiser


def test_l1_minus_l2_can_descend_from_zero_where_no_axis_does():
    w = cp.Variable(2)
    loss, ray = -0.4 * cp.sum(w), [w[0] == w[1], w >= 0]
    assert_improvable(dc.Model(loss, dc.l1_minus_l2(w), ray), [0, 0])
    segment = dc.Model(loss, dc.l1_minus_l2(w), [*ray, w <= 1])
    assert_reaches(segment.solve(start=np.zeros(2)), w, [1, 1], 1.2 - np.sqrt(2))


def test_a_point_with_a_spare_slot_need_not_minimise_the_loss():
    w = cp.Variable(2)
    model = dc.Model(Q(w, 1, 1), dc.k_sparsity(w, 1), [w[0] == w[1]], gamma=3)
    assert model.certify(np.zeros(2)).verdict == "stationary"


# Ordinary use.


@pytest.mark.parametrize("identity", [np.eye(3), sparse.eye_array(3, format="csr")])
def test_zeros_are_exact(identity):
    w = cp.Variable(3)
    result = dc.Model(Q(identity @ w, 0.5, 1.5, 2), M(w)).solve()
    assert_reaches(result, w, [0, 0.75, 1.5])
    assert result[w][0] == 0


def test_a_sparse_design_is_never_made_dense():
    m = 100_000  # 80 GB if dense
    w, y = cp.Variable(m), np.r_[0.5, 1.5, 2, np.zeros(m - 3)]
    X = sparse.eye_array(m, format="csr")
    result = dc.Model(cp.sum_squares(X @ w - y) / 2, M(w)).solve()
    assert result[w][:3] == pytest.approx([0, 0.75, 1.5], abs=1e-5)
    assert np.count_nonzero(result[w]) == 2


@pytest.mark.parametrize("as_attribute", [False, True])
def test_bounds_hold_exactly(as_attribute):
    w = cp.Variable(2, nonneg=as_attribute)
    constraints = [] if as_attribute else [w >= 0]
    result = dc.Model(Q(w, -2, 5), dc.scad(w, 1, 3.7), constraints).solve()
    assert_reaches(result, w, [0, 5])
    assert result[w][0] == 0


@pytest.mark.parametrize("as_attribute", [False, True])
def test_a_box_clips_the_answer(as_attribute):
    w = cp.Variable(1, bounds=[0, 1] if as_attribute else None)
    constraints = [] if as_attribute else [w >= 0, w <= 1]
    result = dc.Model(Q(w, 2), M(w), constraints).solve()
    assert_reaches(result, w, [1], 4 / 3)
    assert result[w][0] == 1


def test_an_infinite_bound_is_no_bound():
    w = cp.Variable(2)
    result = dc.Model(Q(w, 5, 5), M(w), [w <= np.array([np.inf, 4])]).solve()
    assert_reaches(result, w, [5, 4])


@pytest.mark.parametrize("c", 10.0 ** np.arange(-8, 9, 2))
def test_the_scale_of_the_objective_does_not_matter(c):
    w = cp.Variable(1)
    for model in (
        dc.Model(c * Q(w, 3), c * M(w)),
        dc.Model(c * Q(w, 3), M(w), gamma=c),
    ):
        assert_reaches(model.solve(), w, [3])
        assert_improvable(model, [2.667])


def test_a_start_is_respected_and_no_start_means_search():
    w = cp.Variable(1)
    model = dc.Model(Q(w, 1.8), C(w))
    assert_reaches(model.solve(start=np.array([0.8])), w, [0.8], 1.3)
    assert_reaches(model.solve(), w, [1.8], 1)


def test_the_log_penalty_is_even():
    w = cp.Variable(1)
    result = dc.Model(Q(w, -3), dc.log_penalty(w, 1, 1)).solve()
    assert_reaches(result, w, [-1 - np.sqrt(3)])


def test_a_weight_on_mcp_is_not_a_change_of_lambda():
    w = cp.Variable(1)
    assert_reaches(dc.Model(Q(w, 2.5), 2 * M(w)).solve(), w, [1.5])
    assert_reaches(dc.Model(Q(w, 2.5), M(w), gamma=2).solve(), w, [1.5])
    assert_reaches(dc.Model(Q(w, 2.5), dc.mcp(w, 2, 3)).solve(), w, [0.75])


def test_the_max_norm_in_h_frees_the_largest_entry():
    w = cp.Variable(2)
    result = dc.Model(Q(w, 2, 1), cp.norm1(w) - cp.norm_inf(w)).solve()
    assert_reaches(result, w, [2, 0], 0.5)


def test_a_cardinality_limit_on_the_simplex_holds_exactly():
    w = cp.Variable(3)
    model = dc.ConstrainedModel(
        Q(w, 0.6, 0.3, 0.1), dc.k_sparsity(w, 2), 0, [w >= 0, cp.sum(w) == 1]
    )
    result = model.solve()
    assert_reaches(result, w, [0.65, 0.35, 0], 0.0075)
    assert result[w][2] == 0


def test_a_local_maximum_can_be_stationary():
    w, point = cp.Variable(2), np.array([0.5, 0.5])
    model = dc.Model(0, dc.l1_minus_l2(w), [cp.sum(w) == 1])
    assert model.certify(point).verdict == "stationary"
    assert model.objective(np.array([0.6, 0.4])) < model.objective(point)


def test_a_local_maximum_is_never_called_a_minimiser():
    w = cp.Variable(2)
    model = dc.Model(0, dc.l1_minus_l2(w), [cp.sum(w) == 1])
    assert model.guarantees(np.array([0.5, 0.5])).optimality == "stationary"


def test_separable_classes_have_no_minimiser():
    w = cp.Variable(1)
    loss = dc.logistic_loss(np.array([[1.0], [-1.0]]) @ w, [1, -1])
    with pytest.warns(dc.ConvergenceWarning, match="separa"):
        result = dc.Model(loss, dc.mcp(w, 0.1, 3)).solve()
    assert result.status == "diverging"
    assert result.certificate.verdict != "stationary"


def test_an_empty_feasible_set_is_an_error():
    w = cp.Variable(2)
    with pytest.raises(dc.InfeasibleError):
        dc.Model(Q(w, 1, 1), M(w), [w >= 1, cp.sum(w) == 1]).solve()


def test_an_objective_unbounded_below_is_an_error():
    w = cp.Variable(1)
    with pytest.raises(dc.UnboundedError):
        dc.Model(cp.norm1(w), -2 * cp.norm1(w)).solve()


def test_a_point_outside_the_feasible_set_is_infeasible_and_a_start_is_projected():
    w, outside = cp.Variable(2), np.array([-1.0, 5])
    model = dc.Model(Q(w, -2, 5), M(w), [w >= 0])
    assert model.certify(outside).verdict == "infeasible"
    assert_reaches(model.solve(start=outside), w, [0, 5])


def test_only_solving_changes_a_variables_value():
    w, point = cp.Variable(2, value=[7.0, 7.0]), np.array([1.0, 0])
    model = dc.Model(Q(w, 2, 0.5), C(w))
    model.objective(point)
    model.certify(point)
    for piece in model.active_pieces(point):
        model.subproblem(piece)
    assert w.value.tolist() == [7, 7]
    result = model.solve()
    assert np.array_equal(w.value, result[w])


# The constrained problem: minimise the loss subject to P(w) ≤ β.


def test_a_slack_constraint_leaves_every_direction_open():
    w = cp.Variable(1)
    model = dc.ConstrainedModel(Q(w, 1), cp.norm1(w), 1)
    assert_improvable(model, [0])
    assert_reaches(model.solve(start=np.zeros(1)), w, [1], 0)


def test_a_penalised_solution_is_b_stationary_only_at_its_own_level():
    w, point = cp.Variable(1), np.ones(1)
    loss, penalty = Q(w, 2), cp.norm1(w)
    assert dc.Model(loss, penalty).certify(point).verdict == "stationary"
    tight = dc.ConstrainedModel(loss, penalty, 1).certify(point)
    assert tight.verdict == "stationary"
    assert tight.multipliers == pytest.approx((1,), abs=1e-5)
    loose = dc.ConstrainedModel(loss, penalty, 1.5)
    assert_improvable(loose, point)
    assert_reaches(loose.solve(start=point), w, [1.5])


def test_a_constrained_solution_may_be_d_stationary_for_no_gamma():
    w, point = cp.Variable(1), np.ones(1)
    loss, penalty = Q(w, 2), 2 * cp.norm1(w) - cp.sum(cp.pos(cp.abs(w) - 1))
    certificate = dc.ConstrainedModel(loss, penalty, 2).certify(point)
    assert certificate.verdict == "stationary"
    assert certificate.qualification == "piecewise affine"
    assert sorted(certificate.multipliers) == pytest.approx([0.5, 1], abs=1e-5)
    for gamma in (0, 0.25, 0.5, 0.75, 1, 2):
        assert_improvable(dc.Model(loss, penalty, gamma=gamma), point)


def test_a_nearly_active_piece_leads_out_of_a_local_minimiser():
    w, local = cp.Variable(2), np.array([0.2, 1])
    model = dc.ConstrainedModel(Q(w, 3, 1), dc.k_sparsity(w, 1), 0.2)
    assert model.certify(local).verdict == "stationary"
    assert [1, 0] in [piece[w].tolist() for piece in model.active_pieces(local, eps=1)]
    assert_reaches(model.solve(), w, [3, 0.2], 0.32)


def test_a_curved_constraint_is_qualified_by_a_slater_direction():
    w = cp.Variable(2)
    distance = cp.sum_squares(w - 3)
    model = dc.ConstrainedModel(distance, 1 + distance - 2 * distance, 0)
    certificate = model.certify(np.array([3.6, 3.8]))
    assert certificate.verdict == "stationary"
    assert certificate.qualification == "pointwise Slater"
    assert certificate.multipliers == pytest.approx((1,), abs=1e-5)


def test_a_point_above_the_level_is_infeasible():
    w = cp.Variable(2)
    model = dc.ConstrainedModel(Q(w, 3, 1), dc.k_sparsity(w, 1), 0)
    assert model.certify(np.array([3.0, 1])).verdict == "infeasible"


def test_failing_to_find_a_feasible_point_is_not_called_a_proof():
    w = cp.Variable(3)
    model = dc.ConstrainedModel(Q(w, 1, 1, 1), dc.k_sparsity(w, 1), 0, [w >= 1])
    with pytest.raises(dc.InfeasibleError, match=r"found|find"):
        model.solve()


# Refusals.

X, Y = np.arange(6.0).reshape(3, 2), np.array([1.0, 2, 4])


def fit(w, X=X, y=Y):
    return cp.sum_squares(X @ w - y)


def with_variable(**attributes):
    w = cp.Variable(2, **attributes)
    return dc.Model(fit(w), cp.norm1(w) - cp.norm2(w))


MALFORMED = {
    "a concave loss": (lambda w: dc.Model(-fit(w), M(w)), "convex"),
    "a nonconvex cone": (
        lambda w: dc.Model(fit(w), M(w), [cp.diag(cp.square(w)) >> 1]),
        "convex",
    ),
    "a term with no split": (
        lambda w: dc.Model(fit(w), cp.sum(cp.multiply(cp.abs(w), cp.log(w)))),
        "log",
    ),
    "a negated folded penalty": (lambda w: dc.Model(fit(w), -M(w)), "negat"),
    "NaN in X": (lambda w: dc.Model(fit(w, X=X * np.nan), M(w)), "nan|finite"),
    "NaN in y": (lambda w: dc.Model(fit(w, y=Y * np.nan), M(w)), "nan|finite"),
    "infinity in X": (lambda w: dc.Model(fit(w, X=X + np.inf), M(w)), "inf|finite"),
    "infinity in y": (lambda w: dc.Model(fit(w, y=Y * np.inf), M(w)), "inf|finite"),
    "NaN in a bound": (lambda w: dc.Model(fit(w), M(w), [w <= np.nan]), "nan"),
    "a vector loss": (lambda w: dc.Model(cp.square(X @ w - Y), M(w)), "scalar"),
    "a column of targets": (
        lambda w: dc.Model(fit(w, y=Y[:, None]), M(w)),
        "broadcast",
    ),
    "an integer variable": (lambda w: with_variable(integer=True), "integer"),
    "a boolean variable": (lambda w: with_variable(boolean=True), "boolean"),
    "a complex variable": (lambda w: with_variable(complex=True), "complex"),
    "negative gamma": (lambda w: dc.Model(fit(w), M(w), gamma=-1), "gamma"),
    "negative lambda": (lambda w: dc.Model(fit(w), dc.mcp(w, -1)), "lam"),
    "SCAD's a = 2": (lambda w: dc.Model(fit(w), dc.scad(w, 1, a=2)), r"\ba\b.*2"),
    "MCP's a = 1": (lambda w: dc.Model(fit(w), dc.mcp(w, 1, a=1)), r"\ba\b.*1"),
    "fractional K": (lambda w: dc.Model(fit(w), dc.k_sparsity(w, 1.5)), r"\bk\b"),
    "negative K": (lambda w: dc.Model(fit(w), dc.k_sparsity(w, -1)), r"\bk\b"),
    "a slope that is not the derivative": (
        lambda w: dc.folded_concave(w, np.log1p, lambda t: 1 / (1 + t) ** 2),
        "derivative",
    ),
    "a value that is not 0 at 0": (
        lambda w: dc.folded_concave(w, lambda t: 2 - np.exp(-t), lambda t: np.exp(-t)),
        "0",
    ),
    "a value that is not concave": (
        lambda w: dc.folded_concave(w, np.expm1, np.exp),
        "concave",
    ),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_model_is_refused_at_once_with_its_cause(name):
    declare, cause = MALFORMED[name]
    with pytest.raises(dc.ModelError, match=f"(?i){cause}"):
        declare(cp.Variable(2))


def test_an_infinite_slope_at_zero_is_refused_with_a_remedy():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(dc.ModelError, match=r"\+ (eps|ε)"):
            dc.folded_concave(cp.Variable(2), np.sqrt, lambda t: 0.5 / np.sqrt(t))


def test_an_unset_parameter_is_named():
    w, lam = cp.Variable(2), cp.Parameter(nonneg=True, name="strength")
    with pytest.raises(dc.ModelError, match="strength"):
        dc.Model(fit(w), dc.mcp(w, lam)).solve()


@pytest.mark.parametrize("method", ["objective", "certify", "active_pieces", "solve"])
def test_a_point_of_the_wrong_shape_is_refused(method):
    w = cp.Variable(2)
    model = dc.Model(fit(w), M(w))
    with pytest.raises(dc.ModelError, match="shape"):
        getattr(model, method)(np.zeros(3))
