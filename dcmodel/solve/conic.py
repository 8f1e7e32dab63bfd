"""The conic working set: compile once, give Clarabel few columns, price the rest."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones

from dcmodel.arrays import Array, Matrix, largest_entries, selector
from dcmodel.graph.linear import Linear
from dcmodel.pieces.active import Piece
from dcmodel.pieces.scaled import ConeForm, Cost, ScaledProblem, Terms
from dcmodel.problem.penalty import Groups
from dcmodel.problem.problem import Problem
from dcmodel.solve.backend import Backend, Solution
from dcmodel.solve.cone import ConeProgram, ConeSolution
from dcmodel.solve.interior import SOLVED
from dcmodel.solve.models import by_models, split_off_custom
from dcmodel.solve.parts import Parts
from dcmodel.solve.polish import finished
from dcmodel.solve.reduction import reduce_tall
from dcmodel.solve.workspace import Workspace

PROXIMAL = 1e-7  # ρ, in units where the objective and each entry of z are about 1
FAR = 1e4  # a step this long suggests that the subproblem has no minimum
_WIDEST = 2000  # tall least squares is reduced up to here, as each row slows a solver


class Answer(NamedTuple):
    """An interior-point solution, before any polish."""

    status: str
    x: Array  # or, if it is unbounded, a ray
    rough: Array  # x before the entries that seem to be at kinks were put there
    multipliers: Array  # of the DC rows, in the scaled problem


def reduced(function: Linear) -> Linear:
    return reduce_tall(function.without_offset(), _WIDEST)


class Conic(Backend):
    """Serves any loss, any g and any W."""

    name = "conic"

    def __init__(self) -> None:
        self._compiled: list[Compiled] = []

    def inputs(self, work: Workspace, piece: Piece) -> Iterable[Array]:
        # The proximal term leaves an answer a little short, unless it is polished.
        centre = [] if work.can_polish else [piece.anchor]
        return *super().inputs(work, piece), *centre

    def solve(self, work: Workspace, piece: Piece) -> Solution | None:
        answer = self.answer(work, piece)
        length = np.abs(
            (answer.x - piece.anchor) / self.scaled(work, piece.anchor).units
        )
        is_far = answer.status in SOLVED and length.max() > FAR
        if is_far or answer.status == "unbounded":
            plain = self.answer(work, piece, proximal=0.0)
            if plain.status == "unbounded":
                return Solution(answer.x if is_far else piece.anchor, ray=plain.x)
            answer = plain if plain.status == "solved" else answer
        if answer.status not in SOLVED:
            return None
        return Solution(finished(work, answer.x, answer.rough))

    def forget_scales(self) -> None:
        self._compiled = []

    def scaled(self, work: Workspace, x: Array, has_loss: bool = True) -> Compiled:
        for known in self._compiled:
            if known.has_loss == has_loss and known.serves(work.problem, x):
                return known
        self._compiled = [Compiled(work.problem, x, has_loss), *self._compiled[:3]]
        return self._compiled[0]

    def answer(
        self,
        work: Workspace,
        piece: Piece,
        prices: Array | None = None,
        proximal: float = PROXIMAL,
    ) -> Answer:
        """At `prices`, the DC rows may be violated."""
        return self.scaled(work, piece.anchor).solve(work, piece, prices, proximal)


class Compiled(ScaledProblem):
    """The scaled problem as conic data, in which z has the columns `own`."""

    def __init__(self, problem: Problem, centre: Array, has_loss: bool) -> None:
        rest = problem.penalty.g_rest.scaled(problem.gamma)
        convex = problem.convex if has_loss else rest
        convex, self._custom = split_off_custom(convex, problem.size)
        # Quadratic models of the loss are written about the origin.
        super().__init__(
            problem, centre, reduced(convex), has_loss and not self._custom
        )
        form = ConeForm.of(cp.Problem(cp.Minimize(self.objective), self.constraints))
        self.P, self.c, self.A, self.b = form[:4]
        self.has_loss, self.cones = has_loss, dims_to_solver_cones(form.dims)
        self.own, columns = form.columns(self.z), np.arange(len(self.c))
        # For each DC row, the column that bounds the rest of its g, or else -1.
        pairs = zip(self.rest_of_g, self.row_sizes, strict=True)
        bounds = [
            0 * s - 1 if g is None else columns[form.columns(g)] for g, s in pairs
        ]
        self._bounds = np.concatenate([columns[:0], *bounds]).astype(int)
        self._rests = selector(
            self._bounds.clip(min=0), len(columns), self._bounds >= 0
        )
        self._slopes = np.zeros(problem.size)  # the loss's and W's, as last solved

    def _wide(self, values: Array | float, elsewhere: float = 0.0) -> Array:
        wide = np.full(len(self.c), elsewhere, dtype=float)
        wide[self.own] = values
        return wide

    def solve(
        self, work: Workspace, piece: Piece, prices: Array | None, proximal: float
    ) -> Answer:
        """The piece's subproblem, on a working set that grows as the duals say."""
        solve = partial(self._solve, work, piece, prices, proximal)
        if self._custom is None:
            return solve(0, 0.0)
        return by_models(self._custom, piece.anchor, self.units, self.size, solve)

    def _solve(
        self,
        work: Workspace,
        piece: Piece,
        prices: Array | None,
        proximal: float,
        H: Matrix,
        slope: Array | float,
    ) -> Answer:
        """The same, with ½zᵀHz + slope @ z added."""
        problem, z = work.problem, self.frame.z(piece.anchor)
        terms, region = self.terms(problem, piece), problem.region
        H = selector(np.arange(len(z)), len(z), proximal) + H
        cone = self._cone(problem, terms, H, slope - proximal * z)
        cone = replace(cone, prices=prices)
        linear, l1 = terms.cost
        if terms.rows is not None:
            linear, l1 = (
                own + rows.sum(axis=0)
                for own, rows in zip(terms.cost, terms.rows, strict=True)
            )
        is_walled = (region.lower == 0) | (region.upper == 0)
        resting = (z == 0) & ((np.abs(linear) < l1) | is_walled & (linear == 0))
        promise = np.abs(self._slopes + linear) / np.where(l1 > 0, l1, 1.0)
        resting[largest_entries(resting * promise, 10)] = False
        if cone.groups is not None:
            groups = problem.penalty.groups
            resting = np.where(groups.label < 0, resting, groups.norms(z) == 0)
        inexact = work.can_polish and proximal > 0
        solution = cone.solve(work, self._wide(~resting, 1.0) > 0, inexact)
        if solution.status in SOLVED:
            self._slopes = solution.reduced.linear[self.own] - terms.cost.linear
        return self._answer(problem, solution)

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
        whole = self._cone(work.problem, terms, H, linear)
        columns, is_own = self._wide(working) > 0, self._wide(1.0) > 0
        columns[self._bounds[self._bounds >= 0]] = True
        for left in range(rounds, -1, -1):
            reached, rows, cones = self._parts.reached(columns)
            cone = replace(whole, A=whole.A[rows], b=whole.b[rows], cones=cones)
            solution = cone.solve_on(work, reached)
            more = is_own & ~columns
            if solution.status in SOLVED:
                more &= cone.gains(solution.reduced, reached) > 0
            if not more.any():
                break
            columns |= more if left > 1 else is_own
        return self._answer(work.problem, solution)

    @cached_property
    def _parts(self) -> Parts:
        return Parts(self.A, self.P, self.cones, self._wide(1.0) > 0)

    def _cone(
        self, problem: Problem, terms: Terms, H: Matrix, linear: Array
    ) -> ConeProgram:
        wide, region, start = self._wide, problem.region, self.own.start
        rows = None
        if terms.rows is not None:
            shape = len(terms.room), len(self.c)
            own, l1 = (
                sp.csr_array((m.data, m.indices + start, m.indptr), shape)
                for m in terms.rows
            )
            rows = Cost(own + self._rests, l1)
        H = sp.coo_array(H)
        added = sp.csc_array((H.data, (start + H.row, start + H.col)), self.P.shape)
        groups, norms = problem.penalty.groups, None
        if problem.gamma and groups.weight.any() and not self.frame.origin.any():
            weight = problem.gamma / self.size * groups.weight * self.units
            norms = Groups(wide(groups.label, -1).astype(int), wide(weight))
        return ConeProgram(
            self.P + added,
            Cost(self.c + wide(terms.cost.linear + linear), wide(terms.cost.l1)),
            self.A,
            self.b,
            self.cones,
            wide(self.frame.z(region.lower), -np.inf),
            wide(self.frame.z(region.upper), np.inf),
            rows,
            terms.room,
            groups=norms,
        )

    def _answer(self, problem: Problem, solution: ConeSolution) -> Answer:
        z, region = solution.x[self.own], problem.region
        x = rough = (
            z * self.units if solution.status == "unbounded" else self.frame.x(z)
        )
        if solution.status in SOLVED:
            # A proximal gradient step tells which entries are at a kink or a bound.
            linear, l1 = (slopes[self.own] for slopes in solution.reduced)
            moved = np.sign(z - linear) * np.maximum(np.abs(z - linear) - l1, 0)
            moved = moved.clip(self.frame.z(region.lower), self.frame.z(region.upper))
            for exact in (0.0, region.lower, region.upper):
                scaled = self.frame.z(exact)
                x = np.where((moved == scaled) & (np.abs(z - scaled) < 1e-5), exact, x)
        return Answer(solution.status, x, rough, solution.multipliers)
