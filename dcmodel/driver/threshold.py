"""The least strength of a penalty at which it leaves nothing nonzero."""

from dataclasses import replace

import numpy as np

from dcmodel.certify.first_order import FirstOrder
from dcmodel.check.blocks import pull_from_zero
from dcmodel.check.verifier import Verifier
from dcmodel.descent.batches import suits_batches
from dcmodel.descent.settings import Settings
from dcmodel.descent.varying import Varying
from dcmodel.errors import ModelError
from dcmodel.graph.atoms import Norm
from dcmodel.graph.linear import Linear
from dcmodel.pieces.scaled import balance
from dcmodel.problem.penalty import Penalty
from dcmodel.problem.problem import Constraint
from dcmodel.search.starts import land
from dcmodel.solve.projection import sparse_point
from dcmodel.solve.solver import Solver
from dcmodel.tolerances import TOLERANCE

_HALVINGS = 100


def zero_threshold(varying: Varying) -> float:
    """Bisect for the least value at which the null model is stationary."""
    work = varying.at(1.0)
    norms = [
        block
        for block in work.problem.penalty.g.blocks
        if isinstance(block.source, Norm)
    ]
    g, zero = Linear(norms, np.zeros(1)), Linear([], np.zeros(1))
    vanishing = Constraint(Penalty(g, g, zero, work.problem.size, True))
    null = replace(work.problem.unpenalised(), constraints=(vanishing,))
    descent = Settings().descent(work.on(null), Solver())
    x = land(descent, sparse_point(work)) if norms else None
    if x is None or work.problem.constraints:
        raise ModelError(
            "This model has no zero solution: W or the penalty rules it out."
        )

    is_penalised = (vanishing.penalty.separable.xi > 0) | (
        vanishing.penalty.groups.label >= 0
    )
    first, loss = work.problem, work.smooth_loss
    gradient = loss.gradient(x) if loss and suits_batches(work) else None

    def residual(power: float) -> float:
        if gradient is not None and (
            stage := next(varying.stages(first, [2**power]), None)
        ):
            pull = pull_from_zero(gradient, (first.region.lower, first.region.upper))
            return (
                np.inf if (stage.penalty.gains(pull)[is_penalised] > 0).any() else 0.0
            )
        work = varying.at(2**power)
        return FirstOrder(work, Verifier(work.problem, x, 1e-9)).evidence().residual

    # A million times the strength that balances the loss is past any real threshold.
    # A whole power makes equivalent models bisect alike.
    high = np.ceil(
        np.log2(1e6 * balance(work.problem, x) / (work.problem.gamma or 1.0))
    )
    floor = residual(high) if work.problem.has_derivatives else np.inf
    if floor > TOLERANCE:
        raise ModelError("No value of this Parameter makes zero stationary.")
    # Come down by halves, since a test far below the threshold looks at every column.
    step, lowest = 1.0, high - _HALVINGS
    while step > 1e-8 and high > lowest:
        passes = residual(high - step) <= max(2 * floor, 1e-9)
        high -= step * passes
        step /= 1 if passes and step == 1 else 2
    return float(2**high * (1 + 1e-7))  # clear of the test's own tolerance
