"""The numbers that the theorems read at a certified point, each computed on demand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array
from dcmodel.certify.multipliers import guess_multipliers
from dcmodel.certify.rates import Rates
from dcmodel.certify.verdict import certify_given
from dcmodel.check.conditions import Conditions
from dcmodel.pieces.active import ActivePieces
from dcmodel.problem.problem import Problem
from dcmodel.problem.smooth import Smooth
from dcmodel.results import Certificate, Verdict
from dcmodel.solve.workspace import Workspace
from dcmodel.theory.curvature import Gram, HessianBound
from dcmodel.theory.form import PenaltyForm
from dcmodel.theory.hessians import hull, lower_bound, upper_bound
from dcmodel.theory.report import Constants
from dcmodel.tolerances import SECOND_ORDER, TOLERANCE


def certify(problem: Problem, x: Array) -> Certificate:
    return certify_given(Workspace(problem), x, TOLERANCE)


def budget_multiplier(problem: Problem, x: Array) -> float:
    """One that serves every active piece, or NaN."""
    rates = Rates(Workspace(problem), ActivePieces(problem, x))
    return guess_multipliers(rates).price if problem.has_derivatives else np.nan


def gradient_at_zero(problem: Problem) -> float | None:
    if (smooth := Smooth.recognise(problem.convex, problem.size)) is None:
        return None
    return float(np.linalg.norm(smooth.gradient(np.zeros(problem.size))))


def loss_lipschitz(problem: Problem) -> float | None:
    bound = upper_bound(problem.convex, hull(problem))
    return None if bound is None else bound.norm


@dataclass(eq=False)
class Facts:
    """A point x of a problem with no nonconvex constraints.

    `loss_bound` is H for the loss alone, and is the user's word if `assumed`.
    """

    problem: Problem
    x: Array
    loss_bound: Gram
    assumed: bool
    margin: float

    @cached_property
    def form(self) -> PenaltyForm:
        return PenaltyForm(self.problem)

    @cached_property
    def rates(self) -> Rates:
        return Rates(Workspace(self.problem), ActivePieces(self.problem, self.x))

    @cached_property
    def curvature(self) -> HessianBound:
        """H for the loss together with the convex terms of γP."""
        problem, region = self.problem, self.problem.region
        rest = problem.penalty.g_rest.scaled(problem.gamma)
        gram = self.loss_bound + lower_bound(rest, (region.lower, region.upper))
        return HessianBound.within(gram, region, problem.units, self.margin)

    @cached_property
    def constants(self) -> Constants:
        form, xi = self.form, self.form.q.xi
        known = form.lipschitz is not None
        return Constants(
            self.curvature.modulus(),
            loss_lipschitz(self.problem),
            gradient_at_zero(self.problem),
            float(xi[xi > 0].min()) if xi.any() else 0.0,
            None if form.lipschitz is None else float(form.lipschitz.max()),
            form.beta if known else None,
            form.zeta,
            self.can_shrink and self._can_move(np.sign(self.x)),
        )

    @property
    def nonzeros(self) -> int:
        """How many of the penalised entries are not zero."""
        return int(np.count_nonzero(self.x[self.form.q.xi > 0]))

    @cached_property
    def can_shrink(self) -> bool:
        """The half of (B) that the proofs use: each nonzero can move towards 0."""
        return self._can_move(-np.sign(self.x))

    def _can_move(self, signs: Array) -> bool:
        region, rates = self.problem.region, self.rates
        if not signs.any():
            return True
        if region.cones or rates.curved.size:
            return False
        if (rates.blocked[0] & (signs > 0) | rates.blocked[1] & (signs < 0)).any():
            return False
        change = sp.coo_array(sp.csr_array(region.A[rates.rows]) * signs)
        equal = region.equal[rates.rows][change.row]
        return not np.where(equal, change.data != 0, change.data > 0).any()

    @cached_property
    def gradient(self) -> Array | None:
        """A subgradient plus a normal of W's rows that passes the box test, if any."""
        rates = self.rates
        if not self.problem.has_derivatives:
            return None
        multipliers, gradient = guess_multipliers(rates)
        test = multipliers and Conditions(self.problem, self.x).test(multipliers)
        return gradient if test and test.residual <= TOLERANCE else None

    @cached_property
    def zero_slopes(self) -> Array:
        """|σᵢ| at each zero, for a subgradient σ of P with -∇ℓ - γσ normal to W.

        Stationarity says that such a σ exists, so where it is not found ξ bounds it.
        """
        gamma, pieces = self.problem.gamma, self.rates.pieces
        if self.gradient is None or not gamma or pieces.count != 1:
            return self.form.q.xi
        # At a zero, folds and a top-K sum add nothing to h's slope; other terms may.
        sigma = pieces.untied().slope - self.gradient / gamma
        at_upper, at_lower = self.rates.blocked
        return np.maximum(np.where(at_upper, 0, sigma), np.where(at_lower, 0, -sigma))

    @property
    def free(self) -> Array:
        """The entries that are not clearly held, by a kink or by a bound."""
        rates, gamma, gradient = self.rates, self.problem.gamma, self.gradient
        if gradient is None:
            return np.ones(len(self.x), bool)
        rise, fall = rates.penalty_rates()
        up = np.where(rates.blocked[0], np.inf, gamma * rise + gradient)
        down = np.where(rates.blocked[1], np.inf, gamma * fall - gradient)
        return ~(np.minimum(up, down) > SECOND_ORDER * rates.scales)

    @cached_property
    def minimises_loss(self) -> bool:
        return self.is_stationary_for(self.problem.unpenalised())

    def is_stationary_for(self, problem: Problem) -> bool:
        return certify(problem, self.x).verdict == Verdict.STATIONARY
