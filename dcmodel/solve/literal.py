"""Subproblem (4) as a plain cvxpy problem: for users to read, and for any solver."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.pieces.active import Piece
from dcmodel.problem.problem import Problem
from dcmodel.solve.backend import Backend, Solution
from dcmodel.solve.cone import Cost
from dcmodel.solve.polish import finished
from dcmodel.solve.scaled import FAR, PROXIMAL, ScaledProblem, unbounded
from dcmodel.solve.workspace import Workspace
from dcmodel.structure.declaration import Declaration
from dcmodel.terms.atoms import LossAtom


def subproblem(declaration: Declaration, problem: Problem, piece: Piece) -> cp.Problem:
    """The convex problem of one piece, in the user's own variables."""
    minorant = piece.constant + sum(
        cp.sum(cp.multiply(piece[v], v)) for v in problem.layout.variables
    )
    loss, penalty = (
        _frozen(declaration.loss),
        _frozen(declaration.declared.g) - minorant,
    )
    if not problem.constraints:
        return cp.Problem(
            cp.Minimize(loss + problem.gamma * penalty), declaration.constraints
        )
    return cp.Problem(
        cp.Minimize(loss),
        [*declaration.constraints, penalty <= problem.constraints[0].beta],
    )


def _frozen(e: cp.Expression) -> cp.Expression:
    """With constant parts replaced by their values, as they were for the piece."""
    if e.is_constant():
        return e if isinstance(e, cp.Constant) else cp.Constant(e.value)
    args = [_frozen(arg) for arg in e.args]
    unchanged = all(new is old for new, old in zip(args, e.args, strict=True))
    e = e if unchanged else e.copy(args)
    return e.cone_form() if isinstance(e, LossAtom) else e


class Literal(Backend):
    """Hands each subproblem, rescaled but whole, to a cvxpy solver."""

    name = "cvxpy"

    def __init__(self, solver: str, options: Mapping[str, Any]) -> None:
        if solver.upper() not in cp.installed_solvers():
            raise ModelError(
                f"The solver {solver!r} is not installed. Choose 'newton', 'conic' or "
                f"one of cvxpy's: {', '.join(cp.installed_solvers())}."
            )
        self.solver = solver.upper()
        self._scaled: ScaledProblem | None = None

    def inputs(self, work: Workspace, piece: Piece) -> Iterable[Array]:
        return [piece.slope] if work.can_polish else [piece.slope, piece.anchor]

    def solve(self, work: Workspace, piece: Piece) -> Solution | None:
        if (x := self._minimise(work, piece)) is None:
            return None
        # After a long step, the polish finishes the subproblem, and no more.
        reach = np.maximum(np.abs(x), 1e-2 * work.problem.units)
        if (np.abs(x - piece.anchor) > 0.1 * reach).any():
            work = work.on(work.problem.linearised(piece.slope, piece.constant))
        return Solution(finished(work, x))

    def _minimise(self, work: Workspace, piece: Piece) -> Array | None:
        if self._scaled is None or not self._scaled.serves(work.problem, piece.anchor):
            self._scaled = ScaledProblem(work.problem, piece.anchor)
        scaled, region = self._scaled, work.problem.region
        z, units = scaled.z, scaled.units
        terms = scaled.terms(work.problem, piece, keep_signs=True)

        def written(cost: Cost) -> cp.Expression:
            kinked = np.flatnonzero(cost.l1)
            l1 = cost.l1[kinked] @ cp.abs(z[kinked]) if len(kinked) else 0
            return cost.linear @ z + l1

        constraints = list(scaled.constraints)
        for side, bound in ((1, region.upper / units), (-1, region.lower / units)):
            if len(at := np.flatnonzero(np.isfinite(bound))):
                size = np.maximum(np.abs(bound[at]), 1.0)
                constraints.append(cp.multiply(side / size, z[at] - bound[at]) <= 0)
        if terms.budget is not None:
            rest = scaled.rest_of_g if scaled.has_rest else 0
            constraints.append(written(terms.budget) + rest <= terms.room)
        objective = scaled.objective + written(terms.cost)
        plain = cp.Problem(cp.Minimize(objective), constraints)
        if not plain.is_lp():  # a linear program stays one, for simplex solvers
            proximal = PROXIMAL / 2 * cp.sum_squares(z - piece.anchor / units)
            subproblem = cp.Problem(cp.Minimize(objective + proximal), constraints)
            found = self._solve(subproblem, z)
            if found is not None and np.abs(found - piece.anchor / units).max() < FAR:
                return units * found
        found = self._solve(plain, z)
        if plain.status == cp.UNBOUNDED:
            raise unbounded()
        return None if found is None else units * found

    def _solve(self, problem: cp.Problem, z: cp.Variable) -> Any:
        try:
            problem.get_problem_data(self.solver)
        except cp.SolverError as error:
            raise ModelError(
                f"{self.solver} cannot solve this model's subproblems: {error}"
            ) from None
        try:
            with warnings.catch_warnings(action="ignore"):  # the certificate will judge
                problem.solve(solver=self.solver)
        except cp.SolverError:
            return None
        return z.value
