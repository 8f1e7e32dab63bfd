"""Input as users hold it, in any units; and what is refused."""

import tracemalloc
from itertools import count

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.linalg as la
import scipy.sparse as sp
from numpy.testing import assert_allclose

import dcmodel as dc
from dcmodel.eigen.forms import Form
from dcmodel.solve.conic import Conic

F = np.array([[2, -1, 0, 1], [1, 3, 1, 0], [0, 1, -2, 1]])
Q, DIAGONAL = F.T @ F, [1, 2, 3, 1]
levels = pytest.mark.parametrize("level", [{"lam": 2}, {"tau": 1.1}, {"k": 2}], ids=str)


@levels
def test_every_way_to_give_the_matrices(level):
    expected = dc.sparse_eigen(1.0 * Q, np.diag(DIAGONAL), **level).vector
    for given in (
        {"Q": Q.tolist(), "C": DIAGONAL},
        {"Q": pd.DataFrame(Q), "C": pd.Series(DIAGONAL)},
        {"Q": sp.csr_matrix(Q), "C": sp.diags_array(np.float32(DIAGONAL))},
        {"Q": Q + 1e-14 * np.tri(4), "C": np.diag(DIAGONAL) + 1e-17 * np.tri(4)},
        {"factor": F, "C": DIAGONAL},
        {"factor": sp.coo_array(np.vstack([F] * 4) / 2), "C": DIAGONAL},
    ):
        assert_allclose(dc.sparse_eigen(**given, **level).vector, expected, atol=1e-8)


def test_a_singular_covariance_in_single_precision():
    X = np.random.default_rng(0).standard_normal((5, 30)).astype(np.float32)
    single = X.T @ X
    assert la.eigvalsh(single.astype(float))[0] < -1e-8
    result = dc.sparse_eigen(single, k=4)
    assert_allclose(result.vector, dc.sparse_eigen(factor=X, k=4).vector, atol=1e-5)
    assert result.value == pytest.approx(result.vector @ single @ result.vector, 1e-14)


@pytest.mark.parametrize("kind", ["diagonal", "full"])
@pytest.mark.parametrize("name", ["lam", "tau", "k"])
def test_units_do_not_matter(pencil, kind, name):
    Q, C = pencil(0, 6, kind)

    def solve(q, c):
        level = {"lam": 4 * q / c**0.5, "tau": 1.3 / c**0.5, "k": 3}[name]
        return dc.sparse_eigen(q * Q, c * C, **{name: level}).vector * c**0.5

    expected = solve(1, 1)
    assert 1 < np.count_nonzero(expected) < 6
    for q, c in [(1e-6, 1e-6), (1e-6, 1e6), (1e6, 1e-6), (1e6, 1e6)]:
        assert_allclose(solve(q, c), expected, atol=1e-8)


def test_the_best_support_ignores_each_variables_units(pencil):
    (Q, C), unit = pencil(1, 7), np.logspace(-6, 6, 7)
    scaled = dc.sparse_eigen(Q * np.outer(unit, unit), C * np.outer(unit, unit), k=3)
    assert scaled.value == pytest.approx(dc.sparse_eigen(Q, C, k=3).value, rel=1e-10)


@levels
def test_a_zero_q_gives_zero(level):
    for given in ({"Q": np.zeros((3, 3))}, {"factor": np.zeros((2, 3))}):
        assert not dc.sparse_eigen(**given, **level).vector.any()


@pytest.mark.parametrize(
    ("level", "v"),
    [({"lam": 1}, 0.5), ({"lam": 2}, 0), ({"tau": 0.1}, 0.1), ({"k": 1}, 0.5)],
)
def test_one_variable(level, v):
    assert dc.sparse_eigen([[3]], [[4]], **level).vector == pytest.approx([v])


@pytest.mark.parametrize("level", [{"lam": 0}, {"tau": 1e300}, {"k": 6}, {"k": 99}])
def test_without_sparsity_it_is_the_leading_eigenvector(pencil, level):
    Q, C = pencil(2, 6, rank=2)
    v = la.eigh(Q, C)[1][:, -1]
    v *= np.sign(v[np.abs(v).argmax()])
    assert_allclose(dc.sparse_eigen(Q, C, **level).vector, v, atol=1e-10)


@pytest.mark.parametrize("level", [{"lam": 1e12}, {"tau": 0}, {"k": 0}])
def test_the_tightest_levels_give_zero(level):
    assert not dc.sparse_eigen(Q, **level).vector.any()


def test_a_tiny_tau():
    assert_allclose(dc.sparse_eigen(Q, tau=1e-12).vector, [0, 1e-12, 0, 0])


def test_fewer_than_k_nonzeros_may_be_best():
    blocks = la.block_diag([[2, -1], [-1, 2]], np.eye(30))
    result = dc.sparse_eigen(blocks, k=5)
    assert_allclose(result.vector, np.r_[1, -1, np.zeros(30)] / np.sqrt(2))
    assert result.certificate.covered_pieces == result.certificate.active_pieces > 1


