"""The box test for several points of a path at once: one loss, and a penalty for each.

It reads the user's own data, through columns and products that it alone computes. It
can only pass a point. One that it does not pass goes to the full certifier.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from dcmodel.arrays import Array, nonzeros
from dcmodel.check.blocks import pull_from_zero, steepest_descent
from dcmodel.check.screen import estimate_gradients, screened
from dcmodel.graph.margins import SATURATED, margins
from dcmodel.problem.problem import Problem
from dcmodel.problem.regulariser import Regulariser
from dcmodel.problem.smooth import Expansion, Hessian, Smooth
from dcmodel.results import Certificate, Verdict
from dcmodel.tolerances import FAR, MARGINAL, NEAR, NOISE, TIE

_FEW = 15  # fetching one column in this many costs less than a pass over them all
_SMALL = 100_000  # with fewer numbers in the data, a pass costs less than a bound
_PASSES = 3  # for single points; then one pass for all of them is cheaper


class Checked(NamedTuple):
    """The leading points that are stationary, each no higher than the one before."""

    columns: Array  # where any point is nonzero
    points: Array  # on those columns, with the start first
    before: Array  # under each penalty, the value at the point before
    values: Array  # and at its own point
    certificates: list[Certificate]  # one for each point that passed
    gradient: Array  # a hint: roughly the loss's, at the last point that was looked at
    entering: Array  # a hint: the zero entries that failed the test


class PathCheck:
    """For a smooth loss on a box, with no column that is nearly constant."""

    def __init__(self, problem: Problem, tolerance: float) -> None:
        loss, region = Smooth.recognise(problem.loss, problem.size), problem.region
        if loss is None or problem.constraints or not region.is_box:
            raise ValueError("The box test does not decide this problem.")
        self.problem, self.loss = problem, screened(loss, {})
        self.tolerance, self.limit = tolerance, min(tolerance, MARGINAL)
        self._bounds = None if region.is_unbounded else (region.lower, region.upper)
        self._never_zero = nonzeros((region.lower > 0) | (region.upper < 0))

    def verify(
        self, penalties: Sequence[Regulariser], columns: Array, points: Array
    ) -> Checked:
        """`points` holds a start, then a point for each penalty, on these columns."""
        first, region = penalties[0], self.problem.region
        is_used = points.any(axis=0)
        support = first.whole_blocks(np.union1d(columns[is_used], self._never_zero))
        x = np.zeros((len(points), len(support)))
        x[:, np.searchsorted(support, columns[is_used])] = points[:, is_used]
        loss, penalty = self.loss.take(support), first.stacked(penalties, support)
        at = loss.at(x[1:])
        losses, slopes = np.append(loss.value(x[0]), at.value), at.slopes
        before = losses[:-1] + penalty.value(x[:-1])
        values = losses[1:] + penalty.value(x[1:])

        passes = values <= before + NOISE * np.abs(values)
        passes &= ((region.lower[support] <= x) & (x <= region.upper[support]))[1:].all(
            1
        )
        passes &= (np.abs(x[1:]) < FAR * self.problem.units[support]).all(axis=1)
        passes &= ~np.asarray(penalty.has_kink(x[1:], NEAR))
        for k in nonzeros(passes & _is_saturated(at)):
            passes[k] = _is_held(at.function, penalties[k].take(support), x[k + 1])
        residuals = self._test(penalty, at.function, support, x[1:], slopes).max(
            1, initial=0.0
        )
        gradient, entering = np.zeros(self.problem.size), support[:0]
        if count := _leading(passes & (residuals <= self.limit)):
            others, count, gradient = self._doubtful(penalties[:count], support, slopes)
            penalty = first.stacked(penalties[:count], others)
            zero, slopes = np.zeros((count, len(others))), [s[:count] for s in slopes]
            own = self._test(penalty, self.loss.take(others), others, zero, slopes)
            residuals = np.maximum(residuals[:count], own.max(axis=1, initial=0.0))
            entering = others[~(own <= self.limit).all(axis=0)]
        passed = residuals[: _leading(residuals[:count] <= self.limit)]
        figures = self.tolerance, "box test", 1, 1, self.problem.layout
        certificates = [
            Certificate(Verdict.STATIONARY, r, *figures) for r in passed.tolist()
        ]
        return Checked(support, x, before, values, certificates, gradient, entering)

    def _test(
        self,
        penalty: Regulariser,
        loss: Smooth,
        columns: Array,
        x: Array,
        slopes: list[Array],
    ) -> Array:
        """Each entry's rate of descent, over a lower bound on its gradient's terms."""
        pairs: list[Any] = [
            (term.design, s) for term, s in zip(loss.terms, slopes, strict=True)
        ]
        gradient = sum((A.pull(s) for A, s in pairs), loss.ridge * x + loss.linear)
        bounds = self.problem.region.lower[columns], self.problem.region.upper[columns]
        rates = np.abs(steepest_descent(penalty, x, gradient, bounds))
        scale = np.abs(gradient)  # which is enough, unless the penalty is flat there
        if len(falling := nonzeros((rates > NOISE * scale).any(axis=0))):
            terms = (np.abs(loss.ridge * x) + np.abs(loss.linear))[:, falling]
            sizes = (abs(A.take(falling)).pull(abs(s)) for A, s in pairs)
            scale[:, falling] = sum(sizes, terms)
        return rates / np.maximum(scale, np.finfo(float).tiny)

    def _doubtful(
        self, penalties: Sequence[Regulariser], support: Array, slopes: list[Array]
    ) -> tuple[Array, int, Array]:
        """The zero blocks that bounds cannot clear, with as few passes as will do.

        Also, for how many points that holds, and roughly the gradient at the last.
        """
        count, size = len(penalties), self.problem.size
        designs, found = self._designs, np.zeros((count, size), bool)

        def mark(start: int, estimates: Iterable[tuple[Array, Any]]) -> Array:
            for k, (gradient, error) in enumerate(estimates, start):
                pull = pull_from_zero(gradient, self._bounds)
                pull += error
                found[k] = ~(penalties[k].gains(pull) <= 0)
            found[:, support] = False
            return gradient

        # The last point is the furthest from those already seen, so it is tried first.
        start, passes = count - 1, 0
        while self.loss.samples * size > _SMALL:
            last = mark(
                start, estimate_gradients(self.loss, [s[start:count] for s in slopes])
            )
            columns = nonzeros(found.any(axis=0))
            unseen = np.count_nonzero(designs[0].place[columns] < 0)
            if unseen <= size // _FEW and 3 * len(columns) <= size:
                if not start:
                    return penalties[0].whole_blocks(columns), count, last
            elif (passes := passes + 1) <= _PASSES:
                worst = np.argmax([np.count_nonzero(row) for row in found])
                for A, s in zip(designs, slopes, strict=True):
                    A.pull(s[worst])
            else:
                break
            start = 0
        pulled = (A.pull(s[:count]) for A, s in zip(designs, slopes, strict=True))
        last = mark(0, ((row, 0.0) for row in sum(pulled, self.loss.linear)))
        count = min(count, _leading(found.sum(axis=1) <= size // _FEW) + 1)
        return (
            penalties[0].whole_blocks(nonzeros(found[:count].any(axis=0))),
            count,
            last,
        )

    @property
    def _designs(self) -> list[Any]:
        return [term.design for term in self.loss.terms]


def _is_saturated(at: Expansion) -> Array:
    """For each point: is a predictor so large that the loss may have no minimiser?"""
    found = np.zeros(len(at.x), bool)
    for term, u in zip(at.function.terms, at.predictors, strict=True):
        if not term.loss.is_quadratic:
            rows = u.reshape(len(u), len(term.loss.weight), -1)
            found |= [margins(term.loss.atom, each) is not None for each in rows]
    return found


def _is_held(loss: Smooth, penalty: Regulariser, x: Array) -> bool:
    """Where the penalty is flat, has the loss kept some of its curvature at u = 0?

    Then no direction only pushes saturated terms further out, and x has not escaped.
    """
    is_flat = (penalty.slope(x, np.ones(len(x)), None) == 0) & ~penalty.in_zero_group(x)
    hessian = loss.at(x).hessian(flat := nonzeros(is_flat))
    at_zero = [term.loss.curvature(0 * term.offset) for term in loss.terms]
    full = Hessian(loss.take(flat), at_zero).matrix()
    margin = (
        hessian.matrix() - np.exp(-SATURATED) * full + TIE * np.diag(full.diagonal())
    )
    return bool(np.isfinite(margin).all() and not (len(flat) and dpotrf(margin)[1]))


def _leading(passed: Array) -> int:
    """How many are true, before the first that is not."""
    return len(passed) if passed.all() else int(passed.argmin())
