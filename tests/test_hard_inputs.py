"""Data as users hold it, failing solvers, stated limits, and how a solve can end."""

import gc
import itertools
import tracemalloc
import weakref

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import dcmodel as dc
import oracles
from dcmodel.check.witness import PrimalDual
from dcmodel.solve import cone, interior

rng = np.random.default_rng(5)
X = rng.integers(-4, 5, (40, 8)).astype(float)
y = X @ [2, 0, 0, -1, 0, 0, 0.5, 0] + rng.integers(-2, 3, 40) / 2

LOSSES = {
    "newton": dc.squared_loss,
    "simplex": dc.quantile_loss,
    "interior point": lambda pred, y: cp.norm2(pred - y) / 6,
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def fit(loss, X=X, y=y, constraints=lambda w: [], constant=0.0, **options):
    w = cp.Variable(X.shape[1])
    model = dc.Model(
        loss(cp.matmul(X, w), y) + constant, dc.mcp(w, 0.2), constraints(w)
    )
    return model.solve(**options)[w]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "frame": pd.DataFrame,
    "integer": lambda a: a.astype(int),
    "float32": lambda a: a.astype(np.float32),
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
} | {
    f"{layout}_{kind}": getattr(sp, f"{layout}_{kind}")
    for layout in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
    for kind in ("array", "matrix")
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_X_gives_the_same_answer(form):
    assert fit(dc.squared_loss, form(X)) == pytest.approx(
        fit(dc.squared_loss), abs=1e-9
    )


@each_loss
@pytest.mark.parametrize(
    "change",
    [
        {"constant": 1e12},
        {"constraints": lambda w: [w <= 1e15, w >= -1e15]},
        {"constraints": lambda w: [w <= np.inf, w >= -np.inf]},
        {"constraints": lambda w: [cp.sum(w) <= 1e15, X[:2] @ w <= [np.inf, 1e9]]},
        {"constraints": lambda w: [cp.norm2(w) <= 1e9]},
        {"constraints": lambda w: [0 * cp.sum(w) <= 1]},
    ],
)
def test_what_cannot_matter_changes_nothing(loss, change):
    assert fit(loss, **change) == pytest.approx(fit(loss), abs=1e-7)


@each_loss
def test_redundant_equalities_change_nothing(loss):
    def thrice(w):
        return [cp.sum(w) == 1, 3 * cp.sum(w) == 3, cp.sum(w[:4]) == 1 - cp.sum(w[4:])]

    once = fit(loss, constraints=lambda w: [cp.sum(w) == 1])
    assert fit(loss, constraints=thrice) == pytest.approx(once, abs=1e-7)


@each_loss
@pytest.mark.parametrize(
    "only",
    [
        lambda w, p: [w == p],
        lambda w, p: [X @ w == X @ p],
        lambda w, p: [w >= p, cp.sum(w) <= p.sum()],
    ],
)
def test_a_single_point_is_stationary(loss, only):
    point = np.array([1, 0, 0, 0.25, -2, 0, 0, 3])
    found = fit(loss, constraints=lambda w: only(w, point))
    assert found == pytest.approx(point, abs=1e-12)
    assert np.array_equal(found == 0, point == 0)


@each_loss
def test_duplicate_and_zero_columns_leave_the_fit_alone(loss):
    wide = np.column_stack([X, X[:, 0], np.zeros(40), -X[:, 3]])
    found = fit(loss, wide)
    assert found[9] == 0
    assert wide @ found == pytest.approx(X @ fit(loss), abs=1e-6)


@each_loss
@pytest.mark.parametrize("offset", [1e3, 1e6])
def test_an_intercept_absorbs_a_large_offset(loss, offset):
    def slopes(shift):
        w, b = cp.Variable(8), cp.Variable()
        return dc.Model(loss(X @ w + b, y + shift), dc.mcp(w, 0.2)).solve()[w]

    assert slopes(offset) == pytest.approx(slopes(0), abs=1e-6)


@each_loss
def test_columns_in_any_units_are_certified_and_a_nudge_is_noticed(loss):
    units, w = np.logspace(-6, 6, 8), cp.Variable(8)
    model = dc.Model(loss((X * units) @ w, y), dc.mcp(w, 0.2))
    point = model.solve()[w]
    for entry in range(8):
        nudged = point + 1e-3 * np.eye(8)[entry] / units
        assert model.certify(nudged).verdict == "improvable"


@pytest.mark.parametrize("gamma", [1e3, 1e6, 1e9])
def test_a_heavy_exact_penalty_does_not_hide_a_slope(gamma):
    w = cp.Variable(8)
    model = dc.Model(dc.squared_loss(X @ w, y), dc.k_sparsity(w, 3), gamma=gamma)
    point = model.solve()[w]
    assert point == pytest.approx(oracles.best_subset(X, y, 3)[1], abs=1e-9)
    assert model.certify(1.001 * point).verdict == "improvable"


def test_a_noiseless_fit_is_certified():
    truth = np.array([2, 0, 0, -1, 0, 0, 3, 0])
    for loss in LOSSES.values():
        assert fit(loss, y=X @ truth) == pytest.approx(truth, abs=1e-9)


def test_a_point_with_rounding_noise_is_certified():
    w = cp.Variable(8)
    model = dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, 0.2), [w >= 0])
    noisy = model.solve()[w] + 1e-12 * np.random.default_rng(0).normal(size=8)
    assert model.certify(noisy).verdict == "stationary"


