"""Unit vectors that a matrix shrinks the most, under a growing bound on ‖x‖₁."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

A = np.random.default_rng(0).standard_normal((10, 10))

x, bound = cp.Variable(10), cp.Parameter(name="bound")
model = dc.Model(cp.norm(A @ x), 0, [cp.norm(x) == 1, cp.norm1(x) <= bound])
path = model.path(bound, np.linspace(1.2, 3, 6))

sizes, least = np.count_nonzero(path[x], axis=1), np.linalg.svdvals(A)[-1]
print(path)

_, ax = plt.subplots(layout="constrained")
ax.plot(sizes, path.objectives, "o-")
ax.axhline(least, color="0.5", linestyle=":", label="least singular value")
ax.set(xlabel="nonzero entries", ylabel="‖Ax‖")
ax.legend()
plt.show()
