"""Finding a point of W."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.optimize import Bounds, LinearConstraint, milp

from dcmodel.arrays import Array, row_maxima, scale_columns, scale_rows
from dcmodel.errors import InfeasibleError
from dcmodel.graph.atoms import Entrywise
from dcmodel.graph.linear import Linear
from dcmodel.pieces.active import ActivePieces
from dcmodel.solve.cone import SOLVED
from dcmodel.solve.conic import Conic
from dcmodel.solve.polish import polish
from dcmodel.solve.workspace import Workspace
from dcmodel.terms.functions import Square


def project(work: Workspace, x: Array) -> Array:
    """The point of W nearest to x."""
    problem = work.problem
    region, units = problem.region, problem.units
    if not region.is_unbounded and (region.lower > region.upper).any():
        raise InfeasibleError("W is empty: a lower bound exceeds an upper bound.")
    nearest = region.clip(x)
    if region.contains(problem.at(nearest)):
        return nearest
    # Euclidean distance means nothing between entries of very different units.
    metric = units if units.max() > 100 * units.min() else np.full(len(x), units.max())
    distance = (Linear.of(region.source) - Linear([], x)).scaled(1 / metric)
    loss = Linear.of(Entrywise(len(x), distance, Square())).total()
    nearness = replace(problem.unpenalised(), loss=loss)
    subproblem = Workspace(nearness, work.deadline)
    for _ in range(3):  # each pass rescales about the last answer
        answer = Conic().answer(subproblem, ActivePieces(nearness, nearest).steepest())
        if answer.status == "infeasible":
            raise InfeasibleError("W is empty: no point satisfies all the constraints.")
        if answer.status in SOLVED:
            nearest = region.clip(polish(subproblem, answer.x))
        if nearness.is_feasible(nearest):
            return nearest
    raise InfeasibleError(
        "No point of W was found. It may be empty, or too thin for the solver."
    )


def sparse_point(work: Workspace) -> Array:
    """A point of W with few nonzero entries, so that working sets start small."""
    problem = work.problem
    region, units = problem.region, problem.units
    x = region.clip(np.zeros(problem.size))
    if region.is_polyhedron and len(region.b) and not region.contains(problem.at(x)):
        A = scale_columns(region.A, units)
        size = row_maxima(A)
        A, b = sp.csr_array(scale_rows(1 / size, A)), (region.b - region.A @ x) / size
        reach = np.r_[region.upper - x, x - region.lower] / np.tile(units, 2)
        vertex = milp(
            np.ones(len(reach)),
            constraints=LinearConstraint(
                sp.hstack([A, -A]), np.where(region.equal, b, -np.inf), b
            ),
            bounds=Bounds(0.0, np.maximum(reach, 0.0)),
            options={"presolve": False},
        )
        if vertex.success:
            x = x + units * np.subtract(*np.split(vertex.x, 2))
    return project(work, x)
