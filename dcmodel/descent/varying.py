"""One model at other values of a Parameter."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array, dense
from dcmodel.errors import ModelError
from dcmodel.problem.problem import Problem
from dcmodel.problem.reading import Reader
from dcmodel.problem.regulariser import Regulariser
from dcmodel.solve.workspace import Workspace


class Stage(NamedTuple):
    """At one value, the objective is the loss's terms + penalty + constant."""

    penalty: Regulariser
    constant: float


class Varying:
    """Sets the Parameter at will. As a context, it then restores the first value."""

    def __init__(self, reader: Reader, parameter: cp.Parameter) -> None:
        self.reader, declaration = reader, reader.declaration
        if not any(parameter is known for known in declaration.parameters):
            raise ModelError(f"{parameter} is not a Parameter of this model.")
        self.declaration, self.parameter = declaration, parameter
        self._only_tunes = declaration.only_tunes(parameter)
        self._others = [p for p in declaration.parameters if p is not parameter]
        self._is_stale = False
        attributes = {name for name, is_set in parameter.attributes.items() if is_set}
        self._takes_any_positive = attributes <= {"nonneg", "pos"}
        self._original = parameter.value
        self._work: Workspace | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.parameter.save_value(self._original)

    def assign(self, value: Any) -> None:
        """Set the value. cvxpy's check is slow, so it runs only where it could fail."""
        parameter = self.parameter
        try:
            array = np.full(parameter.shape, value)
        except ValueError:
            raise ModelError(
                f"{parameter} has shape {parameter.shape}, but a value for it has "
                f"shape {np.shape(value)}."
            ) from None
        if not self._takes_any_positive or np.count_nonzero(array <= 0):
            try:
                parameter.value = array
            except ValueError as error:
                raise ModelError(
                    f"{parameter} cannot take the value {array}: {error}"
                ) from None
        parameter.save_value(array)

    def others(self) -> list[Array]:
        """Copies of the other Parameters' values."""
        return [np.array(dense(other.value)) for other in self._others]

    def have_changed(self, others: list[Array]) -> bool:
        return not all(map(np.array_equal, others, self.others(), strict=True))

    def reread(self) -> None:
        """Take note that other Parameters have changed."""
        self._is_stale = True

    def at(self, value: Any) -> Workspace:
        """The problem, which holds only while the Parameter keeps this value."""
        self.assign(value)
        last, penalty, reader = self._work, None, self.reader
        if last and self._only_tunes and not self._is_stale:
            penalty = last.problem.penalty.retuned(lambda: reader.problem().penalty)
        if last is None:
            self._work = Workspace(reader.problem())
        elif penalty:
            self._work = last.on(replace(last.problem, penalty=penalty))
        else:
            self._work = last.on(reader.problem(last.problem))
        self._is_stale = False
        return self._work

    def stages(self, first: Problem, values: Iterable[Any]) -> Iterator[Stage]:
        """While only γ and the numbers in the penalty's regulariser differ."""
        problem, model = first, first.penalty.blocks.regulariser
        for value in values:
            self.assign(value)
            penalty = self._only_tunes and problem.penalty.blocks.regulariser.retuned()
            if not penalty:
                problem = self.reader.problem(first)
                penalty = problem.penalty.blocks.regulariser
                is_alike = problem.loss is first.loss and problem.region is first.region
                if not (
                    is_alike and problem.penalty.blocks.is_whole and penalty.like(model)
                ):
                    return
            constant = problem.loss.offset[0] + problem.gamma * problem.penalty.constant
            yield Stage(penalty.scaled(problem.gamma), float(constant))
