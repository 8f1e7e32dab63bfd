"""Which columns enter the model together, and how strongly each group is penalised."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array
from dcmodel.errors import ModelError


class Groups(NamedTuple):
    """Each field has an entry for each encoded column."""

    label: Array  # groups are numbered in order of first appearance
    factor: Array
    source: Array  # the dummies of one categorical column share theirs

    @property
    def are_single(self) -> bool:
        return self.label.max() + 1 == len(self.label)

    def take(self, columns: Array) -> Groups:
        _, label = np.unique(self.label[columns], return_inverse=True)
        return Groups(label, self.factor[columns], self.source[columns])


def read_groups(estimator: Any, source: Array) -> Groups:
    """From feature_groups and penalty_factor, which speak of the user's own columns."""
    count = estimator.n_features_in_
    if estimator.feature_groups is None and estimator.penalty_factor is None:
        return Groups(source, np.ones(len(source)), source)
    names = getattr(estimator, "feature_names_in_", ())
    places = {j: j for j in range(count)} | {name: j for j, name in enumerate(names)}
    labels = _labels(estimator.feature_groups, places, count)
    numbers: dict[Any, int] = {}
    label = np.array([numbers.setdefault(x, len(numbers)) for x in labels])
    factor = _factors(estimator.penalty_factor, places, numbers, label)
    return Groups(label[source], factor[source], source)


def _labels(given: Any, places: dict[Any, int], count: int) -> list[Any]:
    """A label for each column. One that is in no group gets a label of its own."""
    labels: list[Any] = [None] * count
    given = {} if given is None else _by_name(given)
    if not isinstance(given, Mapping):
        if not _is_list(given):
            raise ModelError(f"feature_groups must be a list or a dict, not {given!r}.")
        if not any(map(_is_list, given)) and len(given) != count:
            raise ModelError(
                f"feature_groups has {len(given)} labels, but X has {count} columns. "
                "Give a label for each column, or a list of columns for each group."
            )
        if any(map(_is_list, given)):
            given = [group if _is_list(group) else [group] for group in given]
        given = dict(enumerate(given))
    for key, value in given.items():
        columns, label = (value, key) if _is_list(value) else ([key], value)
        for column in columns:
            j = _place(column, places, "feature_groups")
            if labels[j] is not None:
                raise ModelError(f"feature_groups puts {column!r} in two groups.")
            labels[j] = label
    return [object() if x is None or x != x else x for x in labels]


def _factors(
    given: Any, places: dict[Any, int], numbers: dict[Any, int], label: Array
) -> Array:
    factor = np.ones(len(label))
    given = {} if given is None else _by_name(given)
    if isinstance(given, Mapping):
        # A whole number is the label of a group before it is the place of a column.
        for key, value in given.items():
            if key in numbers:
                factor[label == numbers[key]] = value
            else:
                factor[_place(key, places, "penalty_factor")] = value
    elif np.shape(given) == (len(label),):
        factor[:] = given
    elif np.shape(given) == (len(numbers),):
        factor[:] = np.asarray(given)[label]
    else:
        raise ModelError(
            f"penalty_factor has shape {np.shape(given)}, but X has {len(label)} "
            f"columns in {len(numbers)} groups. Give a number for each of either."
        )
    if not (factor >= 0).all():
        raise ModelError("penalty_factor must hold numbers >= 0.")
    _, first = np.unique(label, return_index=True)
    if len(odd := np.flatnonzero(factor != factor[first][label])):
        name: dict[Any, Any] = {j: name for name, j in places.items()}
        raise ModelError(
            f"penalty_factor differs between the columns {name[odd[0]]!r} and "
            f"{name[first[label[odd[0]]]]!r}, which are in one group."
        )
    return factor


def _by_name(given: Any) -> Any:
    """A pandas Series that is indexed by names is read by them, and not by place."""
    is_named = hasattr(given, "keys") and all(isinstance(k, str) for k in given.keys())  # noqa: SIM118
    return dict(given) if is_named else given


def _is_list(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def _place(column: Any, places: dict[Any, int], parameter: str) -> int:
    if not isinstance(column, str | Integral) or column not in places:
        raise ModelError(f"{parameter} names {column!r}, which is not a column of X.")
    return places[column]
