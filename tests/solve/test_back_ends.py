"""The back ends agree with each other and with the literal subproblem."""

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc
import oracles
from dcmodel.solve.conic import Conic

N, M = 80, 6
rng = np.random.default_rng(0)
X = rng.normal(size=(N, M))
SIGNAL = X @ [0.8, -0.6, 0.3, 0, 0, 0] + 0.2
Y = SIGNAL + 0.3 * rng.normal(size=N)
LABELS = SIGNAL + rng.logistic(size=N) > 0
COUNTS = rng.poisson(np.exp(SIGNAL))

SMOOTH = {
    "squared": lambda pred: dc.squared_loss(pred, Y),
    "weighted": lambda pred: dc.squared_loss(pred, Y, sample_weight=1 + COUNTS),
    "logistic": lambda pred: dc.logistic_loss(pred, LABELS),
    "poisson": lambda pred: dc.poisson_loss(pred, COUNTS),
}
KINKED = {
    "huber": lambda pred: dc.huber_loss(pred, Y, 0.3),
    "quantile": lambda pred: dc.quantile_loss(pred, Y, 0.3),
    "hinge": lambda pred: dc.hinge_loss(pred, LABELS),
    "root": lambda pred: cp.norm2(pred - Y) / np.sqrt(N),
}
POLYHEDRA = {
    "free": lambda w: [],
    "box": lambda w: [w >= -0.25, w <= 0.5],
    "simplex": lambda w: [w >= 0, cp.sum(w) == 1],
    "ordered": lambda w: [cp.diff(w) <= 0],
}
SETS = POLYHEDRA | {"ball": lambda w: [cp.norm2(w) <= 0.5]}
BACK_ENDS = {"newton": "newton", "conic": "conic", "CLARABEL": "cvxpy"}


def regression(loss, feasible_set, penalty):
    w, b = cp.Variable(M), cp.Variable()
    return dc.Model(loss(X @ w + b), penalty(w), feasible_set(w)), w, b


def gentle_mcp(w):
    """Less curved than any smooth loss here, so that the minimiser is unique."""
    return dc.mcp(w, 0.05, 30)


@pytest.mark.parametrize("loss", SMOOTH)
@pytest.mark.parametrize("feasible_set", POLYHEDRA)
def test_all_back_ends_find_the_unique_minimiser(loss, feasible_set):
    model, w, b = regression(SMOOTH[loss], POLYHEDRA[feasible_set], gentle_mcp)
    start = {w: np.zeros(M), b: 0.0}
    results = [model.solve(start=start, solver=solver) for solver in BACK_ENDS]
    assert [result.backend for result in results] == list(BACK_ENDS.values())
    for result in results:
        assert result.certificate.verdict == "stationary"
        assert result.objective == pytest.approx(results[0].objective, abs=1e-7)
        assert result[w] == pytest.approx(results[0][w], abs=1e-4)
        assert result[b] == pytest.approx(results[0][b], abs=1e-4)


@pytest.mark.parametrize("loss", KINKED)
@pytest.mark.parametrize("feasible_set", ["free", "simplex", "ball"])
@pytest.mark.parametrize("solver", ["conic", "CLARABEL"])
def test_a_convex_penalty_gives_the_optimum_of_cvxpy(loss, feasible_set, solver):
    model, w, b = regression(
        KINKED[loss], SETS[feasible_set], lambda w: 0.05 * cp.norm1(w)
    )
    objective = KINKED[loss](X @ w + b) + 0.05 * cp.norm1(w)
    problem = cp.Problem(cp.Minimize(objective), SETS[feasible_set](w))
    optimum = problem.solve(solver="CLARABEL")
    assert model.solve(solver=solver).objective == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize("loss", ["squared", "logistic", "quantile", "root"])
