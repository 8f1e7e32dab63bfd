"""A start for a loss whose curvature sits in a few samples, as Poisson's may.

Every quadratic model of it then sees those samples alone. So the support is chosen by
ordinary least squares on the predictions that would suit each sample by itself.
"""

from collections.abc import Iterator

import numpy as np

from dcmodel.arrays import Array, dense, nonzeros
from dcmodel.graph.atoms import Entrywise
from dcmodel.solve.workspace import Workspace

_MOST_WORK = 2e7  # rows² x columns
_STEPS = 40
_SHRINKING = 0.1  # of the curvature at 0, so that a count of 0 has a finite target


def unweighted_starts(work: Workspace, x: Array) -> Iterator[Array]:
    """An anchor with as many nonzeros as x, if the loss is stiff and the data wide."""
    smooth, is_penalised = work.smooth_loss, work.problem.combined.separable.xi > 0
    if smooth is None or smooth.is_quadratic or len(smooth.terms) != 1:
        return
    [(loss, design, offset)], rows = smooth.terms, smooth.samples
    if not isinstance(loss.atom, Entrywise) or rows > len(x):
        return
    curvature = loss.curvature(design.apply(x) + offset).diagonal
    is_stiff = curvature.sum() ** 2 < rows / 3 * curvature @ curvature
    if not is_stiff or rows**2 * len(x) > _MOST_WORK:
        return
    X, u = dense(loss.atom.argument.matrix(len(x))), np.zeros(rows)
    pull = np.linalg.lstsq(X.T, smooth.linear)[0]  # the linear term, sample by sample
    ridge = _SHRINKING * loss.curvature(u).diagonal
    for _ in range(_STEPS):
        slope = loss.slope(u) + pull + ridge * (u - u.mean())
        u -= np.nan_to_num(slope / (loss.curvature(u).diagonal + ridge)).clip(-1, 1)

    # Forward selection goes on past the count, and the least useful then go again.
    fixed, count = nonzeros(~is_penalised), len(nonzeros(x[is_penalised]))
    support, data = fixed, np.c_[X, u - offset]
    for _ in range(min(2 * count + 2, rows - len(fixed) - 1)):
        Q = np.linalg.qr(X[:, support])[0]
        rest = data - Q @ (Q.T @ data)
        gains = (rest[:, -1] @ rest) ** 2 / (rest * rest).sum(axis=0)
        gains[support] = 0.0
        support = np.append(support, np.nan_to_num(gains[:-1]).argmax())
    while True:
        inverse = np.linalg.pinv(X[:, support])
        fit = inverse @ data[:, -1]
        if len(support) <= len(fixed) + count:
            yield np.bincount(support, fit, len(x))
            return
        costs = fit**2 / (inverse**2).sum(axis=1)
        support = np.delete(support, len(fixed) + costs[len(fixed) :].argmin())
