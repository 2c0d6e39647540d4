"""Functions on arrays that are more than an operator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symbind.base.errors import BadValue
from symbind.ndarray._creation import array
from symbind.ndarray._operators import functions
from symbind.runtime.eager.ndarray import NDArray

Axes = int | Sequence[int]


def concatenate(arrays: Sequence[NDArray], axis: int = 0, always_copy: bool = True) -> NDArray:
    """The arrays, joined along an axis. Without `always_copy`, a lone array is returned itself."""
    if len(arrays) == 1 and not always_copy:
        return arrays[0]
    joined: NDArray = functions["Concat"](*arrays, dim=axis)
    return joined


def moveaxis(tensor: NDArray, source: Axes, destination: Axes) -> NDArray:
    """A copy in which some axes have new positions, and the others keep their order."""
    labelled = np.broadcast_to(0, range(tensor.ndim))  # Each axis has its number as its extent.
    try:
        axes = np.moveaxis(labelled, source, destination).shape
    except ValueError as error:
        raise BadValue(f"moveaxis: {error}") from None
    moved: NDArray = functions["transpose"](tensor, axes=axes)
    return moved


def split_v2(
    ary: NDArray, indices_or_sections: Axes, axis: int = 0, squeeze_axis: bool = False
) -> NDArray | list[NDArray]:
    """Equal sections along an axis, or the pieces between some indices."""
    return ary.split_v2(indices_or_sections, axis, squeeze_axis)


def histogram(a: NDArray, bins: Any = 10, range: Sequence[float] | None = None) -> Any:
    """Counts and bin edges. `bins` gives the edges, or the number of equal bins in `range`."""
    if isinstance(bins, NDArray):
        return functions["_histogram"](a, bins)
    if range is not None:
        return functions["_histogram"](a, bin_cnt=bins, range=range)
    try:
        return tuple(array(part, a.context) for part in np.histogram(a.asnumpy(), bins))
    except ValueError as error:
        raise BadValue(f"histogram: {error}") from None


def onehot_encode(indices: NDArray, out: NDArray) -> NDArray:
    """Fill each row of `out` with zeros, and a one at its index."""
    functions["one_hot"](indices, depth=out.shape[-1], out=out)
    return out


def to_dlpack_for_read(data: NDArray) -> Any:
    """A DLPack capsule that shares the array's memory, once all work on it has finished."""
    return data.to_dlpack_for_read()


def to_dlpack_for_write(data: NDArray) -> Any:
    """A DLPack capsule through which the array's memory may be changed."""
    return data.to_dlpack_for_write()
