"""The Newton back end on one triangle of a symmetric matrix, as in graphical models."""

import numpy as np

from dcmodel.arrays import Array
from dcmodel.check.witness import Multipliers
from dcmodel.graph.spectral import LogDet
from dcmodel.problem.regulariser import GroupRegulariser, Regulariser
from dcmodel.problem.twins import Twins
from dcmodel.problem.units import natural_origin
from dcmodel.solve.backend import Failure, Solution
from dcmodel.solve.fixed_sign import Budget, lagrangian
from dcmodel.solve.newton import Newton, Subproblem
from dcmodel.solve.workspace import Workspace


class Symmetric(Newton):
    """It leaves the cones out, since -log det keeps a matrix inside its own.

    If another cone binds, the answer is infeasible and the next back end takes over.
    """

    def suits(self, work: Workspace) -> bool:
        problem, loss = work.problem, work.smooth_loss
        region, (regulariser, g_rest, _) = problem.region, problem.combined.blocks
        if loss is None or g_rest.blocks or isinstance(regulariser, GroupRegulariser):
            return False
        is_sparsity = problem.budget and problem.budget.favours_zeros
        if region.curved.size or (problem.constraints and not is_sparsity):
            return False
        has_barrier = any(isinstance(term.loss.atom, LogDet) for term in loss.terms)
        if not (has_barrier or (region.equal.any() and not region.cones)):
            return False
        return super().suits(_merged(work)[1])

    def minimise(
        self,
        work: Workspace,
        regulariser: Regulariser,
        slope: Array,
        budgets: list[Budget],
        x: Array,
    ) -> Solution | None:
        (twins, merged), region = _merged(work), work.problem.region
        z = _inside(merged, twins.slope(x) / np.bincount(twins.label))
        in_z = [
            Budget(twins.regulariser(own), twins.slope(tilt), limit)
            for own, tilt, limit in budgets
        ]
        objective = twins.regulariser(regulariser), twins.slope(slope)
        subproblem = Subproblem(merged, *objective, in_z)
        if (found := subproblem.solve(z)) is None:
            return None
        x, prices = found[twins.label], subproblem.prices
        A, linear = region.A[twins.kept], np.zeros(len(region.b))
        penalty, shift = lagrangian(regulariser, A, budgets, prices)
        assert work.smooth_loss is not None
        gradient = work.smooth_loss.gradient(x) - slope + shift
        gradient += penalty.slope(x, np.sign(x), 0 * x)
        linear[twins.kept] = prices[: len(twins.kept)]
        linear[twins.rows] = twins.multipliers(gradient, penalty.entries.xi)
        nonconvex = prices[len(twins.kept) :] if budgets else None
        return Solution(x, Multipliers(linear, nonconvex=nonconvex))


def _inside(work: Workspace, z: Array) -> Array:
    """z or, if that is not definite, a point between it and a diagonal matrix."""
    problem = work.problem
    diagonal = natural_origin(problem.loss, problem.units)
    for share in (1.0, 0.5, 0.1, 0.0):
        y = problem.region.clip(share * z + (1 - share) * diagonal)
        if np.isfinite(work.value(y)):
            return y
    raise Failure("it has no positive definite start")


def _merged(work: Workspace) -> tuple[Twins, Workspace]:
    """With caches of its own, which last as long as the loss and W do."""
    problem, known = work.problem, work.cache.get("twins")
    if known is None or known[0] != (problem.loss, problem.region):
        twins = Twins(problem)
        known = (problem.loss, problem.region), twins, Workspace(twins.problem)
        work.cache["twins"] = known
    known[2].deadline = work.deadline
    return known[1:]
