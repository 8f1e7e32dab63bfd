"""The face that a point lies on: its active rows and kinks, held as equations."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import (
    Array,
    Matrix,
    dense,
    nonzeros,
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
from dcmodel.tolerances import NEAR, NOISE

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
        """`held` marks rows to hold besides those near: linear, curved, then DC."""
        self.work, self.x, problem = work, x, work.problem
        region, point = problem.region, Evaluation(x, problem.units)
        excess = self._excess(point)
        sizes = [point.magnitude(region.linear), point.magnitude(region.curved)]
        sizes += [constraint.excess(point)[1] for constraint in problem.constraints]
        self.active = (excess >= -tolerance * np.concatenate(sizes)) | held
        linear, curved, nonconvex = np.split(
            self.active, np.cumsum([region.linear.size, region.curved.size])
        )
        linear |= region.equal
        if problem.constraints:  # one row of each equality will do
            twin, own = problem.opposite, np.arange(len(nonconvex))
            chosen = np.broadcast_to(held, len(excess))[-len(own) :]
            is_first = np.where(chosen == chosen[twin], own < twin, chosen)
            nonconvex[:] = np.where(twin == own, nonconvex, is_first)
        self._rows = nonzeros(linear)
        self._priced = len(linear) + nonzeros(self.active[len(linear) :])

        # The roots are the objective and the nonlinear rows that are held.
        roots = [work.convex - problem.penalty.h_rest.scaled(problem.gamma)]
        roots += [region.curved.take(nonzeros(curved)).pruned()] * bool(curved.any())
        self._penalties = [(0, problem.gamma, problem.penalty)] * bool(problem.gamma)
        for constraint in problem.constraints:
            rows, nonconvex = np.split(nonconvex, [constraint.size])
            penalty = constraint.penalty
            if rows.any() and constraint.favours_zeros:
                self._penalties.append((sum(r.size for r in roots), 1.0, penalty))
            if rows.any():
                roots.append((penalty.g_rest - penalty.h_rest).take(nonzeros(rows)))
        is_smooth = (point.is_differentiable(root, NEAR).all() for root in roots)
        if not all(a.has_derivatives for a in atoms_in(*roots)) and not all(is_smooth):
            raise NoStep
        is_in_force = bool(problem.gamma or problem.constraints)
        self.kinked = (problem.combined.separable.xi > 0) & is_in_force
        at_kink = self.kinked & (x == 0)
        for *_, penalty in self._penalties:
            at_kink |= penalty.in_small_group(x)
        self.free = free = nonzeros((region.lower < x) & (x < region.upper) & ~at_kink)
        self._function = function = roots[0] if len(roots) == 1 else stack(roots)
        seed = None if len(roots) == 1 else sp.eye_array(function.size, format="csr")
        self.tangent = t = Tangent(function, point, tolerance, seed)

        slopes = t.gradient[None, free] if seed is None else t.gradient[:, free]
        self.penalty_slope = np.zeros(len(free))
        for root, weight, penalty in self._penalties:
            slope = np.sign(x[free]) * penalty.separable.take(free).slope(
                np.abs(x[free])
            )
            slopes = dense(slopes)
            slopes[root] += weight * slope
            self.penalty_slope += slope * (root == 0)
        self.q, self.C = dense(slopes[:1])[0], slopes[1:]
        self.row_slopes, self.r = self.C, -excess[self._priced]
        steepest = np.abs(self.q * problem.units[free]).max(initial=0)
        self.size = abs(work.value(x)) + steepest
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

    def _excess(self, point: Evaluation) -> Array:
        """Of all rows: linear, curved, then DC."""
        problem = self.work.problem
        rows = [point.value(problem.region.linear), point.value(problem.region.curved)]
        return np.concatenate(rows + [c.values(point) for c in problem.constraints])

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
            least_squares = kkt_solver(selector(np.arange(len(q)), len(q)), C)
            descent, multipliers = least_squares(-q, 0 * r)
            self.multipliers[self._kept] = multipliers / row
            if np.abs(descent).max() <= NOISE * np.abs(q).max():  # as at a vertex
                return self._moves(least_squares(0 * q, r)[0], 0 * q, column)
        weights = np.r_[1.0, self.multipliers]
        bend = np.zeros(count)
        for root, weight, penalty in [] if convex else self._penalties:
            curvature = penalty.separable.take(free).curvature(np.abs(self.x[free]))
            bend += weights[root] * weight * curvature
        H = t.hessian(weights, free, convex)
        H = H + selector(np.arange(count), count, bend) if bend.any() else H
        H = scale_rows(column[:count], scale_columns(H, column[:count]))
        size = max(abs(H).max(), np.abs(q).max()) or 1.0
        if len(q) > count:
            H = _padded(H, len(q))
        solve = kkt_solver(H / size, C)
        return self._moves(solve(0 * q, r)[0], solve(-q / size, 0 * r)[0], column)

    def _moves(
        self, restoring: Array, along: Array, units: Array
    ) -> tuple[Array, Array]:
        """From the scaled moves of the free entries and the ties, to moves of x."""
        steps = np.zeros((2, len(self.x)))
        steps[:, self.free] = (np.array([restoring, along]) * units)[
            :, : len(self.free)
        ]
        if not np.isfinite(steps).all():
            raise NoStep  # a derivative is infinite here
        return steps[0], steps[1]

    def lagrangian(self, x: Array) -> float:
        """The objective with the nonlinear rows priced, to judge a tangent step by."""
        if not len(self._priced):
            return self.work.value(x)
        excess = self._excess(Evaluation(x))[self._priced]
        return self.work.value(x) + float(self.multipliers[: len(excess)] @ excess)

    def trials(self, x: Array, step: Array, count: int = 3) -> list[Array]:
        """Points along the step, starting where it first meets a bound, row or kink."""
        region, here, there = (
            self.work.problem.region,
            Evaluation(x),
            Evaluation(x + step),
        )
        lower, upper = region.lower, region.upper
        lower = np.where(self.kinked & (x > 0), np.maximum(lower, 0), lower)
        upper = np.where(self.kinked & (x < 0), np.minimum(upper, 0), upper)
        wall = np.where(step > 0, upper, lower)
        loose = ~self.active
        if len(twin := self.work.problem.opposite):
            loose[-len(twin) :] &= twin == np.arange(len(twin))
        lengths = [
            np.where(step != 0, (wall - x) / step, np.inf),
            _crossings(self._excess(here)[loose], self._excess(there)[loose]),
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


def _padded(matrix: Matrix, size: int) -> Matrix:
    if not sp.issparse(matrix):
        return np.pad(matrix, (0, size - len(matrix)))
    padded = sp.csr_array(matrix)
    padded.resize((size, size))
    return padded


def _crossings(start: Array, end: Array) -> Array:
    return np.where(start * end < 0, start / (start - end), np.inf)
