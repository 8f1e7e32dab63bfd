"""Find the jumps in a noisy signal. MCP on the differences does not shrink them."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

signal = np.repeat([0.0, 3.0, 1.0, 4.0, 0.5], [20, 10, 25, 8, 17])
y = signal + 0.4 * np.random.default_rng(0).standard_normal(len(signal))

w = cp.Variable(len(y))
loss = cp.sum_squares(w - y) / 2
lasso = dc.Model(loss, 2 * cp.norm1(cp.diff(w))).solve()
mcp = dc.Model(loss, dc.mcp(cp.diff(w), lam=2, a=1.2)).solve(start=lasso)

_, ax = plt.subplots(figsize=(8, 4), layout="constrained")
ax.plot(y, ".", color="0.6", label="data")
for name, result in {"fused lasso": lasso, "fused MCP": mcp}.items():
    jumps = np.sum(np.abs(np.diff(result[w])) > 1e-9)
    error = np.sqrt(np.mean((result[w] - signal) ** 2))
    print(f"{name}: {jumps} jumps, error {error:.3f}, {result.certificate.verdict}")
    ax.plot(result[w], drawstyle="steps-mid", label=f"{name}: {jumps} jumps")
ax.legend()
plt.show()
