"""The back end that hands each subproblem, rescaled but whole, to a cvxpy solver."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.solver import Solver as CvxpySolver

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.pieces.active import Piece
from dcmodel.pieces.scaled import ScaledProblem
from dcmodel.solve.backend import Backend, Failure, Solution
from dcmodel.solve.conic import FAR, PROXIMAL, Answer, reduced
from dcmodel.solve.polish import finished
from dcmodel.solve.workspace import Workspace

# What each solver calls its time limit. Any other is abandoned when time is up.
_TIME_LIMITS = {
    **dict.fromkeys(("CLARABEL", "HIGHS", "OSQP"), "time_limit"),
    **dict.fromkeys(("GUROBI", "COPT"), "TimeLimit"),
    "SCS": "time_limit_secs",
}
_SCS_INTERRUPTED = -5


class Literal(Backend):
    name = "cvxpy"

    def __init__(self, solver: Any, options: Mapping[str, Any]) -> None:
        name = solver.name() if isinstance(solver, CvxpySolver) else solver
        self.label = name.upper() if isinstance(name, str) else None
        # cvxpy takes its own solvers by name, and only others as objects.
        is_custom = isinstance(solver, CvxpySolver) and name not in cp.settings.SOLVERS
        if not (is_custom or self.label in cp.installed_solvers()):
            raise ModelError(
                f"The solver {name!r} is not installed. Choose 'newton', 'conic' or "
                f"one of cvxpy's: {', '.join(cp.installed_solvers())}."
            )
        self.solver, self.options = solver if is_custom else self.label, dict(options)
        self._scaled: ScaledProblem | None = None

    def inputs(self, work: Workspace, piece: Piece) -> Iterable[Array]:
        is_exact = work.can_polish and not work.problem.constraints
        return [piece.slope] if is_exact else [piece.slope, piece.anchor]

    def solve(self, work: Workspace, piece: Piece) -> Solution | None:
        answer = self.answer(work, piece)
        length = np.abs(answer.x - piece.anchor)
        if answer.status != "infeasible" and not (length < FAR * self._units).all():
            answer = self.answer(work, piece, proximal=0.0)
        if answer.status == "infeasible":
            return None
        if answer.status != "solved":
            raise Failure(f"{self.label} reports '{answer.status}'")
        # After a long step, the polish finishes the subproblem, and no more.
        reach = np.maximum(np.abs(answer.x), 1e-2 * work.problem.units)
        if (np.abs(answer.x - piece.anchor) > 0.1 * reach).any():
            work = work.on(work.problem.linearised(piece.slope, piece.constant))
        return Solution(finished(work, answer.x, answer.x))

    def forget_scales(self) -> None:
        self._scaled = None

    def scaled(self, work: Workspace, x: Array) -> ScaledProblem:
        if self._scaled is None or not self._scaled.serves(work.problem, x):
            self._scaled = ScaledProblem(work.problem, x, reduced(work.problem.convex))
        self._units = self._scaled.units
        return self._scaled

    def answer(
        self,
        work: Workspace,
        piece: Piece,
        prices: Array | None = None,
        proximal: float = PROXIMAL,
    ) -> Answer:
        scaled = self.scaled(work, piece.anchor)
        problem, z = scaled.whole(work.problem, piece, prices), scaled.z
        if proximal and not problem.is_lp():  # which stays one, for simplex solvers
            distance = cp.sum_squares(z - scaled.frame.z(piece.anchor))
            objective = problem.objective.expr + proximal / 2 * distance
            problem = cp.Problem(cp.Minimize(objective), problem.constraints)
        solution = self._solution(work, problem)
        found = solution.primal_vars.get(z.id)
        x = scaled.frame.x(np.nan * scaled.units if found is None else found)
        status = solution.status.removesuffix("_inaccurate").replace(
            "optimal", "solved"
        )
        return Answer(status, x, x, np.zeros(0))

    def _solution(self, work: Workspace, problem: cp.Problem) -> Any:
        options = deepcopy(self.options)  # cvxpy pops what it reads
        if (left := work.time_left()) < np.inf and self.label in _TIME_LIMITS:
            options.setdefault(_TIME_LIMITS[self.label], left)
        try:
            data, chain, inverse = problem.get_problem_data(
                self.solver, solver_opts=options
            )
        except cp.SolverError as error:
            raise ModelError(
                f"{self.label} cannot solve this model's subproblems: {error}"
            ) from None
        try:
            raw = work.wait_for(
                lambda: chain.solver.solve_via_data(data, False, False, options, {})
            )
        except (TypeError, ValueError, AttributeError) as error:
            if not self.options:
                raise Failure(f"{self.label} raised: {error}") from None
            raise ModelError(
                f"{self.label} refuses its solver_options: {error}"
            ) from None
        except cp.SolverError as error:
            raise Failure(f"{self.label} raised: {error}") from None
        if _was_interrupted(raw):
            raise KeyboardInterrupt
        work.time_left()
        return chain.invert(raw, inverse)


def _was_interrupted(raw: Any) -> bool:
    """SCS and OSQP catch Ctrl-C themselves, and report it only as a status."""
    if isinstance(raw, dict):
        info = raw.get("info")
        return isinstance(info, dict) and info.get("status_val") == _SCS_INTERRUPTED
    return getattr(getattr(raw, "info", None), "status", None) == "interrupted"
