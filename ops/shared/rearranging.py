"""Copying and reordering elements with views alone."""

from collections.abc import Sequence

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.graph.extents import same
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor


def _copied(x: Tensor, shape: Shape, times: Sequence[int], whole_axes: bool) -> Tensor:
    """Copies of `x`, taken to be of `shape`, through a new axis beside each one that grows."""
    spaced, copies, merged = [], [], []
    for extent, count in zip(shape, times, strict=True):
        if same(count, 1):
            spaced += [extent]
            copies += [extent]
        else:
            spaced += [1, extent] if whole_axes else [extent, 1]
            copies += [count, extent] if whole_axes else [extent, count]
        merged += [count * extent]
    return P.reshape(P.broadcast_to(P.reshape(x, spaced), copies), merged)


def repeat(x: Tensor, times: Sequence[int]) -> Tensor:
    """Each element, repeated so many times along each axis."""
    return _copied(x, x.shape, times, whole_axes=False)


def tile(x: Tensor, times: Sequence[int]) -> Tensor:
    """NumPy's `tile`: all of `x`, repeated so many times along each of the last axes."""
    shape = (1,) * (len(times) - x.ndim) + x.shape
    return _copied(x, shape, [*[1] * (x.ndim - len(times)), *times], whole_axes=True)


def _image_shape(x: Tensor, side: int) -> Shape:
    if side < 1:
        raise MXNetError(f"the size of a block must be at least 1, not {side}")
    if x.ndim != 4:
        raise MXNetError("expected the axes (batch, channel, height, width)")
    return x.shape


def depth_to_space(x: Tensor, side: int, by_channel: bool = False) -> Tensor:
    """Spread the depth over square blocks of pixels.

    The depth runs over a block's rows, its columns and the channels; or `by_channel`, over the
    channels first.
    """
    batch, depth, height, width = _image_shape(x, side)
    channels, spare = divmod(depth, side**2)
    if spare:
        raise MXNetError(f"{depth} channels do not fill blocks of {side}x{side}")
    if by_channel:
        pixels = x.reshape(batch, channels, side, side, height, width).transpose(0, 1, 4, 2, 5, 3)
    else:
        pixels = x.reshape(batch, side, side, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    return pixels.reshape(batch, channels, height * side, width * side)


def space_to_depth(x: Tensor, side: int, by_channel: bool = False) -> Tensor:
    """The inverse of `depth_to_space`."""
    batch, channels, height, width = _image_shape(x, side)
    if height % side or width % side:
        raise MXNetError(f"blocks of {side}x{side} do not divide {height}x{width} pixels")
    rows, columns = height // side, width // side
    pixels = x.reshape(batch, channels, rows, side, columns, side)
    blocks = P.transpose(pixels, (0, 1, 3, 5, 2, 4) if by_channel else (0, 3, 5, 1, 2, 4))
    return blocks.reshape(batch, channels * side**2, rows, columns)
