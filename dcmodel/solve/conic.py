"""The conic working set: compile once, give Clarabel few columns, price the rest."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones

from dcmodel.arrays import Array, Matrix, largest_entries
from dcmodel.pieces.active import Piece
from dcmodel.problem.penalty import Groups
from dcmodel.solve.backend import Backend, Solution
from dcmodel.solve.cone import SOLVED, ConeProgram, ConeSolution, Cost
from dcmodel.solve.parts import Parts
from dcmodel.solve.polish import finished
from dcmodel.solve.scaled import FAR, PROXIMAL, ScaledProblem, Terms, unbounded
from dcmodel.solve.workspace import Workspace


class Answer(NamedTuple):
    status: str
    x: Array
    error: float  # in the objective's units
    size: float  # of the objective


class Conic(Backend):
    """Serves any loss, any g and any W."""

    name = "conic"

    def __init__(self) -> None:
        self._compiled: dict[tuple[object, ...], Compiled] = {}

    def inputs(self, work: Workspace, piece: Piece) -> Iterable[Array]:
        # The proximal term leaves an answer a little short, unless it is polished.
        centre = [] if work.can_polish else [piece.anchor]
        return *super().inputs(work, piece), *centre

    def solve(self, work: Workspace, piece: Piece) -> Solution | None:
        answer = self.answer(work, piece)
        return Solution(finished(work, answer.x)) if answer.status in SOLVED else None

    def compiled(self, work: Workspace, x: Array, has_loss: bool = True) -> Compiled:
        problem = work.problem
        slot = problem.loss, problem.region.curved, not problem.constraints, has_loss
        if slot not in self._compiled or not self._compiled[slot].serves(
            work.problem, x
        ):
            if len(self._compiled) > 3:
                self._compiled.clear()
            self._compiled[slot] = Compiled(work, x, has_loss)
        return self._compiled[slot]

    def answer(self, work: Workspace, piece: Piece) -> Answer:
        compiled = self.compiled(work, piece.anchor)
        answer = compiled.solve(work, piece, PROXIMAL)
        length = np.abs((answer.x - piece.anchor) / compiled.units).max()
        if answer.status == "unbounded" or (
            answer.status != "infeasible" and length > FAR
        ):
            plain = compiled.solve(work, piece, 0.0)
            if plain.status == "unbounded" and _falls_for_ever(work, piece, plain.x):
                raise unbounded()
            return plain if plain.status == "solved" else answer
        return answer


def _falls_for_ever(work: Workspace, piece: Piece, ray: Array) -> bool:
    """Check the solver's ray on the objective itself, whose slope must not fade."""
    problem = work.problem
    ray = ray / np.abs(ray / problem.units).max()
    ray = np.where(np.abs(ray) > 1e-7 * problem.units, ray, 0.0)
    points = [piece.anchor + length * ray for length in (1e5, 1e6, 1e7)]
    near, middle, far = (work.value(problem.region.clip(x)) for x in points)
    region = problem.region
    stays = not (
        (ray > 0) & (region.upper < np.inf) | (ray < 0) & (region.lower > -np.inf)
    ).any()
    return bool(stays and far - middle < 5 * (middle - near) < 0)


