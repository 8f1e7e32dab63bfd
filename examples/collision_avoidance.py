"""Three vehicles cross a junction with the least effort, and stay 1.5 apart."""

from itertools import combinations

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

starts = np.array([[-4, 0.2], [0.3, -4], [3, 3]])
paths = [cp.Variable((16, 2)) for _ in starts]
constraints = [cp.norm(a - b, axis=1) >= 1.5 for a, b in combinations(paths, 2)]
for x, start in zip(paths, starts, strict=True):  # each begins and ends at rest
    constraints += [x[0] == start, x[1] == start, x[-2] == -start, x[-1] == -start]
effort = sum(cp.sum_squares(cp.diff(x, 2)) for x in paths)
result = dc.Model(effort, 0, constraints).solve()

gaps = [
    np.linalg.norm(result[a] - result[b], axis=1) for a, b in combinations(paths, 2)
]
print(f"Closest approach {np.min(gaps):.9f}: {result.certificate.verdict}")

_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for x in paths:
    (line,) = left.plot(*result[x].T, ".-")
    left.plot(*result[x][0], "s", color=line.get_color())
left.set(aspect="equal", title="paths, from the squares")
right.plot(np.transpose(gaps), color="0.3")
right.axhline(1.5, color="C3", linestyle=":")
right.set(xlabel="step", ylim=(0, None), title="distance between each pair")
plt.show()
