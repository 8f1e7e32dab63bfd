"""One model at other values of a Parameter."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import is_
from typing import Any, NamedTuple, Self

import cvxpy as cp
import numpy as np

from dcmodel.errors import ModelError
from dcmodel.problem.reading import Reader
from dcmodel.problem.separable import Separable
from dcmodel.solve.workspace import WIDEST, Workspace

_MANY = 20  # solves; fewer do not repay a factorisation of a wide matrix
_WIDE, _WIDER = 400, 600  # the most variables to reduce: at once, and for hard values


class Stage(NamedTuple):
    """At this value, the objective is the loss's terms + penalty(|x|) + constant."""

    value: Any
    penalty: Separable
    constant: float


class Varying:
    """Sets the Parameter at will. As a context, it then restores the first value."""

    def __init__(
        self, reader: Reader, parameter: cp.Parameter, solves: int = 1
    ) -> None:
        self.reader, declaration = reader, reader.declaration
        if not any(parameter is known for known in declaration.parameters):
            raise ModelError(f"{parameter} is not a Parameter of this model.")
        self.declaration, self.parameter = declaration, parameter
        in_loss = any(parameter is known for known in declaration.loss.parameters())
        self._widest = _WIDE if solves >= _MANY and not in_loss else WIDEST
        self._only_tunes = declaration.only_tunes(parameter)
        self._others = [p for p in declaration.parameters if p is not parameter]
        self._seen: list[Any] = []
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

    def at(self, value: Any) -> Workspace:
        """The problem, which holds only while the Parameter keeps this value."""
        self.assign(value)
        last, penalty, reader = self._work, None, self.reader
        # A user's code runs between values, and may have set other Parameters.
        before, self._seen = self._seen, [other.value for other in self._others]
        if last is None:
            self._work = Workspace(self.reader.problem(), widest=self._widest)
            return self._work
        if self._only_tunes and all(map(is_, before, self._seen, strict=True)):
            penalty = last.problem.penalty.retuned(lambda: reader.problem().penalty)
        if penalty:
            self._work = last.on(replace(last.problem, penalty=penalty))
        else:
            self._work = last.on(self.reader.problem(last.problem))
        return self._work

    @property
    def may_reduce_more(self) -> bool:
        return self._widest == _WIDE < self.declaration.layout.size <= _WIDER

    def reduce_more(self) -> None:
        """Later programs spend more on reducing the loss, since the values are hard."""
        if self.may_reduce_more:
            self._widest, self._work = _WIDER, None

    def stages(self, first: Workspace, values: Iterable[Any]) -> Iterator[Stage]:
        """While only γ and the numbers in an entrywise penalty differ from `first`."""
        assert first.entrywise is not None
        formulas = first.entrywise.formulas
        for value in values:
            problem, q = (work := self.at(value)).problem, work.entrywise
            alike = problem.loss is first.problem.loss and work.cache is first.cache
            alike &= problem.region is first.problem.region
            if q is None or not alike or q.formulas != formulas:
                return
            constant = problem.loss.offset[0] + problem.gamma * problem.penalty.constant
            yield Stage(value, q, float(constant))
