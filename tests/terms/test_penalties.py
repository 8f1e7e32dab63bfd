"""What every penalty promises, whether it is built in or the user's own."""

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc
import oracles

PARAMETERS = {
    "scad": {"lam": 0.5, "a": 3.7},
    "mcp": {"lam": 0.5, "a": 3.0},
    "capped_l1": {"a": 1.5},
    "transformed_l1": {"a": 2.0},
    "log_penalty": {"lam": 0.5, "eps": 0.8},
    "l1_minus_l2": {},
    "k_sparsity": {"k": 2},
}
FOLDED = ["scad", "mcp", "capped_l1", "transformed_l1", "log_penalty"]


def built_in(name):
    return (
        lambda x: getattr(dc, name)(x, **PARAMETERS[name]),
        lambda x: getattr(oracles, name)(x, **PARAMETERS[name]),
    )


def signed_axes(x):
    return np.vstack([np.eye(x.size), -np.eye(x.size)])


PENALTIES = {name: built_in(name) for name in PARAMETERS} | {
    "folded arctangent": (
        lambda x: dc.folded_concave(x, np.arctan, lambda t: 1 / (1 + t**2)),
        lambda x: np.arctan(np.abs(x)).sum(),
    ),
    "typed log": (
        lambda x: cp.sum(cp.log1p(cp.abs(x) / 2)),
        lambda x: oracles.log_penalty(x, 1, 2),
    ),
    "typed exponential": (
        lambda x: cp.sum(1 - cp.exp(-cp.abs(x))),
        lambda x: np.sum(1 - np.exp(-np.abs(x))),
    ),
    "typed cap": (
        lambda x: cp.sum(cp.minimum(cp.abs(x), 1)),
        lambda x: oracles.capped_l1(x, 1),
    ),
    "typed MCP": (
        lambda x: 0.5 * cp.norm1(x) - cp.sum(cp.huber(x, 1.5)) / 6,
        lambda x: oracles.mcp(x, 0.5, 3),
    ),
    "maximum of linear pieces": (
        lambda x: cp.norm1(x) - cp.max(signed_axes(x) @ x),
        lambda x: oracles.k_sparsity(x, 1),
    ),
    "a sum of two": (
        lambda x: dc.mcp(x, 0.3) + dc.k_sparsity(x, 2) / 2,
        lambda x: oracles.mcp(x, 0.3) + oracles.k_sparsity(x, 2) / 2,
    ),
    "lasso": (cp.norm1, lambda x: np.abs(x).sum()),
}
every_penalty = pytest.mark.parametrize(
    ("declare", "formula"), PENALTIES.values(), ids=PENALTIES
)
Y = np.array([4.0, -2.5, 0.05, 1.2, -0.1, 0])


def distance(w, y):
    return cp.sum_squares(w - y) / 2


@every_penalty
def test_a_penalty_is_a_scalar_expression_equal_to_its_formula(declare, formula):
    w = cp.Variable(6)
    penalty = declare(w)
    model = dc.Model(distance(w, Y), penalty, gamma=2)
    assert penalty.shape == ()
    for point in (0 * Y, Y, -Y, Y / 10, 100 * Y, np.array([0.5, 1, 1.5, 1.85, 2, 2])):
        w.value = point
        assert penalty.value == pytest.approx(formula(point))
        assert model.g.value - model.h.value == pytest.approx(formula(point))
        loss = np.sum((point - Y) ** 2) / 2
        assert model.objective(point) == pytest.approx(loss + 2 * formula(point))


@every_penalty
def test_the_slopes_of_h_are_its_derivatives(declare, formula):
    w, point = cp.Variable(6), np.array([4.0, -2.5, 0.05, 1.2, -0.7, 0.3])
    model = dc.Model(0, declare(w))
    (piece,) = model.active_pieces(point)
    for slope, step in zip(piece[w], 1e-6 * np.eye(6), strict=True):
        w.value = point + step
        above = model.g.value - formula(point + step)
        w.value = point - step
        below = model.g.value - formula(point - step)
        assert slope == pytest.approx((above - below) / 2e-6, abs=1e-6)


