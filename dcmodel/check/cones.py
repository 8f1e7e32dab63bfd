"""Proofs in a cone program, for atoms and cones that have no first-order rule.

The program is compiled afresh from the problem, and a solver's status plays no part.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array
from dcmodel.check.witness import PrimalDual
from dcmodel.graph.linear import Linear
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.pieces.scaled import ConeForm, ScaledProblem
from dcmodel.problem.problem import Problem
from dcmodel.tolerances import FEASIBLE, RESOLVED, TIE


class Gap(NamedTuple):
    """How far a point is from solving a subproblem."""

    residual: float  # at most this share of the objective's size
    point: Array  # the solution
    is_lower: bool  # is the solution clearly better?


class Subproblem:
    """A piece's subproblem. At `price`, its DC constraints may be violated."""

    def __init__(self, problem: Problem, piece: Piece, price: float | None) -> None:
        self.problem, self.piece, self.price = problem, piece, price or 0.0
        self.scaled = ScaledProblem(problem, piece.anchor, problem.convex)
        rows = sum(constraint.size for constraint in problem.constraints)
        prices = np.full(rows, price) if price and rows else None
        self.form = ConeForm.of(self.scaled.whole(problem, piece, prices))

    def gap(self, solution: PrimalDual, tolerance: float) -> Gap:
        size, form = self.scaled.size, self.form
        y = self.scaled.frame.x(solution.primal[form.columns(self.scaled.z)])
        y, error = self.problem.region.clip(y), size * _kkt_error(form, solution)
        value = self._value(self.piece.anchor)
        gain = value - self._value(y)
        # One huge entry inflates the size, so the objective's own value counts too.
        is_lower = gain > min(tolerance * size, 10 * error + tolerance * abs(value))
        is_zero = abs(value) <= min(TIE * size, RESOLVED * self._magnitude)
        is_resolved = is_zero or error <= RESOLVED * abs(value)
        # A solution worse than the point is as inaccurate as it is worse.
        residual = (abs(gain) + error) / size
        if is_lower or not is_resolved or np.isnan(residual):
            residual = residual if residual > tolerance else np.inf
        return Gap(residual, y, bool(is_lower))

    @property
    def _magnitude(self) -> float:
        """The size of the objective's terms at the point."""
        problem = self.problem
        terms = problem.loss.without_offset() + problem.penalty.g.scaled(problem.gamma)
        return float(problem.at(self.piece.anchor).magnitude(terms)[0])

    def _value(self, x: Array) -> float:
        problem = self.problem
        point = problem.at(x)
        own, *rows = (
            point.value(part.source.penalty.g) - part.constant - part.slope @ x
            for part in self.piece.parts
        )
        value = point.value(problem.loss.without_offset())[0]
        value += problem.gamma * own[0] if problem.gamma else 0.0
        scaled = zip(rows, problem.constraints, self.scaled.row_sizes, strict=True)
        excess = sum(((row - c.beta) / size).clip(0).sum() for row, c, size in scaled)
        return float(value + self.price * self.scaled.size * excess)


def feasibility_form(problem: Problem, centre: Array) -> tuple[ConeForm, ScaledProblem]:
    """W alone, with no objective, in the units of a point near it."""
    region_alone = replace(problem.unpenalised(), loss=Linear.zero())
    piece = ActivePieces(region_alone, centre).steepest()
    scaled = ScaledProblem(region_alone, centre, region_alone.loss)
    return ConeForm.of(scaled.whole(region_alone, piece)), scaled


def is_empty(problem: Problem, centre: Array, dual: Array) -> bool:
    """Farkas's proof: y in the dual cone, with Aᵀy = 0 and bᵀy < 0.

    Aᵀy must vanish to rounding, term by term. A solver's "infeasible" shows only that
    no point is near.
    """
    form, _ = feasibility_form(problem, centre)
    sizes = np.abs(dual)
    return bool(
        _in_cones(dual, form.dims, is_dual=True)
        and (np.abs(dual @ form.A) <= TIE * (sizes @ abs(form.A))).all()
        and dual @ form.b < -FEASIBLE * (sizes @ np.abs(form.b))
    )


def _kkt_error(form: ConeForm, solution: PrimalDual) -> float:
    """The largest of the duality gap and the residuals."""
    v, slack, dual = solution
    if not (_in_cones(slack, form.dims, False) and _in_cones(dual, form.dims, True)):
        return np.inf
    slope = form.P @ v + form.q
    gap = slope @ v + form.b @ dual
    residuals = np.r_[gap, slope + dual @ form.A, form.A @ v + slack - form.b]
    return float(np.nan_to_num(np.abs(residuals).max(), nan=np.inf))


def _in_cones(vector: Array, dims: Any, is_dual: bool) -> bool:
    """Is it in the product of the cones, or of their duals, to rounding?"""
    powers = [[a, 1 - a] for a in dims.p3d] + list(dims.pnd)
    sizes = [dims.zero, dims.nonneg, *dims.soc, *(n * (n + 1) // 2 for n in dims.psd)]
    sizes += [3 * dims.exp, *(len(weights) + 1 for weights in powers)]
    parts = iter(np.split(vector, np.cumsum(sizes)[:-1]))
    zero, margin = next(parts), 1 + TIE
    inside = [is_dual or (np.abs(zero) <= TIE).all(), (next(parts) >= 0).all()]
    for _ in dims.soc:
        part = next(parts)
        inside.append(np.linalg.norm(part[1:]) <= margin * part[0])
    for n in dims.psd:  # one triangle, with √2 on the entries off the diagonal
        matrix = np.zeros((n, n))
        matrix[np.tril_indices(n)] = np.nan_to_num(next(parts), nan=-1.0)
        matrix[np.tril_indices(n, -1)] /= np.sqrt(2)
        values = np.linalg.eigvalsh(matrix)
        inside.append(values[0] >= -TIE * values[-1])
    a, b, c = next(parts).reshape(-1, 3).T
    if is_dual:
        a, b = a - b, -a
    least = np.where(b > 0, b * np.exp(a / b), np.where((b == 0) & (a <= 0), 0, np.inf))
    inside.append((least <= (1 + FEASIBLE) * c).all())
    for weights, part in zip(powers, parts, strict=True):
        base = part[:-1] / weights if is_dual else part[:-1]
        mean = np.prod(base ** np.array(weights))
        inside.append(base.min() >= 0 and abs(part[-1]) <= margin * mean)
    return all(inside)
