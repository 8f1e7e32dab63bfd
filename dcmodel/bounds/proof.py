"""`globally=True`: choosing the rule that suits a problem, and running the tree."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dcmodel.arrays import Array, dense
from dcmodel.bounds.folded import Folded
from dcmodel.bounds.general import MOST_UNBOUNDED, General
from dcmodel.bounds.smooth import SmoothProblem
from dcmodel.bounds.squares import SquareSubsets
from dcmodel.bounds.subsets import Cardinality, Subsets
from dcmodel.bounds.tree import Incumbent, Rule, Tree, no_bound, relative_gap
from dcmodel.descent.loop import Descent
from dcmodel.descent.settings import Settings
from dcmodel.errors import ModelError
from dcmodel.graph.linear import Linear
from dcmodel.problem.problem import Problem
from dcmodel.progress import progress_bar
from dcmodel.results import Bounds, Result, Status
from dcmodel.search.smooth import SmoothProgram
from dcmodel.search.starts import land
from dcmodel.solve.workspace import Workspace
from dcmodel.structure.declaration import Declaration
from dcmodel.tolerances import DISTINCT

_MOST_ENTRIES, _MOST_DATA = 5000, 20_000_000  # a rule holds the data densely
_MOST_CONIC = 200_000  # numbers in the data, past which one node takes seconds
_TRACE = 500  # moments of the search that are kept, to plot


class Proof:
    """One search for a bound. Whenever it is stopped, `attach` gives a valid one."""

    def __init__(
        self, declaration: Declaration, work: Workspace, settings: Settings
    ) -> None:
        if work.problem.size > _MOST_ENTRIES or work.data_size > _MOST_DATA:
            raise _too_large(
                f"{_MOST_ENTRIES:,} entries and {_MOST_DATA:,} numbers of data"
            )
        self.gap = max(settings.gap, DISTINCT)
        self.rule_for: Callable[[Incumbent], Rule] = partial(rule_for, work)
        self._parameters = _values(declaration)
        self._tree: Tree | None = None
        self._trace: list[tuple[float, int, float, float]] = []
        self._began, self._interval = time.monotonic(), 1e-3

    def points(self, descent: Descent, x: Array, status: Status) -> Iterator[Array]:
        """Ever better points than x, until the gap is closed."""
        if self._tree:  # x is the answer again, in another form
            return
        if status == Status.DIVERGING:
            raise no_bound("the objective keeps falling, as with separable classes")
        best = incumbent(descent, x, self.gap)
        self._tree = tree = Tree(self.rule_for(best), best)
        with progress_bar(unit=" nodes", unit_scale=True) as bar:
            while tree.open_nodes:
                descent.work.time_left()
                tree.step()
                if best.x is not x:
                    yield (x := best.x)
                if self._is_due():
                    figures = f"best {best.value:.6g}, bound {tree.bound:.6g}"
                    bar.set_postfix_str(f"{figures}, gap {tree.gap:.2%}", refresh=False)
                    bar.update(tree.nodes - bar.n)
                    self._note(best.value, tree.bound, tree.nodes)

    def _is_due(self) -> bool:
        last = self._trace[-1][0] if self._trace else -np.inf
        return time.monotonic() - self._began - last > min(self._interval, 1.0)

    def _note(self, value: float, bound: float, nodes: int) -> None:
        self._trace.append((time.monotonic() - self._began, nodes, value, bound))
        if len(self._trace) > _TRACE:
            times = np.array([moment[0] for moment in self._trace])
            self._interval = 2 * times[-1] / _TRACE
            kept = np.unique(times // self._interval, return_index=True)[1]
            self._trace = [self._trace[k] for k in (*kept, -1)]

    def attach(self, result: Result) -> Result:
        """The result with its bound. It has converged only if the gap is closed."""
        tree, value = self._tree, result.objective
        bound, nodes, rounding = (
            (tree.bound, tree.nodes, tree.rule.rounding) if tree else (-np.inf, 0, 0.0)
        )
        bound = float(min(bound, value))
        gap, status = relative_gap(value, bound, rounding), result.status
        self._note(value, bound, nodes)
        if status == Status.CONVERGED and not gap <= self.gap:
            status = Status.STALLED
        bounds = Bounds(bound, gap, self.gap, np.array(self._trace), self._parameters)
        return replace(result, status=status, bounds=bounds)


def incumbent(descent: Descent, x: Array, gap: float) -> Incumbent:
    unhurried = replace(descent, patience=np.inf, plain=False)
    program = SmoothProgram.of(descent.work)
    descend = program.minimum if program else partial(land, unhurried)
    return Incumbent(descent.work.problem, x, gap, descend)


def bounds_of(point: Any, declaration: Declaration) -> Bounds | None:
    """A result's bounds, if they are of this model at its present Parameters."""
    if not (isinstance(point, Result) and point.bounds):
        return None
    if point.layout is not declaration.layout:
        return None
    is_current = all(
        map(np.array_equal, point.bounds.parameters, _values(declaration), strict=False)
    )
    return point.bounds if is_current else None