class Compiled(ScaledProblem):
    """The scaled problem as conic data, in which z has the columns `own`."""

    def __init__(self, work: Workspace, centre: Array, has_loss: bool) -> None:
        super().__init__(work.problem, centre, has_loss)
        # The zero terms keep both variables in the problem.
        unused = 0 * cp.sum(self.z) + (0 * self.rest_of_g[0] if self.has_rest else 0)
        problem = cp.Problem(cp.Minimize(self.objective + unused), self.constraints)
        data, _, _ = problem.get_problem_data(cp.CLARABEL, solver_opts={})
        self.A, self.b, self.c = sp.csc_array(data["A"]), data["b"], data["c"]
        self.P = sp.csc_array(data.get("P", (len(self.c), len(self.c))))
        self.cones = dims_to_solver_cones(data["dims"])
        starts = data["param_prob"].var_id_to_col
        self.own = slice(starts[self.z.id], starts[self.z.id] + work.problem.size)
        self.rest_column = starts[self.rest_of_g.id] if self.has_rest else None
        self._prices = np.zeros(work.problem.size)  # the loss's and W's, as last solved

    def _wide(self, values: Array | float, elsewhere: float = 0.0) -> Array:
        wide = np.full(len(self.c), elsewhere, dtype=float)
        wide[self.own] = values
        return wide

    def solve(self, work: Workspace, piece: Piece, proximal: float) -> Answer:
        """The piece's subproblem, on a working set that grows as the duals say."""
        terms, wide, region = (
            self.terms(work.problem, piece),
            self._wide,
            work.problem.region,
        )
        z = piece.anchor / self.units
        cone = self._cone(work, terms, proximal * sp.eye_array(len(z)), -proximal * z)
        linear, l1 = terms.budget or terms.cost
        is_walled = (region.lower == 0) | (region.upper == 0)
        resting = (z == 0) & ((np.abs(linear) < l1) | is_walled & (linear == 0))
        promise = np.abs(self._prices + linear) / np.where(l1 > 0, l1, 1.0)
        resting[largest_entries(resting * promise, 10)] = False
        if cone.groups is not None:
            groups = work.problem.combined.groups
            resting = np.where(groups.label < 0, resting, groups.norms(z) == 0)
        hasty = work.can_polish and proximal > 0
        solution = cone.solve(wide(~resting, 1.0) > 0, work.time_left, hasty)
        if solution.status in SOLVED:
            self._prices = solution.reduced.linear[self.own] - terms.cost.linear
        return self._answer(work, solution)

    def solve_on(
        self,
        work: Workspace,
        terms: Terms,
        H: Matrix,
        linear: Array,
        working: Array,
        rounds: int = 0,
    ) -> Answer:
        """The same on the columns marked alone, with ½zᵀHz + linear @ z added.

        With `rounds`, on all that seem to gain: it adds them so many times, and then
        takes every column. Parts that are left out are priced at 0, which is a guess.
        """
        whole, columns = self._cone(work, terms, H, linear), self._wide(working) > 0
        is_own = self._wide(1.0) > 0
        if self.has_rest:
            columns[self.rest_column] = True
        for left in range(rounds, -1, -1):
            reached, rows, cones = self._parts.reached(columns)
            cone = replace(whole, A=whole.A[rows], b=whole.b[rows], cones=cones)
            solution = cone.solve_on(reached, work.time_left())
            more = is_own & ~columns
            if solution.status in SOLVED:
                more &= cone.gains(solution.reduced, reached) > 0
            if not more.any():
                break
            columns |= more if left > 1 else is_own
        return self._answer(work, solution)

    @cached_property
    def _parts(self) -> Parts:
        return Parts(self.A, self.P, self.cones, self._wide(1.0) > 0)

    def _cone(
        self, work: Workspace, terms: Terms, H: Matrix, linear: Array
    ) -> ConeProgram:
        problem = work.problem
        wide, region = self._wide, problem.region
        budget = terms.budget and Cost(*map(wide, terms.budget))
        if budget and self.has_rest:
            budget.linear[self.rest_column] = 1.0
        H, start = sp.coo_array(H), self.own.start
        added = sp.csc_array((H.data, (start + H.row, start + H.col)), self.P.shape)
        groups, norms = problem.combined.groups, None
        if problem.gamma and groups.weight.any():
            weight = problem.gamma / self.size * groups.weight * self.units
            norms = Groups(wide(groups.label, -1).astype(int), wide(weight))
        return ConeProgram(
            self.P + added,
            Cost(self.c + wide(terms.cost.linear + linear), wide(terms.cost.l1)),
            self.A,
            self.b,
            self.cones,
            wide(region.lower / self.units, -np.inf),
            wide(region.upper / self.units, np.inf),
            budget,
            terms.room,
            norms,
        )

    def _answer(self, work: Workspace, solution: ConeSolution) -> Answer:
        z, region = solution.x[self.own], work.problem.region
        x = z * self.units
        if solution.status not in SOLVED:
            return Answer(solution.status, x, np.inf, self.size)
        # A proximal gradient step tells which entries are at a kink or a bound.
        moved, l1 = z - solution.reduced.linear[self.own], solution.reduced.l1[self.own]
        moved = np.sign(moved) * np.maximum(np.abs(moved) - l1, 0)
        moved = np.clip(moved, region.lower / self.units, region.upper / self.units)
        for exact in (0.0, region.lower, region.upper):
            scaled = exact / self.units
            x = np.where((moved == scaled) & (np.abs(z - scaled) < 1e-5), exact, x)
        return Answer(solution.status, x, solution.error * self.size, self.size)
