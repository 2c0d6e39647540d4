"""A sequence in its two forms: one tensor with an axis of time, or a list with a tensor a step."""

from collections.abc import Sequence
from typing import Any

from symbind import ndarray, symbol
from symbind.gluon._errors import Mismatch
from symbind.gluon.parameter import tensor_types
from symbind.ndarray import NDArray


def namespace_of(inputs: Any) -> Any:
    """`mx.nd` or `mx.sym`, for a sequence."""
    first = inputs if isinstance(inputs, tensor_types) else inputs[0]
    return ndarray if isinstance(first, NDArray) else symbol


def as_steps(inputs: Any, length: int, axis: int) -> list[Any]:
    if not isinstance(inputs, tensor_types):
        steps = list(inputs)
    elif isinstance(inputs, NDArray):
        parts = ndarray.split(inputs, num_outputs=inputs.shape[axis], axis=axis, squeeze_axis=True)
        steps = parts if isinstance(parts, list) else [parts]
    else:
        steps = list(symbol.split(inputs, num_outputs=length, axis=axis, squeeze_axis=True))
    if length not in (None, len(steps)):
        raise Mismatch(f"The sequence has {len(steps)} steps, not {length}")
    return steps


def as_tensor(inputs: Any, axis: int) -> Any:
    return (
        inputs
        if isinstance(inputs, tensor_types)
        else namespace_of(inputs).stack(*inputs, axis=axis)
    )


def as_wanted(outputs: Any, length: int, axis: int, merge: bool | None) -> Any:
    """Merged, in steps, or with None as it is."""
    if merge is None:
        return outputs
    return as_tensor(outputs, axis) if merge else as_steps(outputs, length, axis)


def masked(outputs: Any, valid_length: Any, axis: int) -> Any:
    """One tensor, with zeros past each sample's length."""
    merged, F = as_tensor(outputs, axis), namespace_of(outputs)
    return F.SequenceMask(merged, valid_length, use_sequence_length=True, axis=axis)


def reversed_steps(steps: Sequence[Any], valid_length: Any) -> list[Any]:
    """Each sample backwards, while its padding stays at the end."""
    if valid_length is None:
        return list(reversed(steps))
    F = namespace_of(steps)
    turned = F.SequenceReverse(as_tensor(steps, 0), valid_length, use_sequence_length=True)
    return as_steps(turned, len(steps), 0)


def format_sequence(
    length: int, inputs: Any, layout: str, merge: bool | None, in_layout: str | None = None
) -> tuple[Any, int, Any, int]:
    """The sequence as wanted, its axis of time, its namespace, and its batch size or 0."""
    axis, given = layout.index("T"), in_layout or layout
    is_merged = isinstance(inputs, tensor_types)
    first = inputs if is_merged else inputs[0]
    batch_size = (
        first.shape[given.index("N") if is_merged else 0] if isinstance(first, NDArray) else 0
    )
    if is_merged and given != layout:
        inputs = inputs.swapaxes(axis, given.index("T"))
    return as_wanted(inputs, length, axis, merge), axis, namespace_of(first), batch_size
