"""The active pieces of h are exactly those that give its directional derivative."""

import math
from itertools import islice

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc

A = np.array([[1.0, -1, 0, 0], [0, 1, 1, -1], [2, 0, -1, 0]])
ROW, COLUMN = np.array([0.0, 1, -1]), np.array([[1.0], [0]])

OF_A_VECTOR = {
    "abs": lambda w: cp.sum(cp.abs(w)),
    "weighted abs": lambda w: np.arange(4.0) @ cp.abs(w - 1),
    "pos": lambda w: cp.sum(cp.pos(A @ w)),
    "neg": lambda w: cp.sum(cp.neg(w)),
    "maximum": lambda w: cp.sum(cp.maximum(w[:2], w[2:])),
    "maximum of three": lambda w: cp.sum(cp.maximum(w, -w[::-1], 1)),
    "maximum with a scalar": lambda w: cp.sum(cp.maximum(w[1:], w[0])),
    "minimum": lambda w: -cp.sum(cp.minimum(w[:2], w[2:])),
    "max": cp.max,
    "max of an affine map": lambda w: cp.max(A @ w + 1),
    "min": lambda w: -cp.min(w),
    "sum_largest": lambda w: cp.sum_largest(w, 2),
    "sum_smallest": lambda w: -cp.sum_smallest(w, 3),
    "norm1": lambda w: cp.norm1(A @ w),
    "norm1 of differences": lambda w: cp.norm1(cp.diff(w)),
    "norm2": lambda w: cp.norm2(w - 0.5),
    "norm_inf": cp.norm_inf,
    "huber": lambda w: cp.sum(cp.huber(A @ w, 1)),
    "square": lambda w: cp.sum(cp.square(A @ w)),
    "sum_squares": lambda w: cp.sum_squares(A @ w - 1) / 3,
    "quad_form": lambda w: cp.quad_form(w, A.T @ A + np.eye(4)),
    "exp": lambda w: cp.sum(cp.exp(w)),
    "logistic": lambda w: cp.sum(cp.logistic(A @ w)),
    "log_sum_exp": cp.log_sum_exp,
    "fourth power": lambda w: cp.sum(cp.power(w, 4)),
    "power of abs": lambda w: cp.sum(cp.power(cp.abs(w), 1.5)),
    "power of pos": lambda w: cp.sum(cp.power(cp.pos(w - 1), 3)),
    "pos of abs": lambda w: cp.sum(cp.pos(cp.abs(w) - 1)),
    "sum_largest of abs": lambda w: cp.sum_largest(cp.abs(w), 2),
    "max of squares": lambda w: cp.max(cp.square(w)),
    "exp of max": lambda w: cp.exp(cp.max(w)),
    "square of norm1": lambda w: cp.square(cp.norm1(w)),
    "huber of pos": lambda w: cp.sum(cp.huber(cp.pos(w), 1)),
    "log_sum_exp of abs": lambda w: cp.log_sum_exp(cp.abs(w)),
    "maximum of norms": lambda w: cp.maximum(cp.norm1(w[:2]), cp.norm_inf(w[1:]), 1),
    "max of a stack": lambda w: cp.max(cp.hstack([cp.abs(w[0]), cp.max(w[1:]), 1])),
    "a repeated index": lambda w: cp.sum(cp.abs(w)[[0, 0, 2]]),
    "a shared subexpression": lambda w: cp.max(t := cp.abs(w)) + cp.sum(t),
    "a sum of kinks": lambda w: cp.max(w) + 2 * cp.norm_inf(w) + cp.pos(w[0] - w[1]),
}
OF_A_MATRIX = {
    "abs": lambda W: cp.sum(cp.multiply(np.arange(6.0).reshape(2, 3), cp.abs(W))),
    "maximum with a row": lambda W: cp.sum(cp.maximum(W, ROW)),
    "maximum with a column": lambda W: cp.sum(cp.maximum(W, COLUMN)),
    "maximum with its own row": lambda W: cp.sum(cp.maximum(W, 1 - W[0])),
    "maximum with its own column": lambda W: cp.sum(cp.maximum(W, -W[:, :1])),
    "max": cp.max,
    "max down": lambda W: (2 + ROW) @ cp.max(W, axis=0),
    "max across": lambda W: np.array([1, 3]) @ cp.max(W, axis=1),
    "max keeping dimensions": lambda W: cp.sum(cp.max(W, axis=1, keepdims=True)),
    "max of a transpose": lambda W: cp.sum(cp.max(W.T @ A[:2, :2], axis=0)),
    "max of a reshape": lambda W: cp.sum(cp.max(W.reshape((3, 2), order="C"), axis=1)),
    "sum_largest": lambda W: cp.sum_largest(W, 3),
    "norm1 down": lambda W: cp.max(cp.norm1(W, axis=0)),
    "norm2 across": lambda W: cp.sum(cp.norm(W - 0.5, 2, axis=1)),
    "largest column norms": lambda W: cp.sum_largest(cp.norm(W - 0.5, 2, axis=0), 2),
    "norm_inf down": lambda W: (2 + ROW) @ cp.norm_inf(W, axis=0),
    "norm_inf across": lambda W: cp.sum(cp.norm_inf(W, axis=1)),
    "frobenius norm": lambda W: cp.norm(W - 0.5, "fro"),
    "sum_squares down": lambda W: cp.max(cp.sum_squares(W, axis=0)),
    "log_sum_exp across": lambda W: cp.max(cp.log_sum_exp(W, axis=1)),
    "sum of pos down": lambda W: cp.max(cp.sum(cp.pos(W), axis=0)),
}
every_h = pytest.mark.parametrize(
    ("declare", "shape"),
    [pytest.param(h, (4,), id=name) for name, h in OF_A_VECTOR.items()]
    + [pytest.param(h, (2, 3), id=f"matrix {name}") for name, h in OF_A_MATRIX.items()],
)


