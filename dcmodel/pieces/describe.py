"""Pieces in the problem's own terms, such as "top 2 = {0, 3}"."""

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.atoms import Largest, Norm
from dcmodel.pieces.tangent import Tangent

_SHOWN = 12


def listed(indices: Array) -> str:
    more = [f"... {len(indices) - _SHOWN} more"] * (len(indices) > _SHOWN)
    return "{" + ", ".join([*map(str, indices[:_SHOWN].tolist()), *more]) + "}"


def describe(tangent: Tangent, choice: Array) -> list[str]:
    """What a piece picks at each kink. Indices count the entries of the atom's argument."""
    phrases = []
    for atom, _, _, kinks, first in tangent.visits:
        if not (atom.kinked and (kinks or not isinstance(atom, Norm))):
            continue
        picked = np.zeros(atom.argument.size)
        if kinks is not None:
            picked += np.bincount(
                kinks.entry,
                choice[first:][: len(kinks.entry)] * kinks.factor,
                len(picked),
            )
        if not isinstance(atom, Norm):
            picked += (
                kinks.sure if kinks else atom.gradient(tangent.point.rows(atom))
            ).ravel()
        if isinstance(atom, Largest) and atom.size == 1:
            phrases.append(f"top {atom.k} = {listed(np.flatnonzero(picked))}")
        elif isinstance(atom, Largest):
            branches = np.flatnonzero(picked) % atom.width
            phrases.append(f"largest in each = ({listed(branches)[1:-1]})")
        elif not isinstance(atom, Norm):
            if kinks is not None or atom.polyhedral:
                phrases.append(f"capped = {listed(np.flatnonzero(picked))}")
        elif atom.polyhedral:
            sides = (("+", picked > 0), ("-", picked < 0))
            phrases += [
                f"sign {s} at {listed(np.flatnonzero(at))}"
                for s, at in sides
                if at.any()
            ]
        else:
            phrases.append(
                f"along {np.array2string(picked, precision=3, threshold=_SHOWN)}"
            )
    return phrases
