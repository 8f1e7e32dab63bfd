"""The loss helpers against NumPy, SciPy and scikit-learn."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn import metrics

from dcmodel.errors import ModelError
from dcmodel.terms.losses import (
    hinge_loss,
    huber_loss,
    logistic_loss,
    multinomial_loss,
    poisson_loss,
    quantile_loss,
    squared_loss,
)

N = 12
rng = np.random.default_rng(0)
SCORES = rng.normal(size=N)
COUNTS = rng.poisson(2, size=N).astype(float)
LABELS = (np.arange(N) % 3 == 0).astype(float)
WEIGHTS = rng.integers(0, 4, size=N)

REGRESSION = [squared_loss, huber_loss, quantile_loss, poisson_loss]
CLASSIFICATION = [logistic_loss, hinge_loss]
every_loss = pytest.mark.parametrize("loss", REGRESSION + CLASSIFICATION)
regression_losses = pytest.mark.parametrize("loss", REGRESSION)
classification_losses = pytest.mark.parametrize("loss", CLASSIFICATION)
with_and_without_weights = pytest.mark.parametrize("weights", [None, WEIGHTS])


def at(values):
    return cp.Variable(np.shape(values), value=values)


@with_and_without_weights
def test_squared_loss_is_half_the_mean_squared_error(weights):
    expected = metrics.mean_squared_error(COUNTS, SCORES, sample_weight=weights) / 2
    loss = squared_loss(at(SCORES), COUNTS, sample_weight=weights)
    assert loss.value == pytest.approx(expected)


@with_and_without_weights
@pytest.mark.parametrize("delta", [0.1, 1, 50.0])
def test_huber_loss_is_half_a_square_inside_and_linear_outside(delta, weights):
    expected = np.average(special.huber(delta, SCORES - COUNTS), weights=weights)
    loss = huber_loss(at(SCORES), COUNTS, delta, sample_weight=weights)
    assert loss.value == pytest.approx(expected)


@with_and_without_weights
@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.75])
def test_quantile_loss_is_the_pinball_loss(quantile, weights):
    expected = metrics.mean_pinball_loss(
        COUNTS, SCORES, alpha=quantile, sample_weight=weights
    )
    loss = quantile_loss(at(SCORES), COUNTS, quantile, sample_weight=weights)
    assert loss.value == pytest.approx(expected)


@with_and_without_weights
def test_poisson_loss_is_half_the_deviance_up_to_a_constant(weights):
    deviance = metrics.mean_poisson_deviance(
        COUNTS, np.exp(SCORES), sample_weight=weights
    )
    saturated = np.average(COUNTS - special.xlogy(COUNTS, COUNTS), weights=weights)
    loss = poisson_loss(at(SCORES), COUNTS, sample_weight=weights)
    assert loss.value == pytest.approx(deviance / 2 + saturated)


@with_and_without_weights
def test_logistic_loss_is_the_cross_entropy(weights):
    expected = metrics.log_loss(LABELS, special.expit(SCORES), sample_weight=weights)
    loss = logistic_loss(at(SCORES), LABELS, sample_weight=weights)
    assert loss.value == pytest.approx(expected)


def test_logistic_loss_does_not_overflow():
    assert logistic_loss(at([800.0, -800.0]), [0, 0]).value == pytest.approx(400)


@with_and_without_weights
def test_hinge_loss_is_the_mean_shortfall_of_the_margin(weights):
    expected = metrics.hinge_loss(LABELS, SCORES, sample_weight=weights)
    loss = hinge_loss(at(SCORES), LABELS, sample_weight=weights)
    assert loss.value == pytest.approx(expected)


@every_loss
@with_and_without_weights
def test_a_loss_of_an_affine_prediction_is_a_convex_scalar(loss, weights):
    pred = np.ones((N, 3)) @ cp.Variable(3) + cp.Variable()
    expression = loss(pred, LABELS, sample_weight=weights)
    assert expression.shape == ()
    assert expression.is_convex()


@pytest.mark.parametrize(
    ("loss", "best"),
    [
        (squared_loss, 0.2),
        (poisson_loss, np.log(0.2)),
        (logistic_loss, np.log(0.2 / 0.8)),
        (hinge_loss, -1),
        (quantile_loss, 0),
        (lambda pred, y: quantile_loss(pred, y, 0.9), 1),
    ],
)
def test_the_best_constant_prediction_is_the_familiar_statistic(loss, best):
    b = cp.Variable()
    cp.Problem(cp.Minimize(loss(b, [0, 0, 1, 0, 0]))).solve(solver="CLARABEL")
    assert b.value == pytest.approx(best, abs=1e-3)


@every_loss
def test_integer_weights_repeat_samples(loss):
    repeated = loss(at(np.repeat(SCORES, WEIGHTS)), np.repeat(LABELS, WEIGHTS))
    for scale in (1e-300, 1, 1e307):
        weighted = loss(at(SCORES), LABELS, sample_weight=scale * WEIGHTS)
        assert weighted.value == pytest.approx(repeated.value)


@every_loss
@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda a: pd.Series(a, index=np.arange(N)[::-1]),
        lambda a: pd.Series(a).astype("Int64"),
        lambda a: pd.Series(a).astype("category"),
        pd.DataFrame,
        lambda a: a.astype(np.uint8),
        lambda a: a.astype(np.float32),
        lambda a: a[:, None],
        lambda a: a[:, None].tolist(),
        lambda a: sparse.csr_array(a[:, None]),
    ],
)
def test_the_container_of_the_data_does_not_matter(loss, convert):
    expected = loss(at(SCORES), LABELS, sample_weight=WEIGHTS).value
    found = loss(at(SCORES), convert(LABELS), sample_weight=convert(WEIGHTS)).value
    assert found == pytest.approx(expected, rel=1e-14)


@every_loss
@with_and_without_weights
def test_a_column_of_predictions_is_not_broadcast(loss, weights):
    column = loss(at(SCORES[:, None]), LABELS, sample_weight=weights)
    flat = loss(at(SCORES), LABELS, sample_weight=weights)
    assert column.value == pytest.approx(flat.value)


@every_loss
@with_and_without_weights
def test_the_loss_of_a_matrix_is_the_mean_over_its_columns(loss, weights):
    P, Y = np.c_[SCORES, 1 - SCORES], np.c_[LABELS, LABELS[::-1]]
    columns = [loss(at(P[:, j]), Y[:, j], sample_weight=weights).value for j in (0, 1)]
    whole = loss(at(P), Y.tolist(), sample_weight=weights)
    assert whole.value == pytest.approx(np.mean(columns))


@classification_losses
@pytest.mark.parametrize("labels", [2 * LABELS - 1, LABELS == 1])
def test_the_three_codings_of_labels_agree(loss, labels):
    assert loss(at(SCORES), labels).value == loss(at(SCORES), LABELS).value


@classification_losses
@pytest.mark.parametrize(
    "labels", [[1, 2, 1], [-1, 0, 1], [0, 0.5, 1], ["a", "b", "a"], ["0", "1", "0"]]
)
def test_other_labels_are_refused(loss, labels):
    with pytest.raises(ModelError, match="Recode the labels"):
        loss(cp.Variable(3), labels)


@regression_losses
@pytest.mark.parametrize("shape", [(N,), (N, 1)])
def test_a_parameter_target_is_read_when_the_loss_is_evaluated(loss, shape):
    y = cp.Parameter(shape)
    expression = loss(at(SCORES), y)
    assert expression.is_convex()
    for values in (COUNTS, LABELS):
        y.value = values.reshape(shape)
        assert expression.value == pytest.approx(loss(at(SCORES), values).value)


@pytest.mark.parametrize("loss", [huber_loss, quantile_loss])
def test_delta_and_quantile_may_be_parameters(loss):
    setting = cp.Parameter(nonneg=True)
    expression = loss(at(SCORES), COUNTS, setting)
    assert expression.is_convex()
    for setting.value in (0.2, 0.5, 0.9):
        expected = loss(at(SCORES), COUNTS, float(setting.value))
        assert expression.value == pytest.approx(expected.value)


@every_loss
@pytest.mark.parametrize(
    ("y", "weights", "cause"),
    [
        ([0, 1], None, "shape"),
        ([[0, 1, 1]], None, "shape"),
        (np.eye(3), None, "shape"),
        (1, None, "shape"),
        ([], None, "empty"),
        ([0, 1, np.nan], None, "NaN"),
        ([0, 1, np.inf], None, "infinity"),
        ([0, 1, None], None, "missing"),
        (np.ma.array([0, 1, 1], mask=[0, 0, 1]), None, "missing"),
        ([0, 1, 1j], None, "real numbers"),
        ([0, 1, [1, 0]], None, "real numbers"),
        (cp.Variable(3), None, "y must be"),
        ([0, 1, 1], [1, 1], "sample_weight has shape"),
        ([0, 1, 1], [1, -1, 1], "nonnegative"),
        ([0, 1, 1], [0, 0, 0], "all zero"),
        ([0, 1, 1], [1, np.nan, 1], "sample_weight contains NaN"),
    ],
)
def test_malformed_data_is_refused_with_its_cause(loss, y, weights, cause):
    with pytest.raises(ModelError, match=cause):
        loss(cp.Variable(3), y, sample_weight=weights)


@pytest.mark.parametrize(
    "delta", [0, -1, np.nan, np.inf, [1, 2], cp.Parameter(), cp.Variable()]
)
def test_delta_must_be_a_positive_scalar(delta):
    with pytest.raises(ModelError, match="delta"):
        huber_loss(cp.Variable(N), COUNTS, delta)


@pytest.mark.parametrize(
    "quantile", [0, 1, 50, np.nan, [0.1, 0.9], cp.Parameter(value=2)]
)
def test_the_quantile_must_lie_inside_the_unit_interval(quantile):
    with pytest.raises(ModelError, match="quantile"):
        quantile_loss(cp.Variable(N), COUNTS, quantile)


def test_counts_must_be_nonnegative():
    with pytest.raises(ModelError, match="nonnegative"):
        poisson_loss(cp.Variable(2), [1, -1])


@with_and_without_weights
def test_multinomial_loss_is_the_cross_entropy(weights):
    scores, y = np.c_[SCORES, COUNTS, LABELS], np.array(list("cab") * 4)
    chances = special.softmax(scores, axis=1)
    expected = metrics.log_loss(y, chances, sample_weight=weights)
    loss = multinomial_loss(at(scores), list(y), sample_weight=weights)
    assert loss.value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        ([1] * N, "one class"),
        (LABELS, "12 samples of 2 classes"),
        ([0, 1, np.nan] * 4, "NaN"),
        (np.ma.masked_equal([0, 1, 2] * 4, 2), "missing"),
        (np.eye(3)[[0, 1, 2] * 4], "vector of labels"),
    ],
)
def test_multinomial_loss_names_bad_labels(y, cause):
    with pytest.raises(ModelError, match=cause):
        multinomial_loss(cp.Variable((N, 3)), y)


def test_a_list_of_masked_rows_is_refused():
    rows = list(np.ma.masked_greater(np.eye(2), 0))
    with pytest.raises(ModelError, match="missing"):
        squared_loss(cp.Variable((2, 2)), rows)
