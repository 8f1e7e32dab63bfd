"""Products with matrix variables are never written out, yet act as matrices do."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import dcmodel as dc
from dcmodel.arrays import dense
from dcmodel.graph import kronecker
from dcmodel.graph.compiler import Compiler
from dcmodel.graph.linear import Input, Linear
from dcmodel.graph.point import Evaluation

rng = np.random.default_rng(0)
X, B, Y = (rng.normal(size=shape) for shape in [(7, 5), (3, 4), (7, 3)])
W = cp.Variable((5, 3))

MAPS = {
    "left": X @ W,
    "right": W @ B,
    "both": X @ W @ B,
    "twice": X.T @ (X @ W),
    "sparse": sp.csr_array(X * (X > -0.5)) @ W,
    "row": X[0] @ W,
    "column": W @ B[:, 0],
    "transposed": (W.T @ X.T).T - Y,
    "picked": (X @ W + W[0][None])[np.arange(7), np.arange(7) % 3],
    "weighted": cp.multiply(Y, X @ cp.multiply(Y[:5], W)),
    "summed": cp.sum(X @ W, axis=1),
    "stacked": cp.vstack([X @ W, W, X @ W[[0, 0, 1, 1, 2]]]),
}


@pytest.fixture(autouse=True)
def _even_when_small(monkeypatch):
    monkeypatch.setattr(kronecker, "_SMALL", 0)


def value_at(expression, x):
    W.value = x.reshape(W.shape)
    return expression.value.ravel()


@pytest.mark.parametrize("name", MAPS)
def test_a_map_acts_as_its_matrix(name):
    f = Compiler({id(W): Linear.of(Input(W.size))})(MAPS[name])
    offset = value_at(MAPS[name], np.zeros(W.size))
    A = np.array([value_at(MAPS[name], axis) - offset for axis in np.eye(W.size)]).T
    x, seeds = rng.normal(size=W.size), rng.normal(size=(2, f.size))
    assert Evaluation(x).value(f) == pytest.approx(A @ x + offset)
    assert f.pull(seeds[0]) == pytest.approx(seeds[0] @ A)
    assert f.pull(seeds) == pytest.approx(seeds @ A)
    assert dense(f.pull(sp.csr_array(seeds))) == pytest.approx(seeds @ A)
    assert dense(f.columns(np.array([7, 0, 8]))) == pytest.approx(A.T[[7, 0, 8]])
    assert dense(f.matrix(W.size)) == pytest.approx(A)
    assert (Evaluation(x).magnitude(f) >= abs(A) @ abs(x) - 1e-12).all()
    norms = sum(block.column_norms for block in f.blocks)
    assert (norms >= np.linalg.norm(A, axis=0) - 1e-12).all()


@pytest.mark.parametrize(
    "loss",
    [
        dc.squared_loss(X @ W, Y),
        dc.squared_loss(W.T @ X.T + W[0][:, None], Y.T),
        dc.quantile_loss(X @ W, Y),
        dc.squared_loss(X @ W @ B, Y @ B + 1),
        dc.multinomial_loss(X @ W, np.arange(7) % 3),
    ],
)
def test_a_convex_fit_is_cvxpys(loss):
    penalty = 0.1 * cp.sum(cp.norm(W, 2, axis=1))
    expected = cp.Problem(cp.Minimize(loss + penalty)).solve(canon_backend="SCIPY")
    result = dc.Model(loss, penalty).solve()
    assert result.status == "converged"
    assert result.objective == pytest.approx(expected, rel=1e-6)


def test_memory_does_not_grow_with_the_number_of_tasks():
    data, V = rng.normal(size=(400, 500)), cp.Variable((500, 40))
    targets = data[:, :40] + 0.1 * rng.normal(size=(400, 40))
    tracemalloc.start()
    result = dc.Model(40 * dc.squared_loss(data @ V, targets), dc.mcp(V, 0.3)).solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.count_nonzero(result[V]) == 40
    assert peak < 20 * data.nbytes  # the product would take 60 times
