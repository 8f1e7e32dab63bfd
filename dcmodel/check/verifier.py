"""From a witness to a verdict. No other code says `stationary` or `improvable`."""

from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.check.conditions import Conditions, Test
from dcmodel.check.cones import Subproblem
from dcmodel.check.floor import convex_remainder
from dcmodel.check.recession import is_on_asymptote
from dcmodel.check.witness import (
    Bound,
    ForAll,
    ForEach,
    LossMinimum,
    Multipliers,
    Optima,
    Witness,
)
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.problem.problem import Problem
from dcmodel.results import Certificate, Duals, Verdict
from dcmodel.tolerances import (
    CLEAR_GAIN,
    DISTINCT,
    EXACT_PRICE,
    FLOOR,
    GAP_SHARE,
    RUNAWAY,
    TIE,
)


class Verifier:
    """Judges claims about one point x, from the problem's data alone."""

    def __init__(self, problem: Problem, x: Array, tolerance: float) -> None:
        self.problem, self.x, self.tolerance = problem, x, tolerance
        self.conditions = Conditions(problem, x)
        self.pieces = self.conditions.pieces
        self._last: tuple[Any, Any, Test] | None = None

    @cached_property
    def is_feasible(self) -> bool:
        """Does it meet every constraint, within the objective's domain?"""
        return self.problem.is_feasible(self.x) and isfinite(self.conditions.value)

    @cached_property
    def relaxed(self) -> Verifier | None:
        """For the loss alone on W, if it is enough that x minimises that."""
        remainder = convex_remainder(self.problem, self.x)
        return Verifier(remainder, self.x, self.tolerance) if remainder else None

    def test(self, multipliers: Multipliers, piece: Piece | None = None) -> Test:
        """`Conditions.test`. It remembers its answer, which a witness often repeats."""
        last = self._last
        if last is None or last[0] is not multipliers or last[1] is not piece:
            last = multipliers, piece, self.conditions.test(multipliers, piece)
        self._last = last
        return last[2]

    def verify(self, witness: Witness, method: str) -> Certificate:
        """`stationary`, if the witness proves it."""
        residual, limit, duals = self._measure(witness)
        has_run_away = np.abs(self.x / self.problem.units).max() > RUNAWAY
        holds = residual <= limit and self.is_feasible and not has_run_away
        if not holds or is_on_asymptote(self.problem, self.x):
            return self.refute(None, method, residual, limit=limit)
        source = witness.source if isinstance(witness, Bound) else None
        figures = residual, limit, method, self._count, self._count, self.problem.layout
        return Certificate(Verdict.STATIONARY, *figures, rests_on=source, duals=duals)

    def refute(
        self,
        better: Array | None,
        method: str,
        residual: float,
        covered: Any = 0,
        limit: float | None = None,
    ) -> Certificate:
        """`improvable`, if the point given is better. The figures only inform."""
        figures = residual, limit or self.tolerance, method, self._count, covered
        layout = self.problem.layout
        if not self.is_feasible:
            return Certificate(Verdict.INFEASIBLE, *figures, layout)
        if better is None or not self.is_better(better):
            return Certificate(Verdict.UNDECIDED, *figures, layout)
        return Certificate(
            Verdict.IMPROVABLE, *figures, layout, better, better - self.x
        )

    def is_better(self, y: Array) -> bool:
        """Is y feasible and lower, by more than the constraints' tolerance can buy?"""
        problem, value = self.problem, self.conditions.value
        before = value + problem.loss.offset[0]
        gain = before - problem.objective(y)
        if not (4 * np.spacing(abs(before)) < gain < np.inf and problem.is_feasible(y)):
            return False
        rows = [problem.region.curved, *(c.penalty.g_rest for c in problem.constraints)]
        if problem.is_piecewise_affine:
            return True
        # An objective near 0 is measured by its terms.
        terms = self.pieces.point.magnitude(problem.loss.without_offset())[0]
        if gain > CLEAR_GAIN * max(abs(value), FLOOR * terms):
            return True
        # Along a tangent, a round row is violated only to second order, so unseen.
        middle = Evaluation((self.x + y) / 2)
        inside = [middle.value(problem.region.curved) < 0]
        for constraint, g in zip(problem.constraints, rows[1:], strict=True):
            if not all(atom.polyhedral for atom in atoms_in(g)):
                inside.append(constraint.excess(middle)[0] < 0)
        return bool(np.concatenate(inside).all()) and problem.region.contains(
            problem.at(y), TIE
        )

    @cached_property
    def _count(self) -> Any:
        binds = all(rows.all() for rows in self.pieces.binding)
        return (self.pieces if binds else ActivePieces(self.problem, self.x)).count

    def _measure(self, witness: Witness) -> tuple[float, float, Duals | None]:
        """The witness's residual, the largest that passes, and the multipliers."""
        match witness:
            case ForAll(multipliers):
                test = self.test(multipliers)
                return test.residual, self.tolerance, test.duals
            case ForEach(each) if len(each) == self.pieces.count:
                tests = list(map(self.conditions.test, each, self.pieces, strict=True))
                residual = max(test.residual for test in tests)
                return residual, self.tolerance, _common([t.duals for t in tests])
            case Optima(each) if len(each) == self.pieces.count:
                limit = GAP_SHARE * self.tolerance
                return self._gap(witness, limit), limit, None
            case LossMinimum(inner) if self.relaxed is not None:
                residual, limit, duals = self.relaxed._measure(inner)
                if (
                    duals is not None
                ):  # the DC rows, which it leaves out, are not needed
                    unused = np.zeros(len(self.problem.opposite))
                    duals = duals._replace(rows=np.r_[duals.rows, unused])
                return residual, limit, duals
            case Bound(residual) if self.has_all_pieces:
                return residual, self.tolerance, None
        return np.inf, self.tolerance, None

    def _gap(self, optima: Optima, limit: float) -> float:
        """The largest share of the objective that any piece's subproblem can gain.

        Convexified, a curved equality leaves x alone feasible, and that proves nothing.
        So unless all is polyhedral, x must solve the exact penalty's subproblem, whose
        gap shrinks as its price grows.
        """
        weight = 1.0 if optima.price is None else max(optima.price / EXACT_PRICE, 1.0)
        binds = any(rows.any() for rows in self.pieces.binding)
        if optima.price is None and binds and not self.problem.is_piecewise_affine:
            return np.inf
        if not self.has_all_pieces or self.infinite_descent.any():
            return np.inf
        return weight * max(
            Subproblem(self.problem, piece, optima.price).gap(solution, limit).residual
            for piece, solution in zip(self.pieces, optima.solutions, strict=True)
        )

    @property
    def has_all_pieces(self) -> bool:
        """Do finitely many pieces describe each h here?"""
        weights = [np.array([self.problem.gamma]), *self.pieces.binding]
        pairs = zip(self.pieces.parts, weights, strict=True)
        return all(part.is_complete[weight > 0].all() for part, weight in pairs)

    @cached_property
    def infinite_descent(self) -> Array:
        """The sign of each axis move on which the objective falls infinitely fast."""
        descent = self.conditions.test(Multipliers()).descent
        return np.where(np.isinf(descent), np.sign(descent), 0.0)


def _common(duals: list[Duals | None]) -> Duals | None:
    """The pieces' multipliers, if they all agree."""
    first = duals[0]
    for other in duals[1:]:
        if first is None or other is None or not np.array_equal(first.held, other.held):
            return None
        one, two = (np.r_[each.rows, each.bounds] for each in (first, other))
        if np.abs(one - two).max(initial=0) > DISTINCT * np.abs(one).max(initial=0):
            return None
    return first
