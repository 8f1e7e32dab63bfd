"""Reading data as users hold it: frames with categories, masks and offsets."""

import warnings
from collections.abc import Iterator
from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.preprocessing import OneHotEncoder

from dcmodel.arrays import Array, finite_array

MOST_LEVELS = 1000
_FEW_LEVELS = 20  # past this, a level for every other row marks an identifier


def refuse_non_numbers(**arrays: Any) -> None:
    """scikit-learn would use the numbers beneath a mask, or beneath a date."""
    for name, array in arrays.items():
        if getattr(getattr(array, "dtype", None), "kind", None) in ("m", "M"):
            raise ValueError(
                f"{name} holds dates or durations. Convert them to numbers."
            )
        if isinstance(array, np.ma.MaskedArray):
            fields = [array[field] for field in array.dtype.names or ()] or [array]
            if any(map(np.ma.is_masked, fields)):
                raise ValueError(f"{name} has masked entries; fill or remove them.")


def as_frame(X: Any) -> Any:
    """X behind the interface that pandas and polars share; None if it is no frame."""
    return nw.from_native(X) if nw.dependencies.is_into_dataframe(X) else None


def read_offset(offset: Any, rows: int, scores: int) -> Array:
    """An offset for each of the rows or, with several scores a row, for each score."""
    offset = finite_array(offset, "offset")
    if offset.shape in ((rows,), (rows, 1)):
        return offset.ravel()
    if offset.shape != (rows, scores):
        raise ValueError(
            f"offset has shape {offset.shape}, but there are {rows} samples. "
            "Give one number for each."
        )
    return offset


def check_finite(X: Any, names: Any) -> None:
    """Name the columns of a dense X that hold NaN or infinity."""
    if len(bad := np.flatnonzero(~np.isfinite(X).all(axis=0))):
        listed = ", ".join(repr(str(names[j])) for j in bad[:5])
        raise ValueError(
            f"X contains NaN or infinity, in {listed}{', ...' * (len(bad) > 5)}. "
            "Fill the missing values, or remove their rows."
        )


class Encoding:
    """How a frame's columns become numbers: each categorical one, as dummies.

    Attributes
    ----------
    source : numpy.ndarray
        For each encoded column, the place of the frame's column that it came from.
    names : list of str
        For each encoded column.
    references : dict
        For the place of each column that has one, the name of its reference level.
    """

    references: dict[int, str]

    def __init__(self, frame: Any, counted: Array, drops_first: bool) -> None:
        self.drops_first = drops_first
        self.encoders: dict[int, OneHotEncoder] = {}
        self.names: list[str] = []
        self.references = {}
        source = []
        for j, name in enumerate(frame.columns):
            names = [str(name)]
            if _is_categorical(column := frame.get_column(name)):
                self.encoders[j] = encoder = _encoder(column, counted)
                levels = [f"{name}_{level}" for level in encoder.categories_[0]]
                if len(names := levels[self._kept(j)]) < len(levels):
                    self.references[j] = levels[0]
            self.names += names
            source += [j] * len(names)
        self.source = np.array(source)
        self.means = np.zeros(len(source))  # of the training data, once they are known

    @staticmethod
    def is_needed(frame: Any) -> bool:
        """Does some column hold other things than numbers? Dates are refused here."""
        others = [
            name
            for name, dtype in frame.schema.items()
            if not (dtype.is_numeric() or dtype == nw.Boolean)
        ]
        return sum(_is_categorical(frame.get_column(name)) for name in others) > 0

    def encode(self, X: Any, warns: bool = True) -> Array:
        """A level that the fit never saw stands for the average of those it did."""
        parts = []
        for j, (name, values) in enumerate(_columns(X)):
            if j not in self.encoders:
                parts.append(_numbers(values, name))
                continue
            _refuse_missing(values, name)
            dummies = self.encoders[j].transform(values.astype(object)[:, None])
            unseen, dummies = ~dummies.any(axis=1), dummies[:, self._kept(j)]
            dummies[unseen] = self.means[self.source == j]
            if warns and unseen.any():
                warnings.warn(
                    f"The column {name!r} has levels that fit did not see, such as "
                    f"{values[unseen][0]!r}. They get its levels' average effect.",
                    stacklevel=2,
                )
            parts.append(dummies)
        return np.column_stack(parts)

    def average_unseen(self, X: Array, train: Array, weights: Array | None) -> Array:
        """Encoded rows X, as `encode` would give them after a fit to `train` alone."""
        X = X.copy()
        for j in self.encoders:
            columns = np.flatnonzero(self.source == j)
            new, seen = (A[:, columns] @ (1 + columns) for A in (X, train))
            means = np.average(train[:, columns], axis=0, weights=weights)
            X[np.flatnonzero(~np.isin(new, seen))[:, None], columns] = means
        return X

    def _kept(self, j: int) -> slice:
        levels = len(self.encoders[j].categories_[0])
        return slice(int(self.drops_first and levels > 1), None)


def _is_categorical(column: Any) -> bool:
    dtype = column.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        return False
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return True
    kinds = set(map(type, column.drop_nulls().to_list()))
    if all(issubclass(kind, Number | np.bool_) for kind in kinds):
        return False
    if all(issubclass(kind, str) for kind in kinds):
        return True
    listed = " and ".join(sorted(kind.__name__ for kind in kinds))
    raise ValueError(
        f"The column {column.name!r} holds values of type {listed}. "
        "Convert it to numbers, such as days since a start, or to strings."
    )


def _encoder(column: Any, counted: Array) -> OneHotEncoder:
    """For the levels that occur: in their declared order, or else sorted."""
    values = _values(column)
    _refuse_missing(values, column.name)
    levels = sorted(found := set(values[counted]), key=str)
    if len(levels) > min(MOST_LEVELS, max(_FEW_LEVELS, counted.sum() / 2)):
        raise ValueError(
            f"The column {column.name!r} has {len(levels)} levels in {counted.sum()} "
            f"rows; the limit is {MOST_LEVELS}, and one for every two rows. Drop it if "
            "it is an identifier, convert it if it is numbers, or merge its levels."
        )
    # The order of a polars Categorical is an accident of what was read first.
    is_pandas = column.implementation.is_pandas_like()
    if column.dtype == nw.Enum or (column.dtype == nw.Categorical and is_pandas):
        levels = [x for x in column.cat.get_categories().to_list() if x in found]
    categories = np.fromiter(levels, object)
    return OneHotEncoder(
        categories=[categories], handle_unknown="ignore", sparse_output=False
    ).fit(categories[:, None])


def _values(column: Any) -> Array:
    """A frame's column as an array. Among objects, None stands for a missing value."""
    if column.dtype.is_numeric() and not column.null_count():
        return column.to_numpy()
    values = np.fromiter(column.to_list(), object)
    values[column.is_null().to_numpy()] = None
    return values


def _columns(X: Any) -> Iterator[tuple[Any, Array]]:
    if (frame := as_frame(X)) is None:
        return enumerate(np.asarray(X, dtype=object).T)
    return ((column.name, _values(column)) for column in frame.iter_columns())


def _refuse_missing(values: Array, name: Any) -> None:
    if any(x is None or x != x for x in set(values)):
        raise ValueError(
            f"The column {name!r} has missing values. Give them a level of their own, "
            "or remove their rows."
        )


def _numbers(values: Array, name: Any) -> Array:
    try:
        return values.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The column {name!r} must hold numbers: {error}") from None
