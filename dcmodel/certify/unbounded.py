"""Turning a solver's ray into one that the verifier accepts."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsmr

from dcmodel.arrays import Array, nonzeros, row_maxima, scale_columns, scale_rows
from dcmodel.check.recession import is_ray
from dcmodel.errors import UnboundedError
from dcmodel.graph.point import atoms_in
from dcmodel.problem.problem import Problem
from dcmodel.tolerances import NEAR, NOISE, TOLERANCE


def refuse_if_unbounded(problem: Problem, x: Array, ray: Array) -> None:
    """Raise `UnboundedError` if the objective falls for ever from x, along the ray."""
    if (
        np.isfinite(ray).all()
        and ray.any()
        and is_ray(problem, x, _exact(problem, ray))
    ):
        raise UnboundedError(
            "The objective is unbounded below: it falls without limit along a feasible "
            "ray. Add constraints, or give h less weight than g."
        )


def _exact(problem: Problem, ray: Array) -> Array:
    """The ray, corrected so that the affine forms that it nearly keeps are kept."""
    z = ray / problem.units
    z = np.where(np.abs(z) > TOLERANCE * np.abs(z).max(), z / np.abs(z).max(), 0.0)
    gs = [problem.penalty.g, *(c.penalty.g for c in problem.constraints)]
    atoms = atoms_in(problem.loss, problem.region.curved, *gs)
    functions = [problem.region.linear, *(a.argument for a in atoms)]
    forms = [f.matrix(problem.size) for f in functions if f.is_affine]
    moving = nonzeros(z)
    M = scale_columns(sp.vstack(forms, format="csr"), problem.units)[:, moving]
    M = M[nonzeros(np.abs(M @ z[moving]) < NEAR * (abs(M) @ np.abs(z[moving])))]
    M = scale_rows(1 / row_maxima(M), M)
    for _ in range(2 * (M.shape[0] > 0)):
        z[moving] -= lsmr(M, M @ z[moving], atol=0, btol=NOISE)[0]
    return z * problem.units
