"""The least strength of a penalty at which it leaves nothing nonzero."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dcmodel.certify.first_order import FirstOrder
from dcmodel.certify.rates import Rates
from dcmodel.descent.settings import TOLERANCE, Settings
from dcmodel.errors import ModelError
from dcmodel.graph.atoms import Norm
from dcmodel.graph.linear import Linear
from dcmodel.pieces.active import ActivePieces
from dcmodel.problem.penalty import Penalty
from dcmodel.problem.problem import Program
from dcmodel.search.starts import land
from dcmodel.solve.projection import sparse_point
from dcmodel.solve.solver import Solver

_HALVINGS = 100


def zero_threshold(program_at: Callable[[float], Program]) -> float:
    """Bisect for the least value at which the null model is stationary."""
    program = program_at(1.0)
    norms = [
        block for block in program.penalty.g.blocks if isinstance(block.source, Norm)
    ]
    g, zero = Linear(norms, np.zeros(1)), Linear([], np.zeros(1))
    null = replace(
        program, penalty=Penalty(g, g, zero, program.size, True), gamma=0.0, beta=0.0
    )
    descent = Settings().descent(null, Solver())
    x = land(descent, sparse_point(program)) if norms else None
    if x is None or program.beta is not None:
        raise ModelError(
            "This model has no zero solution: W or the penalty rules it out."
        )

    def residual(power: float) -> float:
        program = program_at(2**power)
        rates = Rates(program, ActivePieces(program, x))
        return FirstOrder(rates, 1e-9).evidence().residual

    # A million times the strength that balances the loss is past any real threshold.
    # A whole power makes equivalent models bisect alike.
    high = np.ceil(np.log2(1e6 * program.balance(x) / (program.gamma or 1.0)))
    floor = residual(high) if program.has_derivatives else np.inf
    if floor > TOLERANCE:
        raise ModelError("No value of this Parameter makes zero stationary.")
    # Come down by halves, since a test far below the threshold looks at every column.
    step, lowest = 1.0, high - _HALVINGS
    while step > 1e-8 and high > lowest:
        passes = residual(high - step) <= max(2 * floor, 1e-9)
        high -= step * passes
        step /= 1 if passes and step == 1 else 2
    return float(2**high * (1 + 1e-7))  # clear of the test's own tolerance
