"""A natural unit for each entry of x, read from the data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, dense, nonzeros
from dcmodel.errors import ModelError
from dcmodel.graph.atoms import Atom, Entrywise, LogSumExp, Norm, Product, Quadratic
from dcmodel.graph.cox import Cox
from dcmodel.graph.joining import stack
from dcmodel.graph.kronecker import Kronecker
from dcmodel.graph.linear import Input, Linear, Node
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.graph.spectral import LogDet
from dcmodel.problem.penalty import Penalty, weights
from dcmodel.problem.region import Region
from dcmodel.terms.custom_loss import SampleLoss
from dcmodel.terms.functions import Square

_LOOSE = 1e6  # a limit past this, such as 1e15, says nothing of where the solution lies
_OUTLYING = 10  # offsets count for at most this many times their median size
# By how much a column varies, as a share of its size:
_CONSTANT = 1e-14  # up to here it is an intercept,
_UNRESOLVED = 2e-7  # up to here it cannot be told from one,
_FLAT = 0.03  # and up to here, in a sample of its rows, it is measured in full


def natural_units(
    loss: Linear, penalty: Penalty, region: Region, nonconvex: Linear
) -> Array:
    """Roughly how far each entry must move to matter. It scales with the data."""
    size = len(region.lower)
    units = np.full(size, np.inf)
    for estimate in _estimates(loss, penalty, region):
        units = np.where(np.isinf(units) & (estimate > 0), estimate, units)
        if np.isfinite(units).all():
            break
    if any(isinstance(a, Product) for a in atoms_in(penalty.declared, nonconvex)):
        units = _for_factors(units, region, stack([region.linear, nonconvex]))
    known = np.isfinite(units)
    if not known.all():
        units[~known] = np.median(units[known]) if known.any() else 1.0
    width = region.upper - region.lower
    units = np.where(width > 0, np.minimum(units, width), units)
    return np.maximum(units, np.abs(region.clip(np.zeros(size))))


def _estimates(loss: Linear, penalty: Penalty, region: Region) -> Iterator[Array]:
    """Estimates from the most telling source to the least; infinite where silent."""
    size = len(region.lower)
    yield _from_determinants(loss, size)
    yield _from_offsets(loss, size)
    yield _from_rows(region, region.equal)
    yield _from_offsets(penalty.declared, size)
    yield _from_curvature(loss, penalty.separable.xi)
    limits = np.minimum(_from_rows(region, ~region.equal), _from_balls(region, size))
    yield np.where(limits < _LOOSE, limits, np.inf)
    yield _from_folds(penalty)


def column_norms(function: Linear, size: int) -> Array:
    direct = [b.column_norms for b in function.blocks if isinstance(b.source, Input)]
    return sum(direct, np.zeros(size))


def _coverage(function: Linear, size: int) -> Array:
    """The share of the rows that each entry reaches, where no matrix spreads it."""
    share = np.zeros(size)
    for block in function.blocks:
        if isinstance(block.source, Input) and block.matrix is None:
            share += np.bincount(block.entries, minlength=size) / block.size
    return np.where(share > 0, np.minimum(share, 1.0), 1.0)


def _for_factors(units: Array, region: Region, rows: Linear) -> Array:
    """Fills in unknown units, since the factors of a product are seldom alike in size.

    An entry takes its bounds' size, or else that at which it matches its rows' terms.
    """
    bound = np.maximum(np.abs(region.lower), np.abs(region.upper))
    units = np.where(np.isinf(units) & (bound > 0) & (bound < _LOOSE), bound, units)
    for _ in range(3 if rows.size else 0):  # each pass reaches the next rows
        point = Evaluation(np.where(np.isinf(units), 0.0, units))
        sizes = point.magnitude(rows)
        slopes = point.sensitivity(rows, np.where(sizes > 0, 1 / sizes, 0.0))
        units = np.where(np.isinf(units) & (slopes < np.inf), 1 / slopes, units)
    return units


def _from_offsets(function: Linear, size: int) -> Array:
    """For f(Ax + b): the move of each entry that is as large as b."""
    units = np.full(size, np.inf)
    for atom in atoms_in(function):
        if target := _target(atom):
            reached = target * np.sqrt(_coverage(atom.argument, size))
            units = np.fmin(units, reached / column_norms(atom.argument, size))
    return units


def _target(atom: Atom) -> float:
    """How long a move of the atom's argument must be to matter; 0 if unknown."""
    offset, blocks = atom.argument.offset, atom.argument.blocks
    if isinstance(atom, Entrywise) and isinstance(atom.function, SampleLoss):
        return max(atom.function.unit * np.sqrt(len(offset)), np.linalg.norm(offset))
    has_tails = isinstance(atom, Entrywise) and atom.function.tails
    if has_tails or isinstance(atom, LogSumExp | Cox):
        return np.sqrt(len(offset))  # these bend within about 1 of zero
    has_intercept = any(b.matrix is None and b.size > b.source.size for b in blocks)
    if has_intercept and np.ptp(offset):
        offset = offset - np.median(offset)  # an intercept will take the middle
    target = float(np.linalg.norm(offset))
    if not target or _is_square(atom):
        return target
    sizes = np.abs(offset[offset != 0])  # other losses ignore outliers
    return min(target, _OUTLYING * np.median(sizes) * np.sqrt(len(sizes)))