def test_matrix_cones_and_atoms_without_rules_are_certified_by_subproblems():
    S = np.array([[2, 1.9, 0.05], [1.9, 1, 0.1], [0.05, 0.1, 1]])
    M = cp.Variable((3, 3), PSD=True)
    for extra in (0, 0.1 * cp.normNuc(M)):
        model = dc.Model(
            cp.sum_squares(M - S) / 2 + extra, dc.mcp(cp.upper_tri(M), 0.3)
        )
        result = model.solve()
        assert result.certificate.method == "subproblems"
        assert np.linalg.eigvalsh(result[M]).min() == pytest.approx(0, abs=1e-6)
        assert model.certify(result[M] + 0.01 * np.eye(3)).verdict == "improvable"


def test_a_domain_is_part_of_the_set():
    w = cp.Variable(3)
    loss = -cp.sum(cp.log(w)) + np.array([1, 2, 4]) @ w
    model = dc.Model(loss, dc.capped_l1(w, 0.1))
    assert model.solve()[w] == pytest.approx([1, 0.5, 0.25])
    assert model.certify(np.array([1, -1, 1])).verdict == "infeasible"


@pytest.mark.parametrize("solver", [None, "conic", "HIGHS"])
def test_empty_sets_and_unbounded_objectives_raise_and_change_nothing(solver):
    w = cp.Variable(2, value=np.array([7.0, 8.0]))
    with pytest.raises(dc.InfeasibleError):
        dc.Model(cp.sum_squares(w), dc.mcp(w, 1), [w >= 1, cp.sum(w) <= 1]).solve(
            solver=solver
        )
    with pytest.raises(dc.UnboundedError):
        dc.Model(0, cp.norm1(w) - 2 * cp.norm1(w)).solve(solver=solver)
    with pytest.raises(dc.UnboundedError):
        dc.Model(cp.square(w[0]) - w[1], dc.mcp(w, 0.5)).solve(solver=solver)
    assert w.value.tolist() == [7, 8]


def test_runaway_iterates_are_called_diverging():
    w = cp.Variable()
    with pytest.warns(dc.ConvergenceWarning):
        result = dc.Model(cp.square(w - 1), -2 * cp.square(w)).solve(start=1.0)
    assert result.status == "diverging"


