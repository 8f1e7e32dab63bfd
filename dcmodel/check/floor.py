"""Recognising that the nonconvex part of the objective is at its least value, zero."""

from dataclasses import replace

import numpy as np

from dcmodel.arrays import Array
from dcmodel.check.ranks import are_equal, rank_terms
from dcmodel.graph.atoms import Largest, Norm
from dcmodel.graph.linear import Block, Linear
from dcmodel.problem.problem import Problem
from dcmodel.tolerances import FEASIBLE, ROUNDING, TIE


def convex_remainder(problem: Problem, x: Array) -> Problem | None:
    """A convex problem such that x, if it solves that, is a global minimiser."""
    penalty, relaxed = problem.penalty, problem.unpenalised()
    if not problem.gamma or not penalty.declared.blocks:
        return relaxed
    part = penalty.declared.scaled(problem.gamma)
    tolerance = 100 * ROUNDING
    if not penalty.nonneg:
        # It may be a difference of norms, some of which were given as the loss.
        if (shared := rank_terms(problem, part)) is not None:
            tolerance = FEASIBLE  # no Newton step makes a singular value exactly 0
        elif (shared := _norm_terms(problem, part)) is None:
            return None
        part = Linear([*part.blocks, *shared], np.zeros(1))
        others = [block for block in problem.loss.blocks if block not in shared]
        relaxed = replace(relaxed, loss=Linear(others, problem.loss.offset))
    point = problem.at(x)
    is_zero = point.value(part)[0] <= tolerance * point.magnitude(part)[0]
    return relaxed if is_zero else None


def _norm_terms(problem: Problem, penalty: Linear) -> list[Block] | None:
    """The terms of the loss, if any, with which the penalty is never negative."""
    if (first := _as_norm(penalty.blocks[0])) is None:
        return None
    z = first[0]
    shared = [b for b in problem.loss.blocks if _is_norm_of(_as_norm(b), z)]
    whole = Linear([*penalty.blocks, *shared], np.zeros(1))
    return shared if _is_nonnegative(whole, z) else None


type _Term = tuple[Linear, Array, float]


def _as_norm(block: Block) -> _Term | None:
    """(z, a, c), if the block is a @ (|z|, in descending order) + c‖z‖₂."""
    atom, weight = block.source, block.pull(np.ones(1))
    if isinstance(atom, Norm) and atom.polyhedral and not np.ptp(weight):
        return atom.argument, weight, 0.0
    if isinstance(atom, Norm) and atom.size == 1:
        return atom.argument, np.zeros(atom.width), weight[0]
    if isinstance(atom, Largest) and atom.size == len(atom.argument.blocks) == 1:
        (inner,) = atom.argument.blocks
        is_plain = inner.index is inner.matrix is None and np.all(inner.scale == 1)
        source = inner.source
        is_absolute = is_plain and not atom.argument.offset.any()
        if is_absolute and isinstance(source, Norm) and source.polyhedral:
            return source.argument, weight * (np.arange(atom.width) < atom.k), 0.0
    return None


def _is_norm_of(term: _Term | None, z: Linear) -> bool:
    return term is not None and are_equal(term[0], z)


def _is_nonnegative(function: Linear, z: Linear) -> bool:
    terms = [_as_norm(block) for block in function.blocks]
    if not all(_is_norm_of(term, z) for term in terms):
        return False
    weights = np.array([term[1] for term in terms if term])
    a, c = weights.sum(axis=0), sum(term[2] for term in terms if term)
    if c > 0:  # by Cauchy and Schwarz
        return bool(np.linalg.norm(a.clip(max=0)) <= c * (1 + TIE))
    # It is concave where |z| descends, so it is least where |z| is all ones and zeros.
    extremes = a.cumsum() + c * np.sqrt(np.arange(1, len(a) + 1))
    return bool((extremes >= -TIE * np.abs(weights).sum()).all())
