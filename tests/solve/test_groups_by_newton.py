"""Penalties on groups and rows in the Newton back end, against cvxpy and NumPy."""

import json
from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import dcmodel as dc
import oracles
from dcmodel.driver.solve import Driver

N, M = 80, 130
X, y = oracles.correlated_regression(0, N, M, 8, rho=0.4)
LABEL = np.random.default_rng(0).permutation(
    np.arange(M).repeat(np.resize([1, 3, 6], M))[:M]
)
GROUPS = [np.flatnonzero(label == LABEL) for label in dict.fromkeys(LABEL)]
ROOTS = np.sqrt([len(group) for group in GROUPS])
SETS = {
    "free": lambda w: [],
    "nonneg": lambda w: [w >= 0],
    "box": lambda w: [w >= -0.3, w <= 0.5],
    "sum": lambda w: [cp.sum(w) == 1],
    "simplex": lambda w: [w >= 0, cp.sum(w) == 2],
    "rows": lambda w: [X[:4] @ w <= -0.5],
    "ball": lambda w: [cp.norm1(w) <= 1.5],
}


def norms(x):
    return np.array([np.linalg.norm(x[group]) for group in GROUPS])


def solved_by_newton(model):
    result = model.solve()
    assert (result.backend, result.certificate.verdict) == ("newton", "stationary")
    return result


def least(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve(cp.CLARABEL)


@pytest.mark.parametrize("l1", [0.0, 0.05])
@pytest.mark.parametrize("region", SETS)
def test_a_sparse_group_fit_solves_its_own_reweighted_convex_problem(region, l1):
    w = cp.Variable(M)
    loss, terms = dc.squared_loss(X @ w, y), dc.group_norms(w, LABEL)
    penalty = dc.mcp(terms, 0.2 * ROOTS) + l1 * cp.norm1(w)
    x = solved_by_newton(dc.Model(loss, penalty, SETS[region](w)))[w]
    tangent = (
        loss + np.maximum(0.2 * ROOTS - norms(x) / 3, 0) @ terms + l1 * cp.norm1(w)
    )
    assert 0 < np.count_nonzero(norms(x)) < len(GROUPS) / 2
    assert tangent.value == pytest.approx(least(tangent, SETS[region](w)), rel=1e-7)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("scad", (0.3,)),
        ("capped_l1", (2.0,)),
        ("transformed_l1", (2.0,)),
        ("log_penalty", (0.4, 1.0)),
    ],
)
def test_every_fold_takes_groups(name, settings):
    w, own = cp.Variable(M), getattr(oracles, name)
    loss, terms = dc.squared_loss(X @ w, y), dc.group_norms(w, LABEL)
    t = norms(solved_by_newton(dc.Model(loss, getattr(dc, name)(terms, *settings)))[w])
    rise = [
        own(np.array([u + 1e-7]), *settings) - own(np.array([u]), *settings) for u in t
    ]
    tangent = loss + np.maximum(rise, 0) / 1e-7 @ terms
    assert t.any()
    assert tangent.value == pytest.approx(least(tangent), rel=1e-6)


def test_a_budget_on_groups_is_spent_as_its_tangent_problem_would():
    w = cp.Variable(M)
    loss, terms = dc.squared_loss(X @ w, y), dc.group_norms(w, LABEL)
    result = solved_by_newton(dc.ConstrainedModel(loss, dc.mcp(terms, 1.0), 2.5))
    t = norms(result[w])
    slopes = np.maximum(1 - t / 3, 0)
    assert oracles.mcp(t, 1.0) == pytest.approx(2.5)
    assert result.objective == pytest.approx(least(loss, [slopes @ (terms - t) <= 0]))


def test_the_best_two_groups_are_found():
    def refit(chosen):
        columns = X[:, np.concatenate(chosen)]
        return np.mean((columns @ np.linalg.lstsq(columns, y)[0] - y) ** 2) / 2

    w = cp.Variable(M)
    sparsity = dc.k_sparsity(dc.group_norms(w, LABEL), 2)
    result = solved_by_newton(
        dc.ConstrainedModel(dc.squared_loss(X @ w, y), sparsity, 0)
    )
    assert result.objective == pytest.approx(min(map(refit, combinations(GROUPS, 2))))


def test_overlapping_groups_reach_the_convex_optimum():
    w = cp.Variable(M)
    windows = [list(range(start, start + 10)) for start in range(0, M - 9, 5)]
    loss, penalty = dc.squared_loss(X @ w, y), 0.2 * cp.sum(dc.group_norms(w, windows))
    result = dc.Model(loss, penalty).solve()
    assert result.certificate.verdict == "stationary"
    assert result.objective == pytest.approx(least(loss + penalty), rel=1e-7)


