"""Bounds on the Hessian of a convex function that hold throughout a box."""

from typing import Any

import numpy as np

from dcmodel.arrays import (
    Array,
    Matrix,
    dense,
    finite_array,
    nonzeros,
    selector,
    semidefinite_root,
)
from dcmodel.errors import ModelError
from dcmodel.graph.atoms import Entrywise, Quadratic
from dcmodel.graph.linear import Block, Input, Linear
from dcmodel.problem.penalty import weights
from dcmodel.problem.problem import Problem
from dcmodel.problem.smooth import Smooth
from dcmodel.terms.functions import Exp, Huber, Logistic, Square
from dcmodel.theory.curvature import LARGEST, Gram
from dcmodel.tolerances import FEASIBLE, NEAR

Box = tuple[Array, Array]

# Their curvature is monotone on each side of 0, so its extremes are easy to find.
_KNOWN = (Square, Huber, Logistic, Exp)
_FAR = 1e250  # stands for an infinite bound, which a zero coefficient must cancel


def lower_bound(function: Linear, box: Box) -> Gram:
    """H with f(v) >= f(w) + sᵀ(v - w) + ½(v - w)ᵀH(v - w), for any subgradient s.

    Every term is convex, so one without a rule counts as flat.
    """
    terms = (_term(block, box, np.min) for block in function.blocks)
    return sum(filter(None, terms), Gram.of_diagonal(np.zeros(len(box[0]))))


def upper_bound(function: Linear, box: Box) -> Gram | None:
    """A matrix above the Hessian, unless some term has no known finite one."""
    terms = [_term(block, box, np.max) for block in function.blocks]
    flat = Gram.of_diagonal(np.zeros(len(box[0])))
    return sum(filter(None, terms), flat) if all(terms) else None


def local_bound(problem: Problem, x: Array, free: Array) -> Gram:
    """A lower bound for the convex part that holds near x, on the `free` entries."""
    reach, entries = NEAR * (np.abs(x) + problem.units), nonzeros(free)
    bound = lower_bound(problem.convex, (x - reach, x + reach))
    # These have no bound on a box, but are smooth: Cox's loss, log-sum-exp, -log det.
    joint = [b for b in problem.convex.blocks if _is_joint(b.source)]
    smooth = Smooth.recognise(Linear(joint, np.zeros(1)), len(x))
    if not (joint and smooth and 0 < len(entries) <= LARGEST):
        return bound
    root = semidefinite_root(smooth.at(x).hessian(entries).matrix(), FEASIBLE)
    if root is None:
        return bound
    return bound + Gram(selector(entries, len(x)).T @ root.T, np.zeros(len(x)))


def _is_joint(atom: Any) -> bool:
    return not (isinstance(atom, Input | Entrywise | Quadratic) or atom.kinked)


def hull(problem: Problem) -> Box:
    """A box that holds W, and the segments from 0 to its points."""
    return np.minimum(problem.region.lower, 0), np.maximum(problem.region.upper, 0)


def loss_bound(problem: Problem, given: Any) -> Gram:
    """H for the loss on W: derived, or else the user's number, diagonal or matrix."""
    region, size = problem.region, problem.size
    box = region.lower, region.upper
    if given is None:
        return lower_bound(problem.loss, box)
    if problem.layout.shear is not None:
        raise ModelError("To give a hessian_bound, centre the columns with huge means.")
    H = finite_array(given, "hessian_bound")
    if H.shape not in ((), (size,), (size, size)):
        raise ModelError(
            f"hessian_bound has shape {H.shape}; give a number, a diagonal of shape "
            f"({size},) or a matrix of shape ({size}, {size})."
        )
    if H.ndim < 2:
        bound = Gram.of_diagonal(H + np.zeros(size)) if H.min() >= 0 else None
    else:
        root = semidefinite_root((H + H.T) / 2, FEASIBLE)
        bound = None if root is None else Gram(root.T, np.zeros(size))
    if bound is None:
        raise ModelError("hessian_bound must be positive semidefinite.")
    ceiling = upper_bound(problem.loss, box) if region.is_box else None
    if ceiling is not None:
        above = bound.diagonal > (1 + FEASIBLE) * ceiling.diagonal
        if (above & (region.lower < region.upper)).any():
            raise ModelError(
                "hessian_bound is not a lower bound: along some entry it exceeds the "
                "greatest curvature that the loss has anywhere."
            )
    return bound


def _term(block: Block, box: Box, extreme: Any) -> Gram | None:
    atom: Any = block.source
    size = len(box[0])
    if isinstance(atom, Input) or not atom.argument.blocks:
        return Gram.of_diagonal(np.zeros(size))
    weight = weights(block)
    if not atom.argument.is_affine or (weight < 0).any():
        return None
    if isinstance(atom, Quadratic) and atom.Q.shape[0] <= LARGEST:
        root = semidefinite_root(dense(atom.Q + atom.Q.T) * weight[0], FEASIBLE)
        if root is None:
            return None
        return Gram(atom.argument.columns(np.arange(size)) @ root.T, np.zeros(size))
    if not (isinstance(atom, Entrywise) and type(atom.function) in _KNOWN):
        return None
    columns = atom.argument.columns(np.arange(size))
    low = high = atom.argument.offset
    if not isinstance(atom.function, Square):
        low, high = (low + reach for reach in _range(columns, box))
    places = low, high, np.clip(0.0, low, high)
    curvature = extreme([atom.function.curvature(u) for u in places], axis=0)
    weight = np.where(weight > 0, weight * curvature, 0.0)
    return Gram.of_columns(columns, weight) if weight.max() < np.sqrt(_FAR) else None


def _range(columns: Matrix, box: Box) -> tuple[Array, Array]:
    """The least and the greatest value of x @ columns over the box."""
    lower, upper = np.clip(box, -_FAR, _FAR)
    rising = (columns + abs(columns)) / 2
    falling = columns - rising
    return lower @ rising + upper @ falling, upper @ rising + lower @ falling