def _values(declaration: Declaration) -> tuple[Array, ...]:
    return tuple(np.array(dense(p.value)) for p in declaration.parameters)


def rule_for(work: Workspace, best: Incumbent) -> Rule:
    """The most specialised rule that the problem's structure allows."""
    problem = work.problem
    if rule := _cardinality(problem, best) or _folded(problem, best):
        return rule
    if work.data_size > _MOST_CONIC:
        raise _too_large(f"{_MOST_CONIC:,} numbers of data with this loss and penalty")
    return General(work, best)


def _cardinality(problem: Problem, best: Incumbent) -> Rule | None:
    region, penalty = problem.region, problem.penalty
    if len(problem.constraints) == 1:
        (constraint,) = problem.constraints
        if constraint.beta or constraint.size > 1:
            return None
        if problem.gamma and (penalty.h.blocks or penalty.separable.xi.any()):
            return None
        ranked, loss = constraint.penalty, _smooth_part(problem)
    elif problem.gamma and not problem.constraints:
        ranked, loss = penalty, problem.loss
    else:
        return None
    limit = Cardinality.read(ranked, region.lower, region.upper)
    if limit is None or (smooth := SmoothProblem.read(loss, region)) is None:
        return None
    if not (problem.constraints or _is_exact(smooth, limit, problem.gamma, best.value)):
        return None
    if smooth.is_quadratic and not _needs_inequalities(smooth, best):
        return SquareSubsets.read(smooth, limit) or Subsets(smooth, limit)
    return Subsets(smooth, limit)


def _is_exact(
    smooth: SmoothProblem, limit: Cardinality, gamma: float, value: float
) -> bool:
    """Is the penalty so heavy that every minimiser has at most k nonzero groups?

    It is if it outweighs the slope that least squares can have below the incumbent.
    """
    if not (smooth.is_quadratic and np.isfinite(smooth.least)) or len(smooth.b):
        return False
    if (smooth.lower > 0).any() or (smooth.upper < 0).any():
        return False
    slopes = (
        2 * np.sqrt(max(value - smooth.least, 0.0)) * np.linalg.norm(smooth.X, axis=0)
    )
    return all(
        np.linalg.norm(slopes[g] / limit.weight[g]) < gamma for g in limit.groups
    )


def _needs_inequalities(smooth: SmoothProblem, best: Incumbent) -> bool:
    """Would relaxing W's inequalities more than double the gap at the root?"""
    if smooth.is_unconstrained:
        return False
    free, equal = np.full(len(best.x), np.inf), smooth.equal
    relaxed = replace(
        smooth,
        lower=-free,
        upper=free,
        A=smooth.A[equal],
        b=smooth.b[equal],
        equal=equal[equal],
    )
    tight, loose = smooth.minimise(best.x).value, relaxed.minimise(best.x).value
    return not tight - loose < best.value - tight


def _folded(problem: Problem, best: Incumbent) -> Rule | None:
    if problem.constraints or (problem.gamma and problem.penalty.h_rest.blocks):
        return None
    if (smooth := SmoothProblem.read(_smooth_part(problem), problem.region)) is None:
        return None
    q = problem.penalty.separable.scaled(problem.gamma)
    is_free = (q.xi > q.l1) & np.isinf(smooth.upper - smooth.lower)
    if is_free.sum() > len(smooth.X) + MOST_UNBOUNDED and not len(smooth.b):
        raise no_bound("there are more columns than rows")
    return Folded.read(smooth, q, best)


def _smooth_part(problem: Problem) -> Linear:
    """The objective but for its l1 norm and its h."""
    if not problem.gamma:
        return problem.loss
    penalty = problem.penalty
    rest = Linear(penalty.g_rest.blocks, np.array([penalty.constant]))
    return problem.loss + rest.scaled(problem.gamma)


def _too_large(limit: str) -> ModelError:
    return ModelError(
        f"globally=True takes at most {limit}. Solve without it; model.guarantees "
        "may still show that the result is global."
    )
