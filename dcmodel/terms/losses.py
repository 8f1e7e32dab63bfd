"""The losses, as convex cvxpy expressions.

Each is a mean over the samples, so that a penalty's parameters keep their meaning
as n changes. But for Cox's and a user's own, the helpers add only checks: the same
formula typed by hand gives the same model.
"""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.terms.atoms import CoxLoss, CustomLoss
from dcmodel.terms.cox import RiskSets
from dcmodel.terms.custom_loss import SampleLoss
from dcmodel.terms.data import (
    aligned,
    column,
    durations,
    expression_of,
    label_codes,
    numbers,
    setting_of,
    shares,
    signs_of,
    weights_of,
)


def squared_loss(
    pred: cp.Expression,
    y: ArrayLike | cp.Parameter,
    *,
    sample_weight: ArrayLike | None = None,
) -> cp.Expression:
    """Mean of (pred − y)²/2: half the mean squared error.

    Parameters
    ----------
    pred : cvxpy expression of shape (n,), (n, k) or ()
        Predictions, such as ``X @ w + b``. A scalar predicts every sample.
    y : array-like or cvxpy.Parameter
        Targets, shaped like `pred`; (n,) and (n, 1) are interchangeable. The mean
        runs over all the entries of a matrix, so its sum of squares is divided by 2nk.
        Multiply by k for the 2n of scikit-learn's ``MultiTaskLasso``.
    sample_weight : array-like of shape (n,), optional
        Nonnegative weights of the rows. They are divided by their sum.

    Returns
    -------
    cvxpy.Expression
        A scalar, convex when `pred` is affine.

    Raises
    ------
    ModelError
        If the shapes disagree, or the data are not finite real numbers.
    """
    residual = _residual(pred, y)
    if sample_weight is None:
        return cp.sum_squares(residual) / (2 * residual.size)
    roots = np.sqrt(shares(sample_weight, residual.shape))
    return cp.sum_squares(cp.multiply(roots, residual)) / 2


def huber_loss(
    pred: cp.Expression,
    y: ArrayLike | cp.Parameter,
    delta: float | cp.Parameter = 1.0,
    *,
    sample_weight: ArrayLike | None = None,
) -> cp.Expression:
    """Mean of r²/2 where |r| ≤ δ and δ(|r| − δ/2) elsewhere, with r = pred − y.

    This is half of ``cvxpy.huber``, so it agrees with `squared_loss` for large δ.

    Parameters
    ----------
    pred, y, sample_weight
        As in `squared_loss`.
    delta : float or cvxpy.Parameter, default 1.0
        δ > 0, in the units of `y`. Declare a Parameter with ``nonneg=True``.

    Returns
    -------
    cvxpy.Expression
        A scalar, convex when `pred` is affine.
    """
    delta, value = setting_of(delta, "delta")
    if value is not None and value <= 0:
        raise ModelError(f"delta must be positive, but it is {value:g}.")
    if isinstance(delta, cp.Parameter) and not delta.is_nonneg():
        raise ModelError("delta must be positive: declare cp.Parameter(nonneg=True).")
    return _mean(cp.huber(_residual(pred, y), delta), sample_weight) / 2


def quantile_loss(
    pred: cp.Expression,
    y: ArrayLike | cp.Parameter,
    quantile: float | cp.Parameter = 0.5,
    *,
    sample_weight: ArrayLike | None = None,
) -> cp.Expression:
    """Mean of max(τr, (τ − 1)r), with r = y − pred: the pinball loss.

    At τ = ½ it is half the mean absolute error.

    Parameters
    ----------
    pred, y, sample_weight
        As in `squared_loss`.
    quantile : float or cvxpy.Parameter, default 0.5
        τ, strictly between 0 and 1.

    Returns
    -------
    cvxpy.Expression
        A scalar, convex when `pred` is affine.
    """
    quantile, value = setting_of(quantile, "quantile")
    if value is not None and not 0 < value < 1:
        raise ModelError(
            f"quantile must lie strictly between 0 and 1, but it is {value:g}."
        )
    residual = _residual(pred, y)
    terms = cp.abs(residual) / 2
    if isinstance(quantile, cp.Parameter) or quantile != 0.5:
        terms = terms + (0.5 - quantile) * residual
    return _mean(terms, sample_weight)


