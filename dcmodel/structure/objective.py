"""Sorting the terms of a cvxpy objective into a convex loss and a DC penalty."""

from collections.abc import Iterator

import cvxpy as cp
from cvxpy.atoms.affine.unary_operators import NegExpression

from dcmodel.structure.checks import nodes_of


def loss_and_penalty(objective: cp.Expression) -> tuple[cp.Expression, cp.Expression]:
    """They add up to the objective."""
    nodes_of([objective])  # which refuses a tree too deep to walk
    loss: list[cp.Expression] = []
    penalty: list[cp.Expression] = []
    for term in _terms(objective):
        (loss if term.is_convex() and not _is_regulariser(term) else penalty).append(
            term
        )
    return _total(loss), _total(penalty)


def _terms(e: cp.Expression) -> Iterator[cp.Expression]:
    if isinstance(e, cp.AddExpression):
        for arg in e.args:
            yield from _terms(arg)
    elif isinstance(e, NegExpression):
        for term in _terms(e.args[0]):
            yield term.args[0] if isinstance(term, NegExpression) else -term
    else:
        yield e


def _is_regulariser(term: cp.Expression) -> bool:
    """Is it a norm of the variables themselves? As a penalty, it gives exact zeros."""
    nodes = nodes_of([term])
    norms = [node for node in nodes if isinstance(node, cp.abs | cp.norm1 | cp.Pnorm)]
    inside = nodes_of(norm.args[0] for norm in norms)
    return bool(norms) and not any(node.is_constant() for node in inside)


def _total(terms: list[cp.Expression]) -> cp.Expression:
    if len(terms) > 1:
        return cp.AddExpression(terms)
    return terms[0] if terms else cp.Constant(0.0)
