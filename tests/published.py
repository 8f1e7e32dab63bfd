"""Small published nonconvex programs, each with its optimal value.

The numbered ones are Hock and Schittkowski's. The pooling problems, by Haverly, Foulds,
Ben-Tal and Adhya, have the data and the values of the model `pool` in the GAMS library.
"""

from functools import partial
from inspect import signature

import cvxpy as cp
import numpy as np

PROGRAMS = {}  # by name: (a function that returns the cvxpy problem, the optimum)


def program(optimum, lower=None, upper=None):
    """Registers a function of scalars that returns the objective, then constraints."""

    def register(statement):
        def build():
            x = [cp.Variable(name=name) for name in signature(statement).parameters]
            objective, *constraints = statement(*x)
            for side, bounds in ((-1, lower), (1, upper)):
                pairs = zip(x, np.broadcast_to(bounds, len(x)), strict=True)
                constraints += [side * v <= side * b for v, b in pairs if b is not None]
            return cp.Problem(cp.Minimize(objective), constraints)

        PROGRAMS[statement.__name__] = build, optimum

    return register


def valley(x1, x2):
    return 100 * (x2 - x1**2) ** 2 + (1 - x1) ** 2


@program(0)
def hs1(x1, x2):
    return valley(x1, x2), x2 >= -1.5


@program(0.050426188)
def hs2(x1, x2):
    return valley(x1, x2), x2 >= 1.5


@program(0)
def hs6(x1, x2):
    return (1 - x1) ** 2, 10 * (x2 - x1**2) == 0


@program(-1)
def hs8(x1, x2):
    return -1, x1**2 + x2**2 == 25, x1 * x2 == 9


@program(-1)
def hs10(x1, x2):
    return x1 - x2, -3 * x1**2 + 2 * x1 * x2 - x2**2 + 1 >= 0


@program(-30)
def hs12(x1, x2):
    return 0.5 * x1**2 + x2**2 - x1 * x2 - 7 * x1 - 7 * x2, 4 * x1**2 + x2**2 <= 25


@program(306.5)
def hs15(x1, x2):
    return valley(x1, x2), x1 * x2 >= 1, x1 + x2**2 >= 0, x1 <= 0.5


@program(0.25, [-0.5, None], [0.5, 1])
def hs16(x1, x2):
    return valley(x1, x2), x1 + x2**2 >= 0, x1**2 + x2 >= 0


@program(1, [-0.5, None], [0.5, 1])
def hs17(x1, x2):
    return valley(x1, x2), x2**2 - x1 >= 0, x1**2 - x2 >= 0


@program(5, [2, 0], 50)
def hs18(x1, x2):
    return 0.01 * x1**2 + x2**2, x1 * x2 >= 25, x1**2 + x2**2 >= 25


@program(38.198730, [-0.5, None], [0.5, None])
def hs20(x1, x2):
    return valley(x1, x2), x1 + x2**2 >= 0, x1**2 + x2 >= 0, x1**2 + x2**2 >= 1


@program(2, -50, 50)
def hs23(x1, x2):
    outside = x1**2 + x2**2 >= 1, 9 * x1**2 + x2**2 >= 9, x1**2 >= x2, x2**2 >= x1
    return x1**2 + x2**2, x1 + x2 >= 1, *outside


@program(0.04)
def hs27(x1, x2, x3):
    return 0.01 * (x1 - 1) ** 2 + (x2 - x1**2) ** 2, x1 + x3**2 + 1 == 0


@program(-22.627417)
def hs29(x1, x2, x3):
    return -x1 * x2 * x3, x1**2 + 2 * x2**2 + 4 * x3**2 <= 48


@program(1, [1, -10, -10], 10)
def hs30(x1, x2, x3):
    return x1**2 + x2**2 + x3**2, x1**2 + x2**2 >= 1


@program(6, [-10, 1, -10], [10, 10, 1])
def hs31(x1, x2, x3):
    return 9 * x1**2 + x2**2 + 9 * x3**2, x1 * x2 >= 1


@program(1 / 9, 0)
def hs35(x1, x2, x3):
    f = 9 - 8 * x1 - 6 * x2 - 4 * x3 + 2 * x1**2 + 2 * x2**2 + x3**2
    return f + 2 * x1 * x2 + 2 * x1 * x3, x1 + x2 + 2 * x3 <= 3


