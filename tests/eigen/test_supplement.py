"""Gaynanova, Booth and Wells's statements, and the cases that limit them."""

import numpy as np
import pytest
import scipy.linalg as la
from eigen.exhaustive import best_value, quadratic, surface
from numpy.testing import assert_allclose

import dcmodel as dc
from dcmodel import eigen
from dcmodel.eigen.forms import Penalised
from dcmodel.eigen.metric import Signs
from dcmodel.eigen.reading import read_pencil


def move(Q, C, lam, v):
    return Penalised(read_pencil(Q, C, None), lam, Signs()).move(np.array(v, float))


def soft(a, t):
    return np.sign(a) * np.maximum(np.abs(a) - t, 0)


def test_the_move_is_algorithm_1_when_c_is_the_identity(pencil):
    Q, _ = pencil(0, 8)
    v = np.full(8, 8**-0.5)
    q = soft(Q @ v, 1.5)
    assert 0 < np.count_nonzero(q) < 8
    assert_allclose(move(Q, None, 3.0, v), q / la.norm(q), atol=1e-14)


@pytest.mark.parametrize("start", [None, [1.0]])
def test_zero_beats_a_fixed_point_with_a_negative_objective(start):
    assert move([[1]], None, 1.5, [1]) == pytest.approx([1])
    result = dc.sparse_eigen([[1]], lam=1.5, start=start)
    assert result.vector == [0]
    assert result.objective == 0


def test_the_leading_eigenvector_can_be_a_poor_fixed_point():
    Q = [[1, 0, 0], [0, 0.6, 0.6], [0, 0.6, 0.6]]
    stuck = dc.sparse_eigen(Q, lam=0.6, start=[0, 1, 1])
    assert stuck.objective == pytest.approx(1.2 - 0.6 * np.sqrt(2))
    assert stuck.certificate.verdict == "stationary"
    best = dc.sparse_eigen(Q, lam=0.6)
    assert_allclose(best.vector, [1, 0, 0])
    assert best.objective == pytest.approx(0.4)


def test_a_full_c_needs_the_lasso_step():
    Q, C = np.diag([2.0, 1]), np.array([[1, 0.8], [0.8, 1]])
    v = start = la.eigh(Q, C)[1][:, -1]
    for _ in range(200):
        v = soft(Q @ v, 0.05)
        v /= np.sqrt(v @ C @ v)
    assert v @ Q @ v - 0.1 * np.abs(v).sum() == pytest.approx(1.9)
    result = dc.sparse_eigen(Q, C, lam=0.1, start=start)
    assert result.objective == pytest.approx(7.288785, abs=1e-6)


@pytest.mark.parametrize("kind", ["identity", "diagonal", "full"])
def test_proposition_1_bounds_every_sparse_vector(pencil, kind):
    for seed in range(3):
        Q, C = pencil(seed, 3, kind, rank=seed + 1)
        points = surface(C, 60)
        counts, values = (np.abs(points) > 1e-12).sum(axis=1), quadratic(Q, points)
        for lam in np.linspace(0, 1.01, 8) * eigen.lam_max(Q, C):
            gains = values - lam * np.abs(points).sum(axis=1)
            for k in (1, 2, 3):
                bound = eigen.objective_bound(Q, C, lam=lam, k=k)
                assert gains[counts <= k].max() <= bound * (1 + 1e-12)
                assert (bound > 0) == (k >= eigen.min_nonzeros(Q, C, lam=lam))


def test_proposition_1_by_hand():
    F = [[3.0, 4.0]]  # the rows of Q are (9, 12) and (12, 16)
    given = {"factor": F, "C": [4, 9]}
    assert eigen.lam_max(**given) == pytest.approx(10)
    counts = eigen.min_nonzeros(**given, lam=[0, 8, 8.1, 10, 10.1])
    assert counts.tolist() == [1, 1, 2, 2, 3]
    bound = eigen.objective_bound(**given, lam=1, k=2)
    assert bound == pytest.approx(np.hypot(13, 18) / 4)


def test_the_penalty_skips_levels_that_the_constraint_reaches():
    a = np.array([1, 0.9, 0.8])
    path = dc.sparse_eigen_path(factor=a, lam=np.linspace(0, 1.6, 17))
    assert set(path.nonzeros) == {3, 0}
    taus = [eigen.l1_ratio(a, t) for t in (0.95, 0.85, 0.5)]
    assert dc.sparse_eigen_path(factor=a, tau=taus).nonzeros.tolist() == [1, 2, 3]


