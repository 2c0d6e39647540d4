"""Joins a depthwise convolution with the shallow product that it reads, as in mobile networks."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from symbind.compiler.cpu import blocks
from symbind.compiler.cpu.depthwise import STEPS, depthwise_cost, row_kernel, taps_of
from symbind.compiler.cpu.kernels.records import (
    DEPTHWISE_TILES,
    MAX_BLOCK_DEPTH,
    MAX_BLOCK_ROWS,
    MAX_DEPTHWISE_RUN,
    RING_BYTES,
    SUMS_BYTES,
    Expansion,
    Grid,
    Matrices,
    Sweep,
)
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.panels import flat_axes
from symbind.compiler.cpu.tasks import Kernel, Task, share_out
from symbind.compiler.schedule.buffers import Buffer, View, coalesce
from symbind.compiler.schedule.steps import Loop, Sliding, Step
from symbind.graph.extents import ceil_div, deferred, is_symbolic, same
from symbind.graph.types import FLOAT32
from symbind.ops.primitives import Window

_EXPAND_AND_CONVOLVE = Kernel.imported("expansion", "expand_and_convolve")
_BLOCKS_PER_THREAD = 6
_ROWS_FOR_EACH_SHARED = 7  # Two bands both compute the rows between them.
_LEAST_COLUMNS, _MOST_COLUMNS = 32, SUMS_BYTES // (4 * MAX_BLOCK_ROWS)


class Expanding(NamedTuple):
    """The `product` that a depthwise convolution takes over, and the fills of its `border`.

    Those are the zeros of the window's padding, since the product stores all else.
    """

    product: Loop
    border: Sequence[Step]


def find_expansions(stages: Mapping[str, Sequence[Step]]) -> dict[Loop, Expanding]:
    """By the depthwise convolution."""
    seen = {x.images.buffer for steps in stages.values() for _, _, x in _depthwise_loops(steps)}
    if not seen:
        return {}
    users: dict[Buffer, list[tuple[str, int]]] = defaultdict(list)
    for stage, steps in stages.items():
        for at, step in enumerate(steps):
            for buffer in seen.intersection((*step.reads, *step.writes)):
                users[buffer].append((stage, at))

    found = {}
    for stage, steps in stages.items():
        for at, loop, sliding in _depthwise_loops(steps):
            places = users[buffer := sliding.images.buffer]
            if not buffer.is_temporary or places[0][0] != stage or places[-1] != (stage, at):
                continue
            *writers, _ = (steps[place] for _, place in places)
            written = {b for step in steps[places[0][1] : at + 1] for b in step.writes}
            match writers:
                case [Loop() as product, *border] if (
                    loop.reads.count(buffer) == 1
                    and all(set(step.writes) == {buffer} for step in writers)
                    and all(map(_is_fill, border))
                    and _is_shallow_source(product, sliding.images)
                    and written.isdisjoint(product.reads)
                ):
                    found[loop] = Expanding(product, border)
    return found


def _depthwise_loops(steps: Sequence[Step]) -> Iterator[tuple[int, Loop, Sliding]]:
    for at, step in enumerate(steps):
        sliding = isinstance(step, Loop) and step.contraction and step.contraction.sliding
        if isinstance(step, Loop) and sliding and _is_usual(sliding.window):
            yield at, step, sliding


def _is_usual(window: Window) -> bool:
    """It is flat, and sees some pixel wherever it stands."""
    if window.dilation != (1, 1) or is_symbolic((window.kernel, window.stride, window.padding)):
        return False
    return all(
        1 < taps <= MAX_DEPTHWISE_RUN and stride in STEPS and 0 <= min(ends) <= max(ends) < taps
        for taps, stride, ends in zip(window.kernel, window.stride, window.padding, strict=True)
    )


def _is_fill(step: Step) -> bool:
    return isinstance(step, Loop) and step.describe() == "fill"


def _is_shallow_source(loop: Loop, images: View) -> bool:
    """Whether it is a plain product with a row for each pixel, and stores just those."""
    product, sums = loop.contraction, loop.sums
    if not (product and sums) or product.tiling or product.sliding or len(loop.stores) > 1:
        return False
    batch, _, depth, columns = product.extents
    is_of_four_bytes = product.right.dtype.itemsize == sums.dtype.itemsize == FLOAT32.itemsize
    if is_symbolic((depth, columns)) or depth > MAX_BLOCK_DEPTH or not is_of_four_bytes:
        return False
    stored = loop.stores[0].view.transposed(sums.order())
    return same(
        (batch, columns, stored.offset, *coalesce(stored.axes)),
        (1, images.shape[-1], images.offset, *coalesce(images.axes)),
    )


def expansion_task(first: Loop, right: Matrices, second: Loop, machine: Machine) -> Task:
    """`right` is the packed operand of the `first`."""
    product, depthwise = first.contraction, second.contraction
    assert product and depthwise and depthwise.sliding
    (images, window), left, weights = depthwise.sliding, product.left, depthwise.right
    (count, *extents, channels), (_, rows, depth, _) = images.shape, product.extents
    results = depthwise.left.shape[1:3]
    *parts, columns, ring_rows = _cut(
        count, results, channels, window.kernel, window.stride, right.panel_width, machine.threads
    )
    befores, counts = (before for before, _ in window.padding), map(ceil_div, results, parts)
    down, across = map(
        Sweep, extents, befores, window.kernel, window.stride, results, parts, counts
    )
    cost = blocks.product_cost(first, right, 1, rows)
    cost += depthwise_cost(second, window.taps, machine.lanes)
    total = count * down.parts * across.parts * ceil_div(channels, columns)
    per_item, items = share_out(total, cost)
    stride, first_depth_axis = columns * FLOAT32.itemsize, len(left.shape) - product.depth_rank
    arguments = Expansion(
        left=left,
        row_axes=flat_axes(left, left.axes[:first_depth_axis]),
        depth_axes=flat_axes(left, left.axes[first_depth_axis:]),
        right=right,
        between=_epilogue_into_ring(first, channels, stride, machine),
        down=down,
        across=across,
        columns=columns,
        pixel_stride=stride,
        ring_rows=ring_rows,
        filters=taps_of(weights, 1),
        multiply=row_kernel(machine.lanes, across.taps, across.stride),
        epilogue=blocks.epilogue_of(second, channels, stride, machine),
        total=total,
        per_item=per_item,
    )
    sources = [left.buffer, right.start.buffer, *first.reads[2:]]
    return Task(
        wording=(
            *("product ", (rows, depth), " x ", (depth, channels), f": {first.describe()}; "),
            *("depthwise ", (count * math.prod(results), window.taps, channels)),
            f": {second.describe()}",
        ),
        layers=tuple(dict.fromkeys((*first.layers, *second.layers))),
        kernel=_EXPAND_AND_CONVOLVE,
        arguments=arguments,
        reads=[*sources, *second.reads[1:]],
        writes=second.writes,
        items=items,
        cost=cost,
        in_place=[pair for pair in second.in_place_pairs() if pair[1] not in sources],
    )


def _epilogue_into_ring(loop: Loop, columns: int, stride: int, machine: Machine) -> Grid:
    """Its results lie as its sums do, wherever the kernel says."""
    assert loop.sums
    like_sums = replace(loop, stores=(loop.stores[0]._replace(view=loop.sums),))
    grid = blocks.epilogue_of(like_sums, columns, stride, machine)
    # The sums are the first operand and the results the last. Each has two steps.
    return grid._replace(starts=(*grid.starts[:-1], None), steps=[*grid.steps[:-2], stride, 4])


@deferred
@functools.lru_cache(1024)
def _cut(
    images: int,
    results: tuple[int, int],
    channels: int,
    taps: tuple[int, int],
    strides: tuple[int, int],
    panel_width: int,
    threads: int,
) -> tuple[int, int, int, int]:
    """A block's rows, pixels and channels of results, and the rows of its ring."""
    (height, width), wanted = results, _BLOCKS_PER_THREAD * threads if threads > 1 else 1
    widest = (MAX_BLOCK_ROWS - taps[1]) // strides[1] + 1
    strip = min(blocks.even_share(width, widest, DEPTHWISE_TILES[0]), width)
    wanted = ceil(wanted / (images * ceil(width / strip)))
    least_rows = _ROWS_FOR_EACH_SHARED * max(taps[0] - strides[0], 1)
    band = ceil(height / max(min(wanted, height * strides[0] // least_rows), 1))
    wanted = ceil(wanted / ceil(height / band))

    seen = (strip - 1) * strides[1] + taps[1]
    ring_rows = blocks.even_share(band * strides[0], MAX_BLOCK_ROWS // seen, 1) + taps[0] - 1
    most = min(RING_BYTES // (4 * seen * (ring_rows + 1)), _MOST_COLUMNS)
    share = min(max(ceil(channels / wanted), _LEAST_COLUMNS), most)
    return band, strip, blocks.even_share(channels, share, panel_width), ring_rows
