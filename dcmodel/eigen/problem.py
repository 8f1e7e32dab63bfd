"""Declaring the model, and running the shared search and loop on it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array
from dcmodel.bounds.eigen import SparseEigen
from dcmodel.bounds.proof import Proof
from dcmodel.descent.loop import Descent
from dcmodel.descent.settings import Settings
from dcmodel.driver.solve import Driver
from dcmodel.eigen.forms import FORMS, Counted, Form
from dcmodel.eigen.metric import Signs
from dcmodel.eigen.pencil import Pencil
from dcmodel.eigen.results import EigenResult
from dcmodel.eigen.starts import Starts
from dcmodel.errors import InfeasibleError, ModelError
from dcmodel.model import Model
from dcmodel.problem.reading import Reader
from dcmodel.results import Status
from dcmodel.search.search import Search, affordable
from dcmodel.search.starts import land
from dcmodel.solve.conic import Conic
from dcmodel.solve.projection import sparse_point
from dcmodel.solve.solver import Solver
from dcmodel.solve.workspace import OutOfTime, Workspace
from dcmodel.structure.declaration import Declaration
from dcmodel.tolerances import FEASIBLE

Constraints = Callable[[cp.Variable], Any]

_FEWEST_STARTS = 3
_AGREEING = 8  # starts that must reach the best point


class Problem:
    """One pencil and its extra constraints, to be solved at any level of sparsity."""

    def __init__(
        self, pencil: Pencil, constraints: Constraints | None, settings: Settings
    ) -> None:
        if not (constraints is None or callable(constraints)):
            raise ModelError(
                "constraints must be a function of v, such as lambda v: [v >= 0]."
            )
        self.pencil, self.starts = pencil, Starts(pencil)
        # The restarts are drawn here, so the driver must not add its own.
        self.restarts, self.settings = settings.restarts, replace(settings, restarts=0)
        self.deadline = settings.deadline()
        self.v = v = cp.Variable(pencil.size, name="v")
        self.value = cp.sum_squares(pencil.F @ v)
        self.ellipsoid = pencil.C.expression(v) <= 1
        self.extra: list[cp.Constraint] = []
        self.signs, self.has_closed_form = Signs(), True
        if constraints is not None:
            self._read(constraints(v))

    def _read(self, constraints: Any) -> None:
        """Constraints on signs alone keep the closed form."""
        declared = Declaration(cp.sum(self.v), 0, constraints, 1.0, constrained=False)
        if declared.nonconvex:
            raise ModelError("A constraint is not convex by cvxpy's rules.")
        if len(declared.layout.variables) > 1:
            raise ModelError("The constraints may use no variable but the v given.")
        self.extra, region = declared.constraints, Reader(declared).problem().region
        lower, upper = region.lower, region.upper
        self.has_closed_form = bool(
            region.is_box
            and np.isin(lower, (0, -np.inf)).all()
            and np.isin(upper, (0, np.inf)).all()
        )
        self.signs = Signs(
            np.where(lower >= 0, 0.0, -np.inf), np.where(upper <= 0, 0.0, np.inf)
        )

    def solve(
        self, name: str, level: float, start: Array | None, share: float = 1.0
    ) -> EigenResult:
        """`share` scales the search; at 0 only `start` and the restarts are tried."""
        form = FORMS[name](self.pencil, level, self.signs)
        for _ in range(3):
            penalty, constraints = form.terms(self.v)
            model = Model(
                0, penalty - self.value, [self.ellipsoid, *constraints, *self.extra]
            )
            work = Workspace(model._problem())
            solver = Solver(form if self.has_closed_form else _General(form))
            search = Search(self.settings.descent(work, solver), sparse_point(work))
            work.deadline, interrupted = self.deadline, False
            try:
                with suppress(OutOfTime):
                    self._search(search, form, start, share)
            except KeyboardInterrupt:  # so the driver must only report the best point
                self.deadline, interrupted = -np.inf, True
            x = search.best
            proof = self._proof(model, work, form) if self.settings.globally else None
            for _ in range(2):  # the descent may change which entry is the largest
                driver = Driver(model._declaration, work, self.settings, solver)
                driver.proof = proof
                result = driver.solve(_oriented(work, x), self.deadline)
                x = result.x
                if _oriented(work, x) is x or result.status == Status.INTERRUPTED:
                    break
            if interrupted:
                result = replace(result, status=Status.INTERRUPTED)
            if not isinstance(form, Counted) or len(result.support) <= form.k:
                v = x + 0.0  # no negative zeros
                value = self.pencil.given_value(v)
                return EigenResult(name, level, v, value, model, result)
            form.stiffness *= 100
        raise InfeasibleError(
            f"No v with at most {level:g} nonzeros that meets the constraints was "
            "found. This is no proof that none exists: raise k, or give a start."
        )

    def _proof(self, model: Model, work: Workspace, form: Form) -> Proof:
        proof, pencil = Proof(model._declaration, work, self.settings), self.pencil
        if isinstance(form, Counted) and self.has_closed_form and form.k:
            entries = np.arange(pencil.size)
            Q, C = pencil.rows(entries), pencil.C.block(entries)
            proof.rule_for = lambda best: SparseEigen(Q, C, form.k)
        return proof

    def _search(
        self, search: Search, form: Form, start: Array | None, share: float
    ) -> None:
        """Descend from the start, then from the search's own, then the restarts."""
        descent = search.descent
        limit, random = (
            int(share * affordable(descent)),
            self.starts.random(descent.rng),
        )
        own = chain(self.starts.informed(form), islice(random, 100))

        def run(anchors: Iterable[Array], limit: int) -> None:
            list(
                search.over(
                    map(partial(self._land, descent, form), anchors), limit, _AGREEING
                )
            )

        if start is not None:
            run([start], limit)
        if share:
            for anchor in self._sided(form, islice(own, _FEWEST_STARTS)):
                run([anchor], limit)
            if descent.subproblems < limit:
                run(self._sided(form, own), limit)
        for anchor in self._sided(form, islice(random, self.restarts)):
            run([anchor], limit and limit + 10 * self.restarts)

    def _land(self, descent: Descent, form: Form, anchor: Array) -> Array | None:
        if not self.has_closed_form:
            return land(descent, anchor)
        # One step goes all the way and reads no piece, so spare the listing of ties.
        descent.work.time_left()
        descent.subproblems += 2
        return form.fixed_point(anchor)

    def _sided(self, form: Form, anchors: Iterable[Array]) -> Iterator[Array]:
        """Under extra constraints, v and -v are different starts."""
        for anchor in anchors:
            for side in (anchor, -anchor) if self.extra else (anchor,):
                if (side := self.pencil.C.normalised(self.signs.clip(side))).any():
                    yield side if self.has_closed_form else form.move(side)
            if not anchor.any():
                yield anchor


def _oriented(work: Workspace, x: Array) -> Array:
    """Of x and -x, the feasible one whose first largest entry is positive."""
    size = np.abs(x)
    first = np.argmax(size >= size.max() * (1 - FEASIBLE))
    return -x if x[first] < 0 and work.problem.is_feasible(-x) else x


class _General(Conic):
    """Cone programs for the steps, under any constraints, with the form's own moves."""

    def __init__(self, form: Form) -> None:
        super().__init__()
        self.form = form

    def cost(self, work: Workspace) -> float:
        return 2 * self.form.cost(work)

    def neighbours(self, work: Workspace, x: Array) -> Iterable[Array] | None:
        return self.form.neighbours(work, x)
