"""The norms of groups, however the groups are given."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import dcmodel as dc

V = np.array([3.0, -1, 4, 2, 2, -7])
M = np.arange(8.0).reshape(4, 2)


@pytest.mark.parametrize(
    ("value", "groups", "members"),
    [
        (V, list("zazbaa"), [[0, 2], [1, 4, 5], [3]]),
        (V, pd.Series(list("zazbaa"), dtype="category"), [[0, 2], [1, 4, 5], [3]]),
        (V, np.array([5, 5, 1, 1, 3, 3]), [[0, 1], [2, 3], [4, 5]]),
        (V, [[4, 0, 1], [1], range(1, 3)], [[0, 1, 4], [1], [1, 2]]),
        (V, {"b": [5, 1], "a": 0}, [[1, 5], [0]]),
        (V, np.array([[0, 1], [4, 1]]), [[0, 1], [1, 4]]),
        (M, [1, 0, 1, 1], [[0, 1, 4, 5, 6, 7], [2, 3]]),
        (M, [[3], [0, 1]], [[6, 7], [0, 1, 2, 3]]),
        (M, np.array([[0, 1], [0, 1], [2, 1], [2, 2]]), [[0, 2], [1, 3, 5], [4, 6, 7]]),
    ],
)
def test_the_norms_come_in_order_of_first_appearance(value, groups, members):
    norms = dc.group_norms(cp.Variable(value.shape, value=value), groups)
    assert norms.is_convex()
    assert norms.is_nonneg()
    assert norms.value == pytest.approx(
        [np.linalg.norm(value.flat[g]) for g in members]
    )


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ([0, 1, 2], "3 labels"),
        ([0, 0, 1, 1, 2, np.nan], "NaN"),
        (np.ma.masked_equal([0, 0, 1, 1, 2, 2], 2), "missing"),
        ([0, 0, 1, 1, "a", "a"], "different types"),
        ([[0, 1], []], "Group 1 is empty"),
        ([[1, 2], [5, 6]], "index 6, but indices run from 0 to 5"),
        ([[0, 1], [2, 2]], "index 2 twice"),
        ([[0.5, 1]], "whole numbers"),
        ([V > 0, V < 0], "whole numbers"),
        (3, "a label for each entry"),
    ],
)
def test_bad_groups_are_named(groups, cause):
    with pytest.raises(dc.ModelError, match=cause):
        dc.group_norms(cp.Variable(6), groups)


def test_group_mcp_of_the_identity_is_firm_thresholding():
    w, labels = cp.Variable(6), np.array([0, 1, 0, 2, 1, 1])
    lam, a = 2.2, 3.0
    model = dc.Model(
        cp.sum_squares(w - V) / 2, dc.mcp(dc.group_norms(w, labels), lam, a)
    )
    size = np.sqrt(np.bincount(labels, V**2))[labels]
    shrunk = np.clip((size - lam) / (1 - 1 / a), 0, size)
    assert model.solve()[w] == pytest.approx(V * shrunk / size, abs=1e-8)


def test_k_sparsity_of_groups_keeps_the_largest():
    w = cp.Variable(6)
    budget = dc.k_sparsity(dc.group_norms(w, [0, 1, 0, 2, 1, 1]), 2)
    result = dc.ConstrainedModel(cp.sum_squares(w - V), budget, 0).solve()
    assert result[w] == pytest.approx(V * (np.arange(6) != 3), abs=1e-8)


@pytest.mark.parametrize("groups", [[0, 0, 1, 2], [0, 1, 2, 3]])
def test_separable_classes_diverge_where_the_groups_penalty_is_flat(groups):
    X, W = np.random.default_rng(0).normal(size=(30, 4)), cp.Variable((4, 3))
    losses = (
        dc.multinomial_loss(X @ W, X[:, :3].argmax(axis=1)),
        dc.logistic_loss(X @ W[:, 0], X[:, 0] > X[:, 2]),
    )
    for loss in losses:
        with pytest.warns(dc.ConvergenceWarning):
            result = dc.Model(loss, dc.mcp(dc.group_norms(W, groups), 0.05)).solve()
        assert result.status == "diverging"
