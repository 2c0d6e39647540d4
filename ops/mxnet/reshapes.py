"""Operators that give the same elements another shape or order."""

import math
from collections.abc import Iterator

from symbind.base import MXNetError
from symbind.graph import PartialShape, Shape
from symbind.graph.extents import is_unknown
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType, operator
from symbind.ops.mxnet.habits import at_least_1d
from symbind.ops.primitives import Tensor
from symbind.ops.shared import rearranging

# The codes in the `shape` of a Reshape.
_KEEP, _INFER, _KEEP_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


def _decode(codes: Ints, source: Shape) -> Iterator[int]:
    """The extents that `codes` stand for, with -1 left in. Each code consumes axes of `source`."""
    pending, axes = iter(codes), iter(source)

    def next_of(items: Iterator[int]) -> int:
        if (item := next(items, None)) is None:
            raise MXNetError(f"the shape codes {codes} do not fit the axes of {source}")
        return item

    for code in pending:
        if code == _KEEP:
            yield next_of(axes)
        elif code == _KEEP_REST:
            yield from axes
        elif code == _MERGE:
            yield next_of(axes) * next_of(axes)
        elif code == _SPLIT:
            yield from _factors(next_of(axes), next_of(pending), next_of(pending))
        elif code >= _INFER:
            next(axes, None)
            yield code
        else:
            raise MXNetError(f"{code} is neither an extent nor a shape code")


def _factors(extent: int, first: int, second: int) -> tuple[int, int]:
    outer = extent // second if first == _INFER and second > 0 else first
    inner = extent // first if second == _INFER and first > 0 else second
    if outer < 0 or inner < 0 or outer * inner != extent:
        raise MXNetError(f"cannot split an extent of {extent} into {first} and {second}")
    return outer, inner


def _same_size(data: Shape, output: Shape) -> dict[str, PartialShape]:
    """One unknown extent of the input follows from the size of the output."""
    unknown = [axis for axis, extent in enumerate(data) if is_unknown(extent)]
    rest = math.prod(extent for extent in data if not is_unknown(extent))
    if len(unknown) != 1 or not rest or any(map(is_unknown, output)):
        return {}
    return {"data": P.with_extent(data, unknown[0], math.prod(output) // rest)}


@operator("Reshape", "reshape", shapes=_same_size)
def reshape(
    data: Tensor,
    *,
    shape: Ints = (),
    reverse: bool = False,
    target_shape: Ints = (),
    keep_highest: bool = False,
) -> Tensor:
    """The same elements in another shape.

    In `shape`, 0 keeps an extent, -1 infers one, -2 keeps all that remain, -3 merges two, and -4
    splits one into the next two numbers. `reverse` matches the codes from the right.
    """
    if shape:
        order = -1 if reverse else 1
        return P.reshape(data, list(_decode(shape[::order], data.shape[::order]))[::order])
    if not target_shape:
        raise MXNetError("the attribute shape is required")
    extents = [extent or _INFER for extent in target_shape]
    return P.reshape(data, [data.shape[0], *extents[1:]] if keep_highest else extents)


def _axis_range(rank: int, begin: int | None, end: int | None) -> tuple[int, int]:
    start, stop = begin or 0, rank if end is None else end
    start, stop = (bound + rank if bound < 0 else bound for bound in (start, stop))
    if not 0 <= start <= stop <= rank:
        raise MXNetError(f"the axes from {begin} to {end} are no range of {rank} axes")
    return start, stop


@operator("reshape_like")
def reshape_like(
    lhs: Tensor,
    rhs: AnyType,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Tensor:
    """Reshape a range of the axes of `lhs` to a range of those of `rhs`; by default, all."""
    start, stop = _axis_range(lhs.ndim, lhs_begin, lhs_end)
    borrowed = rhs.shape[slice(*_axis_range(rhs.ndim, rhs_begin, rhs_end))]
    return at_least_1d(lhs.reshape(*lhs.shape[:start], *borrowed, *lhs.shape[stop:]))


@operator("Flatten", "flatten")
def flatten(data: Tensor) -> Tensor:
    """Merge all axes but the first."""
    return data.reshape(data.shape[0], math.prod(data.shape[1:]))


def _unexpanded(output: Shape, axis: int) -> dict[str, Shape]:
    axis = P.axis_index(axis, len(output))
    return {"data": output[:axis] + output[axis + 1 :]}


@operator("expand_dims", shapes=_unexpanded)
def expand_dims(data: Tensor, *, axis: int) -> Tensor:
    """Insert an axis of extent 1."""
    return P.expand_dims(data, axis)


@operator("squeeze")
def squeeze(data: Tensor, *, axis: Ints | None = None) -> Tensor:
    """Remove these axes of extent 1; by default, all such axes."""
    if axis is None:
        axis = tuple(a for a, extent in enumerate(data.shape) if extent == 1)
    return at_least_1d(P.squeeze(data, axis))


def _permutation(axes: Ints, rank: int) -> Ints:
    if len(axes) not in (0, rank):
        raise MXNetError(f"the axes {axes} are no permutation of {rank} axes")
    return P.axis_indices(axes or reversed(range(rank)), rank)


def _untransposed(output: Shape, axes: Ints) -> dict[str, Shape]:
    order = P.inverse_permutation(_permutation(axes, len(output)))
    return {"data": tuple(output[axis] for axis in order)}


@operator("transpose", shapes=_untransposed)
def transpose(data: Tensor, *, axes: Ints = ()) -> Tensor:
    """Permute the axes; by default, reverse their order."""
    return P.transpose(data, _permutation(axes, data.ndim))


def _swap(rank: int, dim1: int, dim2: int) -> Ints:
    first, second = P.axis_index(dim1, rank), P.axis_index(dim2, rank)
    return tuple({first: second, second: first}.get(axis, axis) for axis in range(rank))


@operator(
    "SwapAxis",
    "swapaxes",
    shapes=lambda output, dim1, dim2: _untransposed(output, _swap(len(output), dim1, dim2)),
)
def swap_axes(data: Tensor, *, dim1: int = 0, dim2: int = 0) -> Tensor:
    """Exchange two axes."""
    return P.transpose(data, _swap(data.ndim, dim1, dim2))


@operator("reverse", "flip", same_shape=True)
def reverse(data: Tensor, *, axis: Ints) -> Tensor:
    """Reverse the order of the elements along these axes."""
    return P.flip(data, axis)


@operator("depth_to_space")
def depth_to_space(data: Tensor, *, block_size: int) -> Tensor:
    """Spread channels over square blocks of pixels."""
    return rearranging.depth_to_space(data, block_size)


@operator("space_to_depth")
def space_to_depth(data: Tensor, *, block_size: int) -> Tensor:
    """Gather square blocks of pixels into channels."""
    return rearranging.space_to_depth(data, block_size)
