"""Directions along which the loss falls for ever, ever more slowly.

With separable classes the gradient vanishes to rounding far from the origin, though no
minimiser exists. No tolerance on the gradient can tell, so this asks a linear program.
"""

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from scipy.optimize import linprog

from dcmodel.arrays import Array, Matrix, dense, row_maxima, selector
from dcmodel.graph.atoms import Atom, Entrywise, LogSumExp
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.pieces.tangent import TIE
from dcmodel.structure.program import Program
from dcmodel.subproblems.face import Face

_SATURATED = 15.0  # exp(-15) is about the tolerance


def _margins(atom: Atom, u: Array) -> tuple[Matrix, Array] | None:
    """Linear forms in the argument that grow as the atom flattens; and their values."""
    if isinstance(atom, LogSumExp):
        top = (u.argmax(axis=1) + atom.width * np.arange(atom.size)).repeat(atom.width)
        forms = selector(top, u.size) - sp.eye_array(u.size)
        return forms, forms @ u.ravel()
    if isinstance(atom, Entrywise) and atom.function.tails:
        side = np.where(
            np.isin(np.sign(u[:, 0]), atom.function.tails), np.sign(u[:, 0]), -1
        )
        return sp.diags_array(side, format="csr", dtype=float), side * u[:, 0]
    return None


def _is_saturated(program: Program, x: Array) -> bool:
    if program.smooth is not None:
        rows = (
            (fit.atom, fit.predictor(x)[:, None])
            for _, fit in program.smooth.fits
            if not fit.is_quadratic
        )
    else:
        point = Evaluation(x)
        rows = ((atom, point.rows(atom)) for atom in atoms_in(program.convex))
    return any(
        np.ptp(u) + np.abs(u).max() > _SATURATED
        and (m := _margins(atom, u))
        and m[1].max() > _SATURATED
        for atom, u in rows
    )


def escape_direction(program: Program, x: Array) -> Array | None:
    """A direction that only pushes saturated terms further into their flat tails."""
    if not (program.has_derivatives and _is_saturated(program, x)):
        return None
    face = Face(program, x, TIE)
    t, free = face.tangent, face.free
    flat = face.penalty_slope == 0 if program.gamma else np.ones(len(free), bool)
    columns, units = free[flat], program.units[free[flat]]
    if not len(columns) or len(columns) > 2000:
        return None
    pinned, growing = [dense(t.rows[:, columns])], []
    for atom, seed, *_ in t.visits:
        if atom.polyhedral:
            continue
        u, weight = t.point.rows(atom), np.abs(np.atleast_2d(dense(seed))).sum(axis=0)
        J = t.jacobian(atom.argument, np.arange(u.size), columns)
        live = weight.repeat(atom.width) > 0
        if margins := _margins(atom, u):
            J, far = margins[0] @ J, margins[1] > _SATURATED
            growing.append(dense(J[np.flatnonzero(live & far)]))
            live &= ~far
        elif isinstance(atom, Entrywise):
            live &= atom.curvature(u) != 0
        pinned.append(dense(J[np.flatnonzero(live)]))
    region = program.region
    A = dense(region.A[:, columns])
    pinned.append(A[region.equal])
    walls = [
        A[face.active[: len(A)] & ~region.equal],
        np.atleast_2d(dense(t.gradient))[1:, columns],
    ]
    if face.active[-1]:
        walls[1][-1] += face.penalty_slope[flat]

    def normalised(parts: list[Array]) -> Array:
        rows = np.vstack(parts) * units
        return rows / row_maxima(rows)[:, None]

    basis = la.null_space(np.linalg.qr(normalised(pinned), mode="r"), rcond=1e-11)
    if not basis.size or not sum(map(len, growing)):
        return None
    margins, slope = (
        normalised(growing) @ basis,
        (face.q[: len(free)][flat] * units) @ basis,
    )
    rows = np.vstack([-margins, normalised(walls) @ basis, slope / (face.size or 1.0)])
    limits = np.r_[np.zeros(len(rows) - 1), 1e-9]
    best = linprog(-margins.sum(axis=0), rows, limits, bounds=(-1, 1))
    if not best.success or best.fun > -1e-5:
        return None
    direction = np.zeros(len(x))
    direction[columns] = basis @ best.x * units
    direction /= np.max(np.vstack(growing) @ direction[columns])
    merit = program.merit(x)
    falls = program.merit(x + direction) <= merit + 1e-13 * (abs(merit) + face.size)
    return direction if falls else None


def end_of_escape(program: Program, x: Array) -> Array | None:
    """The last point of W along the direction of escape, or None if it has no end."""
    region, direction = program.region, escape_direction(program, x)
    assert direction is not None
    size = np.abs(direction / program.units)
    direction = np.where(size > 1e-12 * size.max(), direction, 0.0)
    low, high = 0.0, 1e9
    if region.contains(program.at(x + high * direction)):
        return None
    for _ in range(90):
        middle = (low + high) / 2
        inside = region.contains(program.at(x + middle * direction))
        low, high = (middle, high) if inside else (low, middle)
    return program.snapped(x + low * direction, 1e-12)
