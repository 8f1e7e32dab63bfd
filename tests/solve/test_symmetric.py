"""Graphical models, however the matrix and its penalty are spelled."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.covariance import graphical_lasso

import dcmodel as dc

P, LAM = 8, 0.1
S = np.corrcoef(np.random.default_rng(0).normal(size=(P, 30)).cumsum(axis=0))
OFF = 1 - np.eye(P)
LASSO = graphical_lasso(S, LAM, tol=1e-12, enet_tol=1e-12, max_iter=1000)[1]


def likelihood(precision, covariance=S):
    return cp.trace(covariance @ precision) - cp.log_det(precision)


@pytest.mark.parametrize("attribute", ["PSD", "symmetric", None])
@pytest.mark.parametrize(
    "entries",
    [
        lambda T: cp.multiply(OFF, T),
        lambda T: 2 * cp.upper_tri(T),
        lambda T: T - cp.diag(cp.diag(T)),
        lambda T: T[OFF > 0],
    ],
)
def test_the_graphical_lasso_is_scikit_learns(attribute, entries):
    T = cp.Variable((P, P), **({attribute: True} if attribute else {}))
    constraints = [] if attribute else [T == T.T, T >> 0]
    result = dc.Model(
        likelihood(T), LAM * cp.sum(cp.abs(entries(T))), constraints
    ).solve()
    assert (result.status, result.backend) == ("converged", "newton")
    assert result[T] == pytest.approx(LASSO, abs=1e-7)


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_scad_meets_its_optimality_conditions_in_any_units(unit):
    T = cp.Variable((P, P), PSD=True)
    penalty = dc.scad(unit * T, LAM * OFF)
    result = dc.Model(likelihood(T, unit * S), penalty).solve()
    assert result.status == "converged"
    found = unit * result[T]
    pull = np.linalg.inv(found) - S
    slope = OFF * np.clip((3.7 * LAM - abs(found)) / 2.7, 0, LAM)
    assert pull[found != 0] == pytest.approx(
        (np.sign(found) * slope)[found != 0], abs=1e-8
    )
    assert abs(pull[found == 0]).max() <= LAM


def test_bounds_rows_and_a_cone_that_binds_are_kept():
    T = cp.Variable((P, P), symmetric=True)
    penalty = LAM * cp.sum(cp.abs(T))
    for constraints in ([T[0, 1] == 0, cp.trace(T) == 9], [T << 3 * np.eye(P)]):
        least = cp.Problem(cp.Minimize(likelihood(T) + penalty), constraints).solve(
            "CLARABEL"
        )
        result = dc.Model(likelihood(T), penalty, constraints).solve()
        assert result.objective == pytest.approx(least, rel=1e-6)


def test_a_budget_of_edges_is_kept():
    T = cp.Variable((P, P), PSD=True)
    result = dc.ConstrainedModel(
        likelihood(T), dc.k_sparsity(cp.upper_tri(T), 7), 0
    ).solve()
    assert result.status == "converged"
    assert np.count_nonzero(np.triu(result[T], 1)) == 7
