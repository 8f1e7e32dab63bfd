"""Penalties on the jumps of signals, images and graphs."""

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc

N = 36
LOSSES = {
    "squares": lambda x, y: cp.sum_squares(x - y) / 2,
    "weighted": lambda x, y: N * dc.squared_loss(x, y, sample_weight=1 + np.arange(N)),
    "gaps": lambda x, y: cp.sum_squares((x - y)[np.arange(N) % 3 > 0]) / 2,
    "huber": lambda x, y: N * dc.huber_loss(x, y, 0.5),
    "poisson": lambda x, y: N * dc.poisson_loss(x, np.ceil(np.exp(y))),
}


def jumps_of(x, shape, rng):
    image, pairs = cp.reshape(x, (6, 6), order="C"), rng.integers(0, N, (2, 60))
    pairs = pairs[:, pairs[0] != pairs[1]]  # some twice, and either way round
    return {
        "chain": [cp.diff(x)],
        "rows": [2 * cp.diff(image, axis=1)],
        "columns": [cp.diff(image, axis=0)],
        "image": [cp.diff(image, axis=0), cp.diff(image, axis=1)],
        "graph": [x[pairs[0]] - x[pairs[1]], cp.diff(x) / 10],
    }[shape]


def instance(loss, shape, seed):
    rng, x = np.random.default_rng(seed), cp.Variable(N)
    y = rng.normal(size=4).repeat(N // 4) * 2 + rng.normal(size=N) / 2
    return x, LOSSES[loss](x, y), jumps_of(x, shape, rng), rng.uniform(0.1, 1)


every_loss = pytest.mark.parametrize("loss", LOSSES)
every_shape = pytest.mark.parametrize("shape", ["chain", "rows", "image", "graph"])


@every_loss
@every_shape
def test_total_variation_is_cvxpys(loss, shape):
    _, loss, jumps, lam = instance(loss, shape, seed=0)
    penalty = lam * sum(cp.sum(cp.abs(jump)) for jump in jumps)
    result = dc.Model(loss, penalty).solve()
    assert (result.status, result.backend) == ("converged", "fused")
    expected = cp.Problem(cp.Minimize(loss + penalty)).solve(solver="CLARABEL")
    assert result.objective == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    "penalty",
    [dc.mcp, lambda t, lam: dc.capped_l1(t, 1 / lam), lambda t, _: dc.k_sparsity(t, 3)],
)
@pytest.mark.parametrize("shape", ["chain", "image"])
def test_a_nonconvex_fit_solves_its_own_subproblem(penalty, shape):
    _, loss, jumps, lam = instance("squares", shape, seed=1)
    model = dc.Model(loss, sum(penalty(jump, lam) for jump in jumps))
    result = model.solve(restarts=0)
    assert (result.status, result.backend) == ("converged", "fused")
    least = model.subproblem(next(iter(model.active_pieces(result)))).solve("CLARABEL")
    assert result.objective == pytest.approx(least, rel=1e-7)


def test_the_folds_are_kept_whole_so_one_step_is_enough():
    _, loss, (jumps,), lam = instance("squares", "chain", seed=2)
    result = dc.Model(loss, dc.mcp(jumps, lam)).solve(restarts=0)
    assert [step.move for step in result.history[:3]] == ["start", "step"]
    assert result.certificate.method == "box test"
    assert dc.Model(loss, dc.mcp(jumps, lam)).certify(result).method == "box test"


@pytest.mark.parametrize("shape", ["chain", "columns", "image"])
@pytest.mark.parametrize("bounds", [None, [0, 2]])
def test_entries_may_be_penalised_and_bounded_too(shape, bounds):
    x, loss, jumps, lam = instance("squares", shape, seed=3)
    penalty = dc.scad(x, 0.4) + sum(dc.mcp(jump, lam) for jump in jumps)
    model = dc.Model(loss, penalty, bounds and [x >= bounds[0], x <= bounds[1]])
    result = model.solve(restarts=0)
    assert (result.status, result.backend) == ("converged", "fused")
    least = model.subproblem(*model.active_pieces(result)).solve("CLARABEL")
    assert result.objective == pytest.approx(least, rel=1e-7)