@levels
def test_the_sign_does_not_depend_on_the_start(level):
    v = dc.sparse_eigen(Q, **level).vector
    assert v.max() == np.abs(v).max()
    assert_allclose(dc.sparse_eigen(Q, **level, start=-7 * v).vector, v, atol=1e-9)


def test_restarts_leave_a_poor_start_and_repeat(monkeypatch):
    monkeypatch.delattr(Conic, "solve")  # they too use the closed form
    options = {"Q": np.diag([1.0, 2, 3]), "k": 1, "start": [1, 0, 0]}
    assert dc.sparse_eigen(**options).value == pytest.approx(1)
    first, second = (dc.sparse_eigen(**options, restarts=10) for _ in range(2))
    assert first.value == pytest.approx(3)
    assert np.array_equal(first.vector, second.vector)


@levels
def test_ctrl_c_in_the_search_returns_the_best_point_so_far(level, monkeypatch):
    real, calls = Form.fixed_point, count()

    def fixed_point(form, anchor):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return real(form, anchor)

    monkeypatch.setattr(Form, "fixed_point", fixed_point)
    with pytest.warns(dc.ConvergenceWarning):
        result = dc.sparse_eigen(Q, **level)
    assert (result.status, next(calls)) == ("interrupted", 3)
    assert result.objective > 0
    calls = count()
    with pytest.warns(dc.ConvergenceWarning):
        path = dc.sparse_eigen_path(Q, k=[2, 3, 4])
    assert [result.status for result in path] == ["interrupted"]


@pytest.mark.parametrize("globally", [False, True])
def test_the_time_limit_reaches_the_search(globally, monkeypatch):
    monkeypatch.delattr(Form, "fixed_point")
    with pytest.warns(dc.ConvergenceWarning):
        result = dc.sparse_eigen(
            Q, k=2, restarts=10**6, time_limit=0, globally=globally
        )
    assert result.status == "time_limit"


def test_a_wide_factor_never_forms_q():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((62, 20_000))
    X[:, :10] += 2 * rng.standard_normal((62, 1))
    tracemalloc.start()
    result = dc.sparse_eigen(factor=X, C=sp.eye_array(20_000), k=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.support.tolist() == list(range(10))
    assert peak < 20 * X.nbytes  # Q is 320 times as large as X


def test_a_large_sparse_factor():
    X = sp.random_array((450, 500), density=0.01, rng=np.random.default_rng(0))
    expected = dc.sparse_eigen(X.T @ X, k=5).value
    assert dc.sparse_eigen(factor=X, k=5).value == pytest.approx(expected)
    assert dc.eigen.lam_max(factor=X) == pytest.approx(dc.eigen.lam_max(X.T @ X))
    assert dc.sparse_eigen(factor=X, lam=0).value == pytest.approx(
        la.norm(X.toarray(), 2) ** 2
    )


def test_the_summary_advises_at_zero():
    assert "use tau or k" in repr(dc.sparse_eigen(Q, lam=100))
    assert "2 of 4" in repr(dc.sparse_eigen(Q, k=2))


def test_an_uncertified_vector_comes_with_a_warning(pencil):
    with pytest.warns(
        dc.ConvergenceWarning, match="not certified at lam = 1"
    ) as caught:
        dc.sparse_eigen(*pencil(0, 6), lam=1, tol=1e-30)
    assert caught.pop(dc.ConvergenceWarning).filename == __file__


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"k": None}, "exactly one of lam"),
        ({"lam": 1}, "exactly one of lam"),
        ({"factor": F}, "exactly one of Q and factor"),
        ({"Q": F}, "use factor=F"),
        ({"Q": np.triu(Q)}, "Q is not symmetric"),
        ({"Q": [[1, 2], [2, 1]]}, "eigenvalue -1. Add a ridge"),
        ({"Q": [[0, 1], [1, 0]]}, "Add a ridge"),
        ({"Q": -1e-9 * np.eye(2)}, "Add a ridge"),
        ({"Q": [[1, np.nan], [np.nan, 1]]}, "NaN"),
        ({"Q": None, "factor": []}, "a column for each entry"),
        ({"C": Q}, "C is not positive definite.*ridge"),
        ({"C": [1, 0, 1, 1]}, "C is not positive definite"),
        ({"C": np.tri(4)}, "C is not symmetric"),
        ({"C": np.eye(3)}, r"shape \(4, 4\)"),
        ({"k": 1.5}, "whole number"),
        ({"k": [1, 2]}, "sparse_eigen_path"),
        ({"k": None, "tau": -1}, "tau must be >= 0"),
        ({"start": [1, 2]}, r"start must have shape \(4,\)"),
        ({"constraints": [cp.Variable(4) >= 0]}, "function of v"),
        ({"constraints": lambda v: [v >= cp.Variable(4)]}, "no variable but"),
        ({"constraints": lambda v: [cp.norm(v) >= 1]}, "not convex"),
    ],
)
def test_bad_input_is_refused_with_the_remedy(given, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.sparse_eigen(**{"Q": Q, "k": 2} | given)


@pytest.mark.parametrize("k", [2, []])
def test_a_path_needs_a_sequence(k):
    with pytest.raises(dc.ModelError, match="sequence"):
        dc.sparse_eigen_path(Q, k=k)
