"""The programs of one model at other values of a Parameter."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cvxpy as cp
import numpy as np

from dcmodel.errors import ModelError
from dcmodel.structure.declaration import Declaration
from dcmodel.structure.program import Program

_MANY = 20  # solves; fewer do not repay a factorisation of a wide matrix


@contextmanager
def varying(
    declaration: Declaration, parameter: cp.Parameter, solves: int = 1
) -> Iterator[Callable[[Any], Program]]:
    """A function from a value to its program. The Parameter's own is then restored."""
    if not any(parameter is known for known in declaration.parameters):
        raise ModelError(f"{parameter} is not a Parameter of this model.")
    in_loss = any(parameter is known for known in declaration.loss.parameters())
    original, program = parameter.value, None

    def program_at(value: Any) -> Program:
        nonlocal program
        assign(parameter, value)
        program = declaration.program(program, reused=solves >= _MANY and not in_loss)
        return program

    try:
        yield program_at
    finally:
        parameter.save_value(original)


def assign(parameter: cp.Parameter, value: Any) -> None:
    """Set the value. cvxpy's check is slow, so it runs only where it could fail."""
    try:
        value = np.full(parameter.shape, value)
    except ValueError:
        raise ModelError(
            f"{parameter} has shape {parameter.shape}, but a value for it has shape "
            f"{np.shape(value)}."
        ) from None
    attributes = {name for name, is_set in parameter.attributes.items() if is_set}
    if attributes - {"nonneg", "pos"} or value.min() <= 0:
        try:
            parameter.value = value
        except ValueError as error:
            raise ModelError(
                f"{parameter} cannot take the value {value}: {error}"
            ) from None
    parameter.save_value(value)
