"""The answers, against enumeration, published optima and models declared by hand."""

import json

import cvxpy as cp
import numpy as np
import pytest
from eigen.exhaustive import best_value, quadratic, surface
from numpy.testing import assert_allclose

import dcmodel as dc

KINDS = ["identity", "diagonal", "full"]


def by_hand(Q, C, lam=0, tau=None, k=None, constraints=lambda v: []):
    v = cp.Variable(len(Q))
    penalty = lam * cp.norm1(v) - cp.quad_form(v, Q)
    if k is not None:
        penalty += 1000 * dc.k_sparsity(v, k)
    ball = [] if tau is None else [cp.norm1(v) <= tau]
    return dc.Model(0, penalty, [cp.quad_form(v, C) <= 1, *ball, *constraints(v)])


@pytest.mark.parametrize("level", [{"lam": 3}, {"tau": 1.6}, {"k": 2}], ids=str)
@pytest.mark.parametrize("kind", ["identity", "full"])
def test_a_model_declared_by_hand_agrees(pencil, kind, level):
    Q, C = pencil(3, 5, kind)
    result, model = dc.sparse_eigen(Q, C, **level), by_hand(Q, C, **level)
    assert model.certify(result.vector).verdict == "stationary"
    assert model.objective(result.vector) == pytest.approx(-result.objective)
    nearby = model.solve(start=0.8 * result.vector + 0.03)
    assert nearby.backend != result.result.backend
    assert_allclose(nearby.point, result.vector, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_no_point_of_a_fine_grid_is_better(pencil, kind):
    for seed in range(3):
        Q, C = pencil(seed, 3, kind, rank=seed + 1)
        points = surface(C)
        values, norms = quadratic(Q, points), np.abs(points).sum(axis=1)
        for lam in np.array([0.3, 0.9, 1.1]) * (values / norms).max():
            best = max((values - lam * norms).max(), 0)
            assert dc.sparse_eigen(Q, C, lam=lam).objective >= best * (1 - 1e-12)
        for tau in np.quantile(norms, [0.01, 0.3]):
            best = (values * np.minimum(1, tau / norms) ** 2).max()
            assert dc.sparse_eigen(Q, C, tau=tau).value >= best * (1 - 1e-12)


def test_the_search_finds_the_best_support_under_a_full_c(pencil):
    hits = 0
    for seed in range(40):
        (Q, C), k = pencil(seed, 12, rank=(1, 3, 12, 24)[seed % 4]), 2 + seed % 9
        result = dc.sparse_eigen(Q, C, k=k)
        assert len(result.support) <= k
        hits += result.value == pytest.approx(best_value(Q, C, k), rel=1e-9)
    assert hits >= 38


@pytest.mark.parametrize("level", [{"lam": 2}, {"tau": 1.5}, {"k": 2}], ids=str)
@pytest.mark.parametrize("kind", ["identity", "full"])
@pytest.mark.parametrize("side", [1, -1])
def test_sign_constraints_keep_the_closed_form(pencil, kind, level, side):
    Q, C = pencil(4, 3, kind)
    result = dc.sparse_eigen(Q, C, **level, constraints=lambda v: [side * v >= 0])
    assert result.result.backend == "closed form"
    assert (side * result.vector >= 0).all()
    points = surface(C, 100)
    points = points[(points >= 0).all(axis=1)]
    points = points[(points > 0).sum(axis=1) <= level.get("k", 3)]
    points *= np.minimum(1, level.get("tau", np.inf) / points.sum(axis=1))[:, None]
    gains = quadratic(Q, points) - level.get("lam", 0) * points.sum(axis=1)
    assert result.objective >= gains.max() * (1 - 1e-12)


@pytest.mark.parametrize("level", [{"lam": 2}, {"tau": 1.5}, {"k": 2}], ids=str)
def test_any_convex_constraints(pencil, level):
    Q, C = pencil(5, 4)
    level = level | {"constraints": lambda v: [cp.sum(v) == 0]}
    result = dc.sparse_eigen(Q, C, **level)
    assert result.objective > 0
    assert result.vector.sum() == pytest.approx(0, abs=1e-9)
    assert by_hand(Q, C, **level).certify(result.vector).verdict == "stationary"
    if "k" in level:
        pairs = (np.eye(4)[:, None] - np.eye(4))[np.triu_indices(4, 1)]
        best = (quadratic(Q, pairs) / quadratic(C, pairs)).max()
        assert result.value == pytest.approx(best)


def test_constraints_that_exclude_zero():
    Q = np.diag([3.0, 2, 1])
    result = dc.sparse_eigen(Q, lam=10, constraints=lambda v: [v[2] <= -0.5])
    assert_allclose(result.vector, [0, 0, -0.5], atol=1e-9)
    with pytest.raises(dc.InfeasibleError, match="W is empty"):
        dc.sparse_eigen(Q, lam=1, constraints=lambda v: [v >= 1])
    with pytest.raises(dc.InfeasibleError, match="raise k"):
        dc.sparse_eigen(Q, k=1, constraints=lambda v: [v >= 0.1], start=[1, 1, 1])


@pytest.mark.parametrize(
    ("name", "levels"), [("lam", [9, 1, 4, 1]), ("tau", [2, 1, 3]), ("k", [5, 1, 3])]
)
def test_a_path_gives_each_answer_in_the_order_asked(pencil, name, levels):
    Q, C = pencil(6, 7)
    path = dc.sparse_eigen_path(Q, C, **{name: levels})
    assert path.levels.tolist() == levels
    alone = [dc.sparse_eigen(Q, C, **{name: level}).vector for level in levels]
    assert_allclose(path.vectors, alone, atol=1e-7)
    assert f"{len(levels)} of {len(levels)}" in repr(path)


@pytest.mark.reference
def test_pitprops(data):
    Q = np.loadtxt(data / "pitprops.csv", delimiter=",", skiprows=1)
    for best in json.loads((data / "pitprops_best.json").read_text()):
        value = dc.sparse_eigen(Q, k=best["K"]).value
        assert value == pytest.approx(best["variance"], rel=1e-10)
        assert value == pytest.approx(best["published"], abs=1e-3)


@pytest.mark.reference
def test_the_cliff_in_the_colon_data(data):
    X = np.loadtxt(data / "colon.csv", delimiter=",", skiprows=1)[:, :-1]
    F = (X - X.mean(axis=0)) / X.std(axis=0) / np.sqrt(len(X))
    lams = np.linspace(0, dc.eigen.lam_max(factor=F), 12)
    counts = dc.sparse_eigen_path(factor=F, lam=lams).nonzeros
    assert counts[-1] == 0
    assert counts[counts > 0].min() > 1800
    assert (counts >= dc.eigen.min_nonzeros(factor=F, lam=lams))[counts > 0].all()
    counts = dc.sparse_eigen_path(factor=F, tau=[1, 2, 5]).nonzeros
    assert counts[0] == 1 < counts[1] < counts[2] < 50