def tied_points(rng, shape):
    yield np.zeros(shape)
    yield np.ones(shape)
    yield from rng.integers(-1, 2, (3, *shape)).astype(float)
    yield rng.normal(size=shape)


def value(expression, w, point):
    w.value = point
    return float(expression.value)


@every_h
def test_the_steepest_active_piece_gives_the_directional_derivative(declare, shape):
    rng, w, step = np.random.default_rng(0), cp.Variable(shape), 1e-8
    model = dc.Model(0, -declare(w))
    for point in tied_points(rng, shape):
        pieces = model.active_pieces(point)
        slopes = [piece[w] for piece in pieces]
        assert len(slopes) == pieces.count
        assert {slope.shape for slope in slopes} == {shape}
        here = value(model.h, w, point)
        for d in rng.normal(size=(6, *shape)):
            quotient = (value(model.h, w, point + step * d) - here) / step
            steepest = max(np.sum(slope * d) for slope in slopes)
            assert steepest == pytest.approx(quotient, abs=5e-3)


@every_h
def test_a_nearly_active_piece_less_its_slack_lies_below_h(declare, shape):
    rng, w = np.random.default_rng(1), cp.Variable(shape)
    model = dc.Model(0, -declare(w))
    point = rng.integers(-1, 2, shape) + rng.uniform(-0.05, 0.05, shape)
    moves = [size * rng.normal(size=shape) for size in [0, *[0.1, 1] * 6]]
    heights = np.array([value(model.h, w, point + move) for move in moves])
    pieces = list(islice(model.active_pieces(point, eps=0.3), 50))
    assert pieces
    for piece in pieces:
        rises = np.array([np.sum(piece[w] * move) for move in moves])
        assert np.all(heights[0] - piece.slack + rises <= heights + 1e-9)


