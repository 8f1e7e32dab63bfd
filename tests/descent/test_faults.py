"""A fault in anything that the solving side keeps never comes out as `stationary`."""

import warnings
from itertools import count

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc
import oracles
from dcmodel.check.screen import Screened
from dcmodel.problem.operators import Columns
from dcmodel.solve import reduction, workspace
from dcmodel.solve.directions import Directions
from dcmodel.solve.inverse import Inverse
from dcmodel.solve.working import WorkingSet


def corrupt(monkeypatch, owner, name, change):
    """Pass a function's answers through `change`; returns a count of the calls."""
    honest, calls = getattr(owner, name), count()

    def faulty(*arguments):
        next(calls)
        return change(honest(*arguments))

    monkeypatch.setattr(owner, name, faulty)
    return calls


def in_solver_screens(monkeypatch, name, change):
    """The same for the solver's operators, but not for the checker's of that class."""
    faulty = type("Faulty", (Screened,), {})

    def retyped(function):
        for term in function.terms:
            term.design.__class__ = faulty
        return function

    corrupt(monkeypatch, workspace, "screened", retyped)
    return corrupt(monkeypatch, faulty, name, change)


def inverse_drifts(monkeypatch):
    honest, calls = Inverse._update, count()

    def faulty(self, weight, v):
        next(calls)
        honest(self, 3 * weight, v[::-1].copy())

    monkeypatch.setattr(Inverse, "_update", faulty)
    return calls


FAULTS = {
    "screening bounds": lambda patch: in_solver_screens(
        patch, "estimate", lambda pair: (0 * pair[0], 0 * pair[1])
    ),
    "remembered products": lambda patch: in_solver_screens(
        patch, "pull", lambda g: g / 2
    ),
    "columns": lambda patch: in_solver_screens(
        patch, "take", lambda A: Columns(1.001 * A.rows)
    ),
    "gram": lambda patch: corrupt(
        patch, WorkingSet, "_gram", lambda pair: (1.001 * pair[0], pair[1])
    ),
    "gradient at zero": lambda patch: corrupt(
        patch, WorkingSet, "_gram", lambda pair: (pair[0], pair[1] + 1e-4)
    ),
    "directions": lambda patch: corrupt(
        patch, Directions, "solve", lambda pair: (0 * pair[0], True)
    ),
    "inverse": inverse_drifts,
    "reduction": lambda patch: corrupt(
        patch, reduction, "_triangle", lambda R: R + 1e-3 * np.eye(len(R))
    ),
}


def violation(X, y, x, lam, size):
    """Of the first-order conditions for MCP on consecutive groups of one size."""
    gradient, x = ((X @ x - y) @ X / len(y)).reshape(-1, size), x.reshape(-1, size)
    norms = np.linalg.norm(x, axis=1, keepdims=True)
    rates = np.maximum(lam - norms / 3, 0)
    slope = gradient + rates * x / np.where(norms, norms, 1)
    return (np.linalg.norm(slope, axis=1) - lam * (norms[:, 0] == 0)).max()


@pytest.mark.parametrize(
    ("fault", "size"),
    [(fault, 1) for fault in FAULTS] + [("gram", 3), ("columns", 3)],
)
def test_no_fault_is_certified(monkeypatch, fault, size):
    n, m = (600, 45) if fault == "reduction" else (120, 900)
    X, y = oracles.correlated_regression(1, n, m, 5, rho=0.5)
    w, lam = cp.Variable(m), cp.Parameter(nonneg=True)
    terms = w if size == 1 else dc.group_norms(w, np.arange(m) // size)
    model = dc.Model(dc.squared_loss(X @ w, y), dc.mcp(terms, lam))
    # The first value is solved by zero whatever the fault, so that batches follow it.
    values = np.abs(X.T @ y).max() / n * np.geomspace(2, 0.25, 6)
    calls = FAULTS[fault](monkeypatch)
    with warnings.catch_warnings(action="ignore", category=dc.ConvergenceWarning):
        path = model.path(lam, values, max_iter=3)
    assert next(calls)
    for value, x, result in zip(values, path[w], path, strict=True):
        if result.certificate.verdict == "stationary":
            assert violation(X, y, x, value, size) < 1e-7
