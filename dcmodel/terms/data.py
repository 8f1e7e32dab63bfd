"""Reading targets, labels and weights as users hold them, or saying what is wrong."""

from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dcmodel.arrays import Array, is_masked
from dcmodel.errors import ModelError
from dcmodel.terms.trees import nodes_of

Shape = tuple[int, ...]


def expression_of(pred: Any, name: str) -> cp.Expression:
    if not isinstance(pred, cp.Expression):
        return cp.Constant(numbers(pred, name))
    nodes_of([pred])  # refuses a tree that is too deep for cvxpy
    return pred


def aligned(pred: Any, y: Any) -> tuple[cp.Expression, Any]:
    """Give pred and y one shape, where cvxpy would broadcast a column to n × n."""
    pred = expression_of(pred, "pred")
    if not isinstance(y, cp.Expression):
        y = numbers(y, "y")
    elif expression_of(y, "y").variables():
        raise ModelError(
            "y must be data or a cp.Parameter, but it contains a variable. "
            "The order of the arguments is (pred, y)."
        )
    elif y.value is not None:
        numbers(y.value, "y")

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


def shares(sample_weight: ArrayLike, shape: Shape) -> Array:
    """Spread the rows' weights over an array of this shape that sums to 1."""
    weights = weights_of(sample_weight, shape[0] if shape else 1)
    spread = np.repeat(weights / weights.max(), np.prod(shape[1:], dtype=int))
    return (spread / spread.sum()).reshape(shape)


def weights_of(sample_weight: ArrayLike, rows: int) -> Array:
    weights = column(numbers(sample_weight, "sample_weight"), rows, "sample_weight")
    if weights.min() < 0:
        raise ModelError(
            "sample_weight must be nonnegative, "
            f"but its least entry is {weights.min():g}."
        )
    if not weights.any():
        raise ModelError("sample_weight is all zero. Give some sample a weight.")
    return weights


def signs_of(y: ArrayLike) -> Array:
    """Recode binary labels as ±1."""
    advice = "Recode the labels, for example as y == positive_class."
    labels = numbers(y, "y", advice)
    found = np.unique(labels)
    if not (np.isin(found, (0, 1)).all() or np.isin(found, (-1, 1)).all()):
        shown = ", ".join(f"{label:g}" for label in found[:5])
        raise ModelError(
            "y must hold the labels 0 and 1, -1 and +1, or booleans, but it holds "
            f"{shown}{', ...' if found.size > 5 else ''}. {advice}"
        )
    return np.where(labels == 1, 1.0, -1.0)


def setting_of(setting: Any, name: str) -> tuple[Any, float | None]:
    """Return a scalar for cvxpy, and its present value unless it is unset."""
    is_parameter = isinstance(setting, cp.Parameter)
    scalar = setting if is_parameter else numbers(setting, name)
    if scalar.shape != ():
        raise ModelError(f"{name} must be a scalar, but it has shape {scalar.shape}.")
    if not is_parameter:
        return float(scalar), float(scalar)
    if setting.value is None:
        return setting, None
    return setting, float(numbers(setting.value, name))


def numbers(data: Any, name: str, advice: str = "") -> Array:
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
    if is_masked(data) or not np.isfinite(array).all():
        raise ModelError(f"{name} contains NaN, infinity or a missing value.")
    return array


def durations(time: Any) -> Array:
    """Times as numbers, which may be the differences of dates."""
    if getattr(getattr(time, "dtype", None), "kind", None) == "m":
        time = np.asanyarray(time) / np.timedelta64(1, "s")
    return numbers(time, "time")


def column(values: Array, rows: int, name: str) -> Array:
    """The values as a vector, if there is one for each sample."""
    if _without_column(values.shape) != (rows,):
        raise ModelError(
            f"{name} has shape {values.shape}, but there are {rows} samples. "
            "Give one for each."
        )
    return values.ravel()


def label_codes(labels: Any, name: str) -> Array:
    """Each label's place in `np.unique(labels)`."""
    if isinstance(labels, cp.Expression):
        raise ModelError(f"{name} must be given as data, not as a cvxpy expression.")
    # NumPy would make strings of a list's NaN and numbers, if it held any string.
    is_list = isinstance(labels, list | tuple)
    array = np.asarray(labels, dtype=object if is_list else None)
    if len(_without_column(array.shape)) != 1:
        raise ModelError(
            f"{name} must be a vector of labels, but it has shape {array.shape}."
        )
    missing = ModelError(f"{name} contains NaN or a missing value.")
    try:
        is_missing = (array != array) | (
            array.dtype == object and array == np.array(None)
        )
    except TypeError:  # pandas' NA has no truth value
        raise missing from None
    if is_masked(labels) or is_missing.any():
        raise missing
    try:
        return np.unique(array.ravel(), return_inverse=True)[1]
    except (TypeError, ValueError) as error:
        raise ModelError(f"{name} mixes labels of different types: {error}") from None
