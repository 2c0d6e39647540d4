"""Operators that rearrange, cut and join."""

from typing import Literal

from symbind.base import MXNetError
from symbind.graph import TensorType
from symbind.graph.extents import maximum, minimum, same
from symbind.graph.types import INT64
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import KnownInts, onnx_operator
from symbind.ops.primitives import Tensor
from symbind.ops.shared import rearranging
from symbind.ops.shared.axes import as_matrix, diagonal_numbers
from symbind.ops.shared.padding import padded_positions

# Tables of positions are computed in NumPy at bind, one entry for each of an axis.
MAX_TABLE = 2**26


def check_table_size(entries: float) -> None:
    if not entries <= MAX_TABLE:
        raise MXNetError("it would need a table of more than 2**26 positions for one axis")


def take_positions(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`take` at known positions. An image is read channels-last, as its neighbours lay it out."""
    if x.ndim < 4 or axis < 2:
        return P.take(x, positions, axis)
    return P.move_axis(P.take(P.move_axis(x, 1, -1), positions, axis - 1), -1, 1)


def pairs(pads: Ints, count: int) -> tuple[tuple[int, int], ...]:
    """(before, after) for each of `count` axes, from ONNX's list of all befores, then afters."""
    if len(pads) != 2 * count:
        raise MXNetError(f"expected {2 * count} pads, not {pads}")
    return tuple(zip(pads[:count], pads[count:], strict=True))


@onnx_operator("Reshape")
def reshape(x: Tensor, shape: KnownInts, *, allowzero: bool = False) -> Tensor:
    return P.reshape(x, (n if n or allowzero else x.shape[axis] for axis, n in enumerate(shape)))


@onnx_operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return as_matrix(x, axis if axis == x.ndim else P.axis_index(axis, x.ndim))


@onnx_operator("Squeeze")
def squeeze(x: Tensor, axes: KnownInts | None = None) -> Tensor:
    return P.squeeze(x, axes or [a for a, n in enumerate(x.shape) if n == 1])


@onnx_operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: KnownInts) -> Tensor:
    return P.expand_dims(x, axes)


@onnx_operator("Transpose")
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return P.transpose(x, reversed(range(x.ndim)) if perm is None else perm)


@onnx_operator("Expand")
def expand(x: Tensor, shape: KnownInts) -> Tensor:
    return P.broadcast_to(x, P.broadcast_shapes(x.shape, shape))


@onnx_operator("Tile")
def tile(x: Tensor, repeats: KnownInts) -> Tensor:
    if len(repeats) != x.ndim:
        raise MXNetError(f"expected {x.ndim} repeats, not {repeats}")
    return rearranging.tile(x, repeats)


@onnx_operator("Concat")
def concat(*pieces: Tensor, axis: int) -> Tensor:
    # PyTorch lets an empty vector join tensors of any shape.
    return P.concatenate([x for x in pieces if x.shape != (0,)] or pieces, axis)


@onnx_operator("Split", outputs=lambda num_outputs: num_outputs)
def split(
    x: Tensor, extents: KnownInts | None = None, *, axis: int = 0, num_outputs: int = 1
) -> tuple[Tensor, ...]:
    if extents is None:
        total = x.shape[P.axis_index(axis, x.ndim)]
        each = -(-total // num_outputs)
        extents = tuple(
            minimum(each, maximum(total - each * part, 0)) for part in range(num_outputs)
        )
    return P.split(x, extents, axis)


@onnx_operator("Slice")
def slice_(
    x: Tensor,
    starts: KnownInts,
    ends: KnownInts,
    axes: KnownInts | None = None,
    steps: KnownInts | None = None,
) -> Tensor:
    chosen = P.axis_indices(range(len(starts)) if axes is None else axes, x.ndim)
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        chosen, starts, ends, steps or [1] * len(starts), strict=True
    ):
        # Where Python would take nothing, ONNX starts a backward slice at the first element.
        key[axis] = slice(maximum(start, -x.shape[axis]) if step < 0 else start, end, step)
    return P.subscript(x, key)


@onnx_operator("Pad")
def pad(
    x: Tensor,
    pads: KnownInts,
    value: AnyType | None = None,
    axes: KnownInts | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Tensor:
    chosen = P.axis_indices(range(x.ndim) if axes is None else axes, x.ndim)
    by_axis = dict(zip(chosen, pairs(pads, len(chosen)), strict=True))
    widths = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode == "constant":
        if value is None or value.size == 0:
            return P.pad(x, widths)
        if (fill := P.constant_value(value)) is not None:
            return P.pad(x, widths, fill.item())
        inside = P.pad(P.full(x.shape, True, bool), widths)
        return P.where(inside, P.pad(x, widths), value.reshape().astype(x.dtype))
    x = P.pad(x, [(minimum(before, 0), minimum(after, 0)) for before, after in widths])
    for axis, (before, after) in enumerate(widths):
        if not same(grown := (maximum(before, 0), maximum(after, 0)), (0, 0)):
            check_table_size(x.shape[axis] + sum(grown))
            type_ = TensorType((x.shape[axis] + sum(grown),), INT64)
            x = take_positions(
                x, P.table(padded_positions, (x.shape[axis], grown, mode), type_), axis
            )
    return x


@onnx_operator("Trilu")
def trilu(x: Tensor, k: AnyType | None = None, *, upper: bool = True) -> Tensor:
    rows, columns = x.shape[-2:]
    diagonal = diagonal_numbers(rows, columns)
    edge = 0 if k is None else k.reshape()
    return P.where(diagonal >= edge if upper else diagonal <= edge, x, 0)


BlockOrder = Literal["DCR", "CRD"]


@onnx_operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: BlockOrder = "DCR") -> Tensor:
    return rearranging.depth_to_space(x, blocksize, by_channel=mode == "CRD")


@onnx_operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: BlockOrder = "DCR") -> Tensor:
    return rearranging.space_to_depth(x, blocksize, by_channel=mode == "CRD")
