"""From a point of W to one that meets the DC constraints, with a finite objective."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from math import isfinite
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.check.recession import grown_part
from dcmodel.descent.loop import Descent
from dcmodel.descent.steps import Step
from dcmodel.errors import InfeasibleError
from dcmodel.pieces.active import ActivePieces
from dcmodel.pieces.frame import Frame
from dcmodel.pieces.scaled import balance
from dcmodel.problem.problem import Problem
from dcmodel.search.smooth import SmoothProgram
from dcmodel.search.starts import from_relaxation, land, random_anchor, random_point
from dcmodel.solve.backend import Failure
from dcmodel.solve.elastic import Elastic
from dcmodel.solve.projection import interior
from dcmodel.structure.declaration import Declaration
from dcmodel.tolerances import FAR, FEASIBLE

_RANDOM_STARTS = 12
_SHOWN = 5  # violated constraints, in an error


def feasible_start(
    descent: Descent, declaration: Declaration, x: Array, is_given: bool
) -> Array:
    """x, if it will do. Unless it `is_given`, it is no more than some point of W."""
    work, problem = descent.work, descent.work.problem
    if not np.isfinite(work.value(x)):  # on the edge of the domain, as 0 is for log
        x = x if (inside := interior(work, x)) is None else inside
    met = [x]
    if _will_do(descent, x):
        return x
    for y in _attempts(descent, x, is_given):
        if (
            y is not None
            and (np.abs(y) < FAR * np.maximum(problem.units, np.abs(x))).all()
        ):
            if _will_do(descent, y):
                return y
            if problem.region.contains(problem.at(y)):
                met.append(y)
    raise InfeasibleError(_report(problem, declaration, met))


def _will_do(descent: Descent, x: Array) -> bool:
    return descent.work.problem.is_feasible(x) and isfinite(descent.work.value(x))


def _attempts(descent: Descent, x: Array, is_given: bool) -> Iterator[Array | None]:
    problem = descent.work.problem
    favours_zeros = [constraint.favours_zeros for constraint in problem.constraints]
    # At 0 many constraints have no slope, so they could not show the way.
    if is_given or all(favours_zeros):
        yield _stepped(descent, x)
    if any(favours_zeros):
        yield from _by_heavier_penalties(descent, x)
    elastic, frame = Elastic(), Frame.about(problem, x)

    def drawn() -> Array:
        point = random_point(problem, descent.rng)
        far = np.flatnonzero(frame.origin)  # where W is a small set far from 0
        point[far] = x[far] + frame.units[far] * descent.rng.standard_normal(len(far))
        return point

    for attempt in range(_RANDOM_STARTS if problem.constraints else 0):
        if attempt == 1 and (program := SmoothProgram.of(descent.work)):
            for _ in range(_RANDOM_STARTS):
                yield program.minimum(drawn())
        piece = ActivePieces(problem, drawn()).steepest()
        descent.subproblems += 1
        try:
            yield elastic.minimise(descent.work, piece)
        except Failure:
            yield _stepped(descent, piece.anchor)


def _stepped(descent: Descent, anchor: Array) -> Array | None:
    step = descent.step_from(anchor)
    return None if step is None else step.x


def _by_heavier_penalties(descent: Descent, x: Array) -> Iterator[Array | None]:
    """Points met while the constraints that favour zeros act as growing penalties."""
    work, problem = descent.work, descent.work.problem
    even = balance(problem, x)
    for attempt in range(12):
        # After the continuation the loss hardly counts, and the starts are random.
        gamma = even * 10.0 ** min(attempt - 1, 4)
        stage = replace(descent, work=work.on(problem.penalised(gamma)))
        if attempt < 3:
            start: Array | None = x
        elif attempt < 6:  # on the flat part of P, only dropping h can shrink x
            start = from_relaxation(stage, x)
        else:
            start = land(stage, random_anchor(problem, x, descent.rng))
        yield start
        end = x if start is None else start
        if stage.work.problem.is_feasible(end):
            for step in islice(stage.run(end), 100):
                if not isinstance(step, Step) or grown_part(problem, step.x - x).any():
                    break  # this penalty is too light to bound the loss
                yield (end := step.x)
        x = x if grown_part(problem, end - x).any() else end
        yield _stepped(descent, x)


def _report(problem: Problem, declaration: Declaration, met: list[Array]) -> str:
    """Which constraints the best of these points violates, and by how much."""
    if not problem.constraints:
        return "No point of W was found at which the objective is finite."

    def violations(x: Array) -> tuple[float, Array]:
        excess, size = np.hstack([c.excess(problem.at(x)) for c in problem.constraints])
        excess = np.where(
            excess <= FEASIBLE * size, 0.0, np.nan_to_num(excess, nan=np.inf)
        )
        return excess.sum(), excess

    _, excess = min(map(violations, met), key=lambda found: found[0])
    members = {id(constraint): alike for constraint, alike in declaration.batches}
    worst: dict[Any, float] = defaultdict(float)
    for function in (function for group in declaration.nonconvex for function in group):
        own, excess = np.split(excess, [function.expression.size])
        typed = members.get(id(function.constraint)) or [f"P(w) <= {function.bound}"]
        most = own.reshape(len(typed), -1).max(axis=1)
        for k in np.flatnonzero(most):
            worst[typed[k]] = max(most[k], worst[typed[k]])
    ranked = sorted(worst, key=worst.__getitem__, reverse=True)
    lines = [f"\n  {_abridged(str(c))} by {worst[c]:.6g}" for c in ranked[:_SHOWN]]
    lines += [f"\n  and {len(ranked) - _SHOWN} more"] * (len(ranked) > _SHOWN)
    return (
        "No feasible point was found. This is no proof that none exists: give a "
        "feasible start, or loosen the constraints. The nearest point met violates"
        + "".join(lines or [" none, but the objective is not finite there."])
    )


def _abridged(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:60]} ... {text[-35:]}"
