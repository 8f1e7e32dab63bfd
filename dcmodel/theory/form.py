"""What kind of penalty a compiled graph is, however it was typed, and its constants."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array, dense
from dcmodel.graph.atoms import Entrywise, Largest, Norm
from dcmodel.graph.linear import Block, Input, Linear
from dcmodel.graph.point import atoms_in
from dcmodel.problem.penalty import weights
from dcmodel.problem.problem import Problem
from dcmodel.problem.separable import Fold, Separable
from dcmodel.terms.formulas import CappedL1, ExcessOf
from dcmodel.theory import folds
from dcmodel.theory.curvature import Gram
from dcmodel.theory.hessians import hull, upper_bound
from dcmodel.tolerances import ROUNDING


class TopK(NamedTuple):
    """weight * (the sum of the k largest of scale * |x[entries]|)."""

    entries: Array
    scale: Array
    weight: float
    k: int

    def magnitudes(self, x: Array) -> Array:
        return self.scale * np.abs(x[self.entries])


class TwoNorm(NamedTuple):
    """weight * ‖scale * x[entries]‖₂."""

    entries: Array
    scale: Array
    weight: float


class PenaltyForm:
    """h, sorted into folds, a top-K sum, a 2-norm, a maximum Vx, and other terms."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.penalty = problem, problem.penalty
        q = self.penalty.separable
        self.q = replace(q, folds=[folds.as_built_in(fold) for fold in q.folds])
        self.rest = [b for b in self.penalty.h_rest.blocks if weights(b).any()]
        self.top: TopK | None = None
        self.norm: TwoNorm | None = None
        self.others: list[Block] = []
        for block in self.rest:
            if self.top is None and (top := _top_k(block)):
                self.top = top
            elif self.norm is None and (norm := _two_norm(block)):
                self.norm = norm
            elif not isinstance(block.source, Input):
                self.others.append(block)

    @property
    def is_piecewise_affine(self) -> bool:
        return all(atom.polyhedral for atom in atoms_in(self.penalty.h))

    @property
    def has_other_pieces(self) -> bool:
        """Is there a polyhedral term in h, beyond the folds and the top-K sum?"""
        return any(map(_is_polyhedral, self.others))

    @property
    def has_pieces(self) -> bool:
        """Is h the maximum of more than one piece?"""
        straight = any(fold.formula.straight for fold in self.q.folds)
        return straight or self.top is not None or self.has_other_pieces

    @property
    def is_alone(self) -> bool:
        """Is h a single term that is not a fold?"""
        return len(self.rest) == 1 and not self.q.folds

    @property
    def is_k_sparsity(self) -> bool:
        """Is P a convex function plus a K-sparsity function?"""
        return self.is_alone and self.top is not None and self.spare_l1.min() >= 0

    @property
    def is_max_of_linear(self) -> bool:
        """Is h the greatest vᵀx over a finite set V?"""
        return self.is_alone and self._vertices(self.rest[0]) is not None

    @cached_property
    def spare_l1(self) -> Array:
        """The l1 weights, less the steepest slopes of the top-K sum, 2-norm and Vx."""
        spare = self.q.l1.copy()
        for term in (self.top, self.norm):
            if term:
                spare[term.entries] -= term.weight * term.scale
        for block in self.others:
            if (vertices := self._vertices(block)) is not None:
                spare -= dense(abs(vertices).max(axis=1)).ravel()
        return self._rounded(spare)

    def _rounded(self, l1: Array) -> Array:
        return np.where(np.abs(l1) > 10 * ROUNDING * self.q.xi, l1, 0.0)

    def _vertices(self, block: Block) -> Any:
        """The columns v, if the block is the greatest vᵀx."""
        atom = block.source
        if not (isinstance(atom, Largest) and atom.size == atom.k == 1):
            return None
        if not atom.argument.is_affine or atom.argument.offset.any():
            return None
        return weights(block)[0] * atom.argument.columns(np.arange(self.problem.size))

    @property
    def _is_recognised(self) -> bool:
        """Is each term of h a known fold, a top-K sum, a 2-norm or a maximum Vx?"""
        return (
            folds.has_rules(self.q)
            and not any(isinstance(block.source, Input) for block in self.rest)
            and all(self._vertices(block) is not None for block in self.others)
        )

    @property
    def floor(self) -> float | None:
        """A lower bound on P, if one is known."""
        penalty = self.penalty
        recognised = self._is_recognised and not penalty.g_rest.blocks
        if recognised and self.spare_l1.min() >= 0:
            return float(penalty.g.offset[0] - penalty.h.offset[0])
        return 0.0 if penalty.nonneg else None

    @cached_property
    def zeta(self) -> float | None:
        """ζ >= ‖∇hᵢ‖₂, for every piece and everywhere."""
        if not self._is_recognised:
            return None
        total = np.linalg.norm(self.q.xi - self.q.l1)
        if top := self.top:
            total += top.weight * np.linalg.norm(np.sort(top.scale)[-top.k :])
        if self.norm:
            total += self.norm.weight * self.norm.scale.max()
        for vertices in map(self._vertices, self.others):
            total += np.sqrt((vertices * vertices).sum(axis=0).max())
        return float(total)

    @property
    def beta(self) -> float:
        """β of (10). It is half the paper's, as 2‖v‖‖w‖ <= ‖v‖² + ‖w‖²."""
        if not (norm := self.norm):
            return 0.0
        return float(norm.weight * norm.scale.max() ** 2 / norm.scale.min() / 2)

    @cached_property
    def other_lipschitz(self) -> Array | None:
        """A diagonal matrix above the Hessian of each piece of the other terms."""
        total = np.zeros(self.problem.size)
        for block in self.others:
            if not _is_polyhedral(block):
                alone = Linear([block], np.zeros(1))
                bound = self._fold_of_norms(block) or upper_bound(
                    alone, hull(self.problem)
                )
                if bound is None:
                    return None
                total += bound.diagonal_bound
        return total

    @cached_property
    def lipschitz(self) -> Array | None:
        """The same with the folds: Lip∇h, entry by entry. The 2-norm is left to β."""
        total = self.other_lipschitz
        for p, weight, scale, parameters, _ in self.q.folds:
            if total is None or (own := folds.lipschitz(p, parameters)) is None:
                return None
            total = total + weight * scale**2 * own
        return total

    def _fold_of_norms(self, block: Block) -> Gram | None:
        """The excess of ‖u‖ has curvatures h'' and h'/‖u‖, both at most Lip∇h."""
        atom = block.source
        if not (isinstance(atom, Entrywise) and isinstance(atom.function, ExcessOf)):
            return None
        own = folds.lipschitz(atom.function.formula, atom.parameters)
        if own is None or atom.kinked or not (read := _norms(atom.argument)):
            return None
        weight, total = weights(block) * own, Gram.of_diagonal(0 * self.q.xi)
        for norm, rows, outputs, factor in read:
            each = np.bincount(outputs, weight[rows] * factor**2, norm.size)
            columns = norm.argument.columns(np.arange(self.problem.size))
            total += Gram.of_columns(columns, each.repeat(norm.width))
        return total

    def capped_at(self, theta: float) -> Separable:
        """q less the top-K sum, bounded below: that sum is at most Kθ + Σ(u - θ)₊."""
        assert self.top is not None
        weight, scale = np.zeros(self.problem.size), np.ones(self.problem.size)
        weight[self.top.entries] = self.top.weight
        scale[self.top.entries] = self.top.scale
        l1 = self._rounded(self.q.l1 - weight * scale)
        cap = Fold(CappedL1(), weight * theta, scale, (theta,))
        return Separable(self.q.xi, l1, [*self.q.folds, cap])


