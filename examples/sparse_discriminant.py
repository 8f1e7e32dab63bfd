"""Sparse discriminant analysis: Fisher's direction from a few of 30 measurements."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import dcmodel as dc

data = load_breast_cancer()
X, X_test, y, y_test = train_test_split(data.data, data.target, random_state=0)

# Q is the outer product of the gap between the means; C the covariance within classes.
means = np.array([X[y == label].mean(axis=0) for label in (0, 1)])
gap, within = means[1] - means[0], np.cov(X - means[y], rowvar=False)
path = dc.sparse_eigen_path(factor=gap, C=within, k=range(1, 11))

scores = (X_test - means.mean(axis=0)) @ path.vectors.T * np.sign(path.vectors @ gap)
accuracy = ((scores > 0) == y_test[:, None]).mean(axis=0)
for result, share in zip(path[:4], accuracy, strict=False):
    print(f"{share:.1%} correct with", ", ".join(data.feature_names[result.support]))

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
everything = dc.sparse_eigen(factor=gap, C=within, k=30)
left.plot(path.levels, path.values, "o-", label="k features")
left.axhline(everything.value, color="gray", linestyle="--", label="all 30")
left.set(xlabel="k", ylabel="vᵀQv", title="Separation of the training classes")
left.legend()
bins = np.histogram_bin_edges(scores[:, 2], 25)
for label, name in enumerate(data.target_names):
    right.hist(scores[y_test == label, 2], bins, alpha=0.6, label=name)
right.set(xlabel="score", ylabel="tumours", title="Held-out scores with k = 3")
right.legend()
plt.show()
