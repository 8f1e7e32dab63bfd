import json
from itertools import combinations

import numpy as np
import pytest
import scipy.linalg as la

import dcmodel as dc


def enumerated(Q, C, k, is_nonnegative):
    best = 0.0
    for size in range(1, k + 1):
        for support in combinations(range(len(Q)), size):
            block = np.ix_(support, support)
            values, vectors = la.eigh(Q[block], C[block])
            if not is_nonnegative or abs(np.sign(vectors[:, -1]).sum()) == size:
                best = max(best, values[-1])
    return best


@pytest.mark.parametrize("seed", range(8))
def test_the_best_vector_is_found_and_proved_from_any_start(seed):
    rng, k, is_nonnegative = np.random.default_rng(seed), 2 + seed % 4, seed % 3 == 2
    F, G = rng.standard_normal((6, 9)), rng.standard_normal((14, 9))
    Q, C = F.T @ F, G.T @ G if seed % 2 else np.eye(9)
    signs = (lambda v: [v >= 0]) if is_nonnegative else None
    found = dc.sparse_eigen(
        Q, C, k=k, constraints=signs, start=np.eye(9)[0], globally=True
    )
    best = enumerated(Q, C, k, is_nonnegative)
    assert found.status == "converged"
    assert best * (1 - 1e-4) <= found.value <= best * (1 + 1e-9)
    assert best <= found.upper_bound <= best * (1 + 1e-4)


@pytest.mark.reference
def test_the_pitprops_optima_are_proved(data):
    Q = np.loadtxt(data / "pitprops.csv", delimiter=",", skiprows=1)
    known = json.loads((data / "pitprops_best.json").read_text())
    path = dc.sparse_eigen_path(Q, k=[best["K"] for best in known], globally=True)
    for found, best in zip(path, known, strict=True):
        assert found.status == "converged"
        assert found.upper_bound == pytest.approx(best["variance"], rel=1e-4)
        assert found.upper_bound >= best["variance"] * (1 - 1e-9)
