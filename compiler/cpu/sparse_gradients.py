"""Tasks for the gradients of convolutions that pass over zeros."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator

from symbind.compiler.cpu.blocks import VECTOR_COST, even_share
from symbind.compiler.cpu.kernels.records import MASK_BITS, Collecting, Pairing, Patch, Spreading
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.panels import flat_axes
from symbind.compiler.cpu.tasks import Kernel, Task, nanoseconds
from symbind.compiler.schedule.buffers import View
from symbind.compiler.schedule.steps import Call
from symbind.graph.extents import ceil_div, deferred
from symbind.graph.types import FLOAT32

_SPREAD = Kernel.imported("sparse_gradients", "spread_filters")
_COLLECT = Kernel.imported("sparse_gradients", "collect_windows")
_SPARE_REGISTERS = 3  # for a factor, and for the mask and the floats of a partial vector
_SHARE_OF_DENSE_COST = 0.4
_LEAST_ITEMS = 16  # Bands decide the order of a sum, so they do not depend on the threads.


def data_gradient_tasks(call: Call, machine: Machine) -> Iterator[Task]:
    (grad, filters, _), (images,), window = call.inputs, call.outputs, call.node.attrs["window"]
    pairing, (count, rows, *_) = _pairing(call, images, filters, machine), grad.shape
    band = _band_rows(count, rows, ceil_div(window.span[0], window.stride[0]))
    row_pixels, bands = math.prod(grad.shape[2:-1]), ceil_div(rows, band)
    for is_odd in 0, 1:
        arguments = Spreading(
            pairing=pairing,
            is_odd=is_odd,
            bands=(bands + 1 - is_odd) // 2,
            band_pixels=band * row_pixels,
            band_bytes=band * window.stride[0] * images.byte_strides[1],
            image_pixels=rows * row_pixels,
            image_bytes=math.prod(images.shape[1:]) * FLOAT32.itemsize,
        )
        items = count * arguments.bands
        yield _task(call, "data", _SPREAD, arguments, items, items * arguments.band_pixels, machine)


@functools.partial(deferred, least=1)
def _band_rows(images: int, rows: int, least: int) -> int:
    if images >= _LEAST_ITEMS:
        return rows
    return max(math.ceil(rows / (2 * math.ceil(_LEAST_ITEMS / images))), least)


def filter_gradient_task(call: Call, machine: Machine) -> Task:
    (grad, images, _), (sums,) = call.inputs, call.outputs
    pairing, shares = _pairing(call, images, sums, machine), sums.shape[0]
    pixels = math.prod(grad.shape[:-1])
    arguments = Collecting(pairing, pixels, ceil_div(pixels, shares))
    return _task(call, "filters", _COLLECT, arguments, shares * pairing.blocks, pixels, machine)


def _task(
    call: Call,
    of: str,
    kernel: Kernel,
    arguments: Spreading | Collecting,
    items: int,
    pixels: int,
    machine: Machine,
) -> Task:
    pairing = arguments.pairing
    shape = pixels, pairing.filter_count, pairing.filter_bytes // FLOAT32.itemsize
    cost = nanoseconds(math.prod(shape), _SHARE_OF_DENSE_COST * VECTOR_COST / machine.lanes)
    wording = f"sparse gradient of {of} ", shape
    return Task(wording, call.layers, kernel, arguments, call.reads, call.writes, items, cost)


def _pairing(call: Call, images: View, filters: View, machine: Machine) -> Pairing:
    (grad, _, zero), window = call.inputs, call.node.attrs["window"]
    seen, block = images.windows(window), even_share(grad.shape[-1], MASK_BITS, 1)
    patches = tuple(_patches(seen, filters, window.rank, machine))
    return Pairing(
        grad=grad,
        zero=zero,
        pixel_axes=flat_axes(seen, seen.axes[: 1 + window.rank]),
        images=images,
        window_line_stride=seen.byte_strides[-3],
        filters=filters,
        filter_count=grad.shape[-1],
        filter_bytes=window.taps * images.shape[-1] * FLOAT32.itemsize,
        filter_line_stride=filters.byte_strides[-3],
        block_filters=block,
        blocks=ceil_div(grad.shape[-1], block),
        patches=patches,
        patch_count=len(patches),
    )


def _patches(seen: View, filters: View, rank: int, machine: Machine) -> Iterator[Patch]:
    """A line is the channels of the taps along the last axis."""
    *planes, lines, taps, channels = (1, *filters.shape[-1 - rank :])
    width, lanes, most = taps * channels, machine.lanes, machine.registers - _SPARE_REGISTERS
    part = even_share(width, most * lanes, lanes)
    height = even_share(lines, most // ceil_div(part, lanes), 1)
    for *line, left in itertools.product(
        *map(range, planes), range(0, lines, height), range(0, width, part)
    ):
        shape = min(height, lines - line[-1]), min(part, width - left)
        first = *line, *divmod(left, channels)
        offsets = (
            sum(map(operator.mul, first, view.byte_strides[-2 - rank :]))
            for view in (seen, filters)
        )
        add = Kernel.specialised("patches", "patch_adder", lanes, *shape, arity=1)
        yield Patch(add, *offsets)
