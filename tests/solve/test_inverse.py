"""An inverse that is kept up to date equals one computed afresh."""

import numpy as np
import pytest

from dcmodel.solve.inverse import Inverse


@pytest.mark.parametrize("seed", range(5))
def test_it_stays_the_inverse_of_a_definite_matrix(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 30)) + rng.normal(size=(60, 1))
    G, rows, refusals = X.T @ X / 60, [], 0
    inverse = Inverse(np.zeros((0, 0)), np.zeros(0))
    for _ in range(80):
        if len(rows) < 30 and (not rows or rng.random() < 0.7):
            rows.append(rng.choice(np.setdiff1d(range(30), rows)))
            inverse.append(G[rows[-1], rows])
        else:
            inverse.remove(gone := rng.integers(len(rows)))
            rows[gone] = rows[-1]
            rows.pop()
        H, bend = G[np.ix_(rows, rows)], -0.5 * (rng.random(len(rows)) < 0.4)
        if inverse.follow(H, bend) is None:
            assert inverse.shift == pytest.approx(bend, abs=2e-3)
        else:
            refusals += 1
        held = H + np.diag(inverse.shift)
        assert (np.linalg.eigvalsh(held) > 0).all()
        assert inverse.matrix @ held == pytest.approx(np.eye(len(rows)), abs=1e-6)
    assert refusals
