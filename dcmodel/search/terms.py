"""Moves for a penalty on norms of affine maps: which groups or differences are nonzero.

In coordinates z = Tx that begin with the norms' arguments, each norm is a group of
entries. A quadratic model of the loss then refits any set of groups at little cost.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.sparse.linalg import SuperLU, splu

from dcmodel.arrays import Array, dense, nonzeros, selector
from dcmodel.graph.atoms import Norm
from dcmodel.solve.workspace import Workspace

_MOST_ENTRIES = 5_000_000  # in the data, once it is dense
_LARGE = 100_000  # numbers in the data, past which refits outweigh a descent
_MOST_FREE = 150  # coordinates in a refit
_TRIALS = 200  # sets of terms tried from each start
_FEW, _RESTARTS = 50, 3  # when choosing among this few terms, start at random too

Terms = frozenset[int]


def term_moves(work: Workspace, x: Array, rng: np.random.Generator) -> Iterator[Array]:
    """An anchor with a better set of nonzero terms, if exchanges lead to one."""
    problem = work.problem
    blocks, loss = problem.combined.g_rest.blocks, work.smooth_loss
    if len(blocks) != 1 or loss is None or not loss.terms:
        return
    if not problem.combined.blocks.g_rest.blocks and work.data_size > _LARGE:
        return  # disjoint groups have cheaper moves of their own
    atom = blocks[0].source
    if not isinstance(atom, Norm):
        return
    rows = loss.samples
    rows += problem.size if loss.ridge.any() else 0
    least_free = problem.size - atom.argument.size + atom.width
    if max(rows, _MOST_FREE) * problem.size > _MOST_ENTRIES or least_free > _MOST_FREE:
        return
    if (T := _coordinates(atom, problem.size)) is None:
        return
    model = _Refits(work, x, atom, T)
    if len(model.free(model.start)) > _MOST_FREE:
        return
    starts = [model.start]
    if problem.combined.ranks_terms and model.count <= _FEW:
        orders = (rng.permutation(model.count).tolist() for _ in range(_RESTARTS))
        starts += [frozenset(order[: len(model.start)]) for order in orders]
    best = min((_exchanged(model, start) for start in starts), key=model.score)
    if best != model.start:
        yield model.point(best)


def _coordinates(atom: Norm, size: int) -> tuple[sp.csc_array, SuperLU] | None:
    """T and its factors: the argument's rows, completed by entries of x."""
    if not atom.argument.is_affine or atom.argument.size > size:
        return None
    D = atom.argument.matrix(size)
    matched = maximum_bipartite_matching(D, perm_type="column")
    if matched.min() < 0:
        return None
    T = sp.vstack([D, selector(np.setdiff1d(range(size), matched), size)], format="csc")
    try:
        return T, splu(T)
    except RuntimeError:  # the rows are dependent
        return None


def _exchanged(model: _Refits, terms: Terms) -> Terms:
    """Add, swap and drop terms while that lowers the objective."""
    least = model.score(terms)
    untried: list[Terms] = [frozenset(), *(frozenset([k]) for k in terms)]
    for _ in range(_TRIALS // 2):
        if not untried or len(model.free(terms)) > _MOST_FREE:
            break
        kept = terms - untried.pop(0)
        for trial in (kept | model.best_addition(kept), kept):
            if trial != terms and (score := model.score(trial)) < least:
                terms, least = trial, score - 1e-9 * abs(score)
                others = (frozenset([k]) for k in terms)
                untried = list(dict.fromkeys([frozenset(), *untried, *others]))
                break
    return terms


class _Refits:
    """The loss as ½ z @ left @ right.T @ z + c @ z, minimised on a set of terms."""

    def __init__(
        self, work: Workspace, x: Array, atom: Norm, T: tuple[sp.csc_array, SuperLU]
    ) -> None:
        self.work, self.width, self.lu = work, atom.width, T[1]
        self.count, loss = atom.size, work.smooth_loss
        assert loss is not None
        self.shift = np.zeros(len(x))
        self.shift[: atom.argument.size] = atom.argument.offset
        z = T[0] @ x + self.shift
        sizes = np.linalg.norm(self._by_term(z), axis=1)
        self.start = frozenset(nonzeros(sizes > 1e-9 * sizes.max()).tolist())

        everything, left, right = np.arange(len(x)), [], []
        for term, H in zip(loss.terms, loss.at(x).curvatures, strict=True):
            right.append(self.lu.solve(dense(term.design.take(everything).matrix), "T"))
            left.append(H.times(right[-1]))
        if loss.ridge.any():
            right.append(self.lu.solve(np.diag(np.sqrt(loss.ridge)), "T"))
            left.append(right[-1])
        self.left, self.right = np.hstack(left), np.hstack(right)
        self.own = self._by_term(self.left) @ self._by_term(self.right).swapaxes(1, 2)
        self.c = self.lu.solve(loss.gradient(x), "T") - self.left @ (z @ self.right)
        self._rows: dict[int, Array] = {}

    def _by_term(self, array: Array) -> Array:
        shape = self.count, self.width, *array.shape[1:]
        return array[: self.count * self.width].reshape(shape)

    def free(self, terms: Terms) -> Array:
        own = self.width * np.array(sorted(terms), int)[:, None] + np.arange(self.width)
        return np.r_[own.ravel(), self.count * self.width : len(self.c)]

    def _refit(self, terms: Terms) -> tuple[Array, Array, Array]:
        """The free coordinates, their rows of the Hessian, and the inverse on them."""
        free = self.free(terms)
        if len(self._rows) > 4 * _MOST_FREE:
            self._rows.clear()
        if fresh := [k for k in free.tolist() if k not in self._rows]:
            self._rows.update(zip(fresh, self.left[fresh] @ self.right.T, strict=True))
        rows = np.reshape([self._rows[k] for k in free.tolist()], (-1, len(self.c)))
        return free, rows, _inverse(rows[:, free], rows[:, free].diagonal())

    def point(self, terms: Terms) -> Array:
        free, _, inverse = self._refit(terms)
        z = np.zeros(len(self.c))
        z[free] = -inverse @ self.c[free]
        return self.lu.solve(z - self.shift)

    def score(self, terms: Terms) -> float:
        """The objective at the refit, W aside; infinite if it exceeds the budget."""
        x = self.point(terms)
        affordable = all(
            c.holds(self.work.problem.at(x)) for c in self.work.problem.constraints
        )
        return self.work.value(x) if affordable else np.inf

    def best_addition(self, terms: Terms) -> Terms:
        """The one further term with which the model of the loss falls the most."""
        free, rows, inverse = self._refit(terms)
        response = inverse @ rows
        slope = self._by_term(self.c - self.c[free] @ response)
        explained = self._by_term(rows.T) @ self._by_term(response.T).swapaxes(1, 2)
        size = np.diagonal(self.own, axis1=1, axis2=2)
        compliance = _inverse(self.own - explained, size)
        gain = np.einsum("ki,kij,kj->k", slope, compliance, slope)
        gain[list(terms)] = -np.inf
        return frozenset([int(np.nan_to_num(gain).argmax())])


def _inverse(H: Array, size: Array) -> Array:
    """Of semidefinite matrices, with a ridge that is small beside a diagonal `size`."""
    ridge = np.where(size > 1e-290, 1e-10 * size, 1.0)
    return np.linalg.inv(H + ridge[..., None] * np.eye(H.shape[-1]))
