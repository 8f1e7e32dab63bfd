import numpy as np
import pytest


@pytest.fixture
def pencil():
    """Draws a Q of some rank, and a C that is "identity", "diagonal" or "full"."""

    def draw(seed, p, kind="full", rank=None):
        rng = np.random.default_rng(seed)
        F, G = rng.standard_normal((rank or p, p)), rng.standard_normal((2 * p, p))
        C = G.T @ G / len(G)
        metrics = {"identity": np.eye(p), "diagonal": np.diag(np.diag(C)), "full": C}
        return F.T @ F, metrics[kind]

    return draw
