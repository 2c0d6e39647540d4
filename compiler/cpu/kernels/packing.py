"""Copies right operands into panels, which a register tile reads from start to end."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from symbind.compiler.cpu.kernels import access
from symbind.compiler.cpu.kernels.axes import fill_offsets, offset_of
from symbind.compiler.cpu.kernels.conversions import cast
from symbind.compiler.cpu.kernels.lanes import WORD, Lanes, element_type, transposed
from symbind.compiler.cpu.kernels.records import MAX_BLOCK_DEPTH, Axes, Matrices, Packing
from symbind.compiler.cpu.kernels.tiles import prefetch
from symbind.graph import DType
from symbind.native.intrinsics import call, intrinsic, pointer, read, stack

_FETCHED_AHEAD_BYTES = 128


def pack_all(address: int, begin: int, end: int) -> int:
    packing = read(Packing, address)
    right = read(Matrices, packing.source)
    panels = -(-right.columns // right.panel_width)
    first = begin * packing.pieces_per_item
    for piece in range(first, min(end * packing.pieces_per_item, packing.pieces)):
        rest, panel = divmod(piece, panels)
        batch, layer = divmod(rest, -(-right.depth // packing.piece_depth))
        k = layer * packing.piece_depth
        row = (batch * panels + panel) * right.depth + k
        target = packing.destination + row * right.panel_width * right.item_bytes
        depth = min(packing.piece_depth, right.depth - k)
        call(right.pack, packing.source, target, batch, panel * right.panel_width, k, depth)
    return 0


def panel_packer(stored: str, dtype: str, lanes: int) -> Callable[..., int]:
    """The `pack` function of `Matrices`, for up to `MAX_BLOCK_DEPTH` rows of one panel."""
    stored_size, size = np.dtype(stored).itemsize, np.dtype(dtype).itemsize
    copy_lanes = _lane_copier(np.dtype(stored), np.dtype(dtype), lanes)
    transpose_square = _square_transposer(np.dtype(stored), np.dtype(dtype), lanes)

    def pack(address: int, panel: int, batch: int, column: int, first: int, depth: int) -> int:
        right = read(Matrices, address)
        offsets = stack(np.int64, MAX_BLOCK_DEPTH)
        fill_offsets(offsets, right.depth_axes, first, depth)
        depth_axes = read(Axes, right.depth_axes)
        is_adjacent = pointer(depth_axes.strides, np.int64)[0] == stored_size
        is_transposed = is_adjacent and depth_axes.rank == 1 and depth >= lanes
        across, down = right.column_stride, right.panel_width * size
        source = right.start + offset_of(right.batch_axes, batch) + column * across
        stop = min(column + right.panel_width, right.columns)
        while column < stop:
            k = 0
            while is_transposed and k < depth:
                k = min(k, depth - lanes)  # The last square may overlap the one before.
                transpose_square(panel + k * down, down, source + offsets[k], across, stop - column)
                k += lanes
            while k < depth:
                if across == stored_size:  # Too many rows at once for the processor to foresee.
                    prefetch(source + offsets[k] + _FETCHED_AHEAD_BYTES)
                copy_lanes(panel + k * down, source + offsets[k], across, stop - column)
                k += 1
            column, source, panel = column + lanes, source + lanes * across, panel + lanes * size
        return 0

    return pack


def _put(builder: Any, value: Any, stored: DType, dtype: DType, target: Any) -> None:
    access.store_adjacent(builder, cast(Lanes(builder, value, stored), dtype).value, target)


def _lane_copier(stored: DType, dtype: DType, lanes: int) -> Callable[..., Any]:
    """`copy_lanes(target, source, stride, count)` fills one vector, with zeros past `count`."""
    vector = ir.VectorType(element_type(stored), lanes)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        target, source, stride, count = values
        is_whole = builder.icmp_signed(">=", count, WORD(lanes))
        is_adjacent = builder.icmp_signed("==", stride, WORD(stored.itemsize))
        with builder.if_else(is_whole, likely=True) as by_count:
            for branch, part in zip(by_count, (None, count), strict=True):
                with branch, builder.if_else(is_adjacent) as (adjacent, strided):
                    with adjacent:
                        value = access.load_adjacent(builder, vector, source, part)
                        _put(builder, value, stored, dtype, target)
                    with strided:
                        value = access.load_strided(builder, vector, source, stride, part)
                        _put(builder, value, stored, dtype, target)

    @intrinsic
    def copy_lanes(_: Any, target: Any, source: Any, stride: Any, count: Any) -> Any:
        return types.none(*[types.int64] * 4), generate

    return copy_lanes


def _square_transposer(stored: DType, dtype: DType, lanes: int) -> Callable[..., Any]:
    """`transpose_square(target, target_stride, source, source_stride, count)` fills `lanes`
    vectors. Past `count`, their lanes repeat the last."""
    vector = ir.VectorType(element_type(stored), lanes)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        target, down, source, across, count = values
        rows = [access.load_adjacent(builder, vector, source)]
        for index in map(WORD, range(1, lanes)):
            exists = builder.icmp_signed("<", index, count)
            source = builder.add(source, builder.select(exists, across, WORD(0)))
            rows.append(access.load_adjacent(builder, vector, source))
        for x in transposed([Lanes(builder, value, stored) for value in rows]):
            _put(builder, x.value, stored, dtype, target)
            target = builder.add(target, down)

    @intrinsic
    def transpose_square(_: Any, target: Any, down: Any, source: Any, across: Any, n: Any) -> Any:
        return types.none(*[types.int64] * 5), generate

    return transpose_square
