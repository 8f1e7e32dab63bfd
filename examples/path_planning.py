"""The shortest path of 25 steps between two corners, around round obstacles."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

obstacles = [([3, 3.4], 1.5), ([6.8, 5.6], 1.6), ([4.6, 7.6], 1.0), ([8.4, 8.9], 0.7)]

x, length = cp.Variable((26, 2)), cp.Variable()
constraints = [x[0] == 0, x[-1] == 10, cp.norm(cp.diff(x), axis=1) <= length / 25]
constraints += [cp.norm(x - np.array([c]), axis=1) >= r for c, r in obstacles]
result = dc.Model(length, 0, constraints).solve()
print(f"Length {result.objective:.3f}: {result.certificate.verdict}")

_, ax = plt.subplots(figsize=(5, 5))
for centre, radius in obstacles:
    ax.add_patch(plt.Circle(centre, radius, color="0.8"))
ax.plot(*result[x].T, ".-")
ax.set(aspect="equal", title=f"length {result.objective:.2f}")
plt.show()
