"""The steepest direction over all pieces at once, as a mixed-integer program."""

import highspy
import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from dcmodel.arrays import Array, Matrix, scale_columns, scale_rows, selector
from dcmodel.certify.directional import Directional, Slope, reaches

MAX_NODES = 20_000
MAX_CANDIDATES = 20_000
_RESOLVED = 1e5  # HiGHS cannot see a slope of the tolerance beside costs above this


def branch_and_bound(directional: Directional, tolerance: float) -> Slope | None:
    """None if the problem is not polyhedral, or is past the budget.

    Columns: the upward and the downward moves, the convex ties' epigraphs, h's ties,
    each candidate's contribution to its tie, and a binary for each candidate.
    """
    rates, extent = directional.rates, directional.extent
    t, size = rates.pieces.tangent, len(extent)
    if len(directional.balls) or t.is_round.any() or t.candidates > MAX_CANDIDATES:
        return None
    first = size + directional.width
    width = first + t.ties + 2 * t.candidates
    up, down = (selector(np.arange(size) + shift, width) for shift in (0, size))
    convex = sp.vstack([up - down, selector(np.arange(2 * size, first), width)])
    tie = selector(first + np.arange(t.ties), width)
    share = selector(first + t.ties + np.arange(t.candidates), width)
    chosen = selector(width - t.candidates + np.arange(t.candidates), width)

    unit = reaches(t, extent)
    direct = scale_rows(1 / unit[t.owner], scale_columns(t.rows, extent))
    inner = scale_rows(1 / unit[t.owner], scale_columns(t.inner, unit))
    move = direct @ (up - down) + inner @ tie
    rising, falling = direct.maximum(0), (-direct).maximum(0)
    can_rise, can_fall = directional.upper[:size], -directional.lower[:size]
    nested = inner @ np.ones(t.ties)
    signed = inner @ (t.take > 0)  # what the inner ties that can fall may take away
    high = rising @ can_rise + falling @ can_fall + nested
    low = -(rising @ can_fall + falling @ can_rise + signed)
    ball, plain = t.take[t.owner] == 0, signed == 0
    owned = selector(t.owner, t.ties).T

    # A chosen candidate contributes its move. An unchosen one contributes 0 or, in
    # an absolute value, the negative of its move.
    other = scale_rows(1.0 * ball, move)
    rows = [
        (share - move - scale_rows(low * (1 + ball), chosen), -low * (1 + ball)),
        (share + other - scale_rows(high * (1 + ball), chosen), 0.0),
        (tie - owned @ share, 0.0),
        # These change no answer, but let the relaxation see g cancel h.
        ((share - rising @ up - falling @ down - inner @ tie)[plain & ~ball], 0.0),
        ((share - abs(direct) @ (up + down))[ball & (nested == 0)], 0.0),
        ((move - scale_rows(high, chosen))[ball], 0.0),
        (directional.A[directional.equalities :] @ convex, 0.0),
    ]
    (rise, fall), budget, divisor = directional.costs((rates.pieces.gradient,) * 2)
    gain = (t.weights.toarray()[0] * unit) @ tie

    def linear(rise: Array, fall: Array) -> Array:
        return np.r_[rise[:size], fall[:size], rise[size:], np.zeros(width - first)]

    if budget:
        rows.append((sp.csr_array((linear(*budget) - gain / divisor)[None]), 0.0))
    cost = linear(rise, fall) - rates.program.gamma * gain
    if cost.min() < -_RESOLVED:
        return None
    maxima = np.flatnonzero(t.take)
    equalities = [
        (directional.A[: directional.equalities] @ convex, 0.0),
        ((owned @ chosen).tocsr()[maxima], t.take[maxima]),
    ]
    A = sp.vstack([matrix for matrix, _ in rows + equalities], format="csr")
    most = np.concatenate(
        [np.broadcast_to(b, m.shape[0]) for m, b in rows + equalities]
    )
    least = np.where(
        np.arange(len(most)) < sum(m.shape[0] for m, _ in rows), -np.inf, most
    )
    lower = np.r_[
        np.zeros(2 * size),
        np.full(width - 2 * size - t.candidates, -2.0),
        np.zeros(t.candidates),
    ]
    lower[first : first + t.ties] *= t.take > 0
    upper = np.r_[can_rise, can_fall, -lower[2 * size : first], np.ones(width - first)]
    binary = np.arange(width) >= width - t.candidates

    residual, nodes = 0.0, MAX_NODES
    for own, columns in _independent_blocks(A, binary):
        bound, value, v, used = _highs(
            cost[columns],
            A[own][:, columns],
            (least[own], most[own]),
            (lower[columns], upper[columns]),
            binary[columns],
            {
                "mip_max_nodes": nodes,
                "mip_abs_gap": tolerance / 10,
                "time_limit": rates.program.time_left(),
            },
        )
        if value < -tolerance:
            whole = np.zeros(width)
            whole[columns] = v
            return Slope(-bound, -value, (up - down) @ whole * extent, 0.0)
        residual, nodes = max(residual, -bound), nodes - used
        if residual > tolerance or nodes <= 0:
            return None
    return Slope(residual, 0.0, np.zeros(size), 0.0)


def _independent_blocks(A: Matrix, binary: Array) -> list[tuple[Array, Array]]:
    """Rows and columns of each independent part; those without binaries, as one."""
    A = A.copy()
    A.eliminate_zeros()
    _, label = connected_components(
        sp.block_array([[None, A], [A.T, None]]), directed=False
    )
    label = np.where(np.isin(label, label[A.shape[0] :][binary]), label, -1)
    of_row, of_column = label[: A.shape[0]], label[A.shape[0] :]
    return [
        (np.flatnonzero(of_row == k), np.flatnonzero(of_column == k))
        for k in np.unique(of_column)
    ]


def _highs(
    cost: Array,
    A: Matrix,
    rows: tuple[Array, Array],
    bounds: tuple[Array, Array],
    binary: Array,
    limits: dict[str, float],
) -> tuple[float, float, Array, int]:
    """The lower bound, the best value and point found, and the nodes used."""
    highs = highspy.Highs()
    tight = {
        f"{kind}_feasibility_tolerance": 1e-9 for kind in ("mip", "primal", "dual")
    }
    options = {
        "output_flag": False,
        "objective_target": -1e-3,
        "small_matrix_value": 1e-12,
    }
    for name, value in (options | tight | limits).items():
        highs.setOptionValue(name, value)
    highs.addCols(len(cost), cost, *bounds, 0, [], [], [])
    highs.addRows(A.shape[0], *rows, A.nnz, A.indptr[:-1], A.indices, A.data)
    integers = np.flatnonzero(binary)
    highs.changeColsIntegrality(
        len(integers), integers, np.ones(len(integers), np.uint8)
    )
    highs.run()
    info, solution = highs.getInfo(), highs.getSolution()
    value = info.objective_function_value if solution.value_valid else np.inf
    bound = info.mip_dual_bound if len(integers) else value
    if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        bound = -np.inf
    return bound, value, np.array(solution.col_value), max(info.mip_node_count, 0)
