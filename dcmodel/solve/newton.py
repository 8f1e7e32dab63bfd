"""The Newton back end: a smooth loss and a penalty on blocks, on a polyhedron."""

from collections.abc import Iterable

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.check.blocks import pull_from_zero
from dcmodel.check.box import axis_descent
from dcmodel.check.screen import estimate_gradients
from dcmodel.check.witness import Multipliers
from dcmodel.graph.atoms import Atom, Norm
from dcmodel.graph.linear import Linear
from dcmodel.pieces.active import Piece
from dcmodel.problem.penalty import Penalty
from dcmodel.problem.regulariser import GroupRegulariser, Regulariser
from dcmodel.solve.backend import Backend, Solution
from dcmodel.solve.fixed_sign import Budget, FixedSignNewton, lagrangian
from dcmodel.solve.polish import past_slow_tail
from dcmodel.solve.pricing import solve_by_pricing
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NEAR, TIE

_MOST_ROWS = 600  # past this, a dense QP for each step is slower than Clarabel
_SHARE = 50  # fetching one column in this many costs about as much as a pass,
_BATCH = 24, 128  # so a round adds that many, within these limits
_TALL = 2000  # rows, past which a look at a few costs less than fetching in vain


class Newton(Backend):
    """Solves on the working set, prices the other columns, and repeats."""

    name = "newton"

    def suits(self, work: Workspace) -> bool:
        problem, smooth = work.problem, work.smooth_part
        region, budget = problem.region, problem.budget
        if smooth is None or region.cones or min(region.A.shape) > _MOST_ROWS:
            return False
        is_sparsity = budget and budget.favours_zeros
        if problem.constraints and not (
            budget and is_sparsity and not budget.penalty.blocks.g_rest.blocks
        ):
            return False
        ridge = (work.smooth or smooth).ridge  # the loss's, or the penalty's
        return bool(smooth.terms or ridge.any()) and _balls(work) is not None

    def cost(self, work: Workspace) -> float:
        assert work.smooth_part is not None
        has_groups = isinstance(
            work.problem.combined.blocks.regulariser, GroupRegulariser
        )
        is_iterative = has_groups or not work.smooth_part.is_quadratic
        has_rows = not work.problem.region.is_box
        return 1 + 3 * is_iterative + has_rows + work.data_size / 2e4

    def inputs(self, work: Workspace, piece: Piece) -> Iterable[Array]:
        penalty = work.problem.combined
        if any(formula.straight for formula in penalty.separable.formulas):
            return super().inputs(work, piece)  # whole or not, such a fold is a piece
        regulariser, slope = _majorant(penalty, piece)
        return *(w for q in regulariser.parts for w in (q.xi, q.l1)), slope

    def solve(self, work: Workspace, piece: Piece) -> Solution | None:
        problem, anchor = work.problem, piece.anchor
        regulariser, slope = _majorant(problem.combined, piece)
        budgets = list(_balls(work) or ())
        if budget := problem.budget:
            spare = budget.beta - budget.penalty.value(anchor) - piece.slack
            limit = spare + regulariser.value(anchor) - slope @ anchor
            budgets.append(Budget(regulariser, slope, limit))
        weighted = regulariser.scaled(problem.gamma), problem.gamma * slope
        solution = self.minimise(work, *weighted, budgets, problem.region.clip(anchor))
        if solution and problem.combined.blocks.h_rest.blocks:  # h was linearised
            return solution._replace(x=past_slow_tail(work, piece, solution.x))
        return solution

    def minimise(
        self,
        work: Workspace,
        regulariser: Regulariser,
        slope: Array,
        budgets: list[Budget],
        x: Array,
    ) -> Solution | None:
        subproblem = Subproblem(work, regulariser, slope, budgets)
        y = subproblem.solve(x)
        return None if y is None else Solution(y, subproblem.multipliers(y))


def _majorant(penalty: Penalty, piece: Piece) -> tuple[Regulariser, Array]:
    """R and a slope, such that R(x) - slope @ x lies above P but for a constant.

    The folds stay whole in R, unless the piece chooses a side of one's kink.
    """
    regulariser, _, h_rest = penalty.blocks
    if piece.folds_are_smooth and not regulariser.has_kink(piece.anchor, NEAR):
        if not h_rest.blocks:
            return regulariser, np.zeros(len(piece.anchor))
        if penalty.separable.folds and h_rest.blocks == penalty.h_rest.blocks:
            return penalty.majorant(regulariser, piece.rest)
    return penalty.majorant(regulariser.without_folds(), piece.slope)


def _balls(work: Workspace) -> list[Budget] | None:
    """W's convex rows as budgets, if each is a weighted l1 ball."""
    curved, size = work.problem.region.curved, work.problem.size
    if not curved.size or curved.size > _MOST_ROWS:
        return None if curved.size else []
    if work.cache.get("balls", (None,))[0] is not curved:
        rows = (curved.take(np.array([k])) for k in range(curved.size))
        norms = [Penalty(row, row, Linear.zero(), size) for row in rows]
        balls = [
            Budget(p.blocks.regulariser, np.zeros(size), -p.constant) for p in norms
        ]
        work.cache["balls"] = (
            curved,
            balls if all(p.is_separable for p in norms) else None,
        )
    return work.cache["balls"][1]


