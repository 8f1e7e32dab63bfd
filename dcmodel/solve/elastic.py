"""The back end for DC constraints in general: the exact penalty method.

A convexified equality leaves no room to move, and from an infeasible point a
convexified inequality may leave no point at all. So each row may be violated, at a
price that rises until it is not. Newton's method on the binding rows then finishes.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.atoms import Atom
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.solve.backend import Backend, Failure, Solution
from dcmodel.solve.conic import Conic
from dcmodel.solve.interior import ROUGH, SOLVED
from dcmodel.solve.literal import Literal
from dcmodel.solve.polish import on_face, restore
from dcmodel.solve.workspace import OutOfTime, Workspace
from dcmodel.tolerances import FEASIBLE, GIVEN, NEAR, TIE

# All in the scaled problem, where the objective and each row are about 1.
# At a low price the objective leads at first, which often finds better minima, but it
# leads every start to one place. A high price keeps near the start. They take turns.
_FIRST_PRICES = 0.01, 10.0
_LAST_PRICE = 1e6
_CONVEX = 100.0  # times the price, for a convex row, which no step needs to violate
_RISE = 2.0
_SPREAD = 4.0  # between the highest price and the lowest
_PROXIMAL = 3e-3  # in all; it keeps a subproblem bounded while the prices are too low
_FAR = 30.0  # a step this long, that gains this much, has left the rows behind
_CLOSE = 1e-2  # with violations and steps below this, Newton's method may converge
_ITERATIONS = 200


class Elastic(Backend):
    """Solves its convex subproblems on another back end."""

    def __init__(self, convex: Conic | Literal | None = None) -> None:
        self.convex = convex or Conic()
        self.name = self.convex.name
        self._prices = np.zeros(0)  # at which the last feasible point was found
        self._first: tuple[float, ...] = _FIRST_PRICES

    def suits(self, work: Workspace) -> bool:
        """A budget on a sparsity penalty is left to the paper's feasible steps."""
        budget, constraints = work.problem.budget, work.problem.constraints
        is_convex = all(c.penalty.h.is_affine for c in constraints)
        return not (is_convex or (budget and budget.favours_zeros))

    def inputs(self, work: Workspace, piece: Piece) -> Iterable[Array]:
        return [piece.anchor]

    def solve(self, work: Workspace, piece: Piece) -> Solution | None:
        x = self.minimise(work, piece)
        if work.problem.is_feasible(piece.anchor) and not work.problem.is_feasible(x):
            raise Failure("it did not return to the feasible set")
        return Solution(x) if work.problem.is_feasible(x) else None

    def minimise(self, work: Workspace, piece: Piece) -> Array:
        """A local minimiser of the penalty function, which may be infeasible."""
        problem, x = work.problem, piece.anchor
        if not problem.is_feasible(x):
            first_prices, self._first = self._first, self._first[::-1]
            for price in first_prices:
                y = self._descend(work, piece, np.full(len(problem.opposite), price))
                if problem.is_feasible(y):
                    break
            return y
        # From a feasible point it must end no higher, and high prices ensure that.
        prices, value = self._prices, work.value(x)
        if len(prices) != len(problem.opposite):
            prices = np.ones(len(problem.opposite))
        for factor in (1.0, 30.0, 1000.0):
            y = self._descend(work, piece, factor * prices)
            # It is infeasible only if even the highest prices were too low.
            rise = work.value(y) - value
            if not problem.is_feasible(y) or rise <= FEASIBLE * abs(value):
                break
        return y

    def _descend(self, work: Workspace, piece: Piece, prices: Array) -> Array:
        problem, start, x = work.problem, piece.anchor, piece.anchor
        wait, attempts = 0, 0  # before the next try of Newton's method, and so far
        proximal = _PROXIMAL / problem.size
        length = 0.0 if problem.is_feasible(x) else 1.0  # of the last step
        weights = np.where(_are_convex(work), _CONVEX, 1.0)
        # Far from the end, a subproblem need not be solved to full accuracy.
        rough = replace(work, options=ROUGH | work.options)
        for _ in range(_ITERATIONS):
            try:
                posed = rough if length > _CLOSE else work
                answer = self.convex.answer(posed, piece, weights * prices, proximal)
            except OutOfTime:
                if x is start or not problem.is_feasible(x):
                    raise
                return x
            scaled = self.convex.scaled(work, x)
            if answer.status not in (*SOLVED, "unbounded"):
                break
            y, sizes = problem.region.clip(answer.x), np.concatenate(scaled.row_sizes)
            before, after = (_excess(work, point) / sizes for point in (x, y))
            last, length = length, np.abs((y - x) / scaled.units).max()
            is_violated = after > NEAR * min(length, 1.0) + TIE
            # A long step is sound if it is made to meet the rows, not to gain.
            fall = (work.value(x) - work.value(y)) / scaled.size
            is_far = not (length <= _FAR or fall <= _FAR)
            is_too_cheap = is_far and not (after <= 0).all()
            if is_too_cheap and prices.min() < _LAST_PRICE:
                prices = 10 * prices
                continue
            if is_far:
                raise Failure("its steps grow without limit")
            if (
                length > _FAR
            ):  # the units, and so the prices, were those of a poor start
                self.convex.forget_scales()
            cost = (weights * prices) @ after.clip(min=0)
            merit = work.value(y) / scaled.size + cost
            gain = work.value(x) / scaled.size - merit
            gain += (weights * prices) @ before.clip(min=0)
            x, wait = y, wait - 1
            is_flat = not (is_violated.any() or abs(gain) > FEASIBLE)
            is_still = length < NEAR or is_flat
            is_close = is_still or max(after.max(), length / 10) < _CLOSE
            if (is_still and not is_violated.any()) or (is_close and wait <= 0):
                ceiling = scaled.size * (merit + (cost if is_still else 0.0))
                # On a fine grid of rows, the usual tolerance holds too many.
                near = GIVEN if attempts % 2 else NEAR
                found = _finish(work, x, after, answer.multipliers, ceiling, near)
                if found is not None:
                    self._prices = prices
                    return found
                attempts += 1
                wait = 2**attempts
            # While the point slides along a curved row, it gains about what it pays.
            # And while its steps lengthen, it is sliding off a saddle.
            is_sliding = gain > cost / 2 or (length > last > _CLOSE and gain > 0)
            if is_violated.any() and not is_sliding:
                if prices[is_violated].min() > _LAST_PRICE:
                    break
                rising = is_violated | is_violated[problem.opposite]
                prices = prices * np.where(rising, 5 * _RISE if is_still else _RISE, 1)
                # Or else the violation would just move on to the next, cheaper row.
                prices = np.maximum(prices, prices.max() / _SPREAD)
            elif is_still:
                break
            piece = ActivePieces(problem, x).steepest()
        return restore(work, x)


