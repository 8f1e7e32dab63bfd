"""Every public atom, constraint class and variable attribute of cvxpy, with options.

Each entry makes an expression or a constraint from one variable of the given shape.
"""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

rng = np.random.default_rng(0)
A, B = rng.normal(size=(2, 3, 3))
S = A @ A.T + np.eye(3)
v = np.array([0.5, -1.0, 2.0])
VECTOR, WIDE, SQUARE, CUBE, STACK = (3,), (2, 3), (3, 3), (2, 3, 2), (2, 2, 2)


def parameter(value, **attributes):
    return cp.Parameter(np.shape(value), value=value, **attributes)


def support(y):
    x = cp.Variable(3)
    return cp.suppfunc(x, [cp.norm(A @ x) <= 1, x[0] >= -0.2])(y)


def perspective(x):
    return cp.perspective(cp.sum_squares(x), cp.Variable(nonneg=True))


def sym(X):
    return cp.symmetric_wrap((X + X.T) / 2)


ATOMS = {}  # by "name" or "name, options": (shape, function)


def entry(name, shape, function=None, **options):
    atom = function or getattr(cp, name.split(",")[0])
    label = ", ".join([name, *(f"{key}={value}" for key, value in options.items())])
    ATOMS[f"{label}, {shape}"] = shape, lambda x: atom(x, **options)


ENTRYWISE = """abs entr exp huber inv_pos log log1p log_normcdf loggamma logistic neg
pos sqrt square conj"""
for name in ENTRYWISE.split():
    for shape in ((), CUBE):
        entry(name, shape)
REDUCTIONS = """sum mean max min norm1 norm_inf log_sum_exp sum_squares ptp geo_mean
norm std var"""
for name in REDUCTIONS.split():
    entry(name, VECTOR)
    entry(name, WIDE, axis=0)
    entry(name, WIDE, axis=1, keepdims=True)
    entry(name, CUBE, axis=-2)
    if not name.startswith("norm"):
        entry(name, CUBE, axis=(2, 0), keepdims=True)
for p in (2, 2.0, 4.0, 3, 6, 6.0, 1, 1.5, 0.3, -1, -2.0, np.pi):
    entry("power", VECTOR, p=p)
    entry("power", WIDE, p=p, approx=False)
entry("power", VECTOR, p=Fraction(7, 3))
entry("power", VECTOR, p=cp.Constant(4))
entry("power, of a norm", VECTOR, lambda x: cp.norm(x) ** 2.0)
entry("power, of abs", VECTOR, lambda x: cp.abs(x) ** 2.5)
for p in (1, 2.0, 3, 1.5, 0.5, -1, -2.5, "inf"):
    entry("pnorm", WIDE, p=p)
    entry("pnorm", VECTOR, p=p, approx=False)
for p in (1, 2, "inf", "fro", "nuc"):
    entry("norm", WIDE, p=p)
for name in ("sum_largest", "sum_smallest"):
    for k in (1, 1.5, 0.5, 9):
        entry(name, WIDE, k=k)
    entry(name, CUBE, k=2, axis=1, keepdims=True)
for name in ("lambda_sum_largest", "lambda_sum_smallest"):
    for k in (1, 2, 1.5, 3):
        entry(name, SQUARE, k=k)
    entry(name, STACK, k=1.5)
MATRIX = "lambda_max lambda_min log_det sigma_max normNuc trace"
for name in MATRIX.split():
    entry(name, SQUARE)
    entry(name, (1, 1))
for name in ("cumsum", "cummax", "diff"):
    entry(name, (5,))
    entry(name, CUBE, axis=1)
for name in [
    "sigma_max",
    "normNuc",
    "tv",
    "deep_flatten",
    "transpose",
    "geo_mean",
    "mixed_norm",
]:
    entry(name, WIDE)
for name in ["harmonic_mean", "inv_prod", "norm2", "tv", "diag", "vec_to_upper_tri"]:
    entry(name, VECTOR)
WRAPS = "psd_wrap symmetric_wrap hermitian_wrap skew_symmetric_wrap diag"
for name in WRAPS.split():
    entry(name, SQUARE)
for name in ("hstack", "vstack", "concatenate", "stack"):
    entry(name, WIDE, lambda X, name=name: getattr(cp, name)([X, 2 * X, A[:2]]))
for name in ("bmat", "block"):
    entry(name, SQUARE, lambda X, name=name: getattr(cp, name)([[X, A], [B, X.T]]))
for name in ("kl_div", "rel_entr", "maximum", "minimum"):
    atom = getattr(cp, name)
    entry(name, WIDE, lambda X, atom=atom: atom(X[0], X[1]))
    entry(f"{name}, broadcast", WIDE, lambda X, atom=atom: atom(X, X[0, 0] + 1))
    entry(f"{name}, constant", VECTOR, lambda x, atom=atom: atom(np.r_[0, 1, 2], x))
