"""Recover a sparse x from Ax, with coherent columns: ℓ1 - ℓ2 against ℓ1.

A samples cosines on a grid five times too fine, so neighbouring columns are nearly
parallel. Raise TRIALS for a smoother curve.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

ROWS, COLUMNS, REFINEMENT = 20, 120, 5
SPARSITIES, TRIALS = (2, 4, 5, 6, 8), 8

rng = np.random.default_rng(0)
x = cp.Variable(COLUMNS)


def recovered(sparsity):
    """Whether ℓ1 finds a random signal, and whether ℓ1 - ℓ2 does from ℓ1's answer."""
    A = np.cos(2 * np.pi * np.outer(rng.random(ROWS), range(COLUMNS)) / REFINEMENT)
    signal = np.zeros(COLUMNS)
    spikes = rng.choice(range(0, COLUMNS, 2 * REFINEMENT), sparsity, replace=False)
    signal[spikes] = rng.standard_normal(sparsity)
    measured = [A @ x == A @ signal]
    convex = dc.Model(0, cp.norm1(x), measured).solve()
    sharper = dc.Model(0, dc.l1_minus_l2(x), measured).solve(start=convex)
    return [np.allclose(result[x], signal, atol=1e-4) for result in (convex, sharper)]


rates = np.mean([[recovered(s) for _ in range(TRIALS)] for s in SPARSITIES], axis=1)
for sparsity, (l1, l1_l2) in zip(SPARSITIES, rates, strict=True):
    print(f"{sparsity:2} nonzeros: l1 recovers {l1:4.0%}, l1 - l2 {l1_l2:4.0%}")

_, ax = plt.subplots(layout="constrained")
ax.plot(SPARSITIES, rates, "o-", label=["ℓ1", "ℓ1 − ℓ2"])
ax.set(xlabel="nonzeros", ylabel=f"share of {TRIALS} signals recovered")
ax.legend()
plt.show()
