"""Kinds of problem on which moves ranked by a quadratic model go astray."""

from itertools import combinations, product

import cvxpy as cp
import numpy as np
import pytest
import scipy.linalg as la

import dcmodel as dc


def test_signs_are_chosen_as_enumeration_chooses_them():
    rng, w = np.random.default_rng(3), cp.Variable(8, bounds=[-1, 1])
    A, y = rng.standard_normal((9, 8)), 3 * rng.standard_normal(9)
    corners = np.array(list(product([-1, 1], repeat=8)))
    model = dc.ConstrainedModel(cp.sum_squares(A @ w - y), -cp.norm1(w), -8)
    best = ((corners @ A.T - y) ** 2).sum(axis=1).min()
    assert model.solve().objective == pytest.approx(best)


def test_a_second_sparse_component_is_the_best_one():
    F, v = np.random.default_rng(0).standard_normal((12, 9)), cp.Variable(9)
    first, best = dc.sparse_eigen(factor=F, k=3).vector, 0.0
    for support in map(list, combinations(range(9), 3)):
        basis = la.null_space(first[None, support])
        best = max(best, np.linalg.norm(F[:, support] @ basis, 2) ** 2)
    W = [cp.norm(v) <= 1, first @ v == 0, dc.k_sparsity(v, 3) <= 0]
    result = dc.Model(0, -cp.sum_squares(F @ v), W).solve()
    assert -result.objective == pytest.approx(best)


@pytest.mark.parametrize("seed", [5, 6, 8])
def test_large_counts_do_not_hide_the_true_columns(seed):
    rng, w, b = np.random.default_rng(seed), cp.Variable(200), cp.Variable()
    X = rng.standard_normal((40, 200))
    counts = rng.poisson(np.exp(3 + X[:, :3] @ [2, -2, 2]))
    loss = dc.poisson_loss(X @ w + b, counts)
    result = dc.ConstrainedModel(loss, dc.k_sparsity(w, 3), 0).solve()
    assert np.flatnonzero(result[w]).tolist() == [0, 1, 2]


@pytest.mark.reference
def test_portfolios_with_a_tail_risk_or_a_minimum_holding(data):
    def table(name):
        return np.loadtxt(data / f"{name}.csv", delimiter=",", skiprows=1)

    w, returns, port = cp.Variable(12, nonneg=True), table("indtrack1"), table("port1")
    risk = cp.cvar(-100 * returns[:145, 1:13] @ w, 0.95)
    model = dc.Model(risk, 0, [cp.sum(w) == 1, dc.k_sparsity(w, 4) <= 0])
    assert model.solve().objective == pytest.approx(5.4212, abs=1e-4)
    covariance = 1e4 * (port[:, 2:] * np.outer(port[:, 1], port[:, 1]))[:12, :12]
    between = cp.sum(cp.minimum(w, cp.pos(0.3 - w)))
    model = dc.Model(cp.quad_form(w, covariance), 0, [cp.sum(w) == 1, between <= 0])
    assert model.solve().objective == pytest.approx(12.5923, abs=1e-4)