@pytest.mark.parametrize("feasible_set", ["free", "simplex", "ball"])
@pytest.mark.parametrize(
    "penalty",
    [lambda w: dc.scad(w, 0.1), lambda w: 0.2 * dc.k_sparsity(w, 2)],
    ids=["scad", "k_sparsity"],
)
def test_the_answer_solves_the_subproblem_of_each_active_piece(
    loss, feasible_set, penalty
):
    model, w, b = regression((SMOOTH | KINKED)[loss], SETS[feasible_set], penalty)
    result = model.solve(start={w: np.zeros(M), b: 0.0})
    pieces = list(model.active_pieces(result))
    assert pieces
    for piece in pieces:
        subproblem = model.subproblem(piece)
        w.value, b.value = result[w], result[b]
        here = subproblem.objective.value
        assert subproblem.solve(solver="CLARABEL") == pytest.approx(here, abs=1e-6)


def test_the_subproblems_of_a_tie_are_ordinary_problems_with_different_answers():
    w = cp.Variable(1)
    model = dc.Model(cp.sum_squares(w - 2) / 2, dc.capped_l1(w, 1))
    answers = []
    for piece in model.active_pieces(np.ones(1)):
        subproblem = model.subproblem(piece)
        assert isinstance(subproblem, cp.Problem)
        subproblem.solve(solver="CLARABEL")
        answers.append(w.value.item())
    assert sorted(answers) == pytest.approx([1, 2], abs=1e-5)


def test_a_working_set_misses_no_column_of_a_wide_problem():
    X, y = oracles.correlated_regression(0, 30, 150, 8, rho=0.5)
    w = cp.Variable(150)
    loss, penalty = dc.squared_loss(X @ w, y), 0.05 * cp.norm1(w)
    constraints = [cp.sum(w) == 1, w <= 0.5]
    problem = cp.Problem(cp.Minimize(loss + penalty), constraints)
    optimum = problem.solve(solver="CLARABEL")
    for solver in ("newton", "conic"):
        result = dc.Model(loss, penalty, constraints).solve(solver=solver)
        assert result.objective == pytest.approx(optimum, abs=1e-6)
        assert np.count_nonzero(result[w]) < 50


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_a_working_set_misses_no_column_of_a_tall_problem(layout):
    X, y = oracles.correlated_regression(0, 7000, 300, 30, rho=0.9)
    w, b = cp.Variable(300), cp.Variable()
    result = dc.Model(
        dc.squared_loss(layout(X) @ w + b, y + 5), 0.01 * cp.norm1(w)
    ).solve()
    residual = X @ result[w] + result[b] - y - 5
    gradient, signs = residual @ X / 7000, np.sign(result[w])
    assert residual.mean() == pytest.approx(0, abs=1e-12)
    assert gradient[signs != 0] == pytest.approx(-0.01 * signs[signs != 0], abs=1e-12)
    assert np.abs(gradient).max() <= 0.01 + 1e-12


def test_a_linear_programming_solver_serves_a_piecewise_linear_model():
    model, w, b = regression(
        KINKED["quantile"], SETS["box"], lambda w: 0.05 * dc.capped_l1(w, 0.2)
    )
    result = model.solve(start={w: np.zeros(M), b: 0.0}, solver="HIGHS")
    assert result.backend == "cvxpy"
    assert model.certify(result).verdict == "stationary"


@pytest.mark.parametrize(
    ("loss", "feasible_set", "backend"),
    [
        ("squared", "simplex", "newton"),
        ("logistic", "free", "newton"),
        ("quantile", "free", "conic"),
        ("squared", "ball", "conic"),
    ],
)
def test_the_back_end_is_chosen_from_the_structure(loss, feasible_set, backend):
    model, w, b = regression((SMOOTH | KINKED)[loss], SETS[feasible_set], gentle_mcp)
    assert model.solve(start={w: np.zeros(M), b: 0.0}).backend == backend


