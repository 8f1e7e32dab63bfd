"""Setting each constraint's `.dual_value`, with cvxpy's signs."""

import warnings
from contextlib import suppress

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array, nonzeros
from dcmodel.certify.verdict import certify
from dcmodel.errors import ModelError
from dcmodel.pieces.active import ActivePieces
from dcmodel.pieces.subproblem import subproblem
from dcmodel.problem.problem import Problem
from dcmodel.results import Duals, Result, Status
from dcmodel.solve.solver import Solver
from dcmodel.solve.workspace import Workspace
from dcmodel.structure.declaration import Declaration
from dcmodel.structure.differences import PLAIN


def publish_duals(declaration: Declaration, problem: Problem, result: Result) -> None:
    """They are None unless the point is certified, alike for all pieces."""
    _solve_for_duals(declaration, problem, result)
    for batch in declaration.batches:
        batch.share_dual()


def _solve_for_duals(
    declaration: Declaration, problem: Problem, result: Result
) -> None:
    constraints = [batch.constraint for batch in declaration.batches]
    certificate = result.certificate
    for variable in (v for c in constraints for v in c.dual_variables):
        variable.save_value(None)
    if not constraints or result.status != Status.CONVERGED:
        return
    duals = certificate.duals
    if duals is None and certificate.method == "box test":  # of a whole batch
        duals = certify(
            Workspace(problem), result._x, certificate.tolerance, Solver()
        ).duals
    if duals is None or not all(isinstance(c, PLAIN) for c in constraints):
        _from_subproblem(declaration, problem, result._x)
    if duals is not None:
        for constraint, value in _by_constraint(declaration, problem, duals):
            shaped = np.reshape(value, constraint.shape) + 0.0
            constraint.dual_variables[0].save_value(shaped)


def _by_constraint(
    declaration: Declaration, problem: Problem, duals: Duals
) -> list[tuple[cp.Constraint, Array]]:
    region = problem.region
    sizes = [c.size if isinstance(c, PLAIN) else 0 for c in declaration.convex_rows]
    rows, nonconvex = np.split(duals.rows, [len(region.origins)])
    flat = np.zeros(sum(sizes) + 1)  # the last is for rows of no plain constraint
    np.add.at(flat, region.origins, rows)

    # A bound's multiplier belongs to the first row that set it.
    entry, factor, bound, equal, origin = region.singles
    push = np.bincount(duals.held, duals.bounds, problem.size)[entry]
    is_wall = np.isclose(
        bound, np.where(push > 0, region.upper[entry], region.lower[entry]), atol=0
    )
    holds = nonzeros(is_wall & (push != 0) & (equal | (push * factor > 0)))
    first = holds[np.unique(entry[holds], return_index=True)[1]]
    np.add.at(flat, origin[first], (push / factor)[first])

    parts = np.split(flat, np.cumsum(sizes, dtype=int))
    found = {
        id(c): part for c, part in zip(declaration.convex_rows, parts, strict=False)
    }
    for function in (function for group in declaration.nonconvex for function in group):
        own, nonconvex = np.split(nonconvex, [function.expression.size])
        key = id(function.constraint)
        found[key] = found.get(key, 0.0) + function.sign * own
    return [(c, found[id(c)]) for c, _ in declaration.batches if isinstance(c, PLAIN)]


def _from_subproblem(declaration: Declaration, problem: Problem, x: Array) -> None:
    """Cones have no first-order multipliers, so cvxpy finds them from (4)."""
    pieces = ActivePieces(problem, x)
    if pieces.count > 1 or problem.constraints:
        return
    with (
        suppress(cp.SolverError, cp.DCPError, ModelError),
        warnings.catch_warnings(action="ignore"),
    ):
        subproblem(declaration, problem, pieces.steepest()).solve(cp.CLARABEL)
