"""Each smooth loss's derivatives on a working set, against finite differences."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import approx_fprime

import dcmodel as dc
from dcmodel.graph import kronecker
from dcmodel.problem.smooth import Smooth

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(12, 3)), np.arange(12) % 3
W = cp.Variable((3, 3))


@pytest.mark.parametrize("is_written_out", [False, True])
@pytest.mark.parametrize(
    "loss",
    [
        dc.multinomial_loss(X @ W, Y, sample_weight=np.arange(12)),
        dc.multinomial_loss(sp.csr_array(X * (X > -1)) @ W, Y),
        3
        * dc.cox_loss(
            np.tile(X, 3) @ cp.vec(W, "C"), Y, X[:, 0] < 1, strata=X[:, 1] > 0
        ),
        -2 * cp.log_det(W + X[:3] @ W @ X[:3].T),
    ],
)
def test_the_hessian_is_the_gradients_derivative(loss, is_written_out, monkeypatch):
    monkeypatch.setattr(kronecker, "_SMALL", np.inf if is_written_out else 0)
    f = Smooth.recognise(dc.Model(loss, 0)._problem().loss, W.size)
    x, used = (np.eye(3) + 0.1 * X[:3]).ravel(), np.array([7, 0, 1, 3, 8])
    assert f.gradient(x) == pytest.approx(approx_fprime(x, f.value), abs=1e-5)
    expected = approx_fprime(x, f.gradient)[used][:, used]
    hessian = f.at(x).hessian(used)
    assert hessian.matrix() == pytest.approx(expected, abs=1e-5)
    assert hessian.times(x[used]) == pytest.approx(expected @ x[used], abs=1e-5)
