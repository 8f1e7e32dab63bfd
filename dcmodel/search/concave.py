"""Starts for maximising a convex quadratic with at most k nonzeros.

A descent never leaves its support there, and a model of the convex part cannot rank
moves. So supports are compared by the largest Rayleigh quotient on each, with the
curvature of the constraints as the metric and W's equalities as stiff terms.
"""

from collections.abc import Iterator

import numpy as np

from dcmodel.arrays import Array, dense, nonzeros, row_maxima
from dcmodel.graph.atoms import Largest
from dcmodel.graph.linear import Linear
from dcmodel.problem.problem import Problem
from dcmodel.problem.smooth import Smooth
from dcmodel.tolerances import DISTINCT

_WORK = 5e6  # entries of blocks, in all that are decomposed
_RESTARTS, _OFFERED = 30, 3
_STIFF = 1e4


def eigenvector_starts(
    problem: Problem, x: Array, rng: np.random.Generator
) -> Iterator[Array]:
    """The best supports that swaps lead to, each with its leading eigenvector."""
    size, h = problem.size, problem.combined.h_rest
    ranks = [b.source for b in h.blocks if isinstance(b.source, Largest)]
    curved = [b for b in h.blocks if not isinstance(b.source, Largest)]
    if not curved or len(ranks) != 1 or ranks[0].width != size:
        return
    k, Q = ranks[0].k, _hessian(Linear(curved, h.offset), x)
    rounds = _WORK / (k**3 * size)
    if Q is None or rounds < 1:
        return
    region, C = problem.region, _hessian(problem.region.curved.total(), x)
    if C is None or not np.linalg.eigvalsh(C)[0] > DISTINCT * C.diagonal().min():
        C = np.diag(problem.units**-2.0)
    rows = dense(region.A)[region.equal & (region.b == 0)] * problem.units
    rows = rows / row_maxima(rows)[:, None] / problem.units
    Q -= _STIFF * (Q.diagonal() * problem.units**2).max() * rows.T @ rows

    found: dict[tuple[int, ...], float] = {}
    for _ in range(_RESTARTS):
        support, value = rng.choice(size, k, replace=False), -np.inf
        while (rounds := rounds - 1) >= 0:
            supports = _swaps(support, size)
            values = np.linalg.eigvalsh(_whitened(Q, C, supports)[0])[:, -1]
            if values.max() - value <= DISTINCT * abs(values.max()):
                break
            support, value = supports[values.argmax()], float(values.max())
        found[tuple(np.sort(support))] = value
    length = np.sqrt(x @ C @ x) or 1.0
    for best in sorted(found, key=found.__getitem__, reverse=True)[:_OFFERED]:
        [block], [inverse] = _whitened(Q, C, np.array([best]))
        v = np.zeros(size)
        v[list(best)] = length * np.linalg.eigh(block)[1][:, -1] @ inverse
        yield max(v, -v, key=lambda side: np.abs(region.clip(side)).sum())


def _hessian(function: Linear, x: Array) -> Array | None:
    smooth = Smooth.recognise(function, len(x)) if function.blocks else None
    return smooth.at(x).hessian(np.arange(len(x))).matrix() if smooth else None


def _swaps(support: Array, size: int) -> Array:
    """The support, and each that differs from it in one entry."""
    others = nonzeros(~np.isin(np.arange(size), support))
    is_swapped = np.eye(len(support), dtype=bool)[:, None]
    swapped = np.where(is_swapped, others[:, None], support)
    return np.vstack([support, swapped.reshape(-1, len(support))])


def _whitened(Q: Array, C: Array, supports: Array) -> tuple[Array, Array]:
    """L⁻¹QL⁻ᵀ and L⁻¹ on each support, where C = LLᵀ there."""
    at = supports[:, :, None], supports[:, None, :]
    inverse = np.linalg.inv(np.linalg.cholesky(C[at]))
    return inverse @ Q[at] @ inverse.mT, inverse