def poisson_loss(
    pred: cp.Expression,
    y: ArrayLike | cp.Parameter,
    *,
    sample_weight: ArrayLike | None = None,
) -> cp.Expression:
    """Mean of exp(pred) − y·pred: the Poisson negative log-likelihood, less log y!.

    Parameters
    ----------
    pred : cvxpy expression
        The logarithm of the expected count. Add ``np.log(exposure)`` for an offset.
    y : array-like or cvxpy.Parameter
        Nonnegative counts or rates, shaped as in `squared_loss`.
    sample_weight : array-like of shape (n,), optional
        As in `squared_loss`.

    Returns
    -------
    cvxpy.Expression
        A scalar, convex when `pred` is affine. It may be negative.
    """
    pred, counts = aligned(pred, y)
    known = counts.value if isinstance(counts, cp.Expression) else counts
    if known is not None and np.min(known) < 0:
        raise ModelError(
            f"y must hold nonnegative counts, but its least entry is {np.min(known):g}."
        )
    return _mean(cp.exp(pred) - cp.multiply(counts, pred), sample_weight)


def logistic_loss(
    pred: cp.Expression, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> cp.Expression:
    """Mean of log(1 + exp(−s·pred)), where s = ±1 is the label's sign.

    Parameters
    ----------
    pred : cvxpy expression
        The log-odds of the positive class, such as ``X @ w + b``.
    y : array-like
        Labels: 0 and 1, −1 and +1, or booleans. 1 and True are the positive class.
    sample_weight : array-like of shape (n,), optional
        As in `squared_loss`.

    Returns
    -------
    cvxpy.Expression
        A scalar, convex when `pred` is affine.

    Raises
    ------
    ModelError
        If the labels are coded in any other way, or the shapes disagree.
    """
    pred, signs = aligned(pred, signs_of(y))
    return _mean(cp.logistic(cp.multiply(-signs, pred)), sample_weight)


def hinge_loss(
    pred: cp.Expression, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> cp.Expression:
    """Mean of max(1 − s·pred, 0), where s = ±1 is the label's sign.

    Parameters
    ----------
    pred : cvxpy expression
        Scores, positive for the positive class.
    y, sample_weight
        As in `logistic_loss`.

    Returns
    -------
    cvxpy.Expression
        A scalar, convex when `pred` is affine.
    """
    pred, signs = aligned(pred, signs_of(y))
    return _mean(cp.pos(1 - cp.multiply(signs, pred)), sample_weight)


def multinomial_loss(
    scores: cp.Expression, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> cp.Expression:
    """Mean of log Σₖ exp(scores[i, k]) − scores[i, yᵢ]: the cross-entropy.

    Parameters
    ----------
    scores : cvxpy expression of shape (n, classes)
        Such as ``X @ W + b``, with a column for each class in ``np.unique(y)``.
    y : array-like of shape (n,)
        Labels, such as numbers or strings.
    sample_weight : array-like of shape (n,), optional
        As in `squared_loss`.

    Returns
    -------
    cvxpy.Expression
        A scalar, convex when `scores` is affine.

    Raises
    ------
    ModelError
        If there is only one class, a label is missing, or the shapes disagree.
    """
    scores, codes = expression_of(scores, "scores"), label_codes(y, "y")
    classes = codes.max(initial=0) + 1
    if classes < 2:
        raise ModelError(
            "y has only one class, but multinomial_loss needs two or more."
        )
    if scores.shape != (len(codes), classes):
        raise ModelError(
            f"scores has shape {scores.shape}, but y has {len(codes)} samples of "
            f"{classes} classes. Give a row per sample and a column per class."
        )
    weights = shares(
        np.ones(len(codes)) if sample_weight is None else sample_weight, codes.shape
    )
    own = np.zeros(scores.shape)
    own[np.arange(len(codes)), codes] = weights
    return weights @ cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(own, scores))


def cox_loss(
    pred: cp.Expression,
    time: ArrayLike,
    event: ArrayLike,
    *,
    strata: ArrayLike | None = None,
    ties: str = "efron",
    sample_weight: ArrayLike | None = None,
) -> cp.Expression:
    """Σ over the events i of log Σⱼ exp(predⱼ) − predᵢ, over n: Cox's loss.

    That is minus the log partial likelihood, over n. j runs over the samples still at
    risk at the time of i, which include those censored at that time.

    Parameters
    ----------
    pred : cvxpy expression of shape (n,)
        The log relative hazards, such as ``X @ w``. An intercept has no effect.
    time : array-like of shape (n,)
        When each sample had its event, or was censored. Only the order matters.
    event : array-like of shape (n,)
        1 or True for an event; 0 or False for a censored sample.
    strata : array-like of shape (n,), optional
        Labels. Each stratum has its own baseline hazard, and so its own risk sets.
    ties : {"efron", "breslow"}
        The approximation for events at one time.
    sample_weight : array-like of shape (n,), optional
        Nonnegative case weights, as in R's ``coxph``. Their sum takes the place of n.

    Returns
    -------
    cvxpy.Expression
        A scalar, convex when `pred` is affine. Give it to a `Model`; cvxpy's own
        solvers can take it only through `Model.subproblem`.

    Raises
    ------
    ModelError
        If there are no events, a time is not a finite number, or the shapes disagree.
    """
    pred = expression_of(pred, "pred")
    if ties not in ("efron", "breslow"):
        raise ModelError(f"ties must be 'efron' or 'breslow', but it is {ties!r}.")
    if pred.shape[1:] not in ((), (1,)):
        raise ModelError(f"pred must be a vector, but it has shape {pred.shape}.")
    n = pred.size
    times = column(durations(time), n, "time")
    advice = "Use 1 or True for an event, and 0 or False for a censored sample."
    events = column(numbers(event, "event", advice), n, "event")
    if len(others := events[(events != 0) & (events != 1)]):
        raise ModelError(f"event holds {others[0]:g}. {advice}")
    weights = np.ones(n) if sample_weight is None else weights_of(sample_weight, n)
    if not events @ weights:
        raise ModelError(
            "There are no events: every sample is censored, or has no weight."
        )
    codes = np.zeros(n, int) if strata is None else label_codes(strata, "strata")
    codes = column(codes, n, "strata")
    return CoxLoss(pred, RiskSets(times, events == 1, codes, weights, ties == "efron"))


def custom_loss(
    pred: cp.Expression,
    value: Callable[[Array], Array],
    slope: Callable[[Array], Array],
    curvature: Callable[[Array], Array] | None = None,
) -> cp.Expression:
    """Mean of fᵢ(predᵢ), for convex functions fᵢ of your own with continuous slopes.

    The functions are checked at predictions of either sign from 1e-4 to 1e6, wherever
    they do not overflow: convexity, `slope` against `value`, `curvature` against
    `slope`, and no kinks.

    Parameters
    ----------
    pred : cvxpy expression
        Affine, such as ``X @ w + b``.
    value, slope : callable
        From the whole array of predictions to that of fᵢ(predᵢ), and of fᵢ'(predᵢ).
        They may use the targets.
    curvature : callable, optional
        The same for fᵢ''. By default it is found from differences of `slope`.

    Returns
    -------
    cvxpy.Expression
        A scalar. It has no cone form, so only a `Model` can minimise it.

    Examples
    --------
    >>> w, X, y = cp.Variable(2), np.eye(2), np.array([1.0, 3.0])
    >>> log_cosh = custom_loss(
    ...     X @ w, lambda u: np.logaddexp(u - y, y - u), lambda u: np.tanh(u - y)
    ... )
    """
    pred = expression_of(pred, "pred")
    function = SampleLoss(value, slope, curvature, pred.shape)
    return _mean(CustomLoss(pred, function), None)


def _mean(terms: cp.Expression, sample_weight: ArrayLike | None) -> cp.Expression:
    if sample_weight is None:
        return cp.sum(terms) / terms.size
    return cp.sum(cp.multiply(shares(sample_weight, terms.shape), terms))


def _residual(pred: cp.Expression, y: Any) -> cp.Expression:
    pred, y = aligned(pred, y)
    return pred - y
