"""Each constant against its definition."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sp

import dcmodel as dc
from dcmodel.terms import formulas
from dcmodel.theory.curvature import Gram, HessianBound
from dcmodel.theory.folds import RULES

FORMULAS = [
    (formulas.Scad(), (0.7, 3.7)),
    (formulas.Mcp(), (0.7, 2.5)),
    (formulas.CappedL1(), (0.8,)),
    (formulas.TransformedL1(), (0.6,)),
    (formulas.LogPenalty(), (0.7, 0.3)),
]
T = np.geomspace(1e-4, 1e3, 20_000)
T = np.r_[-T, 0, T]


def concavity_on_grid(p, parameters, x, sigma):
    t = T[np.abs(T - x) > 5e-5]
    below = p.value(x, *parameters) + sigma * (t - x) - p.value(abs(t), *parameters)
    return (2 * below / (t - x) ** 2).max()


@pytest.mark.parametrize(("p", "parameters"), FORMULAS)
def test_concavities_are_the_suprema_that_define_them(p, parameters):
    rule = RULES[type(p)]
    for x in np.geomspace(0.01, 20, 30):
        found = concavity_on_grid(p, parameters, x, p.slope(x, *parameters))
        assert rule.concavity(x, *parameters) == pytest.approx(found, rel=1e-3)
    for sigma in p.initial_slope(*parameters) * np.linspace(0.05, 1, 20):
        ratio = rule.concavity_at_zero(sigma, *parameters) / concavity_on_grid(
            p, parameters, 0, sigma
        )
        assert 1 - 1e-6 <= ratio <= (3 if p.name == "log_penalty" else 1.001)


@pytest.mark.parametrize(("p", "parameters"), FORMULAS)
def test_lipschitz_constants_are_tight(p, parameters):
    steepest = -p.curvature(abs(T), *parameters).min()
    assert RULES[type(p)].lipschitz(*parameters) == pytest.approx(steepest)


@pytest.mark.parametrize("shape", [(10, 30), (100, 20)])
@pytest.mark.parametrize("store", [np.array, sp.csr_array])
def test_ratios_are_generalised_eigenvalues(shape, store):
    rng = np.random.default_rng(0)
    F, (ridge, concavity) = rng.normal(size=shape), rng.uniform(0.5, 2, (2, shape[0]))
    ridge[:3] = 0
    gram = Gram(store(F), ridge)
    ratio = HessianBound(gram, gram.diagonal, concavity > 0, 1e-6).ratio(concavity)
    exact = la.eigvalsh(np.diag(concavity), F @ F.T + np.diag(ridge))[-1]
    assert exact <= ratio <= 1.001 * exact


@pytest.mark.parametrize("n", [40, 4000])
def test_least_squares_constants_with_weights_an_intercept_and_a_ridge(n):
    rng = np.random.default_rng(0)
    X, y, share = rng.normal(size=(n, 6)), rng.normal(size=n), rng.dirichlet(np.ones(n))
    w, b = cp.Variable(6), cp.Variable()
    loss = dc.squared_loss(X @ w + b, y, sample_weight=share)
    model = dc.Model(loss, dc.scad(w, 0.1) + 0.1 * cp.sum_squares(w), gamma=2)
    c, A = model.guarantees(model.solve()).constants, np.c_[X, np.ones(n)]
    least, *_, most = la.eigvalsh(A.T * share @ A + np.diag([0.4] * 6 + [0]))
    assert c.strong_convexity == pytest.approx(least, rel=1e-5)
    assert most <= c.loss_lipschitz <= most + 0.4
    assert c.gradient_at_zero == pytest.approx(np.linalg.norm(A.T @ (share * y)))
    assert (c.xi_min, c.h_lipschitz, c.beta) == pytest.approx((0.1, 1 / 2.7, 0))
    assert c.zeta == pytest.approx(0.1 * 6**0.5)
    assert c.assumption_b


@pytest.mark.parametrize(
    ("term", "radius", "mu", "L"),
    [
        (cp.logistic, np.inf, 0, 0.25),
        (cp.logistic, 2, np.exp(2) / (1 + np.exp(2)) ** 2, 0.25),
        (cp.exp, np.inf, 0, None),
        (cp.exp, 2, np.exp(-2), np.exp(2)),
        (cp.huber, np.inf, 0, 2),
        (cp.huber, 0.5, 2, 2),
        (cp.abs, 2, 0, None),
    ],
)
def test_a_loss_counts_only_the_curvature_that_it_has_all_over_w(term, radius, mu, L):
    w = cp.Variable(1)
    model = dc.Model(cp.sum(term(w) - w / 2), dc.mcp(w, 1), [w >= -radius, w <= radius])
    c = model.guarantees([0]).constants
    assert c.strong_convexity == pytest.approx(mu, rel=1e-5)
    assert c.loss_lipschitz == pytest.approx(L)


@pytest.mark.parametrize(
    ("penalty", "beta", "zeta", "theorem"),
    [
        (lambda w: dc.k_sparsity(w, 2), 0, 2**0.5, "Theorem 5.1(a)"),
        (
            lambda w: cp.norm1(w) - cp.sum_largest(cp.abs(w), 2),
            0,
            2**0.5,
            "Theorem 5.1(a)",
        ),
        (lambda w: cp.norm1(w) - cp.norm_inf(w), 0, 1, "Theorem 5.1(a)"),
        (dc.l1_minus_l2, 0.5, 1, "Theorem 5.2"),
        (lambda w: 2 * (cp.sum(cp.abs(w)) - cp.norm(w)), 1, 2, "Theorem 5.2"),
        (lambda w: cp.norm1(w) - cp.max(np.eye(3) @ w), 0, 1, "Theorem 5.1(a) for P_V"),
        (lambda w: cp.sum(cp.minimum(cp.abs(w), 1)), 0, 3**0.5, "Theorem 6.2"),
        (lambda w: cp.sum(cp.log(2 + cp.abs(w))), 0, 3**0.5 / 2, "Theorem 6.4"),
    ],
)
def test_penalties_are_recognised_however_they_are_typed(penalty, beta, zeta, theorem):
    w = cp.Variable(3)
    model = dc.Model(cp.sum_squares(w - np.array([9, 4, 0.1])), penalty(w))
    report = model.guarantees(model.solve())
    assert (report.constants.beta, report.constants.zeta) == pytest.approx((beta, zeta))
    assert report[theorem].left is not None or report[theorem].holds
