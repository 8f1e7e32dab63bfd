"""The likeliest covariance matrix with known signs. Its log det is concave."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

rng = np.random.default_rng(0)
truth = np.eye(5) + sum(np.diag([0.5, -0.4, 0.45, -0.5], k) for k in (1, -1))
sample = np.cov(rng.multivariate_normal(np.zeros(5), truth, 25).T, bias=True)

S = cp.Variable((5, 5), PSD=True)
fit = cp.matrix_frac(np.linalg.cholesky(sample), S)  # tr(S⁻¹ sample)
signs = [S[truth > 0] >= 0, S[truth < 0] <= 0, S[truth == 0] == 0]
result = dc.Model(fit, cp.log_det(S), signs).solve()

shown = {"truth": truth, "sample": sample, "with known signs": result[S]}
errors = [np.linalg.norm(matrix - truth) for matrix in (sample, result[S])]
print(f"Error {errors[0]:.2f} -> {errors[1]:.2f}: {result.certificate.verdict}")

figure, axes = plt.subplots(1, 3, figsize=(9, 3), layout="constrained")
for ax, (title, matrix) in zip(axes, shown.items(), strict=True):
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-1.5, vmax=1.5)
    ax.set(title=title, xticks=[], yticks=[])
figure.colorbar(image, ax=axes)
plt.show()
