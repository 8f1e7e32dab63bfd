"""Directions along which the loss falls for ever, ever more slowly.

With separable classes the gradient vanishes to rounding far from the origin, though no
minimiser exists. No tolerance on the gradient can tell, so this asks a linear program.
"""

from collections import defaultdict

import numpy as np
import scipy.linalg as la
from scipy.optimize import linprog

from dcmodel.arrays import Array, Matrix, dense, nonzeros, row_maxima
from dcmodel.graph.atoms import Entrywise, Norm
from dcmodel.graph.linear import Linear
from dcmodel.graph.margins import SATURATED, margins
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.pieces.tangent import Tangent
from dcmodel.problem.region import Region
from dcmodel.solve.face import Face
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import TIE

_MOST_COLUMNS = 2000  # the null space below is dense
_CLEARLY = 1e-5  # a reciprocal condition number that a Gram matrix can still show
_ENDLESS = 1e9  # a ray still in W after its margins have grown this much has no end
_BISECTIONS = 90  # enough to narrow _ENDLESS down to rounding error
_NOISE = 1e-12  # in units: what the linear algebra leaves in place of a zero


def _is_saturated(point: Evaluation, function: Linear) -> bool:
    return any(margins(atom, point.rows(atom)) for atom in atoms_in(function))


def escape_direction(work: Workspace, point: Evaluation) -> Array | None:
    """A direction that only pushes saturated terms further into their flat tails."""
    problem, x = work.problem, point.x
    if not (problem.has_derivatives and _is_saturated(point, problem.convex)):
        return None
    face = Face(work, x, TIE)
    flat = face.penalty_slope == 0 if problem.gamma else np.ones(len(face.free), bool)
    columns = face.free[flat]
    if not 0 < len(columns) <= _MOST_COLUMNS:
        return None
    pinned, growing = _atom_rows(face.tangent, columns)
    if not len(growing) or _leaves_no_move(pinned, growing, problem.units[columns]):
        return None
    equalities, walls = _constraint_rows(problem.region, face, flat)
    move = _widest_move(
        pinned=np.vstack([*map(dense, pinned), equalities]),
        growing=growing,
        walls=walls,
        slope=face.q[: len(face.free)][flat],
        size=face.size or 1.0,
        units=problem.units[columns],
    )
    if move is None:
        return None
    direction = np.zeros(len(x))
    direction[columns] = move
    direction /= np.max(growing @ move)
    value = work.value(x)
    rounding = 1e-13 * (abs(value) + face.size) + 10 * problem.rounding(x)
    return direction if work.value(x + direction) <= value + rounding else None


def _leaves_no_move(pinned: list[Matrix], growing: Array, units: Array) -> bool:
    """Do the pinned rows clearly hold the growing ones too? It is quick to see.

    They need not hold everything: a softmax ignores a shift of all its scores.
    """
    gram = sum(dense(rows.T @ rows) for rows in pinned) * np.outer(units, units)
    R, failed = la.lapack.dpotrf(gram)
    if not failed and la.lapack.dtrcon(R)[0] > _CLEARLY:
        return True
    values, vectors = la.eigh(gram)
    free, rows = vectors[:, values <= _CLEARLY**2 * values[-1]], growing * units
    return bool((np.abs(rows @ free) <= _NOISE * row_maxima(rows)[:, None]).all())


def _atom_rows(t: Tangent, columns: Array) -> tuple[list[Matrix], Array]:
    """Forms that must not move (ties, curved terms), and the saturated margins."""
    pinned, growing = [t.rows[:, columns]], [np.zeros((0, len(columns)))]
    seeds, atoms = defaultdict(list), {}
    for atom, seed, first, *_ in t.visits:
        if not atom.polyhedral:
            # h may read its own copy of a norm, with the same argument.
            key = (atom.argument, atom.size) if isinstance(atom, Norm) else atom, first
            atoms[key] = atom
            seeds[key].append(np.atleast_2d(dense(seed)))
    for key, each in seeds.items():
        atom = atoms[key]
        u = t.point.rows(atom)
        J = t.jacobian(atom.argument, np.arange(u.size), columns)
        # Where a group's penalty is flat, its norm has the same weight in g and in h.
        counts = np.abs(sum(each)) > TIE * sum(map(np.abs, each))
        live = counts.any(axis=0).repeat(atom.width)
        if found := margins(atom, u):
            forms, values = found
            live = abs(forms) @ live > 0
            J, far = forms @ J, values > SATURATED
            growing.append(dense(J[np.flatnonzero(live & far)]))
            live &= ~far
        elif isinstance(atom, Entrywise):
            live &= atom.curvature(u) != 0
        pinned.append(J[np.flatnonzero(live)])
    return pinned, np.vstack(growing)


def _constraint_rows(region: Region, face: Face, flat: Array) -> tuple[Array, Array]:
    """The equalities, and the active inequalities, on the face's `flat` entries."""
    columns = face.free[flat]
    A, curved = dense(region.A[:, columns]), dense(face.row_slopes[:, nonzeros(flat)])
    linear = A[face.active[: len(A)] & ~region.equal]
    return A[region.equal], np.vstack([linear, curved])


def _widest_move(
    pinned: Array, growing: Array, walls: Array, slope: Array, size: float, units: Array
) -> Array | None:
    """The d that most raises `growing @ d` and lowers no row of it, if one does.

    It has pinned @ d = 0, walls @ d <= 0, and slope @ d negligible beside `size`.
    """

    def normalised(rows: Array) -> Array:
        rows = rows * units
        return rows / row_maxima(rows)[:, None]

    basis = la.null_space(np.linalg.qr(normalised(pinned), mode="r"), rcond=1e-11)
    if not basis.size:
        return None
    margins = normalised(growing) @ basis
    rise = (slope * units) @ basis / size
    rows = np.vstack([-margins, normalised(walls) @ basis, rise])
    limits = np.r_[np.zeros(len(rows) - 1), 1e-9]
    best = linprog(-margins.sum(axis=0), rows, limits, bounds=(-1, 1))
    if not best.success or best.fun > -1e-5:  # a gain within the solver's tolerances
        return None
    return basis @ best.x * units


def end_of_escape(work: Workspace, x: Array) -> Array | None:
    """The last point of W along the direction of escape, or None if it has no end."""
    problem = work.problem
    direction = escape_direction(work, Evaluation(x))
    assert direction is not None
    size = np.abs(direction / problem.units)
    direction = np.where(size > _NOISE * size.max(), direction, 0.0)
    low, high = 0.0, _ENDLESS
    if problem.is_feasible(x + high * direction):
        return None
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if problem.is_feasible(x + middle * direction):
            low = middle
        else:
            high = middle
    return problem.snapped(x + low * direction, _NOISE)
