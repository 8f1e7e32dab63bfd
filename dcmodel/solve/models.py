"""A loss with no cone form reaches the cone solver as a series of quadratic models."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, nonzeros, selector
from dcmodel.graph.atoms import Entrywise
from dcmodel.graph.linear import Linear
from dcmodel.problem.smooth import Smooth
from dcmodel.solve.interior import SOLVED
from dcmodel.terms.custom_loss import SampleLoss
from dcmodel.tolerances import NEAR, ROUNDING

_STEPS = 100


def split_off_custom(function: Linear, size: int) -> tuple[Linear, Smooth | None]:
    """A scalar function as the terms that have a cone form, and the others if any."""
    own = [
        block
        for block in function.blocks
        if isinstance(block.source, Entrywise)
        and isinstance(block.source.function, SampleLoss)
    ]
    rest = Linear([b for b in function.blocks if b not in own], function.offset)
    return rest, Smooth.recognise(Linear(own, function.offset), size) if own else None


def by_models[A](
    loss: Smooth,
    x: Array,
    units: Array,
    size: float,
    solve: Callable[[Matrix, Array], A],
) -> A:
    """The proximal Newton method, from x.

    `solve(H, linear)` minimises the rest with ½zᵀHz + linear @ z in place of loss/size,
    for z = x / units. Its answer has a `status` and an `x`.
    """
    used = nonzeros(sum(term.design.column_norms for term in loss.terms))
    spread, ridge = selector(used, len(x), units[used]), 0.0
    for _ in range(_STEPS):
        point = loss.at(x)
        H = spread.T @ sp.csr_array(point.hessian(used).matrix() / size) @ spread
        H = H + ridge * sp.eye_array(len(x))
        answer: Any = solve(H, point.gradient * units / size - H @ (x / units))
        step = (answer.x - x) / units
        if answer.status != "unbounded" and (
            answer.status not in SOLVED or np.abs(step).max() < NEAR
        ):
            break
        # The step is a gain if the loss bends no more than half as much again.
        bend = loss.value(answer.x) - point.value - point.gradient @ (answer.x - x)
        allowed = 0.75 * size * step @ H @ step + 100 * ROUNDING * abs(point.value)
        if answer.status in SOLVED and bend <= allowed:
            x, ridge = answer.x, ridge / 10
        else:
            ridge = max(10 * ridge, 1e-3)
    return answer
