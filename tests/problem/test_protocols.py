"""Each regulariser and operator against finite differences and explicit matrices."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import dcmodel as dc
from dcmodel.arrays import dense
from dcmodel.graph.point import Evaluation
from dcmodel.problem.operators import TaskColumns
from dcmodel.problem.smooth import Smooth

w, LABEL = cp.Variable(9), [0, 1, 0, 2, 1, 0, 3, 4, 4]
SCALE = np.linspace(0.5, 2, 9)
PENALTIES = {
    "entries": dc.scad(cp.multiply(SCALE, w), 0.4) + cp.sum_squares(w),
    "unequal groups": dc.mcp(dc.group_norms(w, LABEL), np.arange(1, 6) / 2),
    "scaled groups": dc.log_penalty(dc.group_norms(cp.multiply(SCALE, w), LABEL), 1, 2),
    "some entries": dc.scad(dc.group_norms(w, [[0, 5], [2, 3, 8]]), 0.7),
    "sparse groups": dc.mcp(dc.group_norms(w, LABEL), 1) + 0.3 * cp.norm1(w),
    "typed twice": dc.mcp(cp.norm(w[:4]), 1) + dc.scad(cp.norm(3 * w[:4]), 2),
}


def derivative(f, x, h=1e-5):
    return np.array(
        [(f(x + step) - f(x - step)) / (2 * h) for step in h * np.eye(len(x))]
    )


@pytest.mark.parametrize("name", PENALTIES)
def test_a_regulariser_is_its_penalty_with_two_derivatives(name):
    blocks = dc.Model(cp.sum_squares(w), PENALTIES[name])._problem().penalty.blocks
    penalty, w.value = blocks.regulariser, np.random.default_rng(0).normal(size=9)
    x, sign = w.value, np.sign(w.value)
    assert blocks.is_whole
    assert penalty.value(x) == pytest.approx(PENALTIES[name].value)
    assert penalty.slope(x, sign, None) == pytest.approx(derivative(penalty.value, x))
    hessian = derivative(lambda y: penalty.slope(y, sign, None), x)
    curvature = penalty.curvature(x, None, 1.0, np.ones(9))
    assert curvature.plus(np.zeros((9, 9))) == pytest.approx(hessian, abs=1e-7)
    assert curvature.times(x) == pytest.approx(hessian @ x, abs=1e-7)
    shifted = hessian @ x + 5 * x
    assert curvature.inverse(np.full(9, 5.0)).times(shifted) == pytest.approx(x)


@pytest.mark.parametrize(
    "penalty",
    [
        dc.mcp(dc.group_norms(w, [[0, 1, 2], [2, 3, 4]]), 1),
        cp.norm(w[:4]) + cp.norm(w[:3]),
        cp.norm(w[:4]) + cp.norm(cp.multiply(SCALE[:4], w[:4])),
        dc.mcp(cp.norm(w[:4] - 1), 1),
        dc.mcp(cp.norm(w[:4]) + cp.norm(w[4:]), 1),
    ],
)
def test_norms_that_overlap_or_are_not_of_blocks_stay_out_of_it(penalty):
    assert not dc.Model(cp.sum_squares(w), penalty)._problem().penalty.blocks.is_whole


@pytest.mark.parametrize("kind", [np.asarray, sp.csc_array])
def test_the_columns_of_a_matrix_product_are_those_written_out(kind):
    rng = np.random.default_rng(0)
    X, W, b = rng.normal(size=(90, 80)), cp.Variable((80, 4)), cp.Variable(4)
    weight = rng.random(90)
    loss = dc.squared_loss(kind(X) @ W + b, np.zeros((90, 4)), sample_weight=weight)
    problem = dc.Model(loss, cp.norm1(W))._problem()
    (term,) = Smooth.recognise(problem.loss, problem.size).terms
    wanted = np.r_[rng.choice(320, 30, replace=False), 321, 323]
    first, second = term.design.take(wanted[:20]), term.design.take(wanted[20:])
    A, argument = first.joined(second), term.loss.atom.argument
    rows = np.array([Evaluation(x).value(argument) for x in np.eye(324)[wanted]])
    x, s = rng.normal(size=32), rng.random(360)
    assert isinstance(A, TaskColumns)
    assert dense(A.matrix) == pytest.approx(rows)
    assert A.apply(x) == pytest.approx(x @ rows)
    assert abs(A).pull(s) == pytest.approx(abs(rows) @ s)
    assert A.gram(s, 5) == pytest.approx((rows * s)[5:] @ rows.T)
    assert A.take(np.array([31, 2])).squares(s) == pytest.approx(rows[[31, 2]] ** 2 @ s)
