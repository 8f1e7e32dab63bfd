"""An exact change of variables that takes a column's huge mean into the intercept.

With t in seconds since 1970, wt + b cancels most of its digits. It equals w(t - m) + c,
where c = b + mw. If nothing but the loss reads b, the problem in c is the same problem.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, compact, dense
from dcmodel.graph.atoms import Atom
from dcmodel.graph.linear import Block, Input, Linear
from dcmodel.graph.point import atoms_in
from dcmodel.problem.region import Region
from dcmodel.problem.units import column_norms, variations

# By how much a column varies, as a share of its size:
_LEAST = 5e-10  # below this, rounding b itself would move the fit by over the tolerance
_MOST = 1e-4  # above this, enough digits are left as it is


def read_elsewhere(region: Region, functions: Iterable[Linear]) -> Array:
    """For each entry: does W, or one of these functions, depend on it?"""
    size = len(region.lower)
    roots = [region.curved, *(cone.argument for cone in region.cones), *functions]
    maps = [*roots, *(atom.argument for atom in atoms_in(*roots))]
    total = sum(column_norms(f, size) for f in maps) + abs(region.A).sum(axis=0)
    return (total > 0) | np.isfinite(region.lower) | np.isfinite(region.upper)


def flat_columns(loss: Linear) -> list[tuple[Linear, int]]:
    """The entries that would gain from centring, each with the map that it is in."""
    return [
        (atom.argument, entry)
        for atom in atoms_in(loss)
        for entry, left in variations(atom.argument)
        if _LEAST < left < _MOST
    ]


def shear(flat: list[tuple[Linear, int]], is_free: Array) -> Matrix | None:
    """N, with the user's variables at x + Nx; or None if there is no free intercept."""
    size, means = len(is_free), {}
    free = np.setdiff1d(np.flatnonzero(is_free), [entry for _, entry in flat])
    for design, entry in flat if len(free) else ():
        (column,) = dense(design.columns(np.array([entry])))
        lengths, products = column_norms(design, size)[free], design.pull(column)[free]
        cosines = np.nan_to_num(np.abs(products) / lengths / np.linalg.norm(column))
        if cosines[best := cosines.argmax()] > 1 - _MOST:
            means[entry] = free[best], products[best] / lengths[best] ** 2
    if not means:
        return None
    intercepts, values = zip(*means.values(), strict=True)
    return -sp.csr_array((values, (intercepts, list(means))), (size, size))


def sheared(loss: Linear, N: Matrix) -> Linear:
    """x -> loss(x + Nx), with the means subtracted from the data once and for all."""
    size, intercepts = N.shape[0], N.nonzero()[0]

    @cache
    def atom(old: Atom) -> Atom:
        return replace(old, argument=linear(old.argument))

    def linear(old: Linear) -> Linear:
        direct = [b for b in old.blocks if isinstance(b.source, Input)]
        if column_norms(old, size)[intercepts].any():
            matrix = Linear(direct, old.offset).matrix(size)
            direct = [Block(direct[0].source, None, compact(matrix + matrix @ N))]
        others = [
            replace(block, source=atom(block.source))
            for block in old.blocks
            if isinstance(block.source, Atom)
        ]
        return Linear([*direct, *others], old.offset)

    return linear(loss)
