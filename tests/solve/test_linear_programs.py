"""The simplex method on the dual solves what cvxpy does, with no help from Clarabel."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import dcmodel as dc
from dcmodel.solve import simplex
from dcmodel.solve.basis import Basis
from dcmodel.solve.conic import Conic

N, M = 40, 90  # more columns than are held at once
rng = np.random.default_rng(0)
X = rng.normal(size=(N, M))
Y = X[:, :4] @ [1.0, -0.8, 0.5, 0.3] + 0.3 * rng.standard_t(3, N)
WEIGHTS = rng.uniform(0, 2, N) * (rng.random(N) < 0.9)

LOSSES = {
    "quantile": lambda u: dc.quantile_loss(u, Y, 0.3, sample_weight=WEIGHTS),
    "hinge": lambda u: dc.hinge_loss(u, Y > 0),
    "two slopes": lambda u: cp.sum(cp.maximum(0.2 * (u - Y), 0.7 * (Y - u))) / N,
    "three slopes": lambda u: cp.sum(cp.maximum(u - Y, Y - u, 2 * (u - Y) - 0.3)) / N,
    "insensitive": lambda u: cp.sum(cp.pos(cp.abs(u - Y) - 0.2)) / N,
    "largest": lambda u: cp.norm_inf(u - Y) / 3,
    "worst five": lambda u: cp.sum_largest(cp.abs(u - Y), 5.5) / 12,
    "worse half": lambda u: cp.maximum(*(cp.norm1((u - Y)[k::2]) for k in (0, 1))) / N,
    "least": lambda u: cp.sum(cp.pos(1 - cp.minimum(u - Y, 3 + Y - u))) / N,
}
SETS = {
    "free": lambda w: [],
    "signs": lambda w: [w[::2] >= 0, w[1::2] <= 0, w <= 0.4],
    "away from zero": lambda w: [w[70:73] >= 0.1, w[80] <= -0.2, w[5] == 0],
    "rows": lambda w: [cp.sum(w) == 1, X[:3] @ w <= -0.5],
    "ball": lambda w: [cp.norm1(w) <= 0.7],
    "top three": lambda w: [cp.sum_largest(cp.abs(w), 3) <= 0.5, cp.max(w) <= 0.2],
}


@pytest.fixture
def _simplex_alone(monkeypatch):
    monkeypatch.setattr(
        simplex, "_FEW_KINKS", -np.inf
    )  # so that small cases get chords
    monkeypatch.setattr(Conic, "solve", lambda *_: pytest.fail("Clarabel took a step"))


@pytest.mark.usefixtures("_simplex_alone")
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")  # Clarabel's, by cvxpy
@pytest.mark.parametrize("feasible_set", SETS)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("ridge", [0, 2])
def test_a_convex_model_reaches_the_optimum(loss, feasible_set, ridge):
    case = list(LOSSES).index(loss) + list(SETS).index(feasible_set)
    w, b = cp.Variable(M), cp.Variable()
    fit = LOSSES[loss]((sp.csc_array(X) if case % 2 else X) @ w + b)
    penalty = cp.norm1(w) + (cp.norm1(cp.diff(w)) / 4 if case % 3 == 0 else 0)
    penalty += ridge * cp.sum_squares(w)
    constraints = SETS[feasible_set](w)
    result = dc.Model(fit, penalty, constraints, gamma=0.06).solve()
    problem = cp.Problem(cp.Minimize(fit + 0.06 * penalty), constraints)
    assert all(np.max(row.violation()) < 1e-12 for row in constraints)
    assert result.objective == pytest.approx(problem.objective.value, abs=1e-12)
    assert result.objective < problem.solve(cp.CLARABEL) + 1e-7


@pytest.mark.usefixtures("_simplex_alone")
def test_a_path_keeps_its_basis_while_columns_come_and_go():
    rng = np.random.default_rng(1)
    A, w, gamma = rng.normal(size=(N, 400)), cp.Variable(400), cp.Parameter(nonneg=True)
    loss, values = dc.quantile_loss(A @ w, Y), [0.2, 0.02, 0.15, 0.05, 0.3, 0.01]
    path = dc.Model(loss, cp.norm1(w), [w >= -0.1], gamma).path(gamma, values)
    problem = cp.Problem(cp.Minimize(loss + gamma * cp.norm1(w)), [w >= -0.1])
    for gamma.value, result in zip(values, path, strict=True):
        assert result.objective == pytest.approx(problem.solve(cp.CLARABEL), abs=1e-7)


@pytest.mark.usefixtures("_simplex_alone")
@pytest.mark.parametrize(
    ("unit", "shift", "outlier"),
    [(1e-6, 0, 1e3), (1e6, 0, 1e3), (1, 1e9, 1e3), (1, 0, 1e12)],
)
def test_median_regression_ignores_units_shifts_and_outliers(unit, shift, outlier):
    rng = np.random.default_rng(2)
    A = rng.normal(size=(300, 70))
    y = A[:, :3].sum(axis=1) + rng.laplace(size=300)

    def fit(unit, shift, outlier):
        w, b = cp.Variable(70), cp.Variable()
        spoilt = unit * (y + shift + outlier * (np.arange(300) < 10))
        model = dc.Model(dc.quantile_loss(A @ w + b, spoilt), cp.norm1(w), gamma=0.07)
        return model.solve()[w] / unit

    assert fit(unit, shift, outlier) == pytest.approx(fit(1, 0, 1e3), abs=1e-5)


@pytest.mark.usefixtures("_simplex_alone")
def test_many_rows_give_the_sample_quantile():
    y = np.random.default_rng(3).normal(size=20_001)
    b = cp.Variable()
    assert dc.Model(dc.quantile_loss(b, y)).solve()[b] == pytest.approx(np.median(y))


def test_a_dense_support_vector_machine_is_left_to_clarabel(monkeypatch):
    run, runs = Basis.run, []
    monkeypatch.setattr(Basis, "run", lambda *args: runs.append(1) or run(*args))
    w = cp.Variable(M)
    loss = dc.hinge_loss(X @ w, Y > 0) + 0.01 * cp.sum_squares(w)
    optimum = cp.Problem(cp.Minimize(loss)).solve(cp.CLARABEL)
    assert dc.Model(loss).solve().objective == pytest.approx(optimum, abs=1e-7)
    assert len(runs) < 6