entry("kl_div, concave", VECTOR, lambda x: cp.rel_entr(x, cp.sqrt(x[0])))
for name in ("vdot", "scalar_product", "outer", "multiply", "convolve", "conv"):
    entry(name, VECTOR, lambda x, name=name: getattr(cp, name)(v, x))
entry("lambda_max", STACK)
entry("von_neumann_entr", SQUARE, lambda X: cp.von_neumann_entr(sym(X)))
entry("upper_tri", SQUARE, lambda X: cp.vec(cp.upper_tri(X), order="C"))
entry("tr_inv", SQUARE, lambda X: cp.tr_inv(sym(X)))
entry("sigma_max", (3, 1))
entry("trace", STACK)
entry("diag", SQUARE, k=1)
entry("diag", VECTOR, k=-1)
entry("diff", (5,), k=2)
entry("cumsum", WIDE, axis=None)
entry("vec", CUBE, order="F")
entry("reshape", CUBE, lambda X: cp.reshape(X, (4, 3), order="F"))
entry("squeeze", (3, 1, 2))
entry("swapaxes", CUBE, axis1=0, axis2=1)
entry("moveaxis", CUBE, source=[0], destination=[2])
entry("permute_dims", CUBE, axes=(1, 2, 0))
entry("broadcast_to", VECTOR, lambda x: cp.broadcast_to(x, (2, 2, 3)))
entry("promote", (), lambda x: cp.promote(x, (2, 3)))
entry("index", CUBE, lambda X: X[::-1, [0, 2, 2], None, 1])
entry("index, mask", SQUARE, lambda X: X[A > 0])
entry("matmul", SQUARE, lambda X: A[:2] @ X @ B)
entry("matmul, sparse", VECTOR, lambda x: x @ sp.csr_array(A))
entry("matmul, batched", CUBE, lambda X: np.stack([A, B]) @ X)
entry("matmul, batched on the right", CUBE, lambda X: X @ A[:2])
entry("multiply, sparse", SQUARE, lambda X: A + cp.multiply(sp.eye_array(3), X))
entry("division", WIDE, lambda X: X / v)
entry("einsum", CUBE, lambda X: cp.einsum("ijk,jl->lik", X, A))
entry("kron", WIDE, lambda X: cp.kron(A, X) + cp.kron(X, B))
entry("partial_trace", (4, 4), dims=(2, 2), axis=1)
entry("partial_transpose", (4, 4), dims=(2, 2), axis=0)
entry("geo_mean", WIDE, p=[1, 2, 0, 3, 1, 1])
entry("geo_mean", CUBE, p=[1, 2, 3, 4], axis=(0, 2))
entry("geo_mean", VECTOR, p=[0.2, 0.3, 0.5], approx=False)
entry("geo_mean", VECTOR, p=[0, 1, 0])
entry("inv_prod", VECTOR, approx=False)
entry("mixed_norm", WIDE, p="inf", q=3)
entry("cvar", (5,), beta=0.7)
entry("cvar", WIDE, beta=0.5, axis=1)
entry("scalene", VECTOR, alpha=2, beta=0.5)
entry("huber", VECTOR, M=0)
entry("huber, parameter", VECTOR, lambda x: cp.huber(x, parameter(0.3, nonneg=True)))
entry("huber, perspective", (4,), lambda x: cp.huber(x[:3] - v, 0.5, t=x[3]))
entry("xexp", VECTOR, lambda x: cp.xexp(cp.abs(x)))
entry("dotsort", WIDE, lambda X: cp.dotsort(X, v))
entry("dotsort, convex", VECTOR, lambda x: cp.dotsort(cp.abs(x), np.r_[2.0, 2, 1]))
entry("quad_form", VECTOR, lambda x: cp.quad_form(x, S))
entry("quad_form, concave", (3, 1), lambda x: cp.quad_form(x, sp.csc_array(-S)))
entry("quad_form, parameter", VECTOR, lambda x: cp.quad_form(x, parameter(S, PSD=True)))
entry("quad_form, of a matrix", SQUARE, lambda X: cp.quad_form(v, X))
entry("quad_over_lin", (4,), lambda x: cp.quad_over_lin(x[:3] - v, x[3]))
entry("quad_over_lin, axis", WIDE, lambda X: cp.quad_over_lin(X, X[0, 0] + 1, axis=0))
entry("quad_over_lin, constant", (1,), lambda x: cp.quad_over_lin(v, cp.sqrt(x)))
entry("matrix_frac", VECTOR, lambda x: cp.matrix_frac(x, S))
entry("matrix_frac, parameter", WIDE, lambda X: cp.matrix_frac(X.T, parameter(S)))
entry("matrix_frac, constant", SQUARE, lambda X: cp.matrix_frac(v, X))
entry("matrix_frac, both", (4, 4), lambda X: cp.matrix_frac(X[:3, 2:], X[:3, :3]))
entry("quantum_rel_entr", (2, 2), lambda X: cp.quantum_rel_entr(sym(X), S[:2, :2]))
entry("quantum_cond_entr", (2, 2), lambda X: cp.quantum_cond_entr(sym(X), (2, 1)))
entry("suppfunc", VECTOR, support)

