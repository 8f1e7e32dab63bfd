"""The back end for signals and images: a loss of each entry, and a penalty on jumps."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.check.witness import Multipliers
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.problem.edges import Edges, read_edges
from dcmodel.problem.losses import PerSample
from dcmodel.problem.separable import Separable
from dcmodel.solve.backend import Backend, Failure, Solution
from dcmodel.solve.plateaus import Graph, Plateaus
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NEAR, NOISE, TIE

_STEPS = 100


class Fused(Backend):
    """Newton's method, where each step denoises on the graph of the penalty."""

    name = "fused"

    def suits(self, work: Workspace) -> bool:
        problem, loss, region = work.problem, work.smooth_loss, work.problem.region
        if loss is None or problem.constraints or not problem.gamma:
            return False
        if not (region.is_box and loss.terms and problem.penalty.g_rest.blocks):
            return False
        if not all(_selection(term.loss) for term in loss.terms):
            return False
        if (edges := _edges(work)) is None or edges.split.g_rest.blocks:
            return False
        if not _shrinks(work):
            return True
        is_level = all((b == b[0]).all() for b in (region.lower, region.upper))
        thresholds = _thresholds(work, edges)
        return (
            is_level
            and loss.is_quadratic
            and np.ptp(thresholds) <= NOISE * thresholds[0]
        )

    def cost(self, work: Workspace) -> float:
        return 5 + work.data_size / 1000

    def inputs(self, work: Workspace, piece: Piece) -> Iterable[Array]:
        is_whole = self.suits(work) and _keeps_folds(work, piece)
        return () if is_whole else (piece.slope,)

    def multipliers(self, work: Workspace, x: Array) -> Multipliers | None:
        """If x is stationary, a solve from there stays there and finds its flows."""
        try:
            return self.solve(work, ActivePieces(work.problem, x).steepest()).duals
        except Failure:
            return None

    def solve(self, work: Workspace, piece: Piece) -> Solution:
        problem, edges = work.problem, _edges(work)
        assert edges is not None
        q, slope = edges.split.entries.scaled(problem.gamma), np.zeros(problem.size)
        if _shrinks(work) or not _keeps_folds(work, piece):
            q, slope = q.without_folds(), problem.gamma * piece.slope
        plateaus = _minimise(work, edges, piece.anchor, q, slope)
        x = _shrunk(work, edges, plateaus, piece) if _shrinks(work) else plateaus.x
        shares = np.nan_to_num(plateaus.flow / q.xi)
        duals = Multipliers(subgradients=edges.subgradients(shares))
        return Solution(x, duals)


def _edges(work: Workspace) -> Edges | None:
    penalty = work.problem.penalty
    if work.cache.get("edges", (None,))[0] is not penalty:
        work.cache["edges"] = penalty, read_edges(penalty, work.problem.size)
    return work.cache["edges"][1]


def _selection(loss: Any) -> Any:
    """(index, scale), if each of the loss's terms reads one entry."""
    if not isinstance(loss, PerSample) or loss.atom.argument.is_dense:
        return None
    return loss.atom.argument.without_offset().selection


def _shrinks(work: Workspace) -> bool:
    """Have the entries themselves bounds, or a penalty?"""
    problem = work.problem
    return not problem.region.is_unbounded or bool(problem.penalty.separable.xi.any())


def _thresholds(work: Workspace, edges: Edges) -> Array:
    problem, zero = work.problem, np.zeros(work.problem.size)
    mass = _model(work, edges, zero, zero).mass
    return problem.gamma * problem.penalty.separable.xi / mass


def _shrunk(work: Workspace, edges: Edges, plateaus: Plateaus, piece: Piece) -> Array:
    """One threshold and one pair of bounds for all entries can be applied afterwards.

    They keep the order of the levels, so the flows still serve. That needs g to be the
    same throughout, so folds are linearised, and followed by DCA's steps.
    """
    problem, graph = work.problem, plateaus.graph
    threshold, slope = _thresholds(work, edges)[0], problem.gamma * piece.slope
    q = edges.split.entries.scaled(problem.gamma)
    entries = problem.penalty.separable.scaled(problem.gamma)
    supply, is_whole = graph.supply - slope, _keeps_folds(work, piece)
    for _ in range(10 * _STEPS):
        x = problem.region.clip(plateaus.x - plateaus.x.clip(-threshold, threshold))
        of_jumps = q.excess_gradient(x[edges.tail] - x[edges.head])
        before, slope = slope, graph.outflow(of_jumps) + entries.excess_gradient(x)
        if not is_whole or np.abs(slope - before).max() <= TIE * q.xi.max():
            return x
        plateaus.graph = graph._replace(supply=supply + slope)
        plateaus.minimise(q.without_folds())
    raise Failure("its folds did not settle")


def _keeps_folds(work: Workspace, piece: Piece) -> bool:
    """Is h only folds, with none at a kink?"""
    edges: Any = _edges(work)
    x = piece.anchor
    if not piece.folds_are_smooth:
        return False
    q, jumps = edges.split.entries, np.abs(x[edges.tail] - x[edges.head])
    return not (
        edges.split.h_rest.blocks or (q.is_kinked and q.jumps(jumps, NEAR).any())
    )


def _model(work: Workspace, edges: Edges, x: Array, slope: Array) -> Graph:
    """The quadratic model of loss - slope @ x."""
    loss: Any = work.smooth_loss
    point, mass = loss.at(x), loss.ridge
    for term, u in zip(loss.terms, point.predictors, strict=True):
        index, scale = _selection(term.loss)
        curvature = scale**2 * term.loss.curvature(u).diagonal
        mass = mass + np.bincount(index, curvature, len(x))
    gradient = point.gradient - slope
    # An entry with no data, or far out in a linear tail, gets a proximal term.
    steepest = np.abs(gradient / work.problem.units).max()
    mass = np.where(mass > 0, mass, NEAR * (mass.max() or steepest or 1.0))
    return Graph(mass, mass * x - gradient, edges.tail, edges.head)


def _minimise(
    work: Workspace, edges: Edges, x: Array, q: Separable, slope: Array
) -> Plateaus:
    loss: Any = work.smooth_loss

    def value(x: Array) -> float:
        jumps = np.abs(x[edges.tail] - x[edges.head])
        return loss.value(x) - slope @ x + q.value(jumps).sum()

    plateaus = Plateaus(_model(work, edges, x, slope), x, work.time_left)
    plateaus.approach(q)
    for _ in range(_STEPS):
        old = plateaus.graph
        plateaus.minimise(q)
        y, new = plateaus.x, _model(work, edges, plateaus.x, slope)
        error = (new.mass - old.mass) * y - (new.supply - old.supply)  # in the gradient
        size = np.abs(new.mass * y).max() + q.xi.max()
        plateaus.graph = new
        if np.abs(error).max() <= TIE * size:
            return plateaus
        ceiling = value(x) + TIE * abs(value(x))
        if not value(y) <= ceiling:
            while not value(y := (x + y) / 2) <= ceiling:
                pass
            plateaus.move(y, _model(work, edges, y, slope))
        x = y
    raise Failure("its Newton steps did not settle")
