"""Quantile curves that only rise, in at most three steps, under heavy tails."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

rng = np.random.default_rng(1)
dose = np.repeat(np.arange(12), 15)
response = 3.0 * np.digitize(dose, [3, 6, 10]) + rng.standard_t(2, len(dose))

level = cp.Variable(12)
steps = cp.diff(level)

_, ax = plt.subplots(layout="constrained")
ax.plot(dose, response, ".", color="0.6")
fits = {}
for quantile in (0.8, 0.5, 0.2):
    loss = dc.quantile_loss(level[dose], response, quantile)
    monotone = dc.Model(loss, constraints=[steps >= 0]).solve()
    model = dc.ConstrainedModel(loss, dc.k_sparsity(steps, 3), 0, [steps >= 0])
    fits[quantile] = result = model.solve(start=monotone)
    print(quantile, result[level].round(1), result.certificate.verdict)
    ax.plot(result[level], drawstyle="steps-mid", label=f"quantile {quantile}")
ax.set(xlabel="dose", ylabel="response", ylim=(-5, 14))
ax.legend()
plt.show()