class Subproblem:
    """Minimise smooth + regulariser - slope @ x on W and within the budgets."""

    def __init__(
        self,
        work: Workspace,
        regulariser: Regulariser,
        slope: Array,
        budgets: list[Budget],
    ) -> None:
        assert work.smooth_part is not None
        self.work, self.regulariser, self.budgets = work, regulariser, budgets
        self.smooth = work.smooth_part.tilted(slope)
        self.prices = np.zeros(len(work.problem.region.b) + len(budgets))

    def solve(self, x: Array) -> Array | None:
        working, self.x = self.work.working, x
        if working.is_whole and len(x) <= _BATCH[1]:  # there is nothing to price
            return self._solve_on(working.columns)
        working.refocus(self.regulariser.whole_blocks(support_of(x)))
        working.hold(self.regulariser.whole_blocks(working.columns))
        steps = self._solve_on, self._price, self._choose
        return solve_by_pricing(self.work, working.columns, *steps)

    def multipliers(self, x: Array) -> Multipliers | None:
        """Of the linear rows and the zero groups, if there are no budgets."""
        problem, penalty = self.work.problem, self.regulariser
        region = problem.region
        subgradients: dict[Atom, Array] = {}
        if self.budgets or not isinstance(penalty, GroupRegulariser):
            return None if self.budgets else Multipliers(self.prices)
        gradient = self.smooth.gradient(x) + self.prices @ region.A
        rates = penalty.entries.xi, penalty.entries.xi
        descent = axis_descent(x, gradient, rates, (region.lower, region.upper))
        share = np.nan_to_num(
            descent / (penalty.scale * penalty.norms.xi[penalty.label]),
            posinf=0,
            neginf=0,
        )
        for block in problem.penalty.g_rest.blocks:
            if isinstance(atom := block.source, Norm) and atom.argument.selection:
                index, scale = atom.argument.selection
                subgradients[atom] = np.sign(scale) * share[index]
        return Multipliers(self.prices, subgradients=subgradients)

    def _solve_on(self, columns: Array) -> Array | None:
        working = self.work.working
        working.hold(columns)
        newton = FixedSignNewton(self.work, self.smooth, self.budgets)
        start, newton.prices = self.x[working.columns], self.prices
        if (end := newton.minimise(self.regulariser, start)) is None:
            return None
        self.prices, self.noise = newton.prices, newton.noise
        self.x = self.x if end is start else working.spread(end)
        return self.x

    def _price(self, x: Array | None) -> Array:
        """In natural units, how fast the Lagrangian falls as each block leaves zero."""
        problem, working = self.work.problem, self.work.working
        if x is None or working.is_whole:
            return np.zeros(problem.size)
        region, point = problem.region, self.smooth.at(x)
        penalty, shift = lagrangian(
            self.regulariser, region.A, self.budgets, self.prices
        )
        bounds = None if region.is_unbounded else (region.lower, region.upper)

        def gains(gradient: Array, error: Array | float = 0.0) -> Array:
            pull = (pull_from_zero(gradient + shift, bounds) + error) * (1 - TIE)
            rates = penalty.gains(pull) * problem.units - self.noise
            rates[working.columns] = -np.inf
            return rates

        if self.smooth.terms:  # fetching a few doubtful columns is cheaper than a pass
            most = gains(*next(estimate_gradients(self.smooth, point.slopes)))
            if np.count_nonzero(most > 0) <= min(
                problem.size // (4 * _SHARE), _BATCH[0]
            ):
                return most
        return gains(point.gradient)

    def _choose(self, gains: Array, _: int) -> Array:
        """The columns that gain the most. Some that nearly gain come too."""
        batch = int(np.clip(len(gains) // _SHARE, *_BATCH))
        gaining = np.count_nonzero(gains > 0)
        count = max(_BATCH[0], min(max(batch, len(support_of(self.x))), int(gaining)))
        data = self.smooth.terms[0].loss.atom.argument if self.smooth.terms else None
        if data and data.is_dense and data.size >= _TALL and count < gaining:
            ranked = np.argsort(-gains)[: min(gaining, 10 * count, 4 * _BATCH[1])]
            best = ranked[np.argsort(_has_twin(data, ranked), kind="stable")[:count]]
        else:
            best = nearest_to_entering(gains, count)
        return self.regulariser.whole_blocks(best)


def nearest_to_entering(gains: Array, count: int) -> Array:
    """So many columns with the largest gains, positive or not, if they can move."""
    best = np.argpartition(-gains, min(count, len(gains) - 1))[:count]
    return best[gains[best] > -np.inf]


def _has_twin(data: Linear, ranked: Array) -> Array:
    """Is each column like an earlier one? It may gain nothing once that one moves.

    A sample of 128 rows can tell a correlation of 0.4 from none.
    """
    columns = data.take(np.arange(0, data.size, data.size // 128)).columns(ranked)
    columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    return np.tril(np.abs(columns @ columns.T) > 0.4, -1).any(axis=1)
