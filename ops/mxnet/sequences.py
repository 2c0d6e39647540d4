"""Operators on batches of padded sequences. Steps and batch are the first two axes."""

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.graph.types import INT64
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType, operator
from symbind.ops.mxnet.habits import KEEPS_SHAPE, counts_like_data
from symbind.ops.primitives import Tensor

_LENGTH_TYPE = counts_like_data("sequence_length")


def _inputs(use_sequence_length: bool) -> list[str]:
    return ["data", "sequence_length"] if use_sequence_length else ["data"]


def _length_shape(data: Shape, axis: int) -> dict[str, Shape]:
    if axis not in (0, 1):
        raise MXNetError(f"axis must be 0 or 1, not {axis}")
    if len(data) < 2:
        raise MXNetError("expected data with axes for the steps and the batch")
    return {"sequence_length": (data[1 - axis],)}


def _steps_and_lengths(data: Tensor, lengths: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Each step's number and each sequence's length, both with the first two axes of `data`."""
    count = data.shape[axis]
    steps = P.expand_dims(P.iota(count), 1 - axis)
    return steps, P.expand_dims(P.clip(lengths.astype(INT64), 0, count), axis)


def _read_steps(data: Tensor, steps: Tensor, axis: int) -> Tensor:
    """Whole rows of features, at a step of each sequence's own."""
    by_sequence, wanted = P.move_axis(data, axis, 1), P.move_axis(steps, axis, 1)
    rows = P.gather(by_sequence.reshape(*by_sequence.shape[:2], -1), wanted)
    return P.move_axis(rows.reshape(*wanted.shape, *data.shape[2:]), 1, axis)


@operator("SequenceLast", inputs=_inputs, shapes=_length_shape, dtypes=_LENGTH_TYPE)
def sequence_last(
    data: Tensor,
    sequence_length: AnyType | None = None,
    *,
    use_sequence_length: bool = False,
    axis: int = 0,
) -> Tensor:
    """The last step of each sequence."""
    if sequence_length is None:
        return P.squeeze(P.slice_axis(data, axis, -1, None), axis)
    _, lengths = _steps_and_lengths(data, sequence_length, axis)
    return P.squeeze(_read_steps(data, lengths - 1, axis), axis)


@operator("SequenceMask", inputs=_inputs, shapes=[*KEEPS_SHAPE, _length_shape], dtypes=_LENGTH_TYPE)
def sequence_mask(
    data: Tensor,
    sequence_length: AnyType | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: int = 0,
) -> Tensor:
    """`data`, with `value` at the steps past each sequence's length."""
    if sequence_length is None:
        return data
    steps, lengths = _steps_and_lengths(data, sequence_length, axis)
    return P.where(P.expand_dims(steps < lengths, range(2, data.ndim)), data, value)


@operator(
    "SequenceReverse",
    inputs=_inputs,
    shapes=[*KEEPS_SHAPE, _length_shape],
    dtypes=_LENGTH_TYPE,
)
def sequence_reverse(
    data: Tensor,
    sequence_length: AnyType | None = None,
    *,
    use_sequence_length: bool = False,
    axis: int = 0,
) -> Tensor:
    """Each sequence backwards. Its padding stays where it is."""
    if sequence_length is None:
        return P.flip(data, axis)
    steps, lengths = _steps_and_lengths(data, sequence_length, axis)
    sources = P.where(steps < lengths, lengths - 1 - steps, steps)
    result = _read_steps(data, sources, axis)
    # The reordering is its own inverse, so its gradient needs no scatter.
    return P.custom_gradient(result, [data], lambda grad: [_read_steps(grad, sources, axis)])