@pytest.mark.parametrize("loss", ["squared_loss", "logistic_loss"])
def test_every_spelling_gives_one_path_in_batches(monkeypatch, loss):
    w, b, lam = cp.Variable(M), cp.Variable(), cp.Parameter(nonneg=True)
    parts = [cp.norm(w[start : start + 5]) for start in range(0, M, 5)]
    spellings = [
        dc.mcp(dc.group_norms(w, np.arange(M) // 5), lam, 20),
        dc.mcp(cp.norm(cp.reshape(w, (5, M // 5), order="F"), 2, axis=0), lam, 20),
        dc.mcp(cp.hstack(parts), lam * np.ones(M // 5), 20),
        sum(dc.mcp(part, lam, 20) for part in parts),
    ]
    solve, loops = Driver.solve, []
    monkeypatch.setattr(
        Driver, "solve", lambda *a, **k: loops.append(1) or solve(*a, **k)
    )
    target = y / 4 if loss == "squared_loss" else y > 0
    fit, values = getattr(dc, loss)(X @ w + b, target), np.geomspace(1, 0.17, 12)
    first, *others = (dc.Model(fit, p).path(lam, values)[w] for p in spellings)
    assert np.count_nonzero(first[-1]) >= 10
    assert np.array(others) == pytest.approx(np.array([first] * 3), abs=1e-9)
    assert len(loops) == len(spellings)


@pytest.mark.parametrize("kind", [np.asarray, sp.csc_array])
def test_rows_of_a_matrix_meet_the_conditions(kind):
    rng = np.random.default_rng(0)
    Y, weight = (
        X[:, :4] @ rng.normal(size=(4, 5)) + rng.normal(size=(N, 5)),
        rng.random(N),
    )
    W, b = cp.Variable((M, 5)), cp.Variable(5)
    loss = dc.squared_loss(kind(X) @ W + b, Y + 3, sample_weight=weight)
    result = solved_by_newton(dc.Model(5 * loss, dc.mcp(cp.norm(W, 2, axis=1), 0.6)))
    slope = (X @ result[W] + result[b] - Y - 3) * weight[:, None] / weight.sum()
    t = np.linalg.norm(result[W], axis=1, keepdims=True)
    whole = X.T @ slope + np.maximum(0.6 - t / 3, 0) * result[W] / np.where(t, t, 1)
    assert 3 <= np.count_nonzero(t) < 30
    assert np.abs(slope.sum(axis=0)).max() < 1e-10
    assert (np.linalg.norm(whole, axis=1) <= 1e-10 + 0.6 * (t[:, 0] == 0)).all()


@pytest.mark.parametrize("region", ["free", "nonneg"])
def test_lam_max_is_the_largest_pull_on_a_group(region):
    w, b, lam = cp.Variable(M), cp.Variable(), cp.Parameter(nonneg=True)
    penalty = dc.scad(dc.group_norms(w, LABEL), lam * ROOTS)
    model = dc.Model(dc.squared_loss(X @ w + b, y), penalty, SETS[region](w))
    pull = (y - y.mean()) @ X / N
    pull = np.maximum(pull, 0) if region == "nonneg" else pull
    assert model.lam_max(lam) == pytest.approx((norms(pull) / ROOTS).max(), rel=1e-6)


@pytest.mark.reference
def test_paths_agree_with_grpreg_on_birth_weights(data):
    table = np.loadtxt(data / "birthwt.csv", delimiter=",", skiprows=1)
    known = json.loads((data / "birthwt_paths.json").read_text())
    labels, centre = np.array(known["groups"]), table[:, :16].mean(axis=0)
    R = np.zeros((16, 16))  # to coordinates in which each group is orthonormal
    for own in (labels == label for label in set(labels)):
        R[np.ix_(own, own)] = (
            np.linalg.qr((table[:, :16] - centre)[:, own], "r") / 189**0.5
        )
    v, b, lam = cp.Variable(16), cp.Variable(), cp.Parameter(nonneg=True)
    Z = (table[:, :16] - centre) @ np.linalg.inv(R)
    terms = dc.group_norms(v, labels)
    weights = lam * np.sqrt(
        [(labels == label).sum() for label in dict.fromkeys(labels)]
    )
    cases = {case["penalty"]: case for case in known["paths"]}
    for case in (cases[name] for name in ("grLasso", "grMCP", "grSCAD")):
        fold = {"grMCP": dc.mcp, "grSCAD": dc.scad}.get(case["penalty"])
        penalty = fold(terms, weights, case["gamma"]) if fold else weights @ terms
        model = dc.Model(dc.squared_loss(Z @ v + b, table[:, 16]), penalty)
        path = model.path(lam, case["lambda"])
        coef = path[v] @ np.linalg.inv(R).T
        assert coef == pytest.approx(np.array(case["coef"]), abs=1e-6)
        assert path[b] - coef @ centre == pytest.approx(case["intercept"], abs=1e-6)