@pytest.mark.parametrize("solver", [None, "conic"])
@pytest.mark.parametrize("far", [30.0, 1e4])
def test_partly_separated_classes_are_never_stationary(solver, far):
    # The two features agree except on samples of one class.
    A = np.array([[1, 1], [1, 1], [-1, -1], [-1, -1], [1, 1], [1, 0], [2, 1.0]])
    labels, w = np.array([1, 1, 0, 1, 0, 1, 1]), cp.Variable(2)
    model = dc.Model(dc.logistic_loss(A @ w, labels), dc.mcp(w, 0.01))
    best = np.log(3 / 2)
    assert model.certify(np.array([far + best, -far])).verdict != "stationary"
    with pytest.warns(dc.ConvergenceWarning, match="separation"):
        assert model.solve(solver=solver).status == "diverging"


def test_separated_classes_in_a_box_end_on_the_bound():
    w = cp.Variable(bounds=[-50, 50])
    model = dc.Model(dc.logistic_loss(np.array([1, -1]) * w, [1, 0]), dc.mcp(w, 0.1))
    assert model.solve()[w] == 50


def lies(kind, honest):
    """Ways for Clarabel to go wrong while it reports success."""
    noise = np.random.default_rng(0)

    def solve(*problem):
        _, answer = honest(*problem)
        if kind == "fails":
            return "failed", PrimalDual(*(np.nan * part for part in answer))
        if kind == "zeros":
            return "solved", PrimalDual(*(0 * part for part in answer))
        noisy = (p + 1e-2 * noise.normal(size=len(p)) for p in answer)
        return "solved", PrimalDual(*noisy)

    return solve


@pytest.mark.parametrize("kind", ["fails", "zeros", "noise"])
@pytest.mark.parametrize("after", [0, 1])
@pytest.mark.parametrize("p", [2, 3])
@pytest.mark.filterwarnings("ignore::dcmodel.errors.ConvergenceWarning")
def test_a_faulty_solver_never_earns_a_false_verdict(monkeypatch, kind, after, p):
    w, start = cp.Variable(8), np.zeros(8)
    model = dc.Model(cp.pnorm(X @ w - y, p) / 6, dc.mcp(cp.diff(w), 0.2))
    calls, honest = itertools.count(), interior.solve_cones
    faulty = lies(kind, honest)
    with monkeypatch.context() as patch:
        for module in (cone, interior):
            patch.setattr(
                module,
                "solve_cones",
                lambda *a: (faulty if next(calls) >= after else honest)(*a),
            )
        result = model.solve(start=start)
    assert result.objective <= model.objective(start)
    assert result.objective == pytest.approx(
        min(step.objective for step in result.history)
    )
    if result.certificate.verdict == "stationary":
        assert model.certify(result).verdict == "stationary"
    else:
        assert result.status != "converged"


def test_ctrl_c_and_the_time_limit_return_the_best_point_so_far():
    w = cp.Variable(8)
    model = dc.Model(dc.quantile_loss(X @ w, y), dc.mcp(w, 0.2))

    def interrupt(iteration):
        if iteration.number == 1:
            raise KeyboardInterrupt

    with pytest.warns(dc.ConvergenceWarning):
        stopped = model.solve(callback=interrupt)
    with pytest.warns(dc.ConvergenceWarning):
        late = model.solve(time_limit=0)
    assert (stopped.status, late.status) == ("interrupted", "time_limit")
    assert stopped.objective < late.objective == model.objective(np.zeros(8))
    assert stopped.certificate.verdict == late.certificate.verdict == "undecided"