@every_penalty
def test_a_fit_has_exact_zeros_and_no_descent_direction(declare, formula):
    w = cp.Variable(6)
    model = dc.Model(distance(w, Y), declare(w))
    result = model.solve()
    assert result.certificate.verdict == "stationary"
    assert result[w][[2, 4, 5]].tolist() == [0, 0, 0]
    directions = np.vstack(
        [signed_axes(Y), np.random.default_rng(0).normal(size=(20, 6))]
    )
    for nearby in result[w] + 1e-3 * directions:
        value = np.sum((nearby - Y) ** 2) / 2 + formula(nearby)
        assert value >= result.objective - 1e-8
    assert model.certify(result[w] + 0.01).verdict == "improvable"


@every_penalty
def test_a_penalty_applies_to_an_affine_expression(declare, formula):
    w, shift = cp.Variable(7), np.arange(6.0)
    plain = dc.Model(distance(w[1:], Y) + cp.square(w[0]), declare(w[1:])).solve()
    x = 2 * w[1:] - shift
    moved = dc.Model(distance(x, Y) + cp.square(w[0] - 3), declare(x))
    result = moved.solve(start=np.r_[0, (plain[w][1:] + shift) / 2])
    assert result[w][0] == pytest.approx(3, abs=1e-5)
    assert x.value == pytest.approx(plain[w][1:], abs=1e-5)
    assert result.objective == pytest.approx(distance(x, Y).value + formula(x.value))


@every_penalty
def test_a_penalty_can_be_a_constraint(declare, formula):
    w, beta = cp.Variable(6), formula(Y) / 2
    result = dc.ConstrainedModel(distance(w, Y), declare(w), beta).solve()
    assert result.certificate.verdict == "stationary"
    assert formula(result[w]) <= beta + 1e-7
    assert result.objective == pytest.approx(np.sum((result[w] - Y) ** 2) / 2)


def test_the_default_concavities_are_those_of_ncvreg():
    w = cp.Variable(6, value=Y)
    assert dc.scad(w, 1).value == pytest.approx(oracles.scad(Y, 1, 3.7))
    assert dc.mcp(w, 1).value == pytest.approx(oracles.mcp(Y, 1, 3))


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_matrix_is_penalised_entry_by_entry(name):
    declare, formula = built_in(name)
    W = cp.Variable((2, 3), value=Y.reshape(2, 3))
    assert declare(W).value == pytest.approx(formula(Y))


@pytest.mark.parametrize(("k", "answer"), [(0, [3, -1.5, 0, 0.2, 0, 0]), (6, Y)])
def test_k_sparsity_runs_from_the_lasso_to_no_penalty(k, answer):
    w = cp.Variable(6)
    result = dc.Model(distance(w, Y), dc.k_sparsity(w, k)).solve()
    assert result[w] == pytest.approx(answer, abs=1e-6)


@pytest.mark.parametrize("name", FOLDED)
def test_parameters_given_per_entry_separate_the_problem(name):
    penalty, y, w = getattr(dc, name), np.array([4.0, -2.5, 0.3]), cp.Variable(3)
    each = {key: v * np.array([1, 1.5, 2]) for key, v in PARAMETERS[name].items()}
    together = dc.Model(distance(w, y), penalty(w, **each)).solve()
    assert penalty(w, **each).value == pytest.approx(
        getattr(oracles, name)(together[w], **each)
    )
    for i in range(3):
        x, own = cp.Variable(), {key: v[i] for key, v in each.items()}
        alone = dc.Model(distance(x, y[i]), penalty(x, **own)).solve()
        assert together[w][i] == pytest.approx(alone[x], abs=1e-5)


@pytest.mark.parametrize("penalty", [dc.mcp, dc.scad])
def test_an_entry_whose_lambda_is_zero_is_unpenalised(penalty):
    w = cp.Variable(2)
    result = dc.Model(distance(w, 0.5), penalty(w, np.array([0.0, 1]))).solve()
    assert result[w] == pytest.approx([0.5, 0], abs=1e-6)


@pytest.mark.parametrize("name", FOLDED)
def test_cvxpy_parameters_are_read_at_each_solve(name):
    penalty, w = getattr(dc, name), cp.Variable(6)
    settings = {k: cp.Parameter(pos=True, value=v) for k, v in PARAMETERS[name].items()}
    y, gamma = cp.Parameter(6, value=Y), cp.Parameter(nonneg=True, value=1.0)
    model = dc.Model(distance(w, y), penalty(w, **settings), gamma=gamma)
    for factor in (1.0, 1.7):
        fixed = {key: factor * v for key, v in PARAMETERS[name].items()}
        for key, parameter in settings.items():
            parameter.value = fixed[key]
        y.value, gamma.value = factor * Y, 1 / factor
        fresh = dc.Model(distance(w, y.value), penalty(w, **fixed), gamma=1 / factor)
        assert model.solve()[w] == pytest.approx(fresh.solve()[w], abs=1e-5)


