"""Products, squares and indefinite forms, typed as they are printed."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import dcmodel as dc
from dcmodel.structure.split import split

rng = np.random.default_rng(0)
A = rng.normal(size=(3, 3))
Q = A + A.T

FORMS = {
    "scalars": lambda X: (2 * X[0, 0] - 1) * (X[1, 1] + 300),
    "one variable twice": lambda X: X[0, 0] * X[0, 0],
    "entrywise, broadcast": lambda X: cp.multiply(X, X[0] - 1),
    "inner": lambda X: X[0] @ X[1] + cp.vdot(X, X[::-1]),
    "outer": lambda X: cp.outer(X[0], X[:, 0]),
    "matrix": lambda X: X.T @ X[::-1] - A,
    "matrix by vector": lambda X: X @ X[0] + X[1] @ X.T,
    "batched": lambda X: cp.stack([X, 2 * X]) @ X.T,
    "trace": lambda X: cp.trace(X @ A @ X.T),
    "indefinite": lambda X: X[0] @ Q @ X[0] + cp.quad_form(X[1] - 1, -Q),
    "sparse form": lambda X: cp.quad_form(X[0], sp.csr_array(Q)),
    "form of a parameter": lambda X: cp.quad_form(
        X[0], cp.Parameter((3, 3), symmetric=True, value=Q)
    ),
    "triple": lambda X: -X[0, 0] * X[0, 1] * X[0, 2],
    "quadruple": lambda X: X[0, 0] * X[0, 1] * X[0, 2] * (X[1, 0] + X[1, 1]),
    "prod": lambda X: cp.prod(X, axis=1),
    "norms": lambda X: cp.norm(X[0]) * cp.exp(X[1, 0]),
    "variable by DC": lambda X: X[0, 0] * (cp.abs(X[0, 1]) - cp.square(X[1, 0]) + 1),
    "Rosenbrock": lambda X: 100 * (X[1] - X[0] ** 2) ** 2 + (1 - X[0]) ** 2,
    "fourth power": lambda X: (cp.abs(X[0]) - 1) ** 4,
    "distances": lambda X: cp.square(cp.norm(X, axis=1) - np.r_[1, -1]),
    "factorisation": lambda X: cp.sum_squares(X.T @ X - Q),
    "ratio": lambda X: X[0] / cp.sqrt(X[1] + 10),
    "absolute product": lambda X: cp.abs(X[0] @ X[1] - 1),
    "Kronecker": lambda X: cp.kron(A, cp.abs(X) - cp.square(X)),
    "convolution": lambda X: cp.convolve(np.abs(A[0]), cp.abs(X[0]) - cp.exp(X[1])),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_convex_parts_add_up_to_the_expression(form):
    X = cp.Variable((2, 3))
    e = form(X)
    g, h, _ = split(e, lambda factor: rng.uniform(0.1, 10, factor.shape))
    assert g.shape == h.shape == e.shape
    assert g.is_convex()
    assert h.is_convex()
    model = dc.Model(0, cp.sum(e))
    for X.value in rng.normal(size=(3, 2, 3)):
        assert g.value - h.value == pytest.approx(e.value, abs=1e-7)
        assert model.objective(X.value) == pytest.approx(np.sum(e.value))


@pytest.mark.parametrize("start", [(-1.2, 1), (0, 0), (3, -2)])
def test_rosenbrocks_valley(start):
    x = cp.Variable(2)
    result = dc.Model(0, 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2).solve(start)
    assert result[x] == pytest.approx([1, 1])


def test_an_indefinite_form_on_a_ball_is_least_at_an_eigenvector():
    x = cp.Variable(3)
    result = dc.Model(0, x @ Q @ x, [cp.norm(x) <= 1]).solve(np.ones(3) / 2)
    assert result.objective == pytest.approx(np.linalg.eigvalsh(Q)[0])


def test_the_largest_box():
    x = cp.Variable(3, nonneg=True)
    model = dc.Model(0, -x[0] * x[1] * x[2], [x[0] + 2 * x[1] + 2 * x[2] <= 72])
    assert model.solve([10, 10, 10])[x] == pytest.approx([24, 12, 12])


def test_a_denominator_needs_a_sign():
    x = cp.Variable(2)
    with pytest.raises(dc.ModelError, match="nonneg=True"):
        dc.Model(0, x[0] / x[1])
