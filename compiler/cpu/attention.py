"""The tasks for attention and its gradient."""

import functools
import math
from collections.abc import Sequence

from symbind.compiler.cpu.blocks import VECTOR_COST, even_share
from symbind.compiler.cpu.kernels.records import (
    ATTENTION_BYTES,
    COLUMN_OPERATIONS,
    MAX_BLOCK_QUERIES,
    Adjustment,
    Attention,
    AttentionGradient,
    Rows,
)
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.panels import flat_axes, tile_kernel
from symbind.compiler.cpu.tasks import Kernel, Task, nanoseconds, share_out
from symbind.compiler.passes.attention import ATTENTION_GRADIENT, with_operands
from symbind.compiler.schedule.buffers import CACHE_LINE, View
from symbind.compiler.schedule.steps import Call
from symbind.graph.extents import ceil_div, deferred, maximum, same
from symbind.graph.types import FLOAT32

_ATTEND = Kernel.imported("attention", "attend")
_DIFFERENTIATE = Kernel.imported("attention", "differentiate")

_SOFTMAX_STEPS = 24  # A softmax takes as long as so many steps of a product.
_RUN = 256  # keys at a time, where they do not all fit


def attention_task(call: Call, machine: Machine) -> Task:
    queries, keys, values, scale, *operands = call.inputs
    is_gradient = call.node.primitive is ATTENTION_GRADIENT
    arriving = operands.pop(0) if is_gradient else None
    of_scores, of_weights, *backward = (
        (*(_adjustment(*each) for each in chain), None)
        for chain in with_operands(call.node.attrs["chains"], operands)
    )
    if not is_gradient:
        keys, values = _shared(keys, values)

    lanes, matrices = machine.lanes, math.prod(keys.shape[:-2])
    (key_count, key_size), value_size = keys.shape[-2:], values.shape[-1]
    query_count = math.prod(queries.shape[:-1]) // matrices
    room = lanes * ceil_div(maximum(key_size, value_size), lanes)
    block_queries, stride, run = _block_shape(query_count, key_count, room, lanes, 1 + is_gradient)
    blocks = ceil_div(query_count, block_queries)
    units = matrices * call.node.attrs.get("shares", blocks)
    steps = key_size + value_size + _SOFTMAX_STEPS + is_gradient * (2 * key_size + value_size)
    vectors = matrices * ceil_div(query_count, lanes) * key_count
    cost = nanoseconds(vectors * steps, VECTOR_COST) + 200 * matrices
    per_item, items = share_out(units, cost)
    result, *sums = map(_rows, call.outputs)
    job = Attention(
        queries=_rows(queries),
        keys=_rows(keys),
        values=_rows(values),
        scale=scale,
        of_scores=of_scores,
        of_weights=of_weights,
        result=result,
        query_count=query_count,
        key_count=key_count,
        key_size=key_size,
        value_size=value_size,
        room=room,
        block_queries=block_queries,
        stride=stride,
        run=run,
        blocks=blocks,
        units=units,
        per_item=per_item,
        lanes=lanes,
        widest=len(machine.tile_heights),
        multiply=tile_kernel(FLOAT32, machine),
        operate=Kernel.specialised("columns", "column_operator", lanes, arity=8),
        score_few=Kernel.specialised("few_queries", "few_scorer", lanes, arity=2),
    )
    name = "attention gradient " if is_gradient else "attention "
    wording = name, (matrices, query_count, key_size), " over ", (key_count, value_size)
    task = Task(wording, call.layers, _ATTEND, job, call.reads, call.writes, items, cost)
    if arriving is None:
        return task
    (to_softmax, to_product), (of_keys, of_values) = backward, sums
    gradient = AttentionGradient(
        job, _rows(arriving), to_softmax, to_product, of_keys, of_values, call.node.attrs["shares"]
    )
    return task._replace(kernel=_DIFFERENTIATE, arguments=gradient)


def _rows(view: View) -> Rows:
    *_, (run, down), (_, across) = (1, 0), *zip(view.shape, view.byte_strides, strict=True)
    return Rows(view, flat_axes(view, view.axes[:-1]), run, down, across, view.dtype.itemsize)


def _adjustment(name: str, operands: Sequence[View]) -> Adjustment:
    first, second, *_ = *map(_rows, operands), None, None
    return Adjustment(COLUMN_OPERATIONS.index(name), first, second)


def _shared(keys: View, values: View) -> Sequence[View]:
    """Without the repeats of each matrix, so that the heads of a group read it once, together."""

    def unrepeated(view: View) -> View:
        batch = view.axes[:-2]
        while batch and same(batch[-1][1], 0):
            batch.pop()
        return view.restrided([*batch, *view.axes[-2:]])

    shared = unrepeated(keys), unrepeated(values)
    return shared if same(*(math.prod(x.shape[:-2]) for x in shared)) else (keys, values)


@functools.partial(deferred, least=1)
@functools.lru_cache(1024)
def _block_shape(
    queries: int, keys: int, room: int, lanes: int, copies: int
) -> tuple[int, int, int]:
    """The queries of a block, the stride of its scores, and how many keys it takes at a time.

    The widest block is best, but a narrow one that holds all keys computes its scores only once.
    """
    for run in (keys, _RUN):
        for most in range(MAX_BLOCK_QUERIES, lanes, -lanes):
            width = even_share(queries, most, lanes)
            stride = 4 * width + CACHE_LINE * (4 * width % (4 * CACHE_LINE) == 0)
            if copies * (2 * room + run) * stride <= ATTENTION_BYTES:
                return width, stride, run
    raise AssertionError(f"heads of {room} do not fit")
