"""Pairs of entries that W holds equal, as in a symmetric matrix, made into one each."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, nonzeros, selector
from dcmodel.graph.atoms import Atom
from dcmodel.graph.linear import Input, Linear
from dcmodel.problem.penalty import Penalty
from dcmodel.problem.problem import Problem
from dcmodel.problem.regulariser import Regulariser
from dcmodel.problem.separable import Separable
from dcmodel.structure.layout import Layout


class Twins:
    """x = z[label]. Each z stands for x[first] and x[second], which may be the same.

    `problem` is the loss on W's bounds and other linear rows, in z.
    """

    def __init__(self, problem: Problem) -> None:
        region, size = problem.region, problem.size
        A = sp.csr_array(region.A)
        rows = nonzeros(region.equal & (region.b == 0) & (np.diff(A.indptr) == 2))
        rows = rows[A.data[A.indptr[rows]] == -A.data[A.indptr[rows] + 1]]
        ends = A.indices[A.indptr[rows] + [[0], [1]]]
        twin = np.arange(size)
        twin[ends[0]], twin[ends[1]] = ends[1], ends[0]
        # Of longer chains of equalities, some pairs are taken and the rest stay rows.
        twin = np.where(twin[twin] == np.arange(size), twin, np.arange(size))
        rows, ends = rows[is_pair := twin[ends[0]] == ends[1]], ends[:, is_pair]
        self.first, self.label = np.unique_inverse(np.minimum(twin, np.arange(size)))
        self.second = twin[self.first]
        _, once = np.unique(self.label[ends[0]], return_index=True)
        self.rows, self._entries = rows[once], ends[0, once]
        self._factors = A.data[A.indptr[self.rows]]
        self.kept = np.delete(np.arange(len(region.b)), rows)
        self.problem = self._merged(problem, A[self.kept])

    def _merged(self, problem: Problem, A: sp.csr_array) -> Problem:
        region, pair = problem.region, np.array([self.first, self.second])
        source, zero = Input(size := len(self.first)), Linear.zero()
        region = replace(
            region,
            source=source,
            lower=region.lower[pair].max(axis=0),
            upper=region.upper[pair].min(axis=0),
            A=A @ selector(self.label, size),
            b=region.b[self.kept],
            equal=region.equal[self.kept],
            cones=[],
        )
        return replace(
            problem.unpenalised(),
            layout=Layout([cp.Variable(size)]),
            loss=_substituted(problem.loss, Linear.of(source, self.label)),
            penalty=Penalty(zero, zero, zero, size),
            region=region,
            units=problem.units[pair].min(axis=0),
            resolution=problem.resolution[pair].min(axis=0),
        )

    def slope(self, slope: Array) -> Array:
        return np.bincount(self.label, slope)

    def regulariser(self, regulariser: Regulariser) -> Regulariser:
        share = np.where(self.first == self.second, 0.5, 1.0)
        q = regulariser.entries.take(self.first) + regulariser.entries.take(self.second)
        folds = [fold._replace(weight=share * fold.weight) for fold in q.folds]
        return Regulariser(Separable(share * q.xi, share * q.l1, folds))

    def multipliers(self, gradient: Array, xi: Array) -> Array:
        """For `rows`: they share each pair's gradient out, as the l1 weights are."""
        own, label = self._entries, self.label[self._entries]
        total = self.slope(xi)[label]
        share = np.where(total > 0, xi[own] / total, 0.5)
        return (share * self.slope(gradient)[label] - gradient[own]) / self._factors


def _substituted(function: Linear, x: Linear) -> Linear:
    """The function of z, where x is this map of z."""
    blocks = []
    for block in function.blocks:
        if isinstance(atom := block.source, Atom):
            inner = replace(atom, argument=_substituted(atom.argument, x))
            blocks.append(replace(block, source=inner))
        else:
            part = x.take(block.entries)
            part = part if block.matrix is None else part.left(block.matrix)
            blocks += part.scaled(block.scale).blocks
    return Linear(blocks, function.offset)
