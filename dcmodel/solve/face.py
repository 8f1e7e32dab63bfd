"""The face that a point lies on: its active rows and kinks, held as equations."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import (
    Array,
    dense,
    row_maxima,
    scale_columns,
    scale_rows,
    selector,
)
from dcmodel.graph.atoms import Norm
from dcmodel.graph.joining import stack
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.pieces.tangent import Tangent
from dcmodel.solve.kkt import kkt_solver
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NEAR

_DENSE_LIMIT = 4000


class NoStep(Exception):
    """Newton's method does not apply on this face."""


class Face:
    """The equations C v = r that keep x on its face, and the objective's slope q there.

    v holds the moves of the free entries, then one common move for each tied maximum.
    """

    def __init__(
        self, work: Workspace, x: Array, tolerance: float, held: Any = False
    ) -> None:
        problem = work.problem
        self.work, self.x = work, x
        region, penalty, q = (
            problem.region,
            problem.combined,
            problem.combined.separable,
        )
        point = Evaluation(x, problem.units)
        linear, curved = region.linear, region.curved
        excess = np.r_[point.value(linear), point.value(curved), -np.inf]
        reach = tolerance * np.r_[point.magnitude(linear), point.magnitude(curved), 0.0]
        if problem.constraints:
            (excess[-1],), (size,) = problem.constraints[0].excess(x)
            reach[-1] = tolerance * size
        self.active = (excess >= -reach) | held
        self.active[: linear.size] |= region.equal
        budgeted = bool(self.active[-1])
        self.kinked = (q.xi > 0) & bool(problem.constraints or problem.gamma)
        at_kink = self.kinked & (x == 0)
        if budgeted or problem.gamma:
            at_kink |= penalty.groups.norms(x) == 0
        is_free = (region.lower < x) & (x < region.upper) & ~at_kink
        self.free = free = np.flatnonzero(is_free)

        self._rows = np.flatnonzero(self.active[: linear.size])
        binding = np.flatnonzero(self.active[linear.size : -1])
        self._curved = curved.take(binding).pruned()
        roots = [work.convex - penalty.h_rest.scaled(problem.gamma)]
        roots += [self._curved] * (self._curved.size > 0)
        roots += [penalty.g_rest - penalty.h_rest] * budgeted
        function = roots[0] if len(roots) == 1 else stack(roots)
        if not point.is_differentiable(function, NEAR).all():
            raise NoStep
        seed = None if len(roots) == 1 else sp.eye_array(function.size, format="csr")
        self.tangent = t = Tangent(function, point, tolerance, seed)
        self._function = function

        on_free, magnitudes = q.take(free), np.abs(x[free])
        self.penalty_slope = np.sign(x[free]) * on_free.slope(magnitudes)
        self._bend = on_free.curvature(magnitudes)
        slopes = np.atleast_2d(dense(t.gradient))[:, free]
        slopes[0] += problem.gamma * self.penalty_slope
        slopes[-1] += budgeted * self.penalty_slope
        self.q, self.C = slopes[0], np.vstack([slopes[1:], np.zeros((0, len(free)))])
        self.r = -excess[linear.size :][self.active[linear.size :]]
        if t.ties:
            maxima = np.flatnonzero(t.take)
            common = selector(maxima, t.ties).T  # spreads each common move to its tie
            moves = scale_rows(t.take, common)
            self.q = np.r_[self.q, (t.weights @ moves).toarray()[0]]
            self.r = np.r_[self.r - t.weights[1:] @ t.floor, t.gap - t.inner @ t.floor]
            self.C = sp.block_array(
                [
                    [sp.csr_array(self.C), t.weights[1:] @ moves],
                    [t.rows[:, free], t.inner @ moves - common.tocsr()[t.owner]],
                ],
                format="csr",
            )
        if len(self._rows):
            A = sp.csr_array(region.A[self._rows][:, free])
            A.resize((len(self._rows), len(self.q)))
            self.C = sp.vstack([sp.csr_array(self.C), A], format="csr")
            self.r = np.r_[self.r, -excess[self._rows]]
        # Most equations of a sparse point only say that its zeros stay zero.
        self._kept = np.flatnonzero(abs(self.C).sum(axis=1))
        self.multipliers = np.zeros(len(self.r))
        self.C, self.r = self.C[self._kept], self.r[self._kept]
        if self.C.shape[0] * self.C.shape[1] < 1e5:
            self.C = dense(self.C)
        steepest = np.abs(slopes[0] * problem.units[free]).max(initial=0)
        self.size = abs(work.value(x)) + steepest

    def newton_steps(self, convex: bool = False) -> tuple[Array, Array]:
        """The move that satisfies the equations, and the Newton step along them.

        `convex` leaves the curvature of h out of the step.
        """
        t, count, free = self.tangent, len(self.free), self.free
        if count > _DENSE_LIMIT and any(
            isinstance(block.matrix, np.ndarray) and block.matrix.shape[0] > 1
            for atom in atoms_in(self._function)
            for block in atom.argument.blocks
        ):
            raise NoStep  # the Hessian would be too large
        row = row_maxima(
            scale_columns(self.C[:, :count], self.work.problem.units[free])
        )
        C = scale_rows(1 / row, self.C)
        column = np.r_[self.work.problem.units[free], 1 / row_maxima(C[:, count:].T)]
        C, r, q = scale_columns(C, column), self.r / row, self.q * column

        nonlinear = t.roots > 1 or any(
            v.first and not v.atom.polyhedral for v in t.visits
        )
        if nonlinear:
            least_squares = kkt_solver(sp.eye_array(len(q)), C)
            self.multipliers[self._kept] = least_squares(-q, 0 * r)[1] / row
        weights = np.r_[1.0, self.multipliers]
        gamma = self.work.problem.gamma + (
            weights[t.roots - 1] if self.active[-1] else 0.0
        )
        bend = sp.diags_array((not convex) * gamma * self._bend)
        H = t.hessian(weights, free, convex) + bend
        H = scale_rows(column[:count], scale_columns(H, column[:count]))
        size = max(abs(H).max(), np.abs(q).max()) or 1.0
        if len(q) > count:
            H = sp.block_diag([H, sp.csr_array((len(q) - count,) * 2)], format="csr")
        solve = kkt_solver(H / size, C)
        steps = np.zeros((2, len(self.x)))
        restoring, along = solve(0 * q, r)[0], solve(-q / size, 0 * r)[0]
        steps[:, free] = np.array([restoring, along])[:, :count] * column[:count]
        if not np.isfinite(steps).all():
            raise NoStep  # a derivative is infinite here
        return steps[0], steps[1]

    def lagrangian(self, x: Array) -> float:
        """The merit with the curved rows priced, by which to judge a tangent step."""
        excess = Evaluation(x).value(self._curved)
        if self.active[-1]:
            excess = np.r_[excess, self.work.problem.constraints[0].excess(x)[0]]
        return self.work.value(x) + float(self.multipliers[: len(excess)] @ excess)

    def trials(self, x: Array, step: Array, count: int = 3) -> list[Array]:
        """Points along the step, starting where it first meets a bound, row or kink."""
        region, here, there = (
            self.work.problem.region,
            Evaluation(x),
            Evaluation(x + step),
        )
        lower, upper, rows = region.lower, region.upper, region.linear
        lower = np.where(self.kinked & (x > 0), np.maximum(lower, 0), lower)
        upper = np.where(self.kinked & (x < 0), np.minimum(upper, 0), upper)
        wall = np.where(step > 0, upper, lower)
        loose = ~self.active[: len(region.b)]
        lengths = [
            np.where(step != 0, (wall - x) / step, np.inf),
            _crossings(here.value(rows)[loose], there.value(rows)[loose]),
        ]
        for atom, seed, _, kinks, _ in self.tangent.visits:
            if isinstance(atom, Norm) and atom.polyhedral and atom.kinked:
                crossings = _crossings(here.rows(atom)[:, 0], there.rows(atom)[:, 0])
                if kinks is not None:
                    crossings[kinks.outputs] = np.inf
                lengths.append(crossings[np.atleast_2d(dense(seed)).max(axis=0) > 0])
        length = np.concatenate(lengths).min(initial=1.0)
        first = np.where(lengths[0] <= length, wall, x + length * step)
        shorter = length * 0.3 ** np.arange(1, count)
        return [first, *(x + each * step for each in shorter)]


def _crossings(start: Array, end: Array) -> Array:
    return np.where(start * end < 0, start / (start - end), np.inf)
