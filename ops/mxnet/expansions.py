"""Operators that enlarge a tensor by repeating or padding it."""

from typing import Literal

from symbind.base import MXNetError
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType, operator
from symbind.ops.mxnet.habits import check_at_least
from symbind.ops.primitives import Tensor
from symbind.ops.shared import rearranging


def _grown(data: Tensor, axes: Ints, extents: Ints) -> Tensor:
    if len(axes) != len(extents):
        raise MXNetError(f"the axes {axes} do not pair with the extents {extents}")
    wanted = dict(zip(P.axis_indices(axes, data.ndim), extents, strict=True))
    return P.broadcast_to(data, [wanted.get(a, extent) for a, extent in enumerate(data.shape)])


@operator("broadcast_axis", "broadcast_axes")
def broadcast_axis(data: Tensor, *, axis: Ints = (), size: Ints = ()) -> Tensor:
    """Repeat along these axes of extent 1, to the extents `size`."""
    return _grown(data, axis, size)


@operator("broadcast_to")
def broadcast_to(data: Tensor, *, shape: Ints = ()) -> Tensor:
    """Repeat along axes of extent 1, to `shape`, in which 0 keeps an extent."""
    if len(shape) != data.ndim:
        raise MXNetError(f"cannot broadcast {data.shape} to {shape}: the numbers of axes differ")
    return P.broadcast_to(data, [new or old for new, old in zip(shape, data.shape, strict=True)])


@operator("broadcast_like")
def broadcast_like(
    lhs: Tensor, rhs: AnyType, *, lhs_axes: Ints | None = None, rhs_axes: Ints | None = None
) -> Tensor:
    """Repeat `lhs` along `lhs_axes`, to the extents of `rhs` along `rhs_axes`; by default, all."""
    if lhs_axes is None and rhs_axes is None:
        return _grown(lhs, tuple(range(lhs.ndim)), rhs.shape)
    if not lhs_axes or not rhs_axes:
        raise MXNetError("give both of lhs_axes and rhs_axes, or neither")
    return _grown(lhs, lhs_axes, tuple(rhs.shape[P.axis_index(a, rhs.ndim)] for a in rhs_axes))


@operator("tile")
def tile(data: Tensor, *, reps: Ints) -> Tensor:
    """Repeat the whole tensor, `reps` times along each of the last axes."""
    check_at_least(0, reps=min(reps, default=0))
    return rearranging.tile(data, reps)


@operator("repeat")
def repeat(data: Tensor, *, repeats: int, axis: int | None = None) -> Tensor:
    """Repeat each element along `axis`, or with no axis in the flattened tensor."""
    check_at_least(0, repeats=repeats)
    if axis is None:
        data, axis = data.reshape(data.size), 0
    return rearranging.repeat(data, P.with_extent((1,) * data.ndim, axis, repeats))


def _margin(x: Tensor, axis: int, width: int, mode: str) -> Tensor:
    """The `width` elements that precede `x` along `axis`."""
    if mode == "edge":
        return _grown(P.slice_axis(x, axis, 0, 1), (axis,), (width,))
    if width and width >= x.shape[axis]:
        raise MXNetError(f"an axis of extent {x.shape[axis]} cannot reflect {width} elements")
    return P.slice_axis(x, axis, width, 0, -1)


@operator("Pad", "pad")
def pad(
    data: Tensor,
    *,
    mode: Literal["constant", "edge", "reflect"],
    pad_width: Ints,
    constant_value: float = 0.0,
) -> Tensor:
    """Add margins: `pad_width` holds the width before and after each axis in turn."""
    if len(pad_width) != 2 * data.ndim:
        raise MXNetError(f"pad_width must have two numbers for each of {data.ndim} axes")
    widths = list(zip(pad_width[::2], pad_width[1::2], strict=True))
    if mode == "constant":
        return P.pad(data, widths, constant_value)
    for axis, (before, after) in enumerate(widths):
        if before > 0 or after > 0:
            head = _margin(data, axis, max(before, 0), mode)
            tail = P.flip(_margin(P.flip(data, axis), axis, max(after, 0), mode), axis)
            data = P.concatenate([head, data, tail], axis)
    return P.pad(data, [(min(before, 0), min(after, 0)) for before, after in widths])
