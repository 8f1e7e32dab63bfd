"""Pack circles of given radii into the smallest square."""

from itertools import combinations

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

radii = np.linspace(1, 2.5, 8)
centres = cp.Variable((len(radii), 2))
apart = [
    cp.norm(centres[i] - centres[j]) >= radii[i] + radii[j]
    for i, j in combinations(range(len(radii)), 2)
]
half_side = cp.max(cp.max(cp.abs(centres), axis=1) + radii)
result = dc.Model(half_side, 0, apart).solve()

side = 2 * result.objective
covered = np.pi * radii @ radii / side**2
print(f"The circles cover {covered:.1%} of the square: {result.certificate.verdict}")

_, ax = plt.subplots(figsize=(5, 5))
for centre, radius in zip(result[centres], radii, strict=True):
    ax.add_patch(plt.Circle(centre, radius, facecolor="lightblue", edgecolor="C0"))
limits = -side / 2, side / 2
ax.set(xlim=limits, ylim=limits, aspect="equal", title=f"side {side:.3f}")
plt.show()
