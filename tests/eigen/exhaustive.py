"""Slow and obvious answers to small sparse eigenproblems."""

from itertools import combinations

import numpy as np


def best_value(Q, C, k):
    """The largest generalised eigenvalue of any k x k block."""
    supports = np.array(list(combinations(range(len(Q)), k)))
    at = supports[:, :, None], supports[:, None, :]
    return np.linalg.eigvals(np.linalg.solve(C[at], Q[at])).real.max()


def surface(C, count=200):
    """A grid on the ellipsoid vᵀCv = 1 in three dimensions, through axes and planes."""
    side = np.linspace(-1, 1, count + 1)
    face = np.stack([*np.meshgrid(side, side), np.ones((count + 1,) * 2)], axis=-1)
    points = np.vstack([np.roll(face.reshape(-1, 3), i, axis=1) for i in range(3)])
    return points / np.sqrt(quadratic(C, points))[:, None]


def quadratic(Q, points):
    return ((points @ Q) * points).sum(axis=1)
