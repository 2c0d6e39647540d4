"""Operators that join tensors along an axis, or split one into several."""

import itertools
from collections.abc import Sequence
from operator import lt

from symbind.base import MXNetError
from symbind.graph import PartialShape, Shape
from symbind.graph.extents import indicator, is_unknown
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import operator
from symbind.ops.mxnet.habits import counted_outputs
from symbind.ops.primitives import Tensor

Expected = dict[str, Sequence[PartialShape | None]]


def _like_neighbours(data: Sequence[PartialShape | None]) -> Expected:
    """Expect each input to be like the last known one before it, which ties them all together."""
    first = next(filter(None, data), None)
    before = itertools.accumulate(data, lambda last, shape: shape or last, initial=first)
    return {"data": list(before)[:-1]}


def _but_axis(shape: Shape | None, axis: int) -> PartialShape | None:
    if shape is None:
        return None
    axis = P.axis_index(axis, len(shape))
    return (*shape[:axis], None, *shape[axis + 1 :])


def _alike_but_for_dim(data: Sequence[Shape | None], dim: int) -> Expected:
    return _like_neighbours([_but_axis(shape, dim) for shape in data])


def _like_the_output(data: Sequence[Shape | None], output: Shape, dim: int) -> Expected:
    return {"data": [_but_axis(output, dim)] * len(data)}


def _equal_shares(data: Sequence[Shape | None], output: Shape, dim: int) -> Expected:
    """Inputs of unknown extent share equally what the others leave of the output."""
    known = {at: s[dim] for at, s in enumerate(data) if s and not is_unknown(s[dim])}
    if len(known) == len(data) or is_unknown(output[dim]):
        return {}
    extent = max(output[dim] - sum(known.values()), 0) // (len(data) - len(known))
    share = P.with_extent(output, dim, extent)
    return {"data": [None if at in known else share for at in range(len(data))]}


def _the_remainder(data: Sequence[Shape | None], output: Shape, dim: int) -> Expected:
    is_certain = sum(not shape or is_unknown(shape[dim]) for shape in data) == 1
    return _equal_shares(data, output, dim) if is_certain else {}


@operator(
    "Concat",
    "concat",
    "_sparse_concat",
    count="num_args",
    shapes=[_alike_but_for_dim, _like_the_output, _the_remainder],
)
def concat(*data: Tensor, num_args: int, dim: int = 1) -> Tensor:
    """Join the inputs along the axis `dim`."""
    return P.concatenate(data, dim)


@operator(
    "_rnn_param_concat",
    count="num_args",
    shapes=[_alike_but_for_dim, _like_the_output, _equal_shares],
)
def rnn_param_concat(*data: Tensor, num_args: int, dim: int = 1) -> Tensor:
    """`Concat` for the weights of an RNN, whose two directions have input weights of one size."""
    return P.concatenate(data, dim)


@operator("stack", count="num_args", shapes=_like_neighbours)
def stack(*data: Tensor, axis: int = 0, num_args: int) -> Tensor:
    """Join inputs of one shape along a new axis."""
    return P.stack(data, axis)


def _parts(data: Tensor, extents: Sequence[int], axis: int, squeeze: bool) -> list[Tensor]:
    parts = P.split(data, extents, axis)
    return [P.squeeze(part, axis) if squeeze else part for part in parts]


def _whole_of(output: Shape, num_outputs: int, axis: int, squeeze_axis: bool) -> dict[str, Shape]:
    if not squeeze_axis:
        axis = P.axis_index(axis, len(output))
        return {"data": P.with_extent(output, axis, output[axis] * num_outputs)}
    axis = P.axis_index(axis, len(output) + 1)
    return {"data": (*output[:axis], num_outputs, *output[axis:])}


@operator("SliceChannel", "split", outputs=lambda num_outputs: num_outputs, shapes=_whole_of)
def slice_channel(
    data: Tensor, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False
) -> list[Tensor]:
    """Split into equal parts along `axis`, which `squeeze_axis` then removes."""
    extent = data.shape[P.axis_index(axis, data.ndim)]
    if extent % num_outputs:
        raise MXNetError(
            f"axis {axis} of {data.shape} does not split into {num_outputs} equal parts"
        )
    return _parts(data, [extent // num_outputs] * num_outputs, axis, squeeze_axis)


def _split_outputs(indices: Ints, sections: int) -> list[str] | int:
    return counted_outputs(sections if sections > 0 else len(indices))


@operator("_split_v2", outputs=_split_outputs)
def split_v2(
    data: Tensor, *, indices: Ints, axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> list[Tensor]:
    """Split along `axis` into so many `sections`, or into parts that start at `indices`."""
    extent = data.shape[P.axis_index(axis, data.ndim)]
    if sections > 0:
        least, longer = divmod(extent, sections)
        extents = [least + indicator(part, lt, longer) for part in range(sections)]
    else:
        extents = [stop - start for start, stop in itertools.pairwise((*indices, extent))]
        if indices[0] != 0 or any(part < 0 for part in extents):
            raise MXNetError(f"indices must rise from 0 to at most {extent}, unlike {indices}")
    return _parts(data, extents, axis, squeeze_axis)
