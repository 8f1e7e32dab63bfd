"""Subtracting p-norms and spectral functions, whose kinks have no list of pieces."""

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc

Q = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
ZERO = np.zeros((3, 3))


def with_spectrum(*values):
    return Q * values @ Q.T


@pytest.mark.parametrize(
    ("h", "spectrum"),
    [
        (cp.sigma_max, (4, 2, 1)),
        (cp.lambda_max, (4, 2, 1)),
        (cp.normNuc, (4, 3, 2)),
        (lambda X: cp.lambda_sum_largest(X, 2), (4, 3, 1)),
    ],
)
def test_subtracting_eigenvalues_raises_them(h, spectrum):
    X, target = cp.Variable((3, 3)), with_spectrum(3, 2, 1)
    result = dc.Model(cp.sum_squares(X - target) / 2, -h(X)).solve(target)
    assert result[X] == pytest.approx(with_spectrum(*spectrum), abs=1e-7)


@pytest.mark.parametrize("h", [cp.sigma_max, cp.normNuc, lambda X: cp.pnorm(X, 3)])
def test_one_subgradient_certifies_nothing_at_a_kink(h):
    X = cp.Variable((3, 3))
    assert dc.Model(cp.sum_squares(X), -h(X)).certify(ZERO).verdict != "stationary"


def test_nor_at_a_repeated_eigenvalue():
    # The loss cancels the slope of either eigenvalue, so the other can still rise.
    X = cp.Variable((2, 2), symmetric=True)
    for slope in (np.diag([1.0, 0]), np.diag([0.0, 1])):
        model = dc.Model(cp.sum_squares(X + slope / 2 - np.eye(2)), -cp.lambda_max(X))
        assert model.certify(np.eye(2)).verdict != "stationary"


@pytest.mark.parametrize(
    ("g", "top"),
    [
        (cp.trace, lambda X: X),
        (cp.normNuc, lambda X: X),
        (cp.normNuc, lambda X: cp.bmat([[ZERO, X], [X.T, ZERO]])),
    ],
)
def test_a_penalty_on_rank_is_certified_at_its_floor(g, top):
    X, target = cp.Variable((3, 3), PSD=True), with_spectrum(1, 0, 0)
    loss, h = cp.sum_squares(X - target), cp.lambda_sum_largest(top(X), 2)
    assert dc.Model(loss, g(X) - h).certify(target).verdict == "stationary"
    assert dc.Model(loss + g(X), -h).certify(target).verdict == "stationary"
    # This one is zero at the origin too, but it is negative nearby.
    lower = dc.Model(cp.sum_squares(X), g(X) - 1.5 * h)
    assert lower.certify(ZERO).verdict != "stationary"


def test_the_trace_is_no_such_penalty_off_the_cone():
    X = cp.Variable((3, 3), symmetric=True)
    model = dc.Model(cp.sum_squares(X), cp.trace(X) - cp.lambda_sum_largest(X, 2))
    assert model.certify(ZERO).verdict != "stationary"
