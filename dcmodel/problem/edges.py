"""Reading a penalty on the differences of pairs of entries, as on a signal or image."""

from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.atoms import Atom, Norm
from dcmodel.graph.linear import Linear
from dcmodel.problem.blocks import Partition, Split, weights
from dcmodel.problem.penalty import Penalty


class Edges(NamedTuple):
    """A penalty as Σ q(|x[tail] - x[head]|) + g_rest - h_rest, where tail < head."""

    tail: Array
    head: Array
    split: Split  # whose `entries` are q
    places: dict[Atom, tuple[Array, Array]]  # each |·|'s edges, and its factors

    def subgradients(self, shares: Array) -> dict[Atom, Array]:
        """From each edge's share of g's slope, in [-1, 1], to those of the atoms."""
        return {
            atom: (shares[edges] * np.sign(factor))[:, None]
            for atom, (edges, factor) in self.places.items()
        }


class _OnEdges(Partition):
    """Sorts terms as if each edge were an entry."""

    def __init__(self, size: int, places: dict[Atom, tuple[Array, Array]]) -> None:
        super().__init__(size)
        # h reads its own copy of each atom, which has the same argument.
        self.places = {atom.argument: place for atom, place in places.items()}

    def locate(self, atom: Any, may_add: bool = False) -> tuple[Array, Any] | None:
        is_absolute = isinstance(atom, Norm) and atom.polyhedral
        found = self.places.get(atom.argument) if is_absolute else None
        return found and (found[0], np.abs(found[1]))


def read_edges(penalty: Penalty, size: int) -> Edges | None:
    """None if g holds no absolute differences."""
    atoms: list[Any] = [b.source for b in penalty.g_rest.blocks if weights(b).any()]
    pairs: dict[Atom, tuple[Array, Array]] = {
        atom: found
        for atom in atoms
        if isinstance(atom, Norm) and atom.polyhedral
        if (found := _pairs(atom.argument, size))
    }
    if not pairs:
        return None
    # An edge that several terms read, as a sum of two penalties does, is one edge.
    keys = np.concatenate([key for key, _ in pairs.values()])
    keys, edges = np.unique(keys, return_inverse=True)
    parts = np.split(edges, np.cumsum([atom.size for atom in pairs])[:-1])
    places = {a: (part, pairs[a][1]) for a, part in zip(pairs, parts, strict=True)}
    split = _OnEdges(len(keys), places).split(penalty.g_rest, penalty.h_rest, False)
    tails, heads = np.divmod(keys, size)
    return Edges(tails, heads, split, places)


def _pairs(rows: Linear, size: int) -> tuple[Array, Array] | None:
    """(size * tail + head, factor), if each row is factor * (x[tail] - x[head])."""
    if not rows.is_affine or rows.offset.any():
        return None
    matrix = rows.matrix(size)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    if (np.diff(matrix.indptr) != 2).any():
        return None
    tail, head = matrix.indices.astype(np.int64).reshape(-1, 2).T
    factor, other = matrix.data.reshape(-1, 2).T
    return (size * tail + head, factor) if (factor == -other).all() else None
