"""Placing affine maps end to end, or on top of one another."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, compact
from dcmodel.graph.kronecker import Kronecker
from dcmodel.graph.linear import Block, Linear, assemble


def join(parts: Sequence[Linear], starts: Iterable[int], offset: Array) -> Linear:
    """Add up parts that start at the given rows, with one block for each source.

    Kronecker products stay apart, since merging would write them out.
    """
    placed, blocks = defaultdict(list), []
    for start, part in zip(starts, parts, strict=False):
        for block in part.blocks:
            if not isinstance(block.matrix, Kronecker):
                placed[block.source].append((start, block))
            elif block.size == len(offset):
                blocks.append(block)
            else:
                blocks.append(
                    block.left(
                        sp.eye_array(len(offset), block.size, k=-start, format="csr")
                    )
                )
    for source, members in placed.items():
        if len(members) == 1 and members[0][1].size == len(offset):
            blocks.append(members[0][1])
        else:
            blocks.append(Block(source, None, _merged(members, len(offset))))
    return Linear(blocks, offset)


def _merged(placed: Sequence[tuple[int, Block]], size: int) -> Matrix:
    """`assemble`, but dense if the blocks mostly are, as data beside zeros is."""
    data: Any = [(at, b) for at, b in placed if isinstance(b.matrix, np.ndarray)]
    width = placed[0][1].source.size
    if 3 * sum(block.matrix.size for _, block in data) < size * width:
        return compact(assemble(placed, size))
    rest = [(at, b) for at, b in placed if not isinstance(b.matrix, np.ndarray)]
    whole = assemble(rest, size).toarray() if rest else np.zeros((size, width))
    for start, block in data:
        columns = slice(None) if block.index is None else block.index
        scale = np.reshape(block.scale, (-1, 1))
        whole[start : start + block.size, columns] += scale * block.matrix
    return whole


def stack(parts: Sequence[Linear]) -> Linear:
    starts = np.cumsum([0] + [part.size for part in parts])
    offset = np.concatenate([np.zeros(0), *(part.offset for part in parts)])
    return join(parts, starts, offset)
