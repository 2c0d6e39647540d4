"""From flat indices along `Axes` to byte offsets."""

from typing import Any

import numpy as np

from symbind.compiler.cpu.kernels.records import Axes
from symbind.native.intrinsics import address_of, helper, pointer, read


@helper
def offset_of(address: int, index: int) -> int:
    axes = read(Axes, address)
    extents, strides = pointer(axes.extents, np.int64), pointer(axes.strides, np.int64)
    offset, axis = 0, axes.rank - 1
    while axis:
        index, position = divmod(index, extents[axis])
        offset += position * strides[axis]
        axis -= 1
    return int(offset + index * strides[0])


@helper
def evenly_spaced(table: Any, count: int, stride: int) -> int:
    for index in range(count):
        table[index] = index * stride
    return int(address_of(table))


@helper
def fill_offsets(table: Any, address: int, first: int, count: int) -> None:
    axes = read(Axes, address)
    extent = pointer(axes.extents, np.int64)[axes.rank - 1]
    stride = pointer(axes.strides, np.int64)[axes.rank - 1]
    done, run = 0, extent - (first if first < extent else first % extent)
    while done < count:
        offset = offset_of(address, first + done)
        for step in range(min(run, count - done)):
            table[done + step] = offset + step * stride
        done, run = done + run, extent