# Neither convex nor concave, or else with a problem of their own inside.
REFUSED = {
    **{
        n: (VECTOR, getattr(cp, n))
        for n in ["ceil", "floor", "sign", "length", "cumprod"]
    },
    **{n: (VECTOR, getattr(cp.nlp, n)) for n in cp.nlp.__all__ if n != "atan2"},
    "condition_number": (SQUARE, cp.condition_number),
    "eye_minus_inv": (SQUARE, cp.eye_minus_inv),
    "pf_eigenvalue": (SQUARE, cp.pf_eigenvalue),
    "one_minus_pos": (VECTOR, cp.one_minus_pos),
    "perspective": (VECTOR, perspective),
    "diff_pos": (WIDE, lambda X: cp.diff_pos(X[0], X[1])),
    "dist_ratio": (VECTOR, lambda x: cp.dist_ratio(x, v, -v)),
    "gen_lambda_max": (SQUARE, lambda X: cp.gen_lambda_max(X, S)),
    "gmatmul": (VECTOR, lambda x: cp.gmatmul(A, cp.Variable(3, pos=True))),
    "resolvent": (SQUARE, lambda X: cp.resolvent(X, 2.0)),
}

CONSTRAINTS = {
    "Zero": (VECTOR, lambda x: cp.Zero(cp.sum(x) - 1)),
    "NonNeg": (VECTOR, lambda x: cp.NonNeg(1 - cp.exp(x))),
    "NonPos": (VECTOR, lambda x: cp.NonPos(cp.exp(x) - 1)),
    "SOC": (VECTOR, lambda x: cp.SOC(x[0] - 1, x[1:])),
    "SOC, columns": (SQUARE, lambda X: cp.SOC(X[0] - 1, X[1:])),
    "SOC, rows": (SQUARE, lambda X: cp.SOC(X[:, 0] - 1, X[:, 1:], axis=1)),
    "SOC, scalars": ((2,), lambda x: cp.SOC(x[0] - 1, x[1])),
    "RSOC": ((4,), lambda x: cp.RSOC(x[0] - 1, x[1], x[2:])),
    "RSOC, columns": ((4, 2), lambda X: cp.RSOC(X[0] - 1, X[1], X[2:])),
    "PSD": (SQUARE, lambda X: cp.PSD(X - S)),
    "PSD, batched": (STACK, lambda X: X >> 2 * np.stack([np.eye(2)] * 2)),
    "ExpCone": (SQUARE, lambda X: cp.ExpCone(X[0], X[1], X[2])),
    "ExpCone, constant": (WIDE, lambda X: cp.ExpCone(X[0], np.ones(3), X[1])),
    "PowCone3D": (SQUARE, lambda X: cp.PowCone3D(X[0], X[1], X[2] + 2, 0.3)),
    "PowCone3DApprox": (
        VECTOR,
        lambda x: cp.PowCone3DApprox(x[0], x[1], x[2] + 2, 0.25),
    ),
    "PowConeND": ((4,), lambda x: cp.PowConeND(x[:3], x[3] + 2, np.r_[0.2, 0.3, 0.5])),
    "RelEntrConeQuad": (SQUARE, lambda X: cp.RelEntrConeQuad(*X[:2], X[2] - 2, 3, 3)),
    "OpRelEntrConeQuad": (
        (3, 2, 2),
        lambda X: cp.OpRelEntrConeQuad(sym(X[0]), sym(X[1]), sym(X[2]) - 1, 2, 2),
    ),
    "FiniteSet": (VECTOR, lambda x: cp.FiniteSet(x, [0, 1])),
}

ATTRIBUTES = [
    *((CUBE, {name: True}) for name in ("nonneg", "nonpos", "pos", "neg")),
    *((s, {n: True}) for n in ("symmetric", "PSD", "NSD") for s in (SQUARE, STACK)),
    *((SQUARE, {name: True}) for name in ("complex", "imag", "hermitian", "diag")),
    *((VECTOR, {name: True}) for name in ("boolean", "integer")),
    ((1, 1), {"PSD": True}),
    (SQUARE, {"PSD": True, "nonneg": True}),
    (SQUARE, {"symmetric": True, "bounds": [-0.5, 0.5]}),
    (SQUARE, {"sparsity": ([0, 1], [2, 1])}),
    (VECTOR, {"integer": [(0,)]}),
    (VECTOR, {"bounds": [None, 0.5]}),
    (VECTOR, {"bounds": [v, np.inf], "nonneg": True}),
    (WIDE, {"bounds": [parameter(0.2), parameter(np.abs(A[:2]) + 0.3)]}),
    (VECTOR, {"bounds": [2 * parameter(0.2), None]}),
]
