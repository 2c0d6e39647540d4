"""Writes the function that computes one block of a loop.

The text depends on the formula, the element types and how operands lie along a row. It holds no
extent, constant or name, so it is shared between shapes and nothing of a user's can reach it.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from symbind.compiler.cpu.tasks import KERNELS, Kernel
from symbind.compiler.schedule.buffers import View, is_long
from symbind.compiler.schedule.formulas import Apply
from symbind.compiler.schedule.steps import Loop
from symbind.graph import DType


class _Operand(NamedTuple):
    dtype: DType
    along_row: str
    is_scalar: bool
    term: int  # the one that it loads or stores
    combine: str | None = None


def block_kernel(loop: Loop, views: Sequence[View], lanes: int) -> Kernel:
    """`views` stand for those of the loop, and their last two axes are rows and columns."""
    terms: list[_Operand | Apply] = []
    operands = iter(views)
    for position, term in enumerate(loop.formula):
        if isinstance(term, Apply):
            terms.append(term)
        else:
            view = next(operands)
            terms.append(_Operand(view.dtype, _along_row(view), view.buffer.is_scalar, position))
    stores = [
        _Operand(view.dtype, _along_row(view), False, term, combine)
        for view, (_, term, combine) in zip(operands, loop.stores, strict=True)
    ]
    return _written(tuple(terms), tuple(stores), lanes)


@functools.lru_cache(maxsize=4096)
def _written(
    terms: tuple[_Operand | Apply, ...], stores: tuple[_Operand, ...], lanes: int
) -> Kernel:
    operands = [*(term for term in terms if isinstance(term, _Operand)), *stores]
    kinds = [
        f"X{i} = Operand({x.dtype.name!r}, {x.along_row!r}, {lanes}"
        + (f", {x.combine!r})" if x.combine else ")")
        for i, x in enumerate(operands)
    ]
    names = {term.name for term in terms if isinstance(term, Apply)}
    names |= {"Operand", "operand", "load", "load_part", "store", "store_part"}
    if combines := {store.combine for store in stores if store.combine}:
        names |= {"empty_total", "first", *combines}
    lines = [
        f"from {KERNELS}.vectors import {', '.join(sorted(names))}",
        "",
        *kinds,
        "",
        "def block(starts, steps, rows, columns):",
        *(f"    x{i} = operand(X{i}, starts, steps, {i})" for i in range(len(operands))),
        *_indented(_body(terms, stores, lanes)),
        "",
    ]
    return Kernel("\n".join(lines), "block", arity=4)


def _along_row(view: View) -> str:
    if view.buffer.is_scalar or (is_long(view.shape[-1]) and view.strides[-1] == 0):
        return "repeated"
    return "adjacent" if view.strides[-1] in {0, 1} else "strided"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _body(
    terms: Sequence[_Operand | Apply], stores: Sequence[_Operand], lanes: int
) -> Iterator[str]:
    """Whole vectors, then the part of one that is left, each with a copy of the formula."""
    loads = [term for term in terms if isinstance(term, _Operand)]
    stored = dict(enumerate(stores, len(loads)))
    totals = [x for x, store in stored.items() if store.combine]
    # A sum down the rows stays in a register only if the rows are the inner loop.
    sums_down = any(stored[x].along_row != "repeated" for x in totals)

    def compute(suffix: str, count: str) -> Iterator[str]:
        for position, term in enumerate(terms):
            if isinstance(term, Apply):
                yield f"v{position} = {term.name}({', '.join(f'v{x}' for x in term.operands)})"
            elif not term.is_scalar:
                yield f"v{position} = load{suffix}(x{loads.index(term)}, row, column{count})"
        for x, store in stored.items():
            total = f"{store.combine}(total{x}, v{store.term})"
            if store.combine is None:
                yield f"store{suffix}(x{x}, row, column, v{store.term}{count})"
            elif count and not sums_down:
                yield f"total{x} = first({total}, total{x}{count})"
            else:
                yield f"total{x} = {total}"

    def over_rows(body: Iterable[str]) -> list[str]:
        return ["row = 0", "while row < rows:", *_indented([*body, "row += 1"])]

    def over_columns(body: Callable[[str, str], Iterable[str]]) -> list[str]:
        whole = _indented([*body("", ""), f"column += {lanes}"])
        part = _indented(body("_part", ", rest"))
        return ["column = 0", "while column < columns - rest:", *whole, "if rest:", *part]

    def down_one_column(suffix: str, count: str) -> list[str]:
        finish = [f"store{suffix}(x{x}, 0, column, total{x}{count})" for x in totals]
        return [*start, *over_rows(compute(suffix, count)), *finish]

    start = [f"total{x} = empty_total(x{x})" for x in totals]
    yield from (
        f"v{load.term} = load(x{x}, 0, 0)" for x, load in enumerate(loads) if load.is_scalar
    )
    yield f"rest = columns & {lanes - 1}"
    if sums_down:
        yield from over_columns(down_one_column)
    else:
        finish = [f"store(x{x}, row, 0, total{x})" for x in totals]
        yield from over_rows([*start, *over_columns(compute), *finish])
    yield "return 0"
