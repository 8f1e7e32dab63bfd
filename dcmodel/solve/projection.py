"""Finding a point of W, or a proof that there is none."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse.linalg import lsmr

from dcmodel.arrays import Array, row_maxima, scale_columns, scale_rows
from dcmodel.check.cones import feasibility_form, is_empty
from dcmodel.errors import InfeasibleError
from dcmodel.graph.atoms import Entrywise
from dcmodel.graph.linear import Linear
from dcmodel.pieces.active import ActivePieces
from dcmodel.problem.problem import Problem
from dcmodel.problem.region import Region
from dcmodel.problem.units import natural_origin
from dcmodel.solve.conic import Conic
from dcmodel.solve.interior import SOLVED, solve_form
from dcmodel.solve.polish import finished, restore
from dcmodel.solve.workspace import Workspace
from dcmodel.terms.functions import Square
from dcmodel.tolerances import FEASIBLE, NOISE, ROUNDING, TIE

_PASSES = 3  # each rescales about the last answer
_FAR_STEPS = 80  # a linearised ball halves the distance, and 2⁸⁰ is far enough
_MOST_ROWS = 150  # past this a vertex is slow to find, and is hardly sparse


def project(work: Workspace, x: Array) -> Array:
    """The point of W nearest to x or, where that is hard to find, any point of W."""
    problem = work.problem
    region = problem.region
    if not region.is_unbounded and (region.lower > region.upper).any():
        raise InfeasibleError("W is empty: a lower bound exceeds an upper bound.")
    nearest = region.clip(x)
    if region.contains(problem.at(nearest)):
        return nearest
    own = replace(work, problem=nearness_to(problem.unpenalised(), x), cache={})
    nearness = own.problem
    if region.is_polyhedron and region.equal.all() and _has_many_rows(region):
        nearest = _onto_equalities(work, x)
        if nearness.is_feasible(nearest, TIE):
            return nearest
    for _ in range(_PASSES):
        answer = Conic().answer(own, ActivePieces(nearness, nearest).steepest())
        if answer.status in SOLVED:
            nearest = finished(own, answer.x, answer.rough)
        elif answer.status == "infeasible":
            _refuse_if_empty(own, nearest)
        if not nearness.is_feasible(nearest):
            nearest = restore(own, nearest, _FAR_STEPS, keep_zeros=False)
        if (
            not nearness.is_feasible(nearest)
            and (y := interior(own, nearest)) is not None
        ):
            nearest = y
        if nearness.is_feasible(nearest):
            return nearest
    raise InfeasibleError(
        "No point of W was found, nor a proof that there is none. It may be empty, or "
        "too thin for the solver. If you know a point, give it as the start."
    )


def nearness_to(problem: Problem, x: Array) -> Problem:
    """The problem with the squared distance from x as its objective."""
    move = Linear.of(problem.region.source) - Linear([], x)
    distance = Entrywise(len(x), move.scaled(1 / _metric(problem.units)), Square())
    alone = replace(problem.unpenalised(), constraints=problem.constraints)
    return replace(alone, loss=Linear.of(distance).total())


def _metric(units: Array) -> Array:
    """Euclidean distance means nothing between entries of very different units."""
    return (
        units if units.max() > 100 * units.min() else np.full(len(units), units.max())
    )


def _has_many_rows(region: Region) -> bool:
    """Are there so many dense equalities that a general solver is slow on them?"""
    return region.equal.sum() > _MOST_ROWS and not sp.issparse(region.A)


def _onto_equalities(work: Workspace, x: Array) -> Array:
    """The nearest point with Ax = b within bounds, by Newton's method on the dual."""
    region, metric = work.problem.region, _metric(work.problem.units)
    size = np.linalg.norm(region.A * metric, axis=1)
    M, b = region.A * metric / size[:, None], region.b / size

    def at(multipliers: Array) -> tuple[Array, Array, float]:
        y = region.clip(x + metric * (multipliers @ M))
        residual, move = b - M @ (y / metric), (y - x) / metric
        return y, residual, move @ move / 2 + multipliers @ residual

    y, residual, value = at(multipliers := np.zeros(len(b)))
    first = np.linalg.norm(residual)
    for _ in range(_FAR_STEPS):
        work.time_left()
        if not (left := np.linalg.norm(residual) / first) > 10 * ROUNDING:
            break
        free = M[:, (region.lower < y) & (y < region.upper)]
        damping = max(min(left, 1.0) / len(b), TIE) * np.eye(len(b))
        step = np.linalg.solve(free @ free.T + damping, residual)
        for length in 0.25 ** np.arange(20):
            if (trial := at(multipliers + length * step))[2] >= value - NOISE * abs(
                value
            ):
                break
        multipliers, (y, residual, value) = multipliers + length * step, trial
    return y


def interior(work: Workspace, centre: Array) -> Array | None:
    """A point well inside W, where an interior-point method with no objective ends."""
    form, scaled = feasibility_form(work.problem, centre)
    status, solution = solve_form(work, form)
    if status not in SOLVED:
        return None
    x = work.problem.region.clip(
        scaled.frame.x(solution.primal[form.columns(scaled.z)])
    )
    alone = work.on(work.problem.unpenalised())
    return x if alone.problem.is_feasible(x, NOISE) else restore(alone, x)


def _refuse_if_empty(work: Workspace, centre: Array) -> None:
    form, _ = feasibility_form(work.problem, centre)
    status, (_, _, dual) = solve_form(work, form)
    if status != "infeasible":
        return
    # The solver's dual is good to 1e-8 or so. Drop its noise, and correct the rest.
    for noise in (1e-6, FEASIBLE, 0.0):
        y = np.where(np.abs(dual) > noise * np.abs(dual).max(), dual, 0.0)
        for _ in range(2):
            system = scale_rows(np.abs(y), form.A)
            sizes = row_maxima(system.T)
            system = scale_columns(system, 1 / sizes).T
            y = y - np.abs(y) * lsmr(system, y @ form.A / sizes, atol=0, btol=NOISE)[0]
        if is_empty(work.problem, centre, y):
            raise InfeasibleError("W is empty: no point satisfies all the constraints.")


def sparse_point(work: Workspace) -> Array:
    """A point of W with few nonzero entries, so that working sets start small."""
    problem = work.problem
    region, units = problem.region, problem.units
    x = region.clip(natural_origin(problem.loss, units))
    is_quick = not (_has_many_rows(region) and region.equal.all())
    has_few_rows = region.is_polyhedron and region.equal.size > 0 and is_quick
    if has_few_rows and not region.contains(problem.at(x)):
        A = scale_columns(region.A, units)
        size = row_maxima(A)
        A, b = sp.csr_array(scale_rows(1 / size, A)), (region.b - region.A @ x) / size
        reach = np.r_[region.upper - x, x - region.lower] / np.tile(units, 2)
        rows = LinearConstraint(
            sp.hstack([A, -A]), np.where(region.equal, b, -np.inf), b
        )
        vertex = milp(
            np.ones(len(reach)),
            constraints=rows,
            bounds=Bounds(0.0, np.maximum(reach, 0.0)),
            options={"presolve": False, "time_limit": work.time_left() / 2},
        )
        if vertex.success:
            x = x + units * np.subtract(*np.split(vertex.x, 2))
    return project(work, x)
