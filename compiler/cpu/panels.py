"""Right operands of products: the width of their panels, and the tasks that pack them."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from symbind.compiler.cpu.kernels.records import MAX_BLOCK_DEPTH, Axes, Matrices, Packing
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.points import evaluation_task
from symbind.compiler.cpu.tasks import Kernel, Task, nanoseconds, only_if, share_out
from symbind.compiler.schedule.buffers import View, coalesce
from symbind.compiler.schedule.steps import Contraction
from symbind.graph import DType, TensorType
from symbind.graph.extents import ceil_div, deferred, is_symbolic, same

_PACK_ALL = Kernel.imported("packing", "pack_all")
_ELEMENT_COST = 0.3  # nanoseconds
_STEP_OVERHEAD = 3  # cycles. With it, 14 sums take a seventh longer for each than 24, as measured.
_ROW_MAJOR_PIECE_DEPTH = 32  # So few rows are read at once that each is still read in order.


class Rights(NamedTuple):
    """A right operand as it can `always` be read, and a `packed` copy that some shapes make."""

    always: Matrices
    packed: Matrices | None = None
    is_packed: int = 0


class Panels:
    """Remembers which right operands have been packed, so that products can share them."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._packed: dict[tuple[View, int, int], Matrices] = {}

    def pack(
        self, product: Contraction, layers: tuple[str, ...], is_wanted: int
    ) -> tuple[Rights, list[Task]]:
        """A product's right operand, and any task that packs it wherever `is_wanted` is 1.

        Where it is not packed ahead, each block packs what it needs.
        """
        key = product.right, product.batch_rank, _points_to_add(product)
        source = self._packed.get(key) or self._unpacked(product)
        if not source.pack or same(is_wanted, 0):
            return Rights(source), []
        packed, tasks = self._packing(product, source, layers)
        if is_symbolic(is_wanted):
            packed.start.buffer.size *= is_wanted
            return Rights(source, packed, is_wanted), list(only_if(is_wanted, tasks))
        self._packed[key] = packed
        return Rights(packed), tasks

    def _packing(
        self, product: Contraction, source: Matrices, layers: tuple[str, ...]
    ) -> tuple[Matrices, list[Task]]:
        right, points = product.right, _points_to_add(product)
        batch = right.axes[: product.batch_rank]
        # A matrix that the batch repeats is packed once.
        distinct = [(extent if stride or points else 1, stride) for extent, stride in batch]
        panels = ceil_div(source.columns, source.panel_width)
        shape = (*(extent for extent, _ in distinct), panels * source.depth * source.panel_width)
        whole = View.temporary(TensorType((points + shape[0], *shape[1:]), product.sums.dtype))
        packed = whole.restrided(zip(shape, whole.strides, strict=True), points * shape[-1])
        repeated = list(zip(right.shape[: product.batch_rank], packed.strides, strict=False))
        matrices = source._replace(start=whole, batch_axes=flat_axes(packed, repeated), pack=None)

        depth = _ROW_MAJOR_PIECE_DEPTH if same(right.strides[-1], 1) else MAX_BLOCK_DEPTH
        pieces = math.prod(shape[:-1]) * panels * ceil_div(source.depth, depth)
        cost = nanoseconds(packed.size, _ELEMENT_COST)
        per_item, items = share_out(pieces, cost)
        source = source._replace(batch_axes=flat_axes(right, distinct))
        packing = Packing(source, packed, depth, pieces, per_item)
        task = Task(
            wording=("pack ", (source.depth, source.columns)),
            layers=layers,
            kernel=_PACK_ALL,
            arguments=packing,
            reads=[right.buffer],
            writes=[packed.buffer],
            items=items,
            cost=cost,
        )
        if product.tiling and points:
            return matrices, [task, evaluation_task(whole, product.tiling, layers, source.lanes)]
        return matrices, [task]

    def _unpacked(self, product: Contraction) -> Matrices:
        right, dtype, machine = product.right, product.sums.dtype, self._machine
        heights = machine.word_tile_heights if product.is_of_words else machine.tile_heights
        lanes = machine.lanes_of(dtype)
        likes_width = product.is_of_words and machine.has_wide_word_tiles
        vectors, height = _best_tile(ceil_div(right.shape[-1], lanes), heights, likes_width)
        return Matrices(
            start=right,
            batch_axes=flat_axes(right, right.axes[: product.batch_rank]),
            depth_axes=flat_axes(right, right.axes[product.batch_rank : -1]),
            column_stride=right.strides[-1] * right.dtype.itemsize,
            depth=math.prod(right.shape[product.batch_rank : -1]),
            columns=right.shape[-1],
            item_bytes=dtype.itemsize,
            lanes=lanes,
            panel_width=vectors * lanes,
            pack=_packing_kernel(right.dtype, dtype, lanes),
            multiply=_word_kernel(machine) if product.is_of_words else tile_kernel(dtype, machine),
            tile_height=height,
        )


def _points_to_add(product: Contraction) -> int:
    """The matrices that go before a filter's taps. Integers are at their points already."""
    return product.tiling.points if product.tiling and not product.is_of_words else 0


@functools.cache
def _packing_kernel(stored: DType, packed: DType, lanes: int) -> Kernel:
    return Kernel.specialised("packing", "panel_packer", stored.name, packed.name, lanes, arity=6)


@functools.cache
def tile_kernel(dtype: DType, machine: Machine) -> Kernel:
    shape = machine.lanes_of(dtype), machine.tile_heights
    return Kernel.specialised("tiles", "tile_multiplier", dtype.name, *shape, arity=1)


def _word_kernel(machine: Machine) -> Kernel:
    left, feature = machine.dot
    shape = machine.lanes, machine.word_tile_heights, machine.held_words
    return Kernel.specialised("dots", "word_multiplier", feature, left.name, *shape, arity=1)


def flat_axes(view: View, axes: Sequence[tuple[int, int]]) -> Axes:
    extents, strides = [], []
    for extent, stride in coalesce(axes) or [(1, 0)]:
        extents.append(extent)
        strides.append(stride * view.buffer.dtype.itemsize)
    return Axes(len(extents), extents, strides)


@deferred
@functools.lru_cache(1024)
def _best_tile(vectors: int, heights: tuple[int, ...], likes_width: bool) -> tuple[int, int]:
    """The width in vectors, and the height, at which a row of `vectors` takes the fewest cycles."""

    def cycles_per_row(width: int) -> float:
        # Two multiply-adds and two loads issue in a cycle, and a multiply-add takes four.
        height = heights[width - 1]
        issuing = max(height * width, height + width + 1, 8) / 2
        return (issuing + _STEP_OVERHEAD) / height if width else 0

    def rank(width: int) -> tuple[float, int]:
        cycles = vectors // width * cycles_per_row(width) + cycles_per_row(vectors % width)
        return cycles, vectors % width  # At a tie, the panels that waste least.

    widths = range(1, min(len(heights), vectors) + 1)
    width = min(reversed(widths) if likes_width else widths, key=rank)
    return width, heights[width - 1]