def _is_polyhedral(block: Block) -> bool:
    return all(atom.polyhedral for atom in atoms_in(Linear([block], np.zeros(1))))


def _norms(function: Linear) -> list[tuple[Any, Array, Array, Array]]:
    """Each (norm, rows, outputs, factor) with function[rows] = factor * norm[outputs].

    It is empty unless every row is a positive multiple of one affine map's norm.
    """
    sources = [block.source for block in function.blocks]
    if not all(isinstance(a, Norm) and a.argument.is_affine for a in sources):
        return []
    read = [(block.source, *block.triplets()) for block in function.blocks]
    counts = sum(np.bincount(rows, minlength=function.size) for _, rows, *_ in read)
    positive = all((factor > 0).all() for *_, factor in read)
    return (
        read if positive and np.all(counts == 1) and not function.offset.any() else []
    )


def _distinct(function: Linear) -> tuple[Array, Array] | None:
    """(entries, |scale|), if this is scale * x[entries] with no entry twice."""
    if not function.selection:
        return None
    entries, scale = function.selection
    if np.bincount(entries).max() > 1 or not np.all(scale):
        return None
    return entries, np.broadcast_to(np.abs(scale), len(entries))


def _top_k(block: Block) -> TopK | None:
    atom = block.source
    if not (isinstance(atom, Largest) and atom.size == 1):
        return None
    read = _norms(atom.argument)
    if len(read) != 1 or not read[0][0].polyhedral:
        return None
    ((norm, _, outputs, factor),) = read
    found = _distinct(norm.argument.take(outputs).scaled(factor))
    return TopK(*found, float(weights(block)[0]), atom.k) if found else None


def _two_norm(block: Block) -> TwoNorm | None:
    atom = block.source
    if not (isinstance(atom, Norm) and atom.size == 1 and not atom.polyhedral):
        return None
    found = _distinct(atom.argument)
    return TwoNorm(*found, float(weights(block)[0])) if found else None
