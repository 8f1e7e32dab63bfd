"""The largest vᵀQv with vᵀCv <= 1 and at most k nonzeros, as the least -vᵀQv.

No vector on a support beats a level if that block of level * C - Q is positive
definite. The tree is that of `squares`: a child forces one entry and drops later ones.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.linalg as la
from scipy.linalg.lapack import dpotrf

from dcmodel.arrays import Array
from dcmodel.bounds.minors import MOST_PLACES, indefinite_blocks
from dcmodel.bounds.tree import Incumbent, Node
from dcmodel.tolerances import NOISE


class SparseEigen:
    """W may restrict signs. Q and C are scaled so that C has a unit diagonal."""

    batch = 1

    def __init__(self, Q: Array, C: Array, k: int) -> None:
        self.unit, self.k = C.diagonal() ** -0.5, k
        self.Q, self.C = (M * self.unit * self.unit[:, None] for M in (Q, C))
        # Rounding moves an eigenvalue by this share, which grows as C nears singular.
        is_diagonal = np.count_nonzero(C) == len(C)
        least = 1.0 if is_diagonal else max(la.eigvalsh(self.C)[0], NOISE)
        self.error, self.rounding = NOISE * k / least, 0.0
        most = np.sort(self.Q.diagonal())[-k:].sum() / least  # the trace of any block
        entries = np.arange(len(Q))
        self.root = Node(-most * (1 + self.error), (entries[:0], entries, False))
        self.node_bytes = 500 + entries.nbytes

    def branch(self, nodes: Sequence[Node], best: Incumbent) -> Iterator[Node]:
        [(bound, (forced, free, is_support))] = nodes
        places, fixed = self.k - len(forced), len(forced)
        if is_support:
            yield from self._on_support(bound, forced, free, best)
            return
        if len(free) <= places or not places:
            yield Node(bound, (free[:0], np.r_[forced, free[:places]], True))
            return
        entries = np.r_[forced, free]
        block, closed = np.ix_(entries, entries), Node(best.value * (1 + self.error))
        M = -best.value * self.C[block] - self.Q[block]
        factor, failed = dpotrf(M[:fixed, :fixed]) if fixed else (M[:0, :0], 0)
        if failed:  # the forced entries beat the level by themselves
            best.hint(self._leading(forced)[1])
            order, safe = np.arange(len(free)), 0
        else:
            coupling = la.solve_triangular(factor, M[:fixed, fixed:], "T")
            M = M[fixed:, fixed:] - coupling.T @ coupling
            is_last = places <= MOST_PLACES
            suspects = indefinite_blocks(M, places, len(M)) if is_last else None
            if suspects is not None:
                yield closed
                for chosen in suspects:
                    yield Node(bound, (free[:0], np.r_[forced, free[chosen]], True))
                return
            order, safe = _safest_first(M, places)
            if not is_last and fixed < 2:  # near the root, where it lifts the bound
                bound = max(bound, -self._leading(entries)[0] * (1 + self.error))
        yield closed
        for i in range(max(safe, places - 1), len(free)):
            part = np.append(forced, free[order[i]]), free[order[:i]], False
            yield Node(bound, part)

    def _on_support(
        self, bound: float, kept: Array, others: Array, best: Incumbent
    ) -> Iterator[Node]:
        """If the leading vector has signs that W forbids, a smaller support is best."""
        value, v = self._leading(np.r_[kept, others])
        bound, region = max(bound, -value * (1 + self.error)), best.problem.region
        allowed = [x for x in (v, -v) if np.array_equal(x, region.clip(x))]
        if allowed and -value < best.value:
            best.offer(allowed[0])
        if allowed or bound >= best.cutoff:
            yield Node(bound)
        elif len(kept) + len(others) > 1:
            for i in range(len(others)):
                yield Node(bound, (np.r_[kept, others[:i]], others[i + 1 :], True))

    def _leading(self, entries: Array) -> tuple[float, Array]:
        block, last = np.ix_(entries, entries), [len(entries) - 1] * 2
        values, vectors = la.eigh(self.Q[block], self.C[block], subset_by_index=last)
        v = np.zeros(len(self.Q))
        v[entries] = vectors[:, 0] * self.unit[entries]
        return float(values[0]), v


def _safest_first(M: Array, k: int) -> tuple[Array, int]:
    """An order of the rows, and how many at its start hold no indefinite block."""
    scale = np.maximum(M.diagonal(), 0.0) ** -0.5
    sizes = np.nan_to_num(np.abs(M) * scale * scale[:, None], nan=1.0).clip(max=1.0)
    radii = np.partition(sizes, -k, axis=1)[:, -k:].sum(axis=1) - 1
    order = np.argsort(radii)
    failed = dpotrf(M[np.ix_(order, order)])[1]
    definite = failed - 1 if failed else len(M)

    def is_dominant(count: int) -> bool:
        """Gershgorin's test, on the k - 1 largest entries beside each diagonal one."""
        block = sizes[np.ix_(order[:count], order[:count])]
        sums = np.partition(block, -k, axis=1)[:, -k:].sum(axis=1)
        return bool(sums.max() < 2 - NOISE)

    counts = range(max(definite, k) + 1, len(M) + 1)
    passed = bisect_left(counts, True, key=lambda count: not is_dominant(count))
    return order, counts[passed - 1] if passed else definite