def test_a_parameter_that_leaves_its_range_is_refused_at_the_next_solve():
    w, a = cp.Variable(6), cp.Parameter(pos=True, value=3.7)
    model = dc.Model(distance(w, Y), dc.scad(w, 1, a))
    a.value = 1.5
    with pytest.raises(dc.ModelError):
        model.solve()


def test_a_fused_penalty_keeps_a_large_jump_unshrunk():
    w, y = cp.Variable(6), np.array([0, 0.1, -0.1, 5, 5.1, 4.9])
    result = dc.Model(distance(w, y), dc.mcp(cp.diff(w), 0.5)).solve()
    assert result[w] == pytest.approx([0, 0, 0, 5, 5, 5], abs=1e-5)


def test_trend_filtering_keeps_a_sharp_bend_unshrunk():
    w, y = cp.Variable(9), 2 * np.abs(np.arange(9.0) - 4)
    D = np.diff(np.eye(9), 2, axis=0)
    result = dc.Model(distance(w, y), dc.scad(D @ w, 0.5)).solve()
    assert result[w] == pytest.approx(y, abs=1e-5)


ROWS = np.array([[0.3, 0.4], [0.9, -1.2], [0, 2], [-3, 4]])  # norms 0.5, 1.5, 2, 5


def test_group_mcp_thresholds_the_norms_of_rows():
    W = cp.Variable((4, 2))
    result = dc.Model(distance(W, ROWS), dc.mcp(cp.norm(W, 2, axis=1), 1, 3)).solve()
    assert result[W] == pytest.approx(ROWS * [[0], [0.5], [0.75], [1]], abs=1e-4)
    assert not result[W][0].any()


def test_group_mcp_thresholds_blocks_of_unequal_size():
    w, y = cp.Variable(6), np.array([0.3, 0.4, 0.5, -1, 1, 5])
    norms = cp.hstack([cp.norm(w[g]) for g in ([0, 1], [2, 3, 4], [5])])
    result = dc.Model(distance(w, y), dc.mcp(norms, 1, 3)).solve()
    assert result[w] == pytest.approx([0, 0, 0.25, -0.5, 0.5, 5], abs=1e-4)
    assert not result[w][:2].any()


@pytest.mark.parametrize("constrained", [False, True])
def test_group_k_sparsity_keeps_the_largest_rows(constrained):
    W = cp.Variable((4, 2))
    loss, penalty = distance(W, ROWS), dc.k_sparsity(cp.norm(W, 2, axis=1), 2)
    if constrained:
        result = dc.ConstrainedModel(loss, penalty, 0).solve()
    else:
        result = dc.Model(loss, penalty, gamma=3).solve()
    assert result[W][2:] == pytest.approx(ROWS[2:], abs=1e-4)
    assert not result[W][:2].any()


def test_a_spare_group_slot_is_improvable():
    W = cp.Variable((4, 2))
    penalty = dc.k_sparsity(cp.norm(W, 2, axis=1), 2)
    model = dc.Model(distance(W, ROWS), penalty, gamma=3)
    assert model.certify(ROWS * [[0], [0], [0], [1]]).verdict == "improvable"


def test_different_blocks_take_different_penalties():
    u, v = cp.Variable(3), cp.Variable(3)
    y = np.array([0.5, 1.5, 2])
    penalty = dc.mcp(u, 1, 3) + 5 * dc.k_sparsity(v, 1)
    result = dc.Model(distance(u, y) + distance(v, y), penalty).solve()
    assert result[u] == pytest.approx([0, 0.75, 1.5], abs=1e-5)
    assert result[v] == pytest.approx([0, 0, 2], abs=1e-5)


@pytest.mark.parametrize(
    "declare",
    [
        lambda w: dc.capped_l1(w, 0),
        lambda w: dc.transformed_l1(w, -1),
        lambda w: dc.log_penalty(w, 1, 0),
        lambda w: dc.scad(w, np.nan),
        lambda w: dc.mcp(w, np.array([1, -1, 1])),
        lambda w: dc.mcp(w, np.ones(2)),
        lambda w: dc.mcp(cp.square(w) - 1, 1),
    ],
)
def test_bad_arguments_are_refused(declare):
    with pytest.raises(dc.ModelError):
        dc.Model(0, declare(cp.Variable(3)))