def peak_megabytes(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:.*subexpressions")
def test_a_sum_built_in_a_loop_is_solved_like_the_vector_form():
    rows, targets, w = np.tile(X, (25, 1)), np.tile(y, 25), cp.Variable(8)
    loss = sum(
        cp.square(row @ w - t) / 2000 for row, t in zip(rows, targets, strict=True)
    )
    penalty = sum(dc.mcp(w[i % 8], 0.2) / 2 for i in range(16))
    result = dc.Model(loss, penalty).solve()
    assert result[w] == pytest.approx(fit(dc.squared_loss), abs=1e-8)


def test_deep_and_exponential_trees_are_refused():
    w = cp.Variable()
    deep = doubled = cp.abs(w)
    for _ in range(60):
        deep = cp.maximum(0.5 * deep, 1)
    with pytest.raises(dc.ModelError, match="nested"):
        dc.Model(deep)
    for _ in range(25):
        doubled = cp.maximum(doubled, doubled)
    with pytest.raises(dc.ModelError, match="nodes"):
        dc.Model(doubled)


def test_wide_problems_and_huge_ties_need_little_memory():
    wide, w = np.random.default_rng(0).normal(size=(20, 30_000)), cp.Variable(30_000)
    loss = dc.squared_loss(wide @ w, wide[:, 5] - wide[:, 9])

    def job():
        assert dc.Model(loss, dc.mcp(w, 0.3)).solve().status == "converged"
        sparse = dc.Model(loss, dc.k_sparsity(w, 10))
        pieces = sparse.active_pieces(np.zeros(30_000))
        assert pieces.count > 1e40
        assert np.count_nonzero(next(iter(pieces))[w]) == 10
        assert sparse.certify(np.zeros(30_000)).verdict == "improvable"

    assert peak_megabytes(job) < 100


@pytest.mark.parametrize("loss", [dc.squared_loss, dc.quantile_loss])
def test_the_data_are_freed_with_the_model_and_not_by_the_collector(loss):
    X, y = oracles.correlated_regression(0, 40, 300, 3)
    w, lam = cp.Variable(300), cp.Parameter()
    matrix = cp.Constant(X)
    data = weakref.ref(matrix.value)
    gc.disable()
    try:
        path = dc.Model(loss(matrix @ w, y), dc.mcp(w, lam)).path(lam, [2, 1, 0.5, 0.3])
        del matrix
        assert len(path) == 4
        assert data() is None
    finally:
        gc.enable()


def test_a_solver_that_raises_leaves_the_start_uncertified(monkeypatch):
    def refuse(*_):
        raise RuntimeError

    w, start = cp.Variable(8), np.zeros(8)
    model = dc.Model(cp.pnorm(X @ w - y, 3) + cp.sigma_max(cp.diag(w)), dc.mcp(w, 0.2))
    monkeypatch.setattr(interior.clarabel, "DefaultSolver", refuse)
    with pytest.warns(dc.ConvergenceWarning):
        result = model.solve(start=start)
    assert result.objective <= model.objective(start)
    assert result.certificate.verdict != "stationary"


@pytest.mark.parametrize(
    "slope",
    [np.vectorize(lambda t: 1 / (1 + t)), lambda ts: [1 / (1 + float(t)) for t in ts]],
)
def test_a_penalty_may_be_written_one_entry_at_a_time(slope):
    A, w = np.random.default_rng(0).normal(size=(50, 200)), cp.Variable(200)
    loss, gamma = dc.squared_loss(A @ w, A[:, 0] - A[:, 1]), cp.Parameter(nonneg=True)
    own, built_in = (
        dc.Model(loss, penalty, gamma=gamma).path(gamma, np.linspace(2, 0.2, 9))[w]
        for penalty in (dc.folded_concave(w, np.log1p, slope), dc.log_penalty(w, 1, 1))
    )
    assert own == pytest.approx(built_in, abs=1e-7)
    assert own.any()


@pytest.mark.parametrize("budgeted", [False, True])
def test_a_penalty_that_is_not_in_force_needs_no_derivatives(budgeted):
    X, y = oracles.correlated_regression(0, 30, 5, 2, rho=0.3)
    w, fit = cp.Variable(5), np.linalg.lstsq(X, y)[0]
    loss, penalty = dc.squared_loss(X @ w, y), cp.norm(w, 3) - cp.norm_inf(w)
    if budgeted:
        model = dc.ConstrainedModel(loss, penalty, 50)
    else:
        model = dc.Model(loss, penalty, gamma=0)
    assert model.certify(fit).verdict == "stationary"
    assert model.certify(fit + 1e-3).verdict == "improvable"