def _is_square(atom: Node) -> bool:
    return isinstance(atom, Entrywise) and isinstance(atom.function, Square)


def natural_origin(loss: Linear, units: Array) -> Array:
    """Zero, but for a positive diagonal in each matrix under a log det."""
    x = np.zeros(len(units))
    for entries, _ in _determinants(loss):
        x[entries.diagonal()] = units[entries.diagonal()]
    return x


def _determinants(loss: Linear) -> Iterator[tuple[Array, float]]:
    """For each log det of a matrix of entries of x: those entries, and its weight."""
    for block in loss.blocks:
        atom = block.source
        if isinstance(atom, LogDet) and atom.size == 1 and atom.argument.selection:
            yield atom.argument.selection[0].reshape(atom.shape), -weights(block)[0]


def _from_determinants(loss: Linear, size: int) -> Array:
    """For tr(SΘ) - log det Θ: the best diagonal Θ, and its geometric means off that."""
    units = np.full(size, np.inf)
    for entries, weight in _determinants(loss):
        direct = (weights(b) for b in loss.blocks if isinstance(b.source, Input))
        variances = sum(direct, np.zeros(size))[entries.diagonal()]
        units[entries] = weight / np.sqrt(np.outer(variances, variances))
    return units


def _from_rows(region: Region, chosen: Array) -> Array:
    rows = np.flatnonzero(chosen & (region.b != 0))
    if not len(rows):
        return np.full(len(region.lower), np.inf)
    return 1 / dense((abs(region.A[rows]) / np.abs(region.b[rows, None])).max(axis=0))


def extent(region: Region) -> Array:
    """Roughly how far W's bounds and balls let each entry move; infinite if unknown."""
    return np.minimum(region.upper - region.lower, _radii(region, len(region.lower)))


def _from_balls(region: Region, size: int) -> Array:
    """For rows such as ‖Ax - b‖ <= r: the move that is as large as b, or else as r."""
    return np.minimum(_radii(region, size), _from_offsets(region.curved, size))


def _radii(region: Region, size: int) -> Array:
    units = np.full(size, np.inf)
    for block in region.curved.blocks:
        radii = np.abs(region.curved.offset[block.triplets()[0]])
        atom = block.source
        if isinstance(atom, Atom) and radii.any():
            radius = radii[radii > 0].min()
            if _is_square(atom) or isinstance(atom, Quadratic):
                radius **= 0.5
            units = np.minimum(units, radius / column_norms(atom.argument, size))
    return units