def _are_convex(work: Workspace) -> Array:
    """Which DC rows subtract nothing, as one half of ‖x‖ = 1 does."""
    marks = []
    for constraint in work.problem.constraints:
        curved = [b for b in constraint.penalty.h.blocks if isinstance(b.source, Atom)]
        reach = (block.apply_magnitudes(np.ones(block.source.size)) for block in curved)
        marks.append(sum(reach, np.zeros(constraint.size)) == 0)
    return np.concatenate(marks)


def _excess(work: Workspace, x: Array) -> Array:
    point = work.problem.at(x)
    return np.concatenate([c.values(point) for c in work.problem.constraints])


def _finish(
    work: Workspace,
    x: Array,
    excess: Array,
    multipliers: Array,
    ceiling: float,
    near: float,
) -> Array | None:
    """The point of x's face that Newton's method reaches, if it is feasible and low."""
    problem = work.problem
    held = excess > 0
    if len(multipliers):
        twin = multipliers[problem.opposite]
        is_equality = problem.opposite != np.arange(len(held))
        held = np.where(
            is_equality, multipliers > twin, multipliers > np.maximum(-excess, NEAR)
        )
    found = on_face(work, x, near, held)
    if found is None or not problem.is_feasible(found.x, TIE):
        return None
    return found.x if work.value(found.x) <= ceiling + FEASIBLE * found.size else None
