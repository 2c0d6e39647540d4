"""The gradients of a convolution, when most of the gradient of its result is zero.

Both take it in squares of pixels and filters, with a mask for each row or column that says where
it is not zero. For the data, a pixel's window gains the filters in its mask. For the filters, a
filter gains the windows in its mask.
"""

from typing import Any

import numpy as np

from symbind.compiler.cpu.kernels.axes import evenly_spaced, fill_offsets
from symbind.compiler.cpu.kernels.masks import float_mask, mask_columns
from symbind.compiler.cpu.kernels.patches import Additions
from symbind.compiler.cpu.kernels.records import MASK_BITS, Collecting, Pairing, Patch, Spreading
from symbind.compiler.cpu.kernels.staging import staged
from symbind.native.intrinsics import (
    address_of,
    call,
    clear_bytes,
    helper,
    pointer,
    read,
    stack,
)


def spread_filters(address: int, begin: int, end: int) -> int:
    """A work item is a band."""
    task = read(Spreading, address)
    pairing = read(Pairing, task.pairing)
    for item in range(begin, end):
        image, pair = divmod(item, task.bands)
        if not task.is_odd:
            start = 2 * pair * task.band_bytes
            size = 2 * task.band_bytes if pair < task.bands - 1 else task.image_bytes - start
            clear_bytes(pairing.images + image * task.image_bytes + start, size)
        start = image * task.image_pixels + (2 * pair + task.is_odd) * task.band_pixels
        stop = min(start + task.band_pixels, (image + 1) * task.image_pixels)
        for first in range(start, stop, MASK_BITS):
            pixels = min(MASK_BITS, stop - first)
            for block in range(pairing.blocks):
                _spread_square(pairing, first, pixels, block * pairing.block_filters)
    return 0


@helper
def _spread_square(pairing: Any, first: int, pixels: int, side: int) -> None:
    masks, in_images = stack(np.int64, MASK_BITS), stack(np.int64, MASK_BITS)
    count = min(pairing.block_filters, pairing.filter_count - side)
    stride = 4 * pairing.filter_count
    in_filters = evenly_spaced(stack(np.int64, MASK_BITS), count, pairing.filter_bytes)
    fill_offsets(in_images, pairing.pixel_axes, first, pixels)
    grad, zero = pairing.grad + first * stride + 4 * side, pointer(pairing.zero, np.float32)[0]
    for pixel in range(pixels):
        masks[pixel] = float_mask(grad + pixel * stride, count, zero)
    for index in range(pairing.patch_count):
        patch = read(Patch, pointer(pairing.patches, np.int64)[index])
        additions = Additions(
            pixels,
            address_of(masks),
            grad,
            stride,
            4,
            pairing.filters + side * pairing.filter_bytes + patch.in_filter,
            in_filters,
            pairing.filter_line_stride,
            pairing.images + patch.in_window,
            address_of(in_images),
            pairing.window_line_stride,
        )
        call(patch.add, staged(additions))


def collect_windows(address: int, begin: int, end: int) -> int:
    """A work item is a block of filters, over a share of the pixels."""
    task = read(Collecting, address)
    pairing = read(Pairing, task.pairing)
    for item in range(begin, end):
        share, block = divmod(item, pairing.blocks)
        side = block * pairing.block_filters
        count = min(pairing.block_filters, pairing.filter_count - side)
        sums = pairing.filters + (share * pairing.filter_count + side) * pairing.filter_bytes
        clear_bytes(sums, count * pairing.filter_bytes)
        stop = min((share + 1) * task.share_pixels, task.pixels)
        for first in range(share * task.share_pixels, stop, MASK_BITS):
            _collect_square(pairing, first, min(MASK_BITS, stop - first), side, count, sums)
    return 0


@helper
def _collect_square(
    pairing: Any, first: int, pixels: int, side: int, count: int, sums: int
) -> None:
    masks, in_images = address_of(stack(np.int64, MASK_BITS)), stack(np.int64, MASK_BITS)
    in_filters = evenly_spaced(stack(np.int64, MASK_BITS), count, pairing.filter_bytes)
    fill_offsets(in_images, pairing.pixel_axes, first, pixels)
    stride = 4 * pairing.filter_count
    grad, zero = pairing.grad + first * stride + 4 * side, pointer(pairing.zero, np.float32)[0]
    mask_columns(masks, grad, stride, pixels, count, zero)
    for index in range(pairing.patch_count):
        patch = read(Patch, pointer(pairing.patches, np.int64)[index])
        additions = Additions(
            count,
            masks,
            grad,
            4,
            stride,
            pairing.images + patch.in_window,
            address_of(in_images),
            pairing.window_line_stride,
            sums + patch.in_filter,
            in_filters,
            pairing.filter_line_stride,
        )
        call(patch.add, staged(additions))
