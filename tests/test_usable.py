"""What comes back is feasible, carries its multipliers, and heeds the caller."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import joblib
import numpy as np
import pytest
from cvxpy.reductions.solvers import defines
from cvxpy.reductions.solvers.conic_solvers.scs_conif import SCS
from threadpoolctl import threadpool_info, threadpool_limits

import dcmodel as dc
from dcmodel.solve import interior, literal, workspace

quietly = pytest.mark.filterwarnings("ignore::dcmodel.errors.ConvergenceWarning")
rng = np.random.default_rng(0)
X = rng.standard_normal((30, 6))
y = X @ [2, -1, 0.5, 0, 0, 0] + 0.3 * rng.standard_normal(30)


def regression(loss=dc.quantile_loss):
    w = cp.Variable(6)
    return dc.Model(loss(X @ w, y), dc.mcp(w, 0.05), [cp.sum(w) == 1]), w


class Clock:
    """Time that passes only when it is looked at."""

    def __init__(self, monkeypatch):
        self.now = 0.0
        monkeypatch.setattr(workspace.time, "monotonic", self)

    def __call__(self):
        self.now += 1e-3
        return self.now


@pytest.mark.parametrize("looks", [0, 2, 5, 12])
@pytest.mark.parametrize("attribute", ["PSD", "symmetric"])
@pytest.mark.parametrize("solver", [None, "conic"])
@quietly
def test_a_point_is_in_the_domain_whenever_time_ends(
    monkeypatch, looks, attribute, solver
):
    S, T = np.cov(X[:, :4].T), cp.Variable((4, 4), **{attribute: True})
    model = dc.Model(cp.trace(S @ T) - cp.log_det(T), dc.scad(cp.upper_tri(T), 0.1))
    Clock(monkeypatch)
    result = model.solve(time_limit=1e-3 * looks, solver=solver)
    for step in result.history:
        assert np.linalg.eigvalsh(step[T]).min() > 0
        assert np.isfinite(step.objective)


def test_time_that_ends_before_any_feasible_point_claims_nothing(monkeypatch):
    w, clock = cp.Variable(2), Clock(monkeypatch)
    model = dc.Model(cp.sum(w), 0, [cp.sum_squares(w) == 1, w[0] * w[1] == 5])
    monkeypatch.setattr("dcmodel.driver.solve._GRACE", 0.02)
    with pytest.raises(dc.InfeasibleError, match="within time_limit"):
        model.solve(time_limit=0.01)
    assert clock.now < 0.05
    assert w.value is None


@pytest.mark.parametrize(
    ("solver", "option"),
    [("SCS", "time_limit_secs"), ("OSQP", "time_limit"), ("HIGHS", "time_limit")],
)
def test_a_named_solver_is_told_the_time_left(monkeypatch, solver, option):
    tables = defines.SOLVER_MAP_QP, defines.SOLVER_MAP_CONIC
    kinds = [type(table[solver]) for table in tables if solver in table]
    seen = []
    for kind in kinds:

        def spy(self, data, warm, verbose, options, cache, honest=kind.solve_via_data):
            seen.append(options[option])
            return honest(self, data, warm, verbose, options, cache)

        monkeypatch.setattr(kind, "solve_via_data", spy)
    regression()[0].solve(np.eye(6)[0], solver=solver, time_limit=500)
    assert seen
    assert all(400 < seconds < 500 for seconds in seen)


@pytest.mark.parametrize("ending", ["time_limit", "interrupted"])
def test_a_solver_that_will_not_stop_is_left_behind(ending):
    release = threading.Event()

    class Stuck(SCS):
        def name(self):
            return "STUCK"

        def solve_via_data(self, *arguments):
            if ending == "interrupted":
                os.kill(os.getpid(), signal.SIGINT)
            release.wait(60)

    model, w = regression()
    with pytest.warns(dc.ConvergenceWarning):
        result = model.solve(
            solver=Stuck(), time_limit=0.2 if ending == "time_limit" else None
        )
    release.set()
    assert result.status == ending
    assert result[w].sum() == pytest.approx(1)


def test_an_interrupt_that_scs_swallows_still_ends_the_solve(monkeypatch):
    def interrupted(self, *arguments, honest=SCS.solve_via_data):
        answer = honest(self, *arguments)
        answer["info"]["status_val"] = literal._SCS_INTERRUPTED
        return answer

    monkeypatch.setattr(SCS, "solve_via_data", interrupted)
    with pytest.warns(dc.ConvergenceWarning):
        assert regression()[0].solve(solver="SCS").status == "interrupted"


@quietly
def test_a_panic_in_clarabel_does_not_escape(monkeypatch):
    class Panic(BaseException):
        pass

    def panic(*_):
        raise Panic

    monkeypatch.setattr(interior.clarabel, "DefaultSolver", panic)
    w = cp.Variable(6)
    result = dc.Model(cp.norm(X @ w - y), dc.mcp(w, 0.05)).solve(solver="conic")
    assert np.isfinite(result.objective)


def test_solver_options_reach_the_solver_and_bad_ones_are_named():
    model, _ = regression(dc.squared_loss)
    options, least = {"eps": 1e-8}, model.solve().objective
    for solver in ("SCS", "scs", SCS()):
        result = model.solve(solver=solver, solver_options=options)
        assert (result.backend, result.objective) == ("cvxpy", pytest.approx(least))
    assert options == {"eps": 1e-8}
    for solver in (None, "SCS", "CLARABEL"):
        with pytest.raises(dc.ModelError, match="solver_options"):
            model.solve(solver=solver, solver_options={"no_such_option": 1})
    with pytest.raises(dc.ModelError, match="not installed"):
        model.solve(solver=3)


def test_a_fall_back_is_recorded_and_shown(capsys):
    model, _ = regression(dc.squared_loss)
    assert model.solve().fallbacks == ()
    result = model.solve(solver="OSQP", solver_options={"max_iter": 1}, verbose=True)
    assert result.status == "converged"
    assert result.fallbacks[0] in capsys.readouterr().out


def duals(constraints):
    parts = ([np.ravel(v.value) for v in c.dual_variables] for c in constraints)
    return [np.concatenate(part) for part in parts]


W = cp.Variable(6)
SETS = {
    "rows": lambda: [cp.sum(W) == 1, W[0] + W[1] <= 0.5, 2 - W[2] >= W[3]],
    "reversed": lambda: [
        cp.sum(W) - 4 == 0,
        cp.Constant(1) == W[0] - W[1],
        cp.Zero(W[4] - W[5] - 1),
    ],
    "bounds": lambda: [W >= 0.1, 3 * W <= 3, W[3] == 0.5, cp.NonNeg(0.2 - W[2])],
    "balls": lambda: [cp.sum_squares(W) <= 1, cp.norm(W[1:] - 1) <= 2.2],
    "boxes": lambda: [cp.abs(W) <= 0.7, cp.max(W[2:]) <= 0.2, cp.norm1(W) <= 1.5],
    "matrices": lambda: [cp.reshape(W, (2, 3), "C") <= np.arange(6).reshape(2, 3) / 9],
    "cones": lambda: [cp.SOC(cp.Constant(1), W), cp.sum(W) == 1],
    "semidefinite": lambda: [cp.diag(W[:2]) + np.ones((2, 2)) >> np.eye(2), W[0] <= 1],
}


@pytest.mark.parametrize("loss", [dc.squared_loss, dc.quantile_loss])
@pytest.mark.parametrize("kind", SETS)
def test_dual_values_are_cvxpys_on_a_convex_model(kind, loss):
    constraints, objective = SETS[kind](), loss(X @ W, y) + cp.sum_squares(W) / 10
    tight = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-11)
    cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL, **tight)
    expected = duals(constraints)
    cp.Problem(cp.Minimize(cp.sum_squares(W - 9)), constraints).solve(cp.CLARABEL)
    dc.Model(objective, 0, constraints).solve()
    assert any(np.abs(value).max() > 1e-3 for value in expected)
    for found, value in zip(duals(constraints), expected, strict=True):
        assert found == pytest.approx(value, abs=2e-4)


@pytest.mark.parametrize(
    "constrain",
    [
        lambda w, c: cp.sum(w) == c,
        lambda w, c: w[0] <= c,
        lambda w, c: cp.sum_squares(w) == c,
        lambda w, c: cp.sum_squares(w) >= 8 + c,
        lambda w, c: w[0] * w[2] == c + 1,
        lambda w, c: dc.mcp(w, 1) <= c,
    ],
)
def test_a_dual_value_is_the_rate_at_which_the_objective_falls(constrain):
    w, c = cp.Variable(6), cp.Parameter(value=1.0)
    constraint = constrain(w, c)
    model = dc.Model(dc.squared_loss(X @ w, y), dc.scad(w, 0.1), [constraint])
    result, dual, excess = model.solve(), constraint.dual_value, constraint.expr.value
    c.value = 1 + 1e-6
    loosening = excess - constraint.expr.value
    rate = (result.objective - model.solve(start=result).objective) / loosening
    assert abs(dual) > 1e-2
    assert dual == pytest.approx(rate, rel=1e-3)


@quietly
def test_dual_values_follow_a_path_and_vanish_without_a_certificate():
    w, lam = cp.Variable(6), cp.Parameter(nonneg=True)
    signs = w >= 0
    model = dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, lam), [signs])
    point = model.path(lam, np.geomspace(1, 0.1, 30))[w][-1]
    slope = X.T @ (X @ point - y) / 30
    assert signs.dual_value == pytest.approx(np.maximum(slope - 0.1, 0), abs=1e-9)
    model.solve(start=np.ones(6), max_iter=0)
    assert signs.dual_value is None


def test_solves_in_several_threads_leave_the_blas_threads_as_they_were():
    def counts():
        return [p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"]

    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    def solve(entered, awaited):
        def meet(_):
            entered.set()
            awaited.wait(30)

        return regression(dc.squared_loss)[0].solve(callback=meet)

    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        before = counts()
        first = pool.submit(solve, first_is_in, second_is_in)
        first_is_in.wait(30)
        second = pool.submit(solve, second_is_in, first_is_out)
        first.result()
        first_is_out.set()
        assert second.result().objective == first.result().objective
        assert counts() == before


@pytest.mark.parametrize("backend", ["threading", "sequential", "multiprocessing"])
def test_restarts_work_under_each_of_joblibs_back_ends(backend):
    model, w = regression(dc.squared_loss)
    expected = model.solve(np.eye(6)[5], restarts=2)
    with joblib.parallel_config(backend=backend):
        found = model.solve(np.eye(6)[5], restarts=2, n_jobs=2)
    assert np.array_equal(found[w], expected[w])
