"""When a B-stationary point under nonconvex constraints cⱼ <= 0 is a minimiser.

Take any γⱼ >= 0 that vanish where cⱼ(w*) < 0. The Lagrangian Z + Σ γⱼcⱼ lies below Z on
the feasible set and equals it at w*, so what is proved of it holds of Z too.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import atoms_in
from dcmodel.pieces.active import ActivePieces
from dcmodel.problem.penalty import Penalty
from dcmodel.problem.problem import Constraint, Problem
from dcmodel.results import Certificate
from dcmodel.theory import minimisers, pointwise
from dcmodel.theory.facts import Facts, budget_multiplier
from dcmodel.theory.form import PenaltyForm
from dcmodel.theory.minimisers import GLOBAL, LOCAL, NEARBY, judged
from dcmodel.theory.report import Finding

_HEAVIER = 1e3


def lagrangian(problem: Problem, multipliers: list[Array] | None = None) -> Problem:
    """Z + Σ γⱼcⱼ on W, but for a constant. By default every γⱼ is 0."""
    if problem.budget:
        return problem.penalised(float(multipliers[0][0]) if multipliers else 0.0)
    if not (multipliers and np.concatenate(multipliers).any()):
        return replace(problem, constraints=())
    parts = [problem.penalty, *(c.penalty for c in problem.constraints)]
    weights = [np.array([problem.gamma]), *multipliers]
    used = [(p, w) for p, w in zip(parts, weights, strict=True) if w.any()]
    declared, g, h = (
        sum((getattr(p, name).left(w[None]) for p, w in used), Linear.zero())
        for name in ("declared", "g", "h")
    )
    penalty = Penalty(declared, g, h, problem.size, all(p.nonneg for p, _ in used))
    return replace(problem, penalty=penalty, gamma=1.0, constraints=())


def findings(
    problem: Problem, facts: Facts, certificate: Certificate
) -> Iterator[Finding]:
    """`facts` are those of the problem without its nonconvex constraints."""
    subtracted = [c.penalty.h for c in problem.constraints]
    subtracted += [problem.penalty.h] * bool(problem.gamma)
    convex = all(h.is_affine for h in subtracted)
    mu = facts.constants.strong_convexity
    yield judged("Convexity", "h is affine", convex, GLOBAL, growth=mu)
    # Then the feasible set is, near w*, a union of convex sets that all hold w*.
    affine = all(atom.polyhedral for atom in atoms_in(*subtracted))
    yield judged("Proposition 2.5", "h is piecewise affine", affine, LOCAL, says=NEARBY)
    active = ActivePieces(problem, facts.x).binding
    if budget := problem.budget:
        sides = budget.penalty.value(facts.x), budget.beta
        least = facts.minimises_loss
        slack = least and not active[0][0]
        yield judged("Proposition 2.2", "P(w*) < β", slack, GLOBAL, "P(w*) = β", sides)
        yield judged("Loss least", "w* minimises ℓ on W", least, GLOBAL, growth=mu)
        if slack:
            return

    name, hypothesis = "Multiplier", "w* is d-stationary for the Lagrangian"
    for multipliers in _multipliers(problem, facts.x, certificate):
        multipliers = [m * on for m, on in zip(multipliers, active, strict=True)]
        priced = replace(facts, problem=lagrangian(problem, multipliers))
        if priced.is_stationary_for(priced.problem):
            values = np.concatenate(multipliers).squeeze()
            shown = np.array2string(values, precision=6, threshold=6)
            link = f"at γ = {shown}; a minimiser of the Lagrangian solves this too"
            yield Finding(name, hypothesis, True, link)
            for found in (*minimisers.findings(priced), *pointwise.findings(priced)):
                yield replace(found, name=f"{found.name} at γ")
            return
    yield Finding(name, hypothesis, False, "no such γ was found")


def _multipliers(
    problem: Problem, x: Array, certificate: Certificate
) -> Iterator[list[Array]]:
    """Guesses, with an array for each constraint. None of them need be right."""
    ends = np.cumsum([constraint.size for constraint in problem.constraints])
    guesses: list[Any] = (
        [certificate.duals.rows[-ends[-1] :]] if certificate.duals else []
    )
    if problem.budget:  # whose pieces may each have a multiplier of their own
        largest = max(certificate.multipliers, default=0.0)
        guesses += budget_multiplier(problem, x), largest
    # At the least value of a penalty any larger γ serves too, and proves more.
    factors = [_HEAVIER if _is_least(problem, c) else 1 for c in problem.constraints]
    for guess in map(np.atleast_1d, [*guesses, np.zeros(ends[-1])]):
        if np.isfinite(guess).all() and (guess.any() or not problem.budget):
            parts = np.split(np.maximum(guess, 0.0), ends[:-1])
            yield [factor * part for factor, part in zip(factors, parts, strict=True)]


def _is_least(problem: Problem, constraint: Constraint) -> bool:
    alone = replace(problem, penalty=constraint.penalty)
    return constraint.size == 1 and constraint.beta == PenaltyForm(alone).floor
