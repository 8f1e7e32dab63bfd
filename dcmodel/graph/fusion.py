"""Merging many small atoms of one kind, as a loop builds them, into one long one."""

from collections import defaultdict
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from dcmodel.graph.atoms import Atom, Entrywise
from dcmodel.graph.joining import join, stack
from dcmodel.graph.linear import Block, Linear

_FEW = 8  # sums of more terms than this are fused


def add(terms: list[Linear]) -> Linear:
    """The sum of functions of one size, fused if there are many."""
    if len(terms) <= _FEW:
        return sum(terms[1:], terms[0])
    offset = np.sum([term.offset for term in terms], axis=0)
    return fuse(join(terms, repeat(0), offset))


def fuse(function: Linear) -> Linear:
    """Replace many atoms of one kind by a single long one, to evaluate them at once."""
    if len(function.blocks) <= _FEW:
        return function
    kinds = defaultdict(list)
    for block in function.blocks:
        source = block.source
        kinds[source.kind if isinstance(source, Atom) else source].append(block)
    blocks = []
    for members in kinds.values():
        atoms: list[Any] = [block.source for block in members]
        if not isinstance(atoms[0], Atom) or len(set(atoms)) == 1:
            blocks += members
            continue
        fused, start, moved = _end_to_end(atoms), 0, []
        for block in members:
            moved.append(Block(fused, start + block.entries, block.matrix, block.scale))
            start += block.source.size
        blocks += join([Linear(moved, function.offset)], [0], function.offset).blocks
    return Linear(blocks, function.offset)


def _end_to_end(atoms: list[Any]) -> Atom:
    """One atom whose outputs are those of the atoms given, which are of one kind."""
    fields: dict[str, Any] = {
        "size": sum(atom.size for atom in atoms),
        "argument": fuse(stack([atom.argument for atom in atoms])),
    }
    if isinstance(atoms[0], Entrywise):
        each = [[np.broadcast_to(p, a.size) for p in a.parameters] for a in atoms]
        fields["parameters"] = tuple(map(np.concatenate, zip(*each, strict=True)))
        fields["reread"] = None
    return replace(atoms[0], **fields)
