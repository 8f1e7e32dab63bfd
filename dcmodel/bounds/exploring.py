"""A few nodes of branch and bound, ahead of the default search.

The search ranks its moves by a quadratic model of the loss. That model says little of a
polyhedral loss, and nothing of either-or constraints. On small problems of those kinds
a node costs less than a descent, and the tree finds what the moves miss.
"""

from collections.abc import Generator
from contextlib import suppress

from dcmodel.arrays import Array
from dcmodel.bounds.general import General
from dcmodel.bounds.proof import incumbent
from dcmodel.bounds.subsets import Cardinality
from dcmodel.bounds.tree import Tree
from dcmodel.descent.loop import Descent
from dcmodel.errors import ModelError
from dcmodel.graph.atoms import Atom, Entrywise
from dcmodel.solve.workspace import Workspace
from dcmodel.terms.formulas import ExcessOf

_MOST_TERMS = 40  # in h: with more, so few nodes would not reach the leaves
_MOST_DATA = 5000  # numbers, up to which a node takes a few milliseconds
_NODES, _GAP = 300, 1e-5


def explored(descent: Descent, x: Array) -> Generator[Array, None, Array | None]:
    """Yield ever better points. Return the best, or None if no search can beat it."""
    best = incumbent(descent, x, _GAP)
    with suppress(ModelError):  # there is no finite bound
        tree = Tree(General(descent.work, best), best)
        while tree.open_nodes and tree.nodes < _NODES:
            descent.work.time_left()
            tree.step()
            if best.x is not x:
                yield (x := best.x)
        if tree.gap <= _GAP:
            return None
    return x


def suits_exploring(work: Workspace) -> bool:
    """Is it small, with a choice among pieces that no move is made for?"""
    problem = work.problem
    if work.data_size > _MOST_DATA:
        return False
    penalties = [c.penalty for c in problem.constraints]
    penalties += [problem.penalty] if problem.gamma else []
    sources = (block.source for penalty in penalties for block in penalty.h.blocks)
    atoms = [source for source in sources if isinstance(source, Atom)]
    folds = [
        isinstance(a, Entrywise) and isinstance(a.function, ExcessOf) for a in atoms
    ]
    if not all(
        is_fold or a.polyhedral for a, is_fold in zip(atoms, folds, strict=True)
    ):
        return False
    if not 0 < sum(max(a.size, a.width) for a in atoms) <= _MOST_TERMS:
        return False
    if work.smooth_loss is None:
        return True
    box = problem.region.lower, problem.region.upper
    is_subset = len(penalties) == 1 and Cardinality.read(penalties[0], *box)
    return not (all(folds) or is_subset)
