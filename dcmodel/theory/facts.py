"""The numbers that the theorems read at a certified point, each computed on demand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array
from dcmodel.certify.rates import Rates
from dcmodel.certify.verdict import certify_given
from dcmodel.pieces.active import ActivePieces
from dcmodel.problem.problem import Problem
from dcmodel.results import Verdict
from dcmodel.solve.workspace import Workspace
from dcmodel.theory.curvature import Curvature, Gram
from dcmodel.theory.form import Form
from dcmodel.theory.hessians import hull, lower_bound, upper_bound
from dcmodel.theory.report import Constants


def gradient_at_zero(problem: Problem) -> float | None:
    if (smooth := Workspace(problem).smooth) is None:
        return None
    return float(np.linalg.norm(smooth.gradient(np.zeros(problem.size))))


def loss_lipschitz(problem: Problem) -> float | None:
    bound = upper_bound(problem.convex, hull(problem))
    return None if bound is None else bound.norm


@dataclass(eq=False)
class Facts:
    """A stationary x, and H for the loss, which is the user's word if `assumed`."""

    problem: Problem
    x: Array
    tolerance: float
    loss_bound: Gram
    assumed: bool
    margin: float

    @cached_property
    def form(self) -> Form:
        return Form(self.problem)

    @cached_property
    def rates(self) -> Rates:
        return Rates(Workspace(self.problem), ActivePieces(self.problem, self.x))

    @cached_property
    def curvature(self) -> Curvature:
        """H for the loss together with the convex terms of γP."""
        problem, region = self.problem, self.problem.region
        rest = problem.combined.g_rest.scaled(problem.gamma)
        gram = self.loss_bound + lower_bound(rest, (region.lower, region.upper))
        return Curvature.within(gram, region, problem.units, self.margin)

    @cached_property
    def local_gram(self) -> Gram:
        """A lower bound on the Hessian of the convex part that holds only near x."""
        reach = 1e-6 * (np.abs(self.x) + self.problem.units)
        return lower_bound(self.problem.convex, (self.x - reach, self.x + reach))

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
        slopes = rates.pieces.slope_range
        if not rates.box_test(slopes, self.tolerance).residual <= self.tolerance:
            return None
        if rates.is_plain and rates.is_separable:
            return rates.root_gradients[0]  # the box test's may be only an estimate
        return rates.axes(slopes).gradient

    @cached_property
    def minimises_loss(self) -> bool:
        return self.is_stationary_for(self.problem.unpenalised())

    def is_stationary_for(self, problem: Problem) -> bool:
        certificate = certify_given(Workspace(problem), self.x, self.tolerance)
        return certificate.verdict == Verdict.STATIONARY