@pytest.mark.parametrize(("kind", "lam"), [("identity", 4), ("full", 20)])
def test_proposition_2_turns_lam_into_tau(pencil, kind, lam):
    Q, C = pencil(1, 6, kind)
    penalised = dc.sparse_eigen(Q, C, lam=lam)
    assert 0 < len(penalised.support) < 6
    bounded = dc.sparse_eigen(Q, C, tau=penalised.tau)
    assert_allclose(bounded.vector, penalised.vector, atol=1e-8)


@pytest.mark.parametrize("kind", ["identity", "diagonal", "full"])
def test_proposition_3_gives_both_ends_of_tau(pencil, kind):
    Q, C = pencil(2, 6, kind)
    low, high = eigen.tau_range(Q, C)
    path = dc.sparse_eigen_path(Q, C, tau=[low / 2, low, 0.99 * high, high])
    single = np.eye(6)[np.diag(Q).argmax()]
    assert_allclose(path.vectors[:2], [low / 2 * single, low * single], atol=1e-12)
    assert path.values[2] < path.values[3]
    assert path.values[3] == pytest.approx(la.eigvalsh(Q, C)[-1], rel=1e-12)


def test_tau_1_need_not_give_one_nonzero():
    result = dc.sparse_eigen([[1, 0.9], [0.9, 1]], 4 * np.eye(2), tau=1)
    assert_allclose(result.vector, [8**-0.5] * 2)


@pytest.mark.parametrize("tau", [1, 1.3, 10])
def test_tau_above_1_need_not_give_two_nonzeros(tau):
    assert_allclose(dc.sparse_eigen(np.diag([2, 1]), tau=tau).vector, [1, 0])


def test_lemma_1_is_not_strict():
    a = [3, -2, 1]
    assert eigen.l1_ratio(a, 2) == eigen.l1_ratio(a, 2.5) == 1
    assert (np.diff([eigen.l1_ratio(a, t) for t in np.linspace(0, 2, 21)]) < 0).all()
    assert eigen.l1_ratio([2, -2, 2, 1], 1.5) == pytest.approx(np.sqrt(3))
    with pytest.raises(dc.ModelError, match="less than the largest"):
        eigen.l1_ratio(a, 3)


def test_proposition_4_keeps_the_signs():
    a, expected = np.array([3, -2, 1]), np.array([2, -1, 0]) / np.sqrt(5)
    tau = eigen.l1_ratio(a, 1)
    assert tau == pytest.approx(1.34164, abs=1e-5)
    assert_allclose(eigen.rank_one(a, tau), expected, atol=1e-14)
    assert_allclose(
        dc.sparse_eigen(np.outer(a, a), tau=tau).vector, expected, atol=1e-14
    )


def test_proposition_4_at_every_threshold():
    a = np.random.default_rng(0).standard_normal(50)
    for t in np.linspace(0, 0.999, 40) * np.abs(a).max():
        q = soft(a, t)
        v = eigen.rank_one(a, eigen.l1_ratio(a, t))
        assert_allclose(v, q / la.norm(q), atol=1e-9)


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-11, 1e-8])
def test_proposition_4_with_ties_and_near_ties(gap):
    a = np.array([1, 1 - gap, 0.5])
    v = eigen.rank_one(a, 1.2)
    assert a @ v == pytest.approx(1.2, abs=gap + 1e-15)
    assert max(np.abs(v).sum() / 1.2, la.norm(v)) <= 1 + 1e-15
    assert dc.sparse_eigen(factor=a, tau=1.2).value == pytest.approx(1.44)
    if not gap:
        assert_allclose(v, [0.6, 0.6, 0])


def test_no_tau_need_give_a_chosen_count():
    Q = np.outer([2.0, 1, 1], [2, 1, 1])
    assert_allclose([best_value(Q, np.eye(3), k) for k in (1, 2, 3)], [4, 5, 6])
    path = dc.sparse_eigen_path(Q, tau=np.linspace(1, 1.7, 15))
    assert set(path.nonzeros) == {1, 3}


def test_the_count_is_not_monotone_in_tau():
    Q = [[1, 0.05, 0.05], [0.05, 0.6, 0.6], [0.05, 0.6, 0.6]]
    taus = [1, 1.2, 1.4, 1.6]
    assert dc.sparse_eigen_path(Q, tau=taus).nonzeros.tolist() == [1, 3, 2, 3]
    assert [len(dc.sparse_eigen(Q, tau=t).support) for t in taus] == [1, 3, 2, 3]
