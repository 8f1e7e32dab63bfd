"""k-means with two clusters, as a DC program: Σᵢ min(‖xᵢ - a‖², ‖xᵢ - b‖²).

With both centres at the mean, every point ties. That is a critical point, at which the
classical algorithm stops.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

rng = np.random.default_rng(0)
points = np.r_[rng.normal([0, 0], 0.7, (25, 2)), rng.normal([3, 2], 0.7, (25, 2))]

a, b = cp.Variable((1, 2), name="a"), cp.Variable((1, 2), name="b")
to_a, to_b = (cp.sum(cp.square(points - centre), axis=1) for centre in (a, b))
model = dc.Model(loss=0, penalty=cp.sum(cp.minimum(to_a, to_b)))

mean = points.mean(axis=0, keepdims=True)
print(model.certify({a: mean, b: mean}))
result = model.solve(start={a: mean, b: mean})
print(result)

_, ax = plt.subplots(layout="constrained")
ax.scatter(*points.T, c=np.where(to_a.value < to_b.value, "C0", "C1"))
ax.plot(*mean.T, "o", color="white", mec="black", ms=10, label="both centres, at first")
ax.plot(*np.r_[result[a], result[b]].T, "k*", ms=16, label="certified centres")
ax.legend()
plt.show()
