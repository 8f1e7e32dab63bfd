"""Maximising a linear function where an ellipsoid meets an l1 ball."""

import numpy as np

from dcmodel.arrays import Array
from dcmodel.eigen.metric import Metric, Signs
from dcmodel.tolerances import ROUNDING, TIE


def maximise_in_ball(
    a: Array, C: Metric, tau: float, signs: Signs, start: Array
) -> Array:
    """The v with allowed signs that maximises aᵀv subject to vᵀCv <= 1 and ‖v‖₁ <= τ.

    It is the lasso solution q(t), normalised, at the threshold where ‖v‖₁ = τ, or else
    at t = 0. That norm never rises with t (Lemma 1), so t can be bracketed; and on a
    given support it has a closed form. `start` is a guess at the support.
    """
    size = np.abs(signs.clip(a))
    if not (top := size.max()) or not tau:
        return np.zeros(len(a))
    a, tied = a / top, size >= top * (1 - TIE)

    # If the ball's best face reaches into the ellipsoid, no threshold gives ‖v‖₁ = τ.
    if np.count_nonzero(tied) > 1 or tau * C.root[size.argmax()] <= 1:
        along = Signs(np.where(a < 0, -np.inf, 0.0), np.where(a > 0, np.inf, 0.0))
        q = C.lasso(np.sign(a) * tied, np.where(tied, 0.0, np.inf), along, 0 * a)
        length = np.abs(q).sum()  # this is also qᵀCq
        if length >= tau * tau * (1 - ROUNDING):
            return q * (tau / length)

    low, high, q = -1.0, 1.0, start  # low is negative while t = 0 may be the answer
    t, v = _on_support(a, C, tau, start)
    for _ in range(100):
        if not low < t < high:  # bisect; t = 0 is dense and slow, so it is tried late
            t, v = (max(low, 0.0) + high) / 2 * (low >= 0 or high > 0.1), None
        before, q = q, C.lasso(a, t, signs, q)
        if v is not None and np.array_equal(np.sign(q), np.sign(before)):
            break
        low, high = (t, high) if np.abs(C.normalised(q)).sum() > tau else (low, t)
        if high - max(low, 0.0) < ROUNDING:
            v = None
            break
        t, v = _on_support(a, C, tau, q)
    v = C.normalised(q if v is None else signs.clip(v))
    return v * min(1.0, tau / np.abs(v).sum())


def _on_support(
    a: Array, C: Metric, tau: float, q: Array
) -> tuple[float, Array | None]:
    """The threshold and the maximiser, if it has q's signs and both constraints bind.

    v is the centre of the circle in which the face sᵀv = τ cuts the ellipsoid, plus a
    radius along the part of a that lies in the face.
    """
    support = np.flatnonzero(q != 0)
    s = np.sign(q[support])
    y = C.solve(support, s)
    if (width := s @ y) <= tau * tau:
        return np.nan, None
    within = a[support] - s  # exact for near ties, which would otherwise cancel
    level = within @ y / width
    within -= level * s
    radius = C.solve(support, within)
    spread = np.sqrt(max(within @ radius, 0.0) / (1 - tau * tau / width))
    t = 1 + level - spread * tau / width
    if t <= 0 or not spread:
        return (0.0 if spread else np.nan), None
    v = np.zeros(len(a))
    v[support] = tau / width * y + radius / spread
    return t, v
