"""Paths over each kind of Parameter, checked against the optimality conditions."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit

import dcmodel as dc
import oracles
from dcmodel.driver.solve import Driver

X, y = oracles.correlated_regression(1, 60, 8, 3, rho=0.3)


def mcp_violation(gradient, w, lam):
    """How far w is from the conditions for MCP with a = 3, entry by entry."""
    slope = np.maximum(lam - np.abs(w) / 3, 0)
    at_zero = np.maximum(np.abs(gradient) - lam, 0)
    return np.where(w == 0, at_zero, np.abs(gradient + np.sign(w) * slope)).max()


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((80, 3000), "squared"),
        ((2000, 150), "squared"),
        ((3000, 30), "squared"),
        ((300, 2000), "sparse"),
        ((3000, 400), "sparse"),
        ((300, 1000), "logistic"),
    ],
)
def test_every_point_of_a_large_path_meets_the_conditions(shape, kind):
    # These sizes reach the bounded gradients and the reduction.
    rng = np.random.default_rng(2)
    A, b = oracles.correlated_regression(2, *shape, 6, rho=0.8)
    if kind == "sparse":
        A = sp.csr_array(3 * A * (rng.random(shape) < 0.1))
        b = A[:, :6] @ np.arange(1, 7) + rng.normal(size=len(b))
    weight = rng.integers(1, 4, len(b)) / 1.0
    w, shift, lam = cp.Variable(shape[1]), cp.Variable(), cp.Parameter()
    if kind == "logistic":
        b = 1.0 * (b + 2 * b.std() * rng.normal(size=len(b)) > 0)
    loss = dc.logistic_loss if kind == "logistic" else dc.squared_loss
    model = dc.Model(loss(A @ w + shift, b, sample_weight=weight), dc.mcp(w, lam))
    values = model.lam_max(lam) * np.geomspace(
        1, 0.7 if kind == "logistic" else 0.1, 25
    )
    path = model.path(lam, values)

    # At lam_max zero is stationary, though with the logistic loss it is not the best.
    assert kind == "logistic" or not path[w][0].any()
    assert path[w][1].any()
    for value, point, intercept, result in zip(
        values, path[w], path[shift], path, strict=True
    ):
        z = A @ point + intercept
        residual = weight / weight.sum() * ((expit(z) if kind == "logistic" else z) - b)
        assert mcp_violation(A.T @ residual, point, value) < 1e-9
        assert abs(residual.sum()) < 1e-9
        assert result.backend == "newton"
        if kind != "logistic":
            direct = residual @ (z - b) / 2 + oracles.mcp(point, value)
            assert result.objective == pytest.approx(direct, rel=1e-11)


def models():
    w, p = cp.Variable(8), cp.Parameter(nonneg=True)
    loss = dc.squared_loss(X @ w, y)
    return (
        {
            "lam": (lambda p: dc.Model(loss, dc.scad(w, p)), [0.5, 0.2, 0.05]),
            "a": (lambda p: dc.Model(loss, dc.mcp(w, 0.3, p)), [9, 5, 3]),
            "gamma": (lambda p: dc.Model(loss, dc.mcp(w, 0.3), gamma=p), [1, 0.5, 0]),
            "weight": (
                lambda p: dc.Model(loss, p * dc.transformed_l1(w, 3)),
                [0.4, 0.1],
            ),
            "ridge": (
                lambda p: dc.Model(loss + p * cp.sum_squares(w), dc.mcp(w, p)),
                [1, 0.1],
            ),
            "bound": (
                lambda p: dc.Model(loss, dc.mcp(w, 0.1), [cp.abs(w) <= p]),
                [0.1, 2, 0.5],
            ),
            "beta": (
                lambda p: dc.ConstrainedModel(loss, dc.log_penalty(w, 1, 5), p),
                [0.1, 0.5, 0.2],
            ),
            "k": (
                lambda p: dc.ConstrainedModel(loss, dc.k_sparsity(w, p), 0),
                [0, 1, 4, 2, 8],
            ),
        },
        w,
        p,
    )


@pytest.mark.parametrize("name", models()[0])
def test_a_path_agrees_with_models_built_at_each_value(name):
    table, w, parameter = models()
    declare, values = table[name]
    path = declare(parameter).path(parameter, values)
    assert parameter.value == values[-1]
    assert np.array_equal(w.value, path[w][-1])
    for value, result in zip(values, path, strict=True):
        assert result[w] == pytest.approx(declare(value).solve()[w], abs=1e-7)


def test_lam_max_is_the_largest_correlation():
    w, lam = cp.Variable(8), cp.Parameter()
    loss = dc.squared_loss(X @ w, y)
    found = dc.Model(loss, dc.mcp(w, lam)).lam_max(lam)
    assert found == pytest.approx(np.abs(X.T @ y).max() / len(y), rel=1e-6)
    assert lam.value is None
    with pytest.raises(dc.ModelError, match="No value"):
        dc.Model(loss, lam * dc.l1_minus_l2(w)).lam_max(lam)


def test_a_path_can_end_on_a_condition():
    w, lam = cp.Variable(8), cp.Parameter()
    model = dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, lam))
    path = model.path(
        lam, np.geomspace(3, 0.01, 30), until=lambda r: np.count_nonzero(r[w]) >= 3
    )
    counts = np.count_nonzero(path[w], axis=1)
    assert counts[-1] >= 3 > counts[:-1].max()
    assert len(path.values) == len(counts) < 30


def test_a_failed_path_changes_nothing():
    w, lam = cp.Variable(8), cp.Parameter(value=0.3)
    model = dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, lam))
    with pytest.raises(dc.ModelError, match="lam"):
        model.path(lam, [0.5, -1])
    assert (lam.value, w.value) == (0.3, None)


def test_a_support_too_large_for_a_hessian_is_solved_without_one():
    rng = np.random.default_rng(3)
    A, b, w = rng.normal(size=(30, 6000)), rng.normal(size=30), cp.Variable(6000)
    loss = dc.squared_loss(A @ w, b) + cp.sum_squares(w)
    point = dc.Model(loss, dc.mcp(w, 1e-4)).solve()[w]
    assert np.count_nonzero(point) > 2500
    assert mcp_violation(A.T @ (A @ point - b) / 30 + 2 * point, point, 1e-4) < 1e-10


def test_ctrl_c_before_a_value_has_a_point_keeps_the_earlier_values(monkeypatch):
    w, lam, record = cp.Variable(8), cp.Parameter(), Driver._record

    def interrupt(driver, step):
        if lam.value == 0.2:
            raise KeyboardInterrupt
        record(driver, step)

    monkeypatch.setattr(Driver, "_record", interrupt)
    model = dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, lam))
    with pytest.warns(dc.ConvergenceWarning, match="interrupted"):
        assert list(model.path(lam, [0.4, 0.3, 0.2], eps=1e-9).values) == [0.4, 0.3]


def test_an_exact_fit_takes_few_of_many_columns():
    A, b = oracles.correlated_regression(0, 20, 2000, 3)
    w, lam = cp.Variable(2000), cp.Parameter()
    fit = dc.Model(dc.squared_loss(A @ w, b), dc.scad(w, lam)).path(lam, [0.3, 0])[w][1]
    assert A @ fit == pytest.approx(b - b.mean())  # the columns are centred
    assert np.count_nonzero(fit) < 500


def test_values_may_be_a_column_but_not_a_table():
    w, lam = cp.Variable(8), cp.Parameter()
    model = dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, lam))
    column, row = model.path(lam, [[0.4], [0.2]]), model.path(lam, [0.4, 0.2])
    assert np.array_equal(column[w], row[w])
    with pytest.raises(dc.ModelError, match="shape"):
        model.path(lam, [[0.4, 0.2]])
