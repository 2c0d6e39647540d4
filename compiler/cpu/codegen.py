"""Writes the function that computes one block of a loop.

The text depends on the formula, the element types and how operands lie along a row. It holds no
extent, constant or name, so it is shared between shapes and nothing of a user's can reach it.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from symbind.compiler.cpu.shortening import shortened
from symbind.compiler.cpu.tasks import KERNELS, Kernel
from symbind.compiler.schedule.buffers import View, is_long
from symbind.compiler.schedule.formulas import Apply
from symbind.compiler.schedule.steps import Loop
from symbind.graph import DType


class _Operand(NamedTuple):
    dtype: DType
    along_row: str
    term: int  # the one that it loads or stores
    combine: str | None = None

    def __str__(self) -> str:
        arguments = filter(None, (self.dtype.name, self.along_row, self.combine))
        return f"Operand({', '.join(map(repr, arguments))})"


def block_kernel(loop: Loop, views: Sequence[View], lanes: int) -> Kernel:
    """`views` stand for those of the loop, and their last two axes are rows and columns."""
    terms: list[_Operand | Apply] = []
    operands = iter(views)
    for position, term in enumerate(shortened(loop)):
        if isinstance(term, Apply):
            terms.append(term)
        else:
            view = next(operands)
            terms.append(_Operand(view.dtype, _along_row(view), position))
    stores = [
        _Operand(view.dtype, _along_row(view), term, combine)
        for view, (_, term, combine) in zip(operands, loop.stores, strict=True)
    ]
    return _written(tuple(terms), tuple(stores), lanes)


def _along_row(view: View) -> str:
    if view.buffer.is_scalar:
        return "scalar"
    if is_long(view.shape[-1]) and view.strides[-1] == 0:
        return "repeated"
    return "adjacent" if view.strides[-1] in {0, 1} else "strided"


@functools.lru_cache(maxsize=4096)
def _written(
    terms: tuple[_Operand | Apply, ...], stores: tuple[_Operand, ...], lanes: int
) -> Kernel:
    loads = [term for term in terms if isinstance(term, _Operand)]
    applied = {at: term for at, term in enumerate(terms) if isinstance(term, Apply)}
    names = {"Operand", "over_block", *(term.name for term in applied.values())}
    lines = [
        f"from {KERNELS}.vectors import {', '.join(sorted(names))}",
        "",
        f"def formula({_values([x.term for x in loads])}):",
        *(f"    v{at} = {term.name}({_values(term.operands)})" for at, term in applied.items()),
        f"    return [{_values([x.term for x in stores])}]",
        "",
        *("loads = [", *(f"    {x}," for x in loads), "]"),
        *("stores = [", *(f"    {x}," for x in stores), "]"),
        f"block = over_block(formula, {lanes}, loads, stores)",
        "",
    ]
    return Kernel("\n".join(lines), "block", arity=4)


def _values(terms: Sequence[int]) -> str:
    return ", ".join(f"v{term}" for term in terms)
