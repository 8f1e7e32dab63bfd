"""The common losses, as ordinary convex cvxpy expressions.

Each is a mean over the samples, so that a penalty's parameters keep their meaning
as n changes. The helpers add only checks: the same formula typed by hand gives the
same model.
"""

from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from dcmodel.errors import ModelError

Array = NDArray[np.float64]
Shape = tuple[int, ...]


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
        runs over all the entries of a matrix.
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
    roots = np.sqrt(_weights(sample_weight, residual.shape))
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
    delta, value = _setting(delta, "delta")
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
    quantile, value = _setting(quantile, "quantile")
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
    pred, counts = _aligned(pred, y)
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
    pred, signs = _aligned(pred, _signs(y))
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
    pred, signs = _aligned(pred, _signs(y))
    return _mean(cp.pos(1 - cp.multiply(signs, pred)), sample_weight)


def _mean(terms: cp.Expression, sample_weight: ArrayLike | None) -> cp.Expression:
    if sample_weight is None:
        return cp.sum(terms) / terms.size
    return cp.sum(cp.multiply(_weights(sample_weight, terms.shape), terms))


def _residual(pred: cp.Expression, y: Any) -> cp.Expression:
    pred, y = _aligned(pred, y)
    return pred - y


def _aligned(pred: Any, y: Any) -> tuple[cp.Expression, Any]:
    """Give pred and y one shape, where cvxpy would broadcast a column to n × n."""
    if not isinstance(pred, cp.Expression):
        pred = cp.Constant(_numbers(pred, "pred"))
    if not isinstance(y, cp.Expression):
        y = _numbers(y, "y")
    elif y.variables():
        raise ModelError(
            "y must be data or a cp.Parameter, but it contains a variable. "
            "The order of the arguments is (pred, y)."
        )
    elif y.value is not None:
        _numbers(y.value, "y")

    if pred.shape == y.shape:
        return pred, y
    if pred.shape == ():
        return cp.promote(pred, y.shape), y
    if _without_column(pred.shape) == _without_column(y.shape):
        return pred, y.reshape(pred.shape, order="F")
    raise ModelError(
        f"pred has shape {pred.shape} but y has shape {y.shape}. "
        "Give one target for each prediction."
    )


def _without_column(shape: Shape) -> Shape:
    """Identify (n, 1) with (n,), and a scalar with (1,)."""
    return shape[:1] if shape[1:] == (1,) else shape or (1,)


def _weights(sample_weight: ArrayLike, shape: Shape) -> Array:
    """Spread the rows' weights over an array of this shape that sums to 1."""
    weights = _numbers(sample_weight, "sample_weight")
    rows = shape[0] if shape else 1
    if _without_column(weights.shape) != (rows,):
        raise ModelError(
            f"sample_weight has shape {weights.shape}, but there are {rows} samples. "
            "Give one weight for each."
        )
    if weights.min() < 0:
        raise ModelError(
            "sample_weight must be nonnegative, "
            f"but its least entry is {weights.min():g}."
        )
    if not weights.any():
        raise ModelError("sample_weight is all zero. Give some sample a weight.")
    spread = np.repeat(weights / weights.max(), np.prod(shape[1:], dtype=int))
    return (spread / spread.sum()).reshape(shape)


def _signs(y: ArrayLike) -> Array:
    """Recode binary labels as ±1."""
    advice = "Recode the labels, for example as y == positive_class."
    labels = _numbers(y, "y", advice)
    found = np.unique(labels)
    if not (np.isin(found, (0, 1)).all() or np.isin(found, (-1, 1)).all()):
        shown = ", ".join(f"{label:g}" for label in found[:5])
        raise ModelError(
            "y must hold the labels 0 and 1, -1 and +1, or booleans, but it holds "
            f"{shown}{', ...' if found.size > 5 else ''}. {advice}"
        )
    return np.where(labels == 1, 1.0, -1.0)


def _setting(setting: Any, name: str) -> tuple[Any, float | None]:
    """Return a scalar for cvxpy, and its present value unless it is unset."""
    is_parameter = isinstance(setting, cp.Parameter)
    scalar = setting if is_parameter else _numbers(setting, name)
    if scalar.shape != ():
        raise ModelError(f"{name} must be a scalar, but it has shape {scalar.shape}.")
    if not is_parameter:
        return float(scalar), float(scalar)
    if setting.value is None:
        return setting, None
    return setting, float(_numbers(setting.value, name))


def _numbers(data: Any, name: str, advice: str = "") -> Array:
    """Copy a list, array or pandas object into a finite float64 array."""
    if isinstance(data, cp.Expression):
        raise ModelError(f"{name} must be given as numbers, not as a cvxpy expression.")
    refusal = f"{name} must be an array of real numbers. {advice}".strip()
    try:
        array = data.toarray() if sparse.issparse(data) else np.asarray(data)
        # astype would parse strings, count days and drop imaginary parts.
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its dtype is {array.dtype}")
        array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ModelError(refusal) from error
    if array.size == 0:
        raise ModelError(f"{name} is empty.")
    if np.ma.is_masked(data) or not np.isfinite(array).all():
        raise ModelError(f"{name} contains NaN, infinity or a missing value.")
    return array
