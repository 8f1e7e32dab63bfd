"""Iterates, W and the convex set in which each piece promises descent, in the plane.

The penalty is the smaller of |w₀| and |w₁|, so two pieces tie on the diagonal. The
first step lands there, and plain DCA goes no further.
"""

import warnings

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc
from dcmodel import plot

w = cp.Variable(2, name="w")
loss = cp.sum_squares(w - np.array([1.25, 2.0])) / 2
model = dc.Model(
    loss, dc.k_sparsity(w, 1), [w >= 0, w[0] + 2 * w[1] <= 4.8], gamma=0.75
)

start = [3.0, 0.3]
with warnings.catch_warnings(action="ignore", category=dc.ConvergenceWarning):
    plain = model.solve(start, method="dca")
result = model.solve(start)
print(f"DCA: {plain[w].round(3)}, {plain.certificate.verdict}")
print(f"All pieces: {result[w].round(3)}, {result.certificate.verdict}")

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
plot.objective(model, (-0.5, 3.5), at=plain, result=result, ax=left)
plot.convergence(result, label="all pieces", ax=right)
plot.convergence(plain, label="DCA", ax=right)
plt.show()
