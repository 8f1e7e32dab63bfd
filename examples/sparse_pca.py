"""Sparse PCA: how much of the variance of the digits' PC 1 can a few pixels explain?"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import dcmodel as dc

X = load_digits().data
F = (X - X.mean(axis=0)) / np.sqrt(len(X))  # the covariance is FᵀF

print(dc.sparse_eigen(factor=F, k=8))

path = dc.sparse_eigen_path(factor=F, k=[4, 8, 16, 64])
results = {f"k = {result.level:g}": result for result in path}
results["k = 8, v ≥ 0"] = dc.sparse_eigen(factor=F, k=8, constraints=lambda v: [v >= 0])

figure, axes = plt.subplots(1, 5, figsize=(11, 2.7), layout="constrained")
for ax, (label, result) in zip(axes, results.items(), strict=True):
    image = ax.imshow(result.vector.reshape(8, 8), cmap="RdBu_r", vmin=-0.7, vmax=0.7)
    share = result.value / path.values[-1]
    ax.set(title=f"{label}\n{share:.0%} of PC 1", xticks=[], yticks=[])
figure.colorbar(image, ax=axes, label="loading", shrink=0.7)
plt.show()