@program(-3300, 0, [20, 11, 42])
def hs36(x1, x2, x3):
    return -x1 * x2 * x3, x1 + 2 * x2 + 2 * x3 <= 72


@program(52 / 27, 0, [1, 1, 1, 2])
def hs41(x1, x2, x3, x4):
    return 2 - x1 * x2 * x3, x1 + 2 * x2 + 2 * x3 == x4


@program(13.857864)
def hs42(x1, x2, x3, x4):
    f = (x1 - 1) ** 2 + (x2 - 2) ** 2 + (x3 - 3) ** 2 + (x4 - 4) ** 2
    return f, x1 == 2, x3**2 + x4**2 == 2


@program(-15, 0)
def hs44(x1, x2, x3, x4):
    return (
        x1 - x2 - x3 - x1 * x3 + x1 * x4 + x2 * x3 - x2 * x4,
        *(x1 + 2 * x2 <= 8, 4 * x1 + x2 <= 12, 3 * x1 + 4 * x2 <= 12),
        *(2 * x3 + x4 <= 8, x3 + 2 * x4 <= 8, x3 + x4 <= 5),
    )


@program(-143.64614)
def hs61(x1, x2, x3):
    f = 4 * x1**2 + 2 * x2**2 + 2 * x3**2 - 33 * x1 + 16 * x2 - 24 * x3
    return f, 3 * x1 - 2 * x2**2 == 7, 4 * x1 - x3**2 == 11


@program(961.71517, 0)
def hs63(x1, x2, x3):
    f = 1000 - x1**2 - 2 * x2**2 - x3**2 - x1 * x2 - x1 * x3
    return f, 8 * x1 + 14 * x2 + 7 * x3 == 56, x1**2 + x2**2 + x3**2 == 25


@program(17.014017, 1, 5)
def hs71(x1, x2, x3, x4):
    f = x1 * x4 * (x1 + x2 + x3) + x3
    return f, x1 * x2 * x3 * x4 >= 25, x1**2 + x2**2 + x3**2 + x4**2 == 40


@program(-30665.539, [78, 33, 27, 27, 27], [102, 45, 45, 45, 45])
def hs83(x1, x2, x3, x4, x5):
    a = 85.334407 + 0.0056858 * x2 * x5 + 0.0006262 * x1 * x4 - 0.0022053 * x3 * x5
    b = 80.51249 + 0.0071317 * x2 * x5 + 0.0029955 * x1 * x2 + 0.0021813 * x3**2
    c = 9.300961 + 0.0047026 * x3 * x5 + 0.0012547 * x1 * x3 + 0.0019085 * x3 * x4
    f = 5.3578547 * x3**2 + 0.8356891 * x1 * x5 + 37.293239 * x1 - 40792.141
    return f, a >= 0, a <= 92, b >= 90, b <= 110, c >= 20, c <= 25


@program(7049.2480, [100, 1000, 1000, *[10] * 5], [*[10000] * 3, *[1000] * 5])
def hs106(x1, x2, x3, x4, x5, x6, x7, x8):
    return (
        x1 + x2 + x3,
        0.0025 * (x4 + x6) <= 1,
        0.0025 * (x5 + x7 - x4) <= 1,
        0.01 * (x8 - x5) <= 1,
        x1 * x6 - 833.33252 * x4 - 100 * x1 + 83333.333 >= 0,
        x2 * x7 - 1250 * x5 - x2 * x4 + 1250 * x4 >= 0,
        x3 * x8 - 1250000 - x3 * x5 + 2500 * x5 >= 0,
    )


@program(-0.86602540)
def hs108(x1, x2, x3, x4, x5, x6, x7, x8, x9):
    sides = [(x3, x4), (x5, x6), (x1, x2 - x9), (x7, x8 - x9), (x1 - x5, x2 - x6)]
    sides += [(x1 - x7, x2 - x8), (x3 - x5, x4 - x6), (x3 - x7, x4 - x8)]
    areas = x1 * x4 - x2 * x3, x3 * x9, -x5 * x9, x5 * x8 - x6 * x7
    short = (a**2 + b**2 <= 1 for a, b in sides)
    return -0.5 * sum(areas), x9**2 <= 1, x9 >= 0, *short, *(a >= 0 for a in areas)


