"""Least variance, with at most two assets from a sector, and each at 0 or over 12%."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

rng = np.random.default_rng(0)
sectors = np.repeat(range(3), 4)
returns = rng.standard_normal((250, 3))[:, sectors] * rng.uniform(0.5, 1.5, 12)
returns += rng.standard_normal((250, 12)) * rng.uniform(1, 2, 12)

w = cp.Variable(12, nonneg=True)
variance = cp.quad_form(w, np.cov(returns.T))
convex = [cp.sum(w) == 1, *(cp.sum(w[sectors == s]) <= 0.4 for s in range(3))]
few = [dc.k_sparsity(w[sectors == s], 2) <= 0 for s in range(3)]
buy_in = cp.minimum(w, 0.12 - w) <= 0

free = dc.Model(variance, 0, convex).solve()
result = dc.Model(variance, 0, [*convex, *few, buy_in]).solve()
print(f"Variance {free.objective:.3f} -> {result.objective:.3f}")
print(f"Assets {np.flatnonzero(result[w])}: {result.certificate.verdict}")

_, ax = plt.subplots(figsize=(8, 3.5), layout="constrained")
places = np.arange(12) + sectors
ax.bar(places - 0.2, free[w], 0.4, color="0.75", label="sector caps alone")
ax.bar(places + 0.2, result[w], 0.4, label="with budgets and buy-ins")
ax.axhline(0.12, color="C3", linestyle=":", label="least holding")
ax.set_xticks([1.5, 6.5, 11.5], ["sector 0", "sector 1", "sector 2"])
ax.set(ylabel="weight")
ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
plt.show()
