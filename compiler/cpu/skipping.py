"""Chooses the products that look for zeros in their left operand, and cuts them into blocks.

Whether a block has enough zeros to pass over them is decided as it runs.
"""

import functools
import math
from collections.abc import Collection, Iterable
from math import ceil
from typing import NamedTuple

from symbind.compiler.cpu.kernels.records import MASK_BITS, MAX_BLOCK_ROWS, Matrices
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.tasks import Kernel
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.compiler.schedule.steps import Contraction, Loop, Repeat, Step
from symbind.graph.extents import ceil_div, deferred, is_symbolic, typical
from symbind.graph.types import FLOAT32, INT16

_MAKE_ZEROS = ("relu", "maximum", "where")
_KEEP_ZEROS = ("minimum", "multiply", "divide", "to_float32")
_LEAST_ROWS, _LEAST_DEPTH = 16, 32
# A tile needs so many vectors to hide their latency, and at least so many columns.
_LEAST_VECTORS, _LEAST_COLUMNS = 8, 64
_RUN_BYTES = 16 * 1024  # of weights, for the narrowest tile
# Setting a block up takes as long as so many more rows, and so many more columns.
_ROWS_TO_LOAD, _COLUMNS_TO_MASK = 6, 10


class Skipping(NamedTuple):
    kernel: Kernel
    least_columns: int


def sparse_buffers(steps: Iterable[Step]) -> set[Buffer]:
    """Those that may well be full of zeros: what ReLU or its gradient has made, and copies."""
    found: set[Buffer] = set()
    for step in steps:
        if isinstance(step, Repeat):
            found |= sparse_buffers(step.steps)
        elif isinstance(step, Loop):
            terms: list[bool] = []
            for term in step.formula:
                if isinstance(term, View):
                    terms.append(term.buffer in found)
                else:
                    keeps = term.name in _KEEP_ZEROS and any(terms[at] for at in term.operands)
                    terms.append(keeps or term.name in _MAKE_ZEROS)
            found.update(store.view.buffer for store in step.stores if terms[store.term])
    return found


def may_have_zeros(left: View, sparse: Collection[Buffer]) -> bool:
    is_given = left.buffer.name is not None  # such as pixels, or counts of words
    return left.dtype == INT16 or (left.dtype == FLOAT32 and (is_given or left.buffer in sparse))


def skipping_for(product: Contraction, right: Matrices, machine: Machine) -> Skipping | None:
    _, rows, depth, columns = product.extents
    if is_symbolic((columns, depth)) or typical(rows) < _LEAST_ROWS or depth < _LEAST_DEPTH:
        return None
    lanes, width = machine.lanes, right.panel_width
    narrowest = max(_LEAST_VECTORS * lanes, _LEAST_COLUMNS)
    least = ceil_div(narrowest, width)
    if columns < least * width:
        return None
    counts = range(least, max(narrowest * 3 // 2 // width, least) + 1)
    feature = machine.dot.feature if product.is_of_words else None
    share = 0.85 if lanes == 8 else 0.7  # Only the first has been measured.
    shape = lanes, width // lanes, counts, min(_RUN_BYTES // (4 * narrowest), MASK_BITS), share
    kernel = Kernel.specialised("skipping", "zero_skipper", feature, *shape, arity=1)
    return Skipping(kernel, least * width)


@deferred
@functools.lru_cache(4096)
def skipping_block(
    rows: int, columns: int, least_columns: int, most_sums: int, cores: int
) -> tuple[int, int]:
    """Rows and columns. Blocks are few and large, so each core should get as many as the others."""
    groups, options = ceil(columns / least_columns), []
    fewest = ceil(groups / (most_sums // min(rows, MAX_BLOCK_ROWS) // least_columns))
    for doublings in range(cores.bit_length() + 1):
        width = ceil(groups / (fewest << doublings)) * least_columns
        across = ceil(columns / width)
        unit = cores // math.gcd(cores, across)
        height = ceil(rows / (unit * ceil(rows / (MAX_BLOCK_ROWS * unit))))
        each = (height + _ROWS_TO_LOAD) * (min(width, columns) + _COLUMNS_TO_MASK)
        options.append((ceil(ceil(rows / height) * across / cores) * each, height, width))
    return min(options)[1:]
