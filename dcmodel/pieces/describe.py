"""Pieces in the problem's own terms, such as "top 2 = {0, 3}"."""

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.atoms import Atom, Largest, Norm
from dcmodel.pieces.tangent import Tangent

_SHOWN = 12


def _joined(numbers: Array, style: str = "d") -> str:
    words = [format(n, style) for n in numbers[:_SHOWN]]
    if len(numbers) > _SHOWN:
        words.append(f"... {len(numbers) - _SHOWN} more")
    return ", ".join(words)


def listed(indices: Array) -> str:
    """Ascending indices as a set, such as {0, 3}, or {0, ..., 199} for a long run."""
    if len(indices) > 4 and indices[-1] - indices[0] == len(indices) - 1:
        return f"{{{indices[0]}, ..., {indices[-1]}}}"
    return "{" + _joined(indices) + "}"


def describe(tangent: Tangent, choice: Array) -> list[str]:
    """What a piece picks at each kink, by the entries of the atom's argument."""
    phrases = []
    # A choice beneath a candidate that was passed over is no part of the piece.
    live = np.r_[np.ones(tangent.roots), choice]
    for atom, seed, first, kinks, first_candidate in tangent.visits:
        if not atom.kinked or (kinks is None and isinstance(atom, Norm)):
            continue
        if seed.ndim == 1:
            used = live[first] * seed != 0
        else:
            used = np.abs(live[first:][: seed.shape[0]]) @ abs(seed) != 0
        picked = np.zeros(atom.argument.size)
        if kinks is not None:
            own = live[tangent.roots + first_candidate :][: len(kinks.entry)]
            own *= used[kinks.outputs][kinks.owner]
            picked += np.bincount(kinks.entry, own * kinks.factor, len(picked))
        if not isinstance(atom, Norm):
            sure = kinks.sure if kinks else atom.gradient(tangent.point.rows(atom))
            picked += sure.ravel() * used.repeat(atom.width)
        if used.any() and (kinks is not None or atom.polyhedral):
            phrases += _phrases(atom, picked)
    return phrases


def _phrases(atom: Atom, picked: Array) -> list[str]:
    """`picked` is the piece's slope in each entry of the atom's argument."""
    entries = np.flatnonzero(picked)
    if isinstance(atom, Largest) and atom.size == 1:
        return [f"top {atom.k} = {listed(entries)}"]
    if isinstance(atom, Largest):
        return [f"largest in each = ({_joined(entries % atom.width)})"]
    if not isinstance(atom, Norm):
        return [f"capped = {listed(entries)}"]
    if not atom.polyhedral:
        return [f"along ({_joined(picked + 0.0, '.3g')})"]
    sides = {"+": entries[picked[entries] > 0], "-": entries[picked[entries] < 0]}
    return [f"sign {sign} at {listed(at)}" for sign, at in sides.items() if len(at)]
