"""The tasks for attention and its gradient."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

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
from symbind.compiler.passes.attention import with_operands
from symbind.compiler.schedule.buffers import CACHE_LINE, View
from symbind.compiler.schedule.steps import Call
from symbind.graph.extents import ceil_div, deferred, maximum, same
from symbind.graph.types import FLOAT32

_ATTEND = Kernel.imported("attention", "attend")
_DIFFERENTIATE = Kernel.imported("attention_gradient", "differentiate")

_SOFTMAX_STEPS = 24  # A softmax takes as long as so many steps of a product.
_MATRIX_COST = 500  # nanoseconds
_RUN = 256  # keys at a time, where they do not all fit

_Chain = tuple[Adjustment | None, ...]


class _Views(NamedTuple):
    queries: View
    keys: View
    values: View
    scale: View
    result: View
    kept: View | None = None

    @property
    def matrices(self) -> int:
        return math.prod(self.keys.shape[:-2])


def attention_task(call: Call, machine: Machine) -> Task:
    (queries, keys, values, scale, *operands), (result, *kept) = call.inputs, call.outputs
    if not kept:
        keys, values = _shared(keys, values)
    views = _Views(queries, keys, values, scale, result, *kept)
    job, cost = _job(views, _chains(call, operands), None, machine)
    return _task("attention ", call, _ATTEND, job, job, views, cost)


def attention_gradient_task(call: Call, machine: Machine) -> Task:
    queries, keys, values, scale, arriving, kept, *operands = call.inputs
    (result, of_keys, of_values), shares = call.outputs, call.node.attrs["shares"]
    *forward, to_softmax, to_product = _chains(call, operands)
    views = _Views(queries, keys, values, scale, result, kept)
    job, cost = _job(views, forward, shares, machine)
    gradient = AttentionGradient(
        job, _rows(arriving), to_softmax, to_product, _rows(of_keys), _rows(of_values), shares
    )
    return _task("attention gradient ", call, _DIFFERENTIATE, gradient, job, views, cost)


def _task(
    name: str, call: Call, kernel: Kernel, record: object, job: Attention, views: _Views, cost: int
) -> Task:
    queries = views.matrices, job.query_count, job.key_size
    wording = name, queries, " over ", (job.key_count, job.value_size)
    items = ceil_div(job.units, job.per_item)
    return Task(wording, call.layers, kernel, record, call.reads, call.writes, items, cost)


def _job(
    views: _Views, chains: Sequence[_Chain], shares: int | None, machine: Machine
) -> tuple[Attention, int]:
    """With its cost. Only a gradient has `shares`. It takes twice the memory, and twice as long."""
    lanes, matrices, copies = machine.lanes, views.matrices, 2 if shares else 1
    (key_count, key_size), value_size = views.keys.shape[-2:], views.values.shape[-1]
    query_count = math.prod(views.queries.shape[:-1]) // matrices
    room = lanes * ceil_div(maximum(key_size, value_size), lanes)
    block_queries, stride, run = _block_shape(query_count, key_count, room, lanes, copies)
    blocks = ceil_div(query_count, block_queries)
    units = matrices * (shares or blocks)
    vectors = copies * matrices * ceil_div(query_count, lanes) * key_count
    cost = nanoseconds(vectors * (key_size + value_size + _SOFTMAX_STEPS), VECTOR_COST)
    cost += _MATRIX_COST * matrices
    job = Attention(
        queries=_rows(views.queries),
        keys=_rows(views.keys),
        values=_rows(views.values),
        scale=views.scale,
        of_scores=chains[0],
        of_weights=chains[1],
        result=_rows(views.result),
        kept=views.kept and _rows(views.kept),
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
        per_item=share_out(units, cost)[0],
        lanes=lanes,
        widest=len(machine.tile_heights),
        multiply=tile_kernel(FLOAT32, machine),
        operate=Kernel.specialised("columns", "column_operator", lanes, arity=8),
        score_few=Kernel.specialised("few_queries", "few_scorer", lanes, arity=2),
    )
    return job, cost


def _chains(call: Call, operands: Sequence[View]) -> list[_Chain]:
    chains = with_operands(call.node.attrs["chains"], operands)
    return [(*(_adjustment(*each) for each in chain), None) for chain in chains]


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
