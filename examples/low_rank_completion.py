"""Fill in a matrix of rank 1. The penalty is its singular values but the largest."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

rng = np.random.default_rng(0)
truth = np.outer(
    rng.uniform(0.5, 2, 6) * rng.choice([-1, 1], 6), rng.uniform(0.5, 2, 6)
)
seen = np.eye(6, dtype=bool) | np.eye(6, k=1, dtype=bool) | (rng.random((6, 6)) < 0.15)

X = cp.Variable((6, 6))
agrees = [X[seen] == truth[seen]]
convex = dc.Model(cp.normNuc(X), 0, agrees).solve()
result = dc.Model(0, cp.normNuc(X) - cp.sigma_max(X), agrees).solve()

errors = [np.abs(each[X] - truth).max() for each in (convex, result)]
print(f"Largest error {errors[0]:.2f} -> {errors[1]:.0e}: {result.certificate.verdict}")

shown = {
    "seen": np.where(seen, truth, np.nan),
    "nuclear norm": convex[X],
    "less the top singular value": result[X],
    "truth": truth,
}
_, axes = plt.subplots(1, 4, figsize=(10, 2.9), layout="constrained")
for ax, (title, matrix) in zip(axes, shown.items(), strict=True):
    ax.imshow(matrix, cmap="RdBu_r", vmin=-4, vmax=4)
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