@pytest.mark.parametrize("solver", BACK_ENDS)
@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("rescaled", ["X", "y", "both"])
def test_the_answer_does_not_depend_on_units(solver, scale, rescaled):
    def fit(x_unit, y_unit):
        w = cp.Variable(M)
        loss = dc.squared_loss((x_unit * X) @ w, y_unit * Y)
        penalty = x_unit**2 * dc.mcp(w, 0.05 * y_unit / x_unit, 30)
        result = dc.Model(loss, penalty).solve(start=np.zeros(M), solver=solver)
        return result[w] * x_unit / y_unit

    units = {"X": (scale, 1), "y": (1, scale), "both": (scale, scale)}[rescaled]
    assert fit(*units) == pytest.approx(fit(1, 1), abs=1e-5)


def pairs(w):
    return cp.norm(cp.reshape(w, (-1, 2), order="C"), axis=1)


@pytest.mark.parametrize("loss", [dc.squared_loss, dc.logistic_loss, dc.poisson_loss])
@pytest.mark.parametrize("form", ["fused", "groups", "ball", "budget"])
def test_quadratic_models_of_a_large_loss_reach_the_optimum_of_cvxpy(loss, form):
    rng = np.random.default_rng(1)
    A = rng.normal(size=(90, 60))
    signal = A[:, 10:16].sum(axis=1) / 3
    b = 1.0 * (signal + rng.logistic(size=90) > 0)
    w, shift = cp.Variable(60), cp.Variable()
    fit = loss(A @ w + shift, b)
    penalty, constraints = {
        "fused": (cp.norm1(w) / 2 + cp.norm1(cp.diff(w)), [w <= 0.2]),
        "groups": (cp.sum(pairs(w)), [cp.sum(w) == 1]),
        "ball": (cp.norm1(w), [cp.norm(w) <= 0.1]),
        "budget": (cp.sum(pairs(w)), [w >= 0]),
    }[form]
    if form == "budget":
        model = dc.ConstrainedModel(fit, penalty, 0.3, constraints)
        problem = cp.Problem(cp.Minimize(fit), [penalty <= 0.3, *constraints])
    else:
        model = dc.Model(fit, penalty, constraints, gamma=0.06)
        problem = cp.Problem(cp.Minimize(fit + 0.06 * penalty), constraints)
    result = model.solve()
    assert result.objective == pytest.approx(problem.solve(cp.CLARABEL), abs=1e-7)
    assert 0 < np.count_nonzero(result[w]) < 40
    assert np.array_equal(result[w] != 0, np.abs(w.value) > 1e-5)


@pytest.mark.parametrize("fused", [False, True])
def test_resting_groups_and_differences_are_left_out_and_yet_priced(monkeypatch, fused):
    monkeypatch.setattr(Conic, "solve", lambda *_: pytest.fail("it saw the whole loss"))
    rng = np.random.default_rng(2)
    A, w = rng.normal(size=(30, 700)), cp.Variable(700)
    loss = dc.squared_loss(A @ w, A[:, 300:304].sum(axis=1) + rng.normal(size=30) / 3)
    penalty = cp.norm1(w) + cp.norm1(cp.diff(w)) if fused else 2 * cp.sum(pairs(w))
    constraints = [cp.sum(w) == 2, cp.norm(w[300:302]) <= 0.5]
    result = dc.Model(loss, penalty, constraints, gamma=0.2).solve()
    problem = cp.Problem(cp.Minimize(loss + 0.2 * penalty), constraints)
    assert result.objective == pytest.approx(problem.solve(cp.CLARABEL), abs=1e-7)
    assert np.count_nonzero(result[w]) < 100


@pytest.mark.parametrize("gap", [3e-7, 1e-6])
def test_a_minimiser_just_off_a_kink_is_not_polished_onto_it(gap):
    w = cp.Variable(2)
    loss = cp.abs(cp.sum(w) - 1) + cp.sum_squares(w - 1 - gap / 2)
    result = dc.Model(loss).solve()
    assert result.status == "converged"
    assert result[w].sum() - 1 == pytest.approx(gap, rel=1e-6)
