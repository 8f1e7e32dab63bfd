"""How far a loss has gone into a tail, where it falls for ever but ever more slowly."""

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, selector
from dcmodel.graph.atoms import Atom, Entrywise, LogSumExp
from dcmodel.graph.cox import Cox
from dcmodel.terms.cox import Risks
from dcmodel.terms.custom_loss import SampleLoss

SATURATED = 15.0  # a margin past this leaves a slope of about the tolerance


def margins(atom: Atom, u: Array) -> tuple[Matrix, Array] | None:
    """Linear forms in the argument that grow as the atom flattens, and their margins.

    A margin is minus the logarithm of the slope that is left. It is None if no margin
    is past `SATURATED`.
    """
    match atom:
        case LogSumExp() if np.ptp(u) > SATURATED:
            top = u.argmax(axis=1) + atom.width * np.arange(atom.size)
            forms = selector(top.repeat(atom.width), u.size) - sp.eye_array(u.size)
            sizes = forms @ u.ravel()
        case Cox() if np.ptp(u) + np.log(u.size) > SATURATED:
            sets, sizes = atom.sets, Risks(atom.sets, u[0]).margins()
            if not (sizes > SATURATED).any():
                return None
            ahead, behind = (selector(at, u.size) for at in sets.order[sets.pairs])
            forms = ahead - behind
        case Entrywise(function=SampleLoss() as f):
            side, sizes = f.flatness(u[:, 0], SATURATED)
            forms = sp.diags_array(side, format="csr")
        case Entrywise(function=f) if f.tails and np.abs(u).max() > SATURATED:
            sign = np.sign(u[:, 0])
            side = np.where(np.isin(sign, f.tails), sign, -1.0)
            forms, sizes = sp.diags_array(side, format="csr"), side * u[:, 0]
        case _:
            return None
    return (forms, sizes) if sizes.max(initial=0.0) > SATURATED else None