def sphere_units(equalities: Linear, size: int) -> Array:
    """For rows such as ‖Ax‖ = r or x² = r², which fix the size of their entries."""
    units = np.full(size, np.inf)
    for block in equalities.blocks:
        atom: Any = block.source
        rows, _, factors = block.triplets()
        if (
            not (isinstance(atom, Norm) or _is_square(atom))
            or not atom.argument.is_affine
        ):
            continue
        radii = np.abs(equalities.offset[rows] / factors) ** (
            0.5 if _is_square(atom) else 1
        )
        if radii.any():
            A = abs(atom.argument.matrix(size))
            units = np.fmin(units, radii.mean() * (A > 0).sum(axis=0) / A.sum(axis=0))
    return units


def _from_curvature(loss: Linear, xi: Array) -> Array:
    """For ½xᵀQx + cᵀx: the moves that gain as much as the best single entry can."""
    curvature, pull = np.zeros(len(xi)), np.zeros(len(xi))
    for block in loss.blocks:
        atom = block.source
        if isinstance(atom, Input):
            pull += weights(block)
        elif isinstance(atom, Quadratic) and atom.argument.selection:
            index, scale = atom.argument.selection
            diagonal = weights(block) * scale**2 * atom.Q.diagonal()
            curvature += np.bincount(index, diagonal, len(xi))
        elif isinstance(atom, Atom) and _is_square(atom):
            norms = column_norms(atom.argument, len(xi))
            curvature += weights(block).max() * norms**2
    gain = np.where(curvature > 0, pull**2 / curvature, 0.0).max()
    return np.sqrt(gain / curvature)


def _from_folds(penalty: Penalty) -> Array:
    """Where each entry's penalty has lost half its slope."""
    q = penalty.separable
    units = np.full(len(q.xi), np.inf)
    if not q.folds:
        return units
    for t in np.logspace(12, -12, 25):
        units[q.slope(np.full(len(q.xi), t)) - q.l1 < (q.xi - q.l1) / 2] = t
    return units


def resolution(loss: Linear, size: int) -> Array:
    """How much of each column is left once a constant has cancelled its mean.

    Beside an intercept, a column such as 1e8 + noise acts only through the noise, so
    its slope must be judged that much more finely. Any other columns may add up to an
    intercept, as dummies do.
    """
    share = np.ones(size)
    for atom in atoms_in(loss):
        for entry, left in variations(atom.argument):
            if _CONSTANT < left < _UNRESOLVED:
                raise ModelError(
                    f"A column of the data (for entry {entry}) varies by only "
                    f"{left:.0e} of its size, so it cannot be told from an "
                    "intercept. Subtract its mean."
                )
            if left > _CONSTANT:
                share[entry] = min(share[entry], 100 * left)
    return share


def variations(design: Linear) -> Iterator[tuple[int, float]]:
    """Entries whose columns may be nearly constant, and by how much those vary."""
    for block in design.blocks if design.is_affine else ():
        X, copies = block.matrix, 1
        if X is None and np.ndim(block.scale) and not np.ptp(block.entries):
            X = block.scale[:, None]  # a column times one variable
        if isinstance(X, Kronecker):
            copies, X = X.copies, X.factor if X.inner is None else None
        if X is not None and X.shape[0] > 1:
            for k in _maybe_flat(X):
                column = dense(X[:, [k]])
                for entry in block.entries[k * copies : (k + 1) * copies]:
                    yield entry, column.std() / np.abs(column).max()


def _maybe_flat(X: Matrix) -> Array:
    """The columns that are nearly constant in a sample of the rows."""
    rows, full = X.shape[0], np.arange(X.shape[1])
    if sp.issparse(X):
        X = X.tocsc()
        X = X[:, (full := nonzeros(np.diff(X.indptr) >= rows))]
    sample = dense(X[:: max(1, rows // 16)])
    return full[np.ptp(sample, axis=0) < _FLAT * np.abs(sample[0])]