@program(24.306209)
def hs113(x1, x2, x3, x4, x5, x6, x7, x8, x9, x10):
    f = x1**2 + x2**2 + x1 * x2 - 14 * x1 - 16 * x2 + (x3 - 10) ** 2 + 4 * (x4 - 5) ** 2
    f += (x5 - 3) ** 2 + 2 * (x6 - 1) ** 2 + 5 * x7**2 + 7 * (x8 - 11) ** 2
    return (
        f + 2 * (x9 - 10) ** 2 + (x10 - 7) ** 2 + 45,
        4 * x1 + 5 * x2 - 3 * x7 + 9 * x8 <= 105,
        10 * x1 - 8 * x2 - 17 * x7 + 2 * x8 <= 0,
        -8 * x1 + 2 * x2 + 5 * x9 - 2 * x10 <= 12,
        3 * (x1 - 2) ** 2 + 4 * (x2 - 3) ** 2 + 2 * x3**2 - 7 * x4 <= 120,
        5 * x1**2 + 8 * x2 + (x3 - 6) ** 2 - 2 * x4 <= 40,
        0.5 * (x1 - 8) ** 2 + 2 * (x2 - 4) ** 2 + 3 * x5**2 - x6 <= 30,
        x1**2 + 2 * (x2 - 2) ** 2 - 2 * x1 * x2 + 14 * x5 - 6 * x6 <= 0,
        -3 * x1 + 6 * x2 + 12 * (x9 - 8) ** 2 - 7 * x10 <= 0,
    )


def pooling(pools, cost, quality, price, demand, limit, supply=np.inf):
    """Each source feeds one pool. A pool's quality is the mean of what flows in."""
    quality, limit = (np.reshape(each, (len(each), -1)) for each in (quality, limit))
    feeds = 1.0 * (np.arange(max(pools) + 1)[:, None] == pools)
    bought = cp.Variable(len(pools), nonneg=True)
    sent = cp.Variable((len(feeds), len(price)), nonneg=True)
    mixed = cp.Variable((len(feeds), quality.shape[1]), nonneg=True)
    through, sold = cp.sum(sent, axis=1), cp.sum(sent, axis=0)
    constraints = [
        feeds @ bought == through,
        feeds @ cp.multiply(quality, bought[:, None])
        == cp.multiply(mixed, through[:, None]),
        sent.T @ mixed <= cp.multiply(limit, sold[:, None]),
        sold <= demand,
        bought <= supply,
    ]
    profit = np.array(price) @ sold - np.array(cost) @ bought
    return cp.Problem(cp.Maximize(profit), constraints)


haverly = partial(
    pooling, [0, 0, 1], quality=[3, 1, 2], price=[9, 15], limit=[2.5, 1.5]
)
POOLS = {
    "haverly1": (partial(haverly, cost=[6, 16, 10], demand=[100, 200]), 400),
    "haverly2": (partial(haverly, cost=[6, 16, 10], demand=[600, 200]), 600),
    "haverly3": (partial(haverly, cost=[6, 13, 10], demand=[100, 200]), 750),
    "bental4": (
        lambda: pooling(
            *([0, 0, 0, 1], [6, 15, 16, 10], [3, 1, 1, 2]),
            *([9, 15], [100, 200], [2.5, 1.5], [300, 50, 300, 300]),
        ),
        450,
    ),
    "foulds2": (
        lambda: pooling(
            *([0, 0, 1, 2, 2, 3], [6, 16, 10, 3, 13, 7], [3, 1, 2, 3.5, 1.5, 2.5]),
            *([9, 15, 6, 12], [100, 200, 100, 200], [2.5, 1.5, 3, 2]),
        ),
        1100,
    ),
    "adhya1": (
        lambda: pooling(
            [0, 0, 1, 1, 1],
            [7, 3, 2, 10, 5],
            np.c_[
                [1, 4, 4, 3, 1],
                [6, 1, 5.5, 3, 2.7],
                [4, 3, 3, 3, 4],
                [0.5, 2, 0.9, 1, 1.6],
            ],
            [16, 25, 15, 10],
            [10, 25, 30, 10],
            [
                [3, 3, 3.25, 0.75],
                [4, 2.5, 3.5, 1.5],
                [1.5, 5.5, 3.9, 0.8],
                [3, 4, 4, 1.8],
            ],
        ),
        549.80305,
    ),
}
PROGRAMS |= POOLS
