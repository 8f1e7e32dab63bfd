"""Calling Clarabel, the interior-point solver."""

from threading import Event
from typing import Any

import clarabel
import numpy as np
import scipy.sparse as sp
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones

from dcmodel.arrays import Array, Matrix
from dcmodel.check.witness import PrimalDual
from dcmodel.errors import ModelError
from dcmodel.pieces.scaled import ConeForm
from dcmodel.solve.workspace import Workspace

SOLVED = "solved", "inaccurate"  # the statuses that come with a point
_STATUS = {
    "Solved": "solved",
    "AlmostSolved": "inaccurate",
    "InsufficientProgress": "inaccurate",
    "MaxIterations": "inaccurate",
    "PrimalInfeasible": "infeasible",
    "AlmostPrimalInfeasible": "infeasible",
    "DualInfeasible": "unbounded",
    "AlmostDualInfeasible": "unbounded",
}
_SETTINGS: dict[str, Any] = {
    "verbose": False,
    "max_threads": 1,
    "chordal_decomposition_enable": False,  # it would not return the original duals
    **dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-11),
}
ROUGH = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-8)
_BRIEF = 20_000  # with fewer entries in A, a solve is over before anyone could wait


def solve_form(work: Workspace, form: ConeForm) -> tuple[str, PrimalDual]:
    cones = dims_to_solver_cones(form.dims)
    return solve_cones(work, form.P, form.q, form.A, form.b, cones)


def solve_cones(
    work: Workspace, P: Matrix, q: Array, A: Matrix, b: Array, cones: list[Any]
) -> tuple[str, PrimalDual]:
    """Minimise ½vᵀPv + qᵀv subject to b - Av in the cones.

    The status is solved, inaccurate, infeasible, unbounded or failed.
    """
    if not len(q):  # Clarabel needs a column
        padded = sp.eye_array(1), np.zeros(1), sp.csc_array((len(b), 1))
        status, solution = solve_cones(work, *padded, b, cones)
        return status, solution._replace(primal=q)
    settings, cancelled = clarabel_settings(work.options), Event()
    settings.time_limit = work.time_left()
    P = sp.triu(P, format="csc")

    def run() -> Any:
        try:
            solver = clarabel.DefaultSolver(P, q, A, b, cones, settings)
            if not is_brief:
                solver.set_termination_callback(lambda _: cancelled.is_set())
            return solver.solve()
        except KeyboardInterrupt:
            raise
        except BaseException:  # a Rust panic is no Exception, and has no public class
            return None

    is_brief = A.nnz + P.nnz < _BRIEF and not any(map(_is_semidefinite, cones))
    if (answer := run() if is_brief else work.wait_for(run, cancelled.set)) is None:
        return "failed", PrimalDual(np.nan * q, np.nan * b, np.nan * b)
    work.time_left()
    solution = PrimalDual(*map(np.array, (answer.x, answer.s, answer.z)))
    is_finite = np.isfinite(solution.primal).all() and np.isfinite(solution.dual).all()
    return _STATUS.get(
        str(answer.status), "failed"
    ) if is_finite else "failed", solution


def clarabel_settings(options: dict[str, Any]) -> Any:
    settings = clarabel.DefaultSettings()
    for name, value in (_SETTINGS | options).items():
        try:
            setattr(settings, name, value)
        except (AttributeError, TypeError, OverflowError) as error:
            raise ModelError(
                f"Without a named solver, solver_options are Clarabel's, which cannot "
                f"take {name}={value!r}: {error}"
            ) from None
    return settings


def _is_semidefinite(cone: Any) -> bool:
    return isinstance(cone, clarabel.PSDTriangleConeT)
