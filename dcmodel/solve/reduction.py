"""Tall least squares, reduced once to an equal sum of m + 1 squares."""

from weakref import WeakKeyDictionary

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, dense
from dcmodel.graph.atoms import Entrywise
from dcmodel.graph.kronecker import Kronecker
from dcmodel.graph.linear import Block, Linear
from dcmodel.problem.penalty import weights
from dcmodel.problem.units import resolution
from dcmodel.terms.functions import Square

_TALL = 4  # the least ratio of rows to columns that repays the factorisation
_SMALL = 20_000  # a design with fewer entries is cheap as it is
_SPARSE = 4  # and so is one with more than this many entries for each nonzero
_SLAB = 80_000  # entries of the design copied at a time: they must stay in the cache
_CONDITIONED = 1e-4  # the least reciprocal condition number for Cholesky

_reduced: WeakKeyDictionary[Entrywise, tuple[Array, Entrywise]] = WeakKeyDictionary()


def reduce_tall(loss: Linear, widest: int) -> Linear:
    """The same function, with sums of squares in up to `widest` variables reduced."""
    return Linear([_reduce(block, widest) for block in loss.blocks], loss.offset)


def _reduce(block: Block, widest: int) -> Block:
    atom = block.source
    if not (isinstance(atom, Entrywise) and isinstance(atom.function, Square)):
        return block
    design = atom.argument
    if not (design.blocks and design.is_affine):
        return block
    source = design.blocks[0].source
    n, m = atom.size, source.size
    if m > widest or n < _TALL * m or n * m < _SMALL:
        return block
    matrices: list[Matrix] = [b.matrix for b in design.blocks]
    if any(isinstance(matrix, Kronecker) for matrix in matrices):
        return block
    if any(sp.issparse(matrix) and matrix.nnz < n * m / _SPARSE for matrix in matrices):
        return block
    weight = weights(block)
    factor = weight.max()
    if factor <= 0:
        return block
    if atom not in _reduced or not np.array_equal(_reduced[atom][0], weight / factor):
        if resolution(Linear.of(atom), m).min() < 1:  # which R would no longer show
            return block
        R = _triangle(design, np.sqrt(weight / factor), m)
        # The residual at the solution lies in R's last row, where no column of X
        # reaches. Reflecting it over all rows keeps the sizes of the gradient's terms.
        mirror = np.full(m + 1, (m + 1) ** -0.5)
        mirror[-1] += 1
        R = la.blas.dger(-1 / mirror[-1], mirror, mirror @ R, a=R, overwrite_a=True)
        argument = Linear([Block(source, None, R[:, :-1])], R[:, -1])
        _reduced[atom] = weight / factor, Entrywise(m + 1, argument, Square())
    return Block(_reduced[atom][1], None, np.full((1, m + 1), factor))


def _triangle(design: Linear, root: Array, m: int) -> Array:
    """R with RᵀR = MᵀM, for M = diag(root) [A b], reading M a slab at a time."""
    height = max(_SLAB // m, 128)
    spans = [slice(top, top + height) for top in range(0, design.size, height)]
    offset = design.offset * root
    # Writing the first matrix saves adding it to zeros, which takes twice as long.
    main, *others = sorted(design.blocks, key=lambda block: block.matrix is None)
    own = slice(0) if main.matrix is None else _as_slice(main.entries)
    rest = np.delete(np.arange(m), own)
    room = np.empty((height, m + 1))

    def slab(span: slice) -> Array:
        M = room[: len(offset[span])]
        M[:, m], M[:, rest] = offset[span], 0.0
        for block in (main, *others):
            scale = np.broadcast_to(block.scale, len(root))[span] * root[span]
            if block.matrix is None:
                M[np.arange(len(M)), block.entries[span]] += scale
                continue
            part = dense(block.matrix[span])
            part = part if (scale == 1).all() else part * scale[:, None]
            if block is main:
                M[:, own] = part
            else:
                M[:, block.entries] += part
        return M

    gram = np.zeros((m + 1, m + 1), order="F")  # its upper triangle
    for M in map(slab, spans):
        gram = la.blas.dsyrk(1.0, M.T, 1.0, gram, overwrite_c=True)
    norms = np.sqrt(np.diag(gram))
    if norms.all():
        # Cholesky is several times faster, and as good unless M is ill-conditioned.
        gram /= norms
        gram /= norms[:, None]
        R, failed = la.lapack.dpotrf(gram, overwrite_a=True)
        if not failed and la.lapack.dtrcon(R)[0] > _CONDITIONED:
            return np.multiply(R, norms, out=R)
    R = np.zeros((m + 1, m + 1), order="F")
    for M in map(slab, spans):
        R = la.lapack.dtpqrt(0, min(m, 32), R, M, overwrite_a=True)[0]
    return R


def _as_slice(index: Array) -> Array | slice:
    return slice(index[0], index[-1] + 1) if (np.diff(index) == 1).all() else index
