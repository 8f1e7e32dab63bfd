"""The conic working set: compile once, give Clarabel few columns, price the rest."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones

from dcmodel.arrays import Array, largest_entries
from dcmodel.pieces.active import Piece
from dcmodel.structure.penalty import Groups
from dcmodel.structure.program import Program
from dcmodel.subproblems.backend import Backend
from dcmodel.subproblems.cone import ConeProgram, Cost
from dcmodel.subproblems.scaled import FAR, PROXIMAL, ScaledProblem, unbounded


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

    def step(self, program: Program, piece: Piece) -> Array | None:
        answer = self.solve(program, piece)
        return answer.x if answer.status in ("solved", "inaccurate") else None

    def compiled(self, program: Program, x: Array) -> "Compiled":
        slot = program.loss, program.region.curved, program.beta is None
        if slot not in self._compiled or not self._compiled[slot].serves(program, x):
            if len(self._compiled) > 2:
                self._compiled.clear()
            self._compiled[slot] = Compiled(program, x)
        return self._compiled[slot]

    def solve(self, program: Program, piece: Piece) -> Answer:
        compiled = self.compiled(program, piece.anchor)
        answer = compiled.solve(program, piece, PROXIMAL)
        length = np.abs((answer.x - piece.anchor) / compiled.units).max()
        if answer.status == "unbounded" or (
            answer.status != "infeasible" and length > FAR
        ):
            plain = compiled.solve(program, piece, 0.0)
            if plain.status == "unbounded" and _falls_for_ever(program, piece, plain.x):
                raise unbounded()
            return plain if plain.status == "solved" else answer
        return answer


def _falls_for_ever(program: Program, piece: Piece, ray: Array) -> bool:
    """Check the solver's ray on the objective itself, whose slope must not fade."""
    ray = ray / np.abs(ray / program.units).max()
    ray = np.where(np.abs(ray) > 1e-7 * program.units, ray, 0.0)
    points = [piece.anchor + length * ray for length in (1e5, 1e6, 1e7)]
    near, middle, far = (program.merit(program.region.clip(x)) for x in points)
    region = program.region
    stays = not (
        (ray > 0) & (region.upper < np.inf) | (ray < 0) & (region.lower > -np.inf)
    ).any()
    return bool(stays and far - middle < 5 * (middle - near) < 0)


class Compiled(ScaledProblem):
    """The scaled problem as conic data, in which z has the columns `own`."""

    def __init__(self, program: Program, centre: Array) -> None:
        super().__init__(program, centre)
        # The zero terms keep both variables in the problem.
        unused = 0 * cp.sum(self.z) + (0 * self.rest_of_g[0] if self.has_rest else 0)
        problem = cp.Problem(cp.Minimize(self.objective + unused), self.constraints)
        data, _, _ = problem.get_problem_data(cp.CLARABEL, solver_opts={})
        self.A, self.b, self.c = sp.csc_array(data["A"]), data["b"], data["c"]
        self.P = sp.csc_array(data.get("P", (len(self.c), len(self.c))))
        self.cones = dims_to_solver_cones(data["dims"])
        self.equalities = data["dims"].zero
        starts = data["param_prob"].var_id_to_col
        self.own = slice(starts[self.z.id], starts[self.z.id] + program.size)
        self.rest_column = starts[self.rest_of_g.id] if self.has_rest else None
        self._prices = np.zeros(
            program.size
        )  # the loss's and W's, at the last solution

    def _wide(self, values: Array | float, elsewhere: float = 0.0) -> Array:
        wide = np.full(len(self.c), elsewhere, dtype=float)
        wide[self.own] = values
        return wide

    def solve(self, program: Program, piece: Piece, proximal: float) -> Answer:
        terms, wide, own = self.terms(program, piece), self._wide, self.own
        z = piece.anchor / self.units
        lower, upper = (
            program.region.lower / self.units,
            program.region.upper / self.units,
        )
        budget = terms.budget and Cost(*map(wide, terms.budget))
        if budget and self.has_rest:
            budget.linear[self.rest_column] = 1.0
        cone = ConeProgram(
            self.P + sp.diags_array(wide(proximal), format="csc"),
            Cost(self.c + wide(terms.cost.linear - proximal * z), wide(terms.cost.l1)),
            self.A,
            self.b,
            self.cones,
            wide(lower, -np.inf),
            wide(upper, np.inf),
            budget,
            terms.room,
        )
        linear, l1 = terms.budget or terms.cost
        resting = (z == 0) & (
            (np.abs(linear) < l1) | ((lower == 0) | (upper == 0)) & (linear == 0)
        )
        promise = np.abs(self._prices + linear) / np.where(l1 > 0, l1, 1.0)
        resting[largest_entries(resting * promise, 10)] = False
        groups = program.penalty.groups
        if program.gamma and groups.weight.any():
            weight = program.gamma / self.size * groups.weight * self.units
            cone.groups = Groups(wide(groups.label, -1).astype(int), wide(weight))
            resting = np.where(groups.label < 0, resting, groups.norms(z) == 0)
        hasty = program.has_derivatives and not program.region.cones and proximal > 0
        solution = cone.solve(wide(~resting, 1.0) > 0, program.time_left, hasty)

        z = solution.x[own]
        if solution.status in ("solved", "inaccurate"):
            linear, l1 = solution.reduced.linear[own], solution.reduced.l1[own]
            self._prices = linear - terms.cost.linear
            # A proximal gradient step tells which entries are at a kink or a bound.
            moved = z - linear
            moved = np.clip(
                np.sign(moved) * np.maximum(np.abs(moved) - l1, 0), lower, upper
            )
            x, region = z * self.units, program.region
            for scaled, exact in (
                (0.0, 0.0),
                (lower, region.lower),
                (upper, region.upper),
            ):
                x = np.where((moved == scaled) & (np.abs(z - scaled) < 1e-5), exact, x)
            return Answer(solution.status, x, solution.error * self.size, self.size)
        return Answer(solution.status, z * self.units, np.inf, self.size)
