"""A user's own loss: what the checks let through, and what the solver makes of it."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_ndtr, ndtr

import dcmodel as dc

N = 60
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 4))
Y = X @ [1.5, 0, -1, 0] + rng.normal(size=N)
S, B, COUNTS = np.sign(Y), 1.0 * (Y > 0), rng.poisson(2, N)


def density(u):
    return np.exp(-u * u / 2) / np.sqrt(2 * np.pi)


def probit(s):
    return (
        lambda u: -log_ndtr(s * u),
        lambda u: -s * np.exp(-u * u / 2 - log_ndtr(s * u)) / np.sqrt(2 * np.pi),
    )


def squared_hinge(s):
    return lambda u: (1 - s * u).clip(0) ** 2, lambda u: -2 * s * (1 - s * u).clip(0)


SOUND = {
    "probit": probit(S),
    "naive probit": (
        lambda u: -B * np.log(ndtr(u)) - (1 - B) * np.log(1 - ndtr(u)),
        lambda u: density(u) * ((1 - B) / (1 - ndtr(u)) - B / ndtr(u)),
    ),
    "naive logistic": (
        lambda u: np.log(1 + np.exp(u)) - B * u,
        lambda u: expit(u) - B,
        lambda u: expit(u) * (1 - expit(u)),
    ),
    "poisson": (lambda u: np.exp(u) - COUNTS * u, lambda u: np.exp(u) - COUNTS, np.exp),
    "squared hinge": squared_hinge(S),
    "far squares": (
        lambda u: (u - 1e6 * Y) ** 2 / 2,
        lambda u: u - 1e6 * Y,
        lambda u: 1,
    ),
    "log cosh": (lambda u: np.log(np.cosh(u - Y)), lambda u: np.tanh(u - Y)),
    "narrow huber": (
        lambda u: np.where(abs(u - Y) < 1e-3, (u - Y) ** 2 / 2e-3, abs(u - Y) - 5e-4),
        lambda u: np.clip((u - Y) / 1e-3, -1, 1),
        lambda u: 1e3 * (abs(u - Y) < 1e-3),
    ),
    "power 1.5": (
        lambda u: abs(u - Y) ** 1.5,
        lambda u: 1.5 * np.sign(u - Y) * abs(u - Y) ** 0.5,
    ),
    "gamma": (lambda u: u + abs(Y) * np.exp(-u), lambda u: 1 - abs(Y) * np.exp(-u)),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_loss_is_minimised(name):
    w, (value, slope, *_) = cp.Variable(4), SOUND[name]
    result = dc.Model(dc.custom_loss(X @ w, *SOUND[name]), 0).solve()
    assert result.status == "converged"
    with np.errstate(all="ignore"):
        oracle = minimize(
            lambda w: value(X @ w).mean(),
            np.zeros(4),
            jac=lambda w: slope(X @ w) @ X / N,
        )
    assert result.objective <= oracle.fun + 1e-9 * abs(oracle.fun)
    assert result.objective == pytest.approx(value(X @ result[w]).mean())


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        (
            (
                lambda u: np.log1p((u - Y) ** 2),
                lambda u: 2 * (u - Y) / (1 + (u - Y) ** 2),
            ),
            "not convex",
        ),
        (
            (lambda u: u * u + 3 * np.sin(u), lambda u: 2 * u + 3 * np.cos(u)),
            "not convex",
        ),
        ((lambda u: -(u**2), lambda u: -2 * u), "not convex"),
        ((lambda u: (u - Y) ** 2, lambda u: u - Y), "not the derivative of value"),
        (
            (lambda u: (u - Y) ** 2, lambda u: 2 * (Y - u)),
            "not the derivative of value",
        ),
        (
            (lambda u: (u - Y) ** 2, lambda u: 2.002 * (u - Y)),
            "not the derivative of value",
        ),
        (
            (*SOUND["log cosh"], lambda u: 1 / np.cosh(u - Y)),
            "not the derivative of slope",
        ),
        ((lambda u: abs(u - Y), lambda u: np.sign(u - Y)), "slope jumps"),
        (
            (lambda u: u * u + abs(u - Y), lambda u: 2 * u + np.sign(u - Y)),
            "slope jumps",
        ),
        ((lambda u: -np.log(u), lambda u: -1 / u), "infinite"),
        ((lambda u: np.mean(u**2), lambda u: 2 * u), "one number for each"),
        ((lambda u: (u - Y[1:]) ** 2, lambda u: 2 * u), "it raised"),
        ((lambda u: (u - np.ma.masked_less(Y, 0)) ** 2, lambda u: 2 * u), "masked"),
        ((np.square, None), "slope must be a NumPy function"),
    ],
)
def test_a_faulty_loss_is_named(functions, cause):
    with pytest.raises(dc.ModelError, match=cause):
        dc.custom_loss(cp.Variable(N), *functions)


@pytest.mark.parametrize(
    "constraint",
    [lambda w: w <= 1, lambda w: cp.norm(w) <= 1, lambda w: cp.norm1(X[:9] @ w) <= 5],
)
def test_it_fits_as_the_built_in_loss_does(constraint):
    w, b = cp.Variable(4), cp.Variable()
    losses = (
        dc.custom_loss(X @ w + b, *SOUND["naive logistic"][:2]),
        dc.logistic_loss(X @ w + b, B),
    )
    own, known = (
        dc.Model(loss, dc.mcp(w, 0.05, 20), [constraint(w)]).solve(restarts=0)
        for loss in losses
    )
    assert own[w] == pytest.approx(known[w], abs=1e-7)


def test_separable_classes_diverge_only_if_the_loss_falls_for_ever():
    w, signs = cp.Variable(4), np.sign(X[:, 0])
    with pytest.warns(dc.ConvergenceWarning):
        result = dc.Model(dc.custom_loss(X @ w, *probit(signs)), 0).solve()
    assert result.status == "diverging"
    lam = cp.Parameter(nonneg=True)
    model = dc.Model(dc.custom_loss(X @ w, *probit(signs)), dc.mcp(w, lam))
    with pytest.warns(dc.ConvergenceWarning):
        path = model.path(lam, np.geomspace(0.3, 0.1, 8), search=False)
    assert {result.status for result in path} == {"diverging"}
    result = dc.Model(dc.custom_loss(X @ w, *squared_hinge(signs)), 0).solve()
    assert result.status == "converged"


def test_no_cvxpy_problem_can_hold_it():
    w = cp.Variable(4)
    model = dc.Model(dc.custom_loss(X @ w, *probit(S)), dc.mcp(w, 0.1))
    with pytest.raises(dc.ModelError, match="no cone form"):
        model.subproblem(*model.active_pieces(np.ones(4)))
    with pytest.raises(dc.ModelError, match="no cone form"):
        model.solve(solver="CLARABEL")
