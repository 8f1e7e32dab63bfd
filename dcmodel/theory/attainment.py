"""A safeguard against a point that has run away after an infimum that is not attained.

Far out on exp(-t) or 1/t, slopes fall below any tolerance, and no curvature is needed
for a claim such as "the problem is convex". So the theorems cannot see the difference.
"""

import numpy as np

from dcmodel.arrays import Array, largest_entries
from dcmodel.graph.atoms import Atom, Entrywise, Norm, Quadratic
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.problem.problem import Problem
from dcmodel.terms.formulas import ExcessOf
from dcmodel.terms.functions import Huber, Square
from dcmodel.tolerances import GIVEN, SECOND_ORDER


def has_run_away(problem: Problem, x: Array) -> bool:
    """Can x's largest entries grow at no cost, along a term that may flatten out?"""
    penalty = atoms_in(problem.penalty.g_rest, problem.penalty.h_rest)
    atoms = [*atoms_in(problem.loss), *(a for a in penalty if not isinstance(a, Norm))]
    if not (atoms := [atom for atom in atoms if _may_flatten(atom)]):
        return False
    here, ceiling = Evaluation(x), problem.value(x) + 10 * problem.rounding(x)
    size = np.abs(x) / problem.units
    for count in np.unique(np.r_[1:8, 2 ** np.arange(len(x).bit_length() + 1)]):
        y = x.copy()
        y[largest_entries(size, count)] *= 1 + SECOND_ORDER
        if problem.value(y) <= ceiling and problem.is_feasible(y):
            there = Evaluation(y)
            for atom in atoms:
                change = np.abs(there.rows(atom) - here.rows(atom))
                if (change > GIVEN * here.row_magnitudes(atom)).any():
                    return True
    return False


def _may_flatten(atom: Atom) -> bool:
    """Piecewise quadratic functions attain their infima, and folds never fall."""
    if isinstance(atom, Entrywise):
        return not (
            atom.polyhedral or isinstance(atom.function, Square | Huber | ExcessOf)
        )
    return not (atom.polyhedral or isinstance(atom, Quadratic))