@pytest.mark.parametrize(
    ("penalty", "point", "count"),
    [
        (lambda w: -cp.norm1(w), [0, 0, 1, 0], 8),
        (lambda w: -cp.max(w), [2, 2, 1, 2], 3),
        (lambda w: -cp.norm_inf(w), [2, -2, 1, 0], 2),
        (lambda w: -cp.norm_inf(w), [0, 0, 0], 6),
        (lambda w: -cp.sum_largest(w, 3), [5, 1, 1, 1, 1, 0], 6),
        (lambda w: dc.k_sparsity(w, 2), [3, 2, 0, 0], 1),
        (lambda w: dc.k_sparsity(w, 2), [3, 0, 0], 4),
        (lambda w: dc.k_sparsity(w, 2), [1, -1, 1, 0], 3),
        (lambda w: dc.capped_l1(w, 1), [1, -1, 0, 2], 4),
        (dc.l1_minus_l2, [1, 0, 0], 1),
        (dc.l1_minus_l2, [0, 0, 0], math.inf),
        (cp.norm1, [0, 0, 0], 1),
    ],
)
def test_ties_are_counted(penalty, point, count):
    model = dc.Model(0, penalty(cp.Variable(len(point))))
    assert model.active_pieces(np.array(point, dtype=float)).count == count


@pytest.mark.parametrize(
    "penalty",
    [
        lambda w: dc.mcp(w, 1, 3),
        lambda w: dc.scad(w, 1, 3),
        lambda w: dc.log_penalty(w, 1, 1),
        lambda w: dc.transformed_l1(w, 1),
        lambda w: -cp.sum(cp.huber(w, 1)),
        lambda w: -cp.sum(cp.square(cp.abs(w))),
        lambda w: -cp.sum(cp.square(cp.pos(w))),
    ],
)
def test_a_smooth_h_has_one_piece_even_at_zero_and_at_its_knots(penalty):
    model = dc.Model(0, penalty(cp.Variable(5)))
    assert model.active_pieces(np.array([0.0, 0, 1, -3, 5])).count == 1


@pytest.mark.parametrize(
    ("eps", "slacks"), [(0, [0]), (0.05, [0]), (0.2, [0, 0.1]), (1, [0, 0.1, 0.5])]
)
def test_eps_admits_the_pieces_within_eps_of_h(eps, slacks):
    w, point = cp.Variable(3), np.array([0.9, 1, 0.5])
    pieces = list(dc.Model(0, -cp.max(w)).active_pieces(point, eps=eps))
    assert sorted(piece.slack for piece in pieces) == pytest.approx(slacks)
    for piece in pieces:
        assert piece[w] @ point + piece.slack == pytest.approx(1)


@pytest.mark.parametrize(
    ("penalty", "count"),
    [
        (lambda w: -cp.norm1(w), 2**200),
        (lambda w: dc.k_sparsity(w, 20), math.comb(200, 20) * 2**20),
    ],
    ids=["norm1", "k_sparsity"],
)
def test_pieces_are_counted_and_drawn_without_being_listed(penalty, count):
    w = cp.Variable(200)
    pieces = dc.Model(0, penalty(w)).active_pieces(np.zeros(200))
    assert pieces.count == count
    assert len({tuple(piece[w]) for piece in islice(pieces, 10)}) == 10


def test_a_piece_has_a_slope_for_each_variable():
    W, b, free = cp.Variable((2, 2)), cp.Variable(), cp.Variable(3)
    model = dc.Model(cp.sum_squares(free), -cp.maximum(W[0, 1], 2 * b))
    pieces = list(model.active_pieces({W: np.full((2, 2), 2.0), b: 1.0, free: ROW}))
    slopes = sorted((float(piece[b]), piece[W].tolist()) for piece in pieces)
    assert slopes == [(0, [[0, 1], [0, 0]]), (2, [[0, 0], [0, 0]])]
    assert all(piece[free].tolist() == [0, 0, 0] for piece in pieces)


def test_an_atom_with_no_rule_is_refused_by_name():
    W = cp.Variable((2, 2), PSD=True)
    with pytest.raises(dc.ModelError, match="quantum_rel_entr"):
        dc.Model(cp.sum_squares(W), -cp.quantum_rel_entr(W, np.eye(2)))
