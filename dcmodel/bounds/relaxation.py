"""A convex program whose bounds and last rows change, and lower bounds from its duals.

The solver only proposes multipliers z. For any z in the dual cone, the least value of
the Lagrangian's tangent over the variables' bounds is a bound, by weak duality.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import clarabel
import cvxpy as cp
import highspy
import numpy as np
import scipy.sparse as sp
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones

from dcmodel.arrays import Array
from dcmodel.solve.interior import solve_cones
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NOISE

# A multiplier is never exact, so a slope of about 1e-10 is left on each variable. Where
# no bound stops it, it is followed for this many times the size of the solution.
REACH = 100.0


class Rows(NamedTuple):
    """Σ coefficients * y[columns] <= limits, summed by `owner`. A limit may be inf."""

    owner: Array
    columns: Array
    coefficients: Array
    limits: Array


class Outcome(NamedTuple):
    """`bound` is inf if there is no feasible point. `y` is None if none was found."""

    bound: float
    y: Array | None
    allowance: float = 0.0  # by which the bound is below the objective at y


class Relaxation:
    """Minimise ½vᵀPv + c @ v with b - Av in the cones, where v holds y and more.

    `stretch` magnifies a slope on y along the directions that the data hardly see.
    """

    def __init__(
        self,
        work: Workspace,
        y: cp.Variable,
        objective: cp.Expression,
        constraints: Sequence[cp.Constraint],
        stretch: Array,
    ) -> None:
        problem = cp.Problem(cp.Minimize(objective + 0 * cp.sum(y)), constraints)
        data, _, inverse = problem.get_problem_data(cp.CLARABEL, solver_opts={})
        self.c, self.b, self.dims = data["c"], data["b"], data["dims"]
        self.A, self.stretch, self.work = sp.coo_array(data["A"]), stretch, work
        self.P = sp.csc_array(data.get("P", (len(self.c), len(self.c))))
        self.constant = float(inverse[-1]["offset"])
        self.own = data["param_prob"].var_id_to_col[y.id] + np.arange(y.size)
        self._transposed = self.A.T.tocsr()
        self._sizes = abs(self._transposed)
        self._signed = slice(self.dims.zero, self.dims.zero + self.dims.nonneg)
        self._highs: Any = None
        self._last: tuple[Array, Array, Rows] | None = None

    @property
    def is_linear(self) -> bool:
        return not self.P.nnz and self._signed.stop == len(self.b)

    def minimise(self, walls: Array, rows: Rows, cost: Array | None = None) -> Outcome:
        """With these bounds on y, these further rows, and cost @ y added."""
        c, box = self.c.copy(), np.tile([[-np.inf], [np.inf]], len(self.c))
        box[:, self.own] = walls
        c[self.own] += 0.0 if cost is None else cost
        rows = rows._replace(columns=self.own[rows.columns])
        # The simplex method restarts from its last basis. Clarabel is the surer.
        for solve in (self._simplex, self._interior)[not self.is_linear :]:
            v, z = solve(c, box, rows)
            if (
                z is not None
                and v is None
                and self._bound(0 * c, None, z, box, rows) > 0
            ):
                return Outcome(np.inf, None)
            if z is not None and v is not None:
                bound = self._bound(c, v, z, box, rows)
                allowance = (c + self.P @ v / 2) @ v - bound
                y = np.clip(v[self.own], walls[0], walls[1])
                return Outcome(bound + self.constant, y, max(allowance, 0.0))
            if z is None and v is not None:  # unbounded
                break
        return Outcome(-np.inf, None)

    def _bound(
        self, c: Array, v: Array | None, z: Array, box: Array, rows: Rows
    ) -> float:
        """From the tangent at v. With no v and no cost, over 0 shows infeasibility."""
        z, extra = z[: len(self.b)].copy(), z[len(self.b) :]
        z[self._signed] = np.maximum(z[self._signed], 0.0)
        extra = np.where(np.isfinite(rows.limits), np.maximum(extra, 0.0), 0.0)
        limits = np.where(extra > 0, rows.limits, 0.0)
        pulls = rows.coefficients * extra[rows.owner]
        at = np.clip(0 * c if v is None else v, *box)
        curved = 0 * c if v is None else self.P @ at
        slope = (
            c + curved + self._transposed @ z + np.bincount(rows.columns, pulls, len(c))
        )
        wall = np.where(slope > 0, *box)
        reach = REACH * (1 + np.abs(at).max())
        is_open = ~(np.abs(wall) < 1e10 * reach)  # such a bound stands for infinity
        left, wall = slope * is_open, np.where(is_open, at, wall)
        hidden = self.stretch @ left[self.own[: self.stretch.shape[1]]]
        total = slope @ wall - at @ curved / 2 - self.b @ z - limits @ extra
        sizes = np.abs(c) + np.abs(curved) + self._sizes @ np.abs(z)
        error = sizes @ np.abs(at) + np.abs(self.b) @ np.abs(z) + np.abs(limits) @ extra
        error += np.abs(slope) @ np.abs(wall)
        total -= reach * np.abs(left).max() + REACH * np.linalg.norm(hidden)
        total -= NOISE * error
        return -np.inf if np.isnan(total) else float(total)

    def _interior(
        self, c: Array, box: Array, rows: Rows
    ) -> tuple[Array | None, Array | None]:
        """A point and its duals. Either alone is a ray; with neither, it failed."""
        A, is_kept = self.A, np.isfinite(rows.limits)
        fixed = np.flatnonzero(box[0] == box[1])
        side, walled = np.nonzero((np.abs(box) < 1e12) & (box[0] < box[1]))
        # Far bounds are divided by their size, since Clarabel chokes on them.
        signs = (2 * side - 1) / np.maximum(np.abs(box[side, walled]), 1.0)
        owner = np.where(is_kept, is_kept.cumsum() - 1, -1)[rows.owner]
        count, used = int(is_kept.sum()), owner >= 0
        singles = count + np.arange(len(walled) + len(fixed))
        entries = np.concatenate(
            [A.data, rows.coefficients[used], signs, np.ones(len(fixed))]
        )
        at_row = np.concatenate(
            [A.row, len(self.b) + owner[used], len(self.b) + singles]
        )
        at_column = np.concatenate([A.col, rows.columns[used], walled, fixed])
        b = np.concatenate(
            [self.b, rows.limits[is_kept], signs * box[side, walled], box[0, fixed]]
        )
        cones = dims_to_solver_cones(self.dims)
        cones += [
            clarabel.NonnegativeConeT(count + len(walled)),
            clarabel.ZeroConeT(len(fixed)),
        ]
        matrix = sp.csc_array((entries, (at_row, at_column)), (len(b), len(c)))
        status, (v, _, duals) = solve_cones(self.work, self.P, c, matrix, b, cones)
        if status == "failed":
            return None, None
        z = np.r_[duals[: len(self.b)], np.zeros(len(is_kept))]
        z[len(self.b) :][is_kept] = duals[len(self.b) :][:count]
        if status == "unbounded":
            return v, None
        return None if status == "infeasible" else v, z

    def _simplex(
        self, c: Array, box: Array, rows: Rows
    ) -> tuple[Array | None, Array | None]:
        """The same, by HiGHS, which is told only what has changed."""
        highs, first = self._highs, len(self.b)
        if highs is None or self._last is None:
            highs = self._highs = self._loaded(c, box, rows)
        else:
            old_c, old_box, old_rows = self._last
            at = np.flatnonzero(c != old_c)
            highs.changeColsCost(len(at), at, c[at])
            at = np.flatnonzero((box != old_box).any(axis=0))
            highs.changeColsBounds(len(at), at, *box[:, at])
            for k in np.flatnonzero(rows.coefficients != old_rows.coefficients):
                highs.changeCoeff(
                    first + rows.owner[k], rows.columns[k], rows.coefficients[k]
                )
            for k in np.flatnonzero(rows.limits != old_rows.limits):
                highs.changeRowBounds(first + k, -np.inf, rows.limits[k])
        self._last = c, box, rows
        # HiGHS's clock runs on from one solve to the next.
        highs.setOptionValue("time_limit", highs.getRunTime() + self.work.time_left())
        highs.run()
        self.work.time_left()
        status, statuses = highs.getModelStatus(), highspy.HighsModelStatus
        if status == statuses.kOptimal:
            solution = highs.getSolution()
            return np.array(solution.col_value), -np.array(solution.row_dual)
        if status == statuses.kInfeasible:
            _, has_ray, ray = highs.getDualRay()
            return None, -ray if has_ray else None
        highs.clearSolver()
        return c if status == statuses.kUnbounded else None, None

    def _loaded(self, c: Array, box: Array, rows: Rows) -> Any:
        highs: Any = highspy.Highs()
        for option, value in {
            "output_flag": False,
            "presolve": "off",
            "primal_feasibility_tolerance": 1e-9,
            "dual_feasibility_tolerance": 1e-10,
            "small_matrix_value": 1e-12,
        }.items():
            highs.setOptionValue(option, value)
        highs.addVars(len(c), *box)
        highs.changeColsCost(len(c), np.arange(len(c)), c)
        shape = len(rows.limits), len(c)
        extra = sp.coo_array((rows.coefficients, (rows.owner, rows.columns)), shape)
        A, upper = sp.vstack([self.A, extra], format="csr"), np.r_[self.b, rows.limits]
        lower = np.where(np.arange(len(upper)) < self.dims.zero, upper, -np.inf)
        highs.addRows(len(upper), lower, upper, A.nnz, A.indptr, A.indices, A.data)
        return highs
