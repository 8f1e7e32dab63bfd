"""Recover signs from noisy mixtures: least squares subject to xᵢ² = 1."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

rng = np.random.default_rng(0)
A, sent = rng.standard_normal((28, 24)), rng.choice([-1, 1], 24)
y = A @ sent + 1.5 * rng.standard_normal(28)

x = cp.Variable(24)
result = dc.Model(cp.sum_squares(A @ x - y), 0, [cp.square(x) == 1]).solve()
relaxed = np.linalg.lstsq(A, y)[0]

errors = [np.sum(np.sign(guess) != sent) for guess in (relaxed, result[x])]
print(f"Wrong signs: {errors[0]} by rounding, {errors[1]} under the constraint")

_, ax = plt.subplots(figsize=(8, 3.5), layout="constrained")
ax.plot(sent, "o", color="black", markerfacecolor="none", markersize=10, label="sent")
ax.plot(relaxed, "x", color="C1", label="least squares")
ax.plot(result[x], "o", color="C0", markersize=4, label="with x² = 1")
ax.set(xlabel="entry")
ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
plt.show()
