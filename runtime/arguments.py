"""An executor's arrays and shapes by name, from MXNet's several ways of giving them."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from symbind.base import MXNetError, did_you_mean
from symbind.base.errors import BadType, BadValue, listed
from symbind.base.numpy_shapes import is_np_shape
from symbind.formats.entries import DENSE
from symbind.graph import PartialShape, TensorType
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import Context
from symbind.runtime.eager.ndarray import NDArray
from symbind.runtime.sparse_buffer import blank

Value = TypeVar("Value")

Arrays: TypeAlias = Mapping[str, NDArray | None] | Sequence[NDArray | None]
GradReq: TypeAlias = str | Mapping[str, str] | Sequence[str]

_REQUESTS = ("write", "add", "null")


class BoundArrays(dict[str, Value]):
    """A dict in which storing another array under a bound name binds that array instead.

    Other changes, such as adding or removing names, leave `bound` and the executor as they are.
    """

    def __init__(self, arrays: Mapping[str, Value], rebind: Callable[[str, Buffer], None]) -> None:
        super().__init__(arrays)
        self.bound = dict(arrays)
        self._rebind = rebind

    def __setitem__(self, name: str, array: Value) -> None:
        if (present := self.bound.get(name, array)) is not array:
            if not isinstance(present, NDArray):
                raise BadValue(f"{name} was bound without a gradient, so it cannot be given one")
            self._rebind(name, checked_array(name, array, present.handle.type).handle)
            self.bound[name] = array
        super().__setitem__(name, array)

    def update(self, *others: Any, **arrays: Value) -> None:
        for name, array in dict(*others, **arrays).items():
            self[name] = array

    def __reduce__(self) -> tuple[type, tuple[dict[str, Value]]]:
        return dict, (dict(self),)  # A copy belongs to no executor.


def arrays_by_name(what: str, arrays: Arrays | None, names: Sequence[str]) -> dict[str, NDArray]:
    """The arrays that are given for `names`, in their order."""
    found = {} if arrays is None else _by_name(what, arrays, names)
    return {n: checked_array(f"{what}[{n!r}]", x) for n, x in found.items() if x is not None}


def all_arrays(what: str, arrays: Arrays | None, names: Sequence[str]) -> dict[str, NDArray]:
    """An array for each of `names`."""
    found = arrays_by_name(what, arrays, names)
    if missing := [name for name in names if name not in found]:
        spare = [key for key in arrays if key not in found] if isinstance(arrays, Mapping) else []
        hint = did_you_mean(missing[0], map(str, spare))
        raise BadValue(f"{what} has no array for {listed(missing)}.{hint}")
    return found


def gradient_requests(grad_req: GradReq, names: Sequence[str]) -> dict[str, str]:
    """Either "write" or "add", for each argument that wants a gradient."""
    spelt_out = [grad_req] * len(names) if isinstance(grad_req, str) else grad_req
    requests = _by_name("grad_req", spelt_out, names)
    for request in requests.values():
        if request not in _REQUESTS:
            raise BadValue(f"grad_req must be one of {', '.join(_REQUESTS)}, not {request!r}")
    return {name: request for name, request in requests.items() if request != "null"}


def checked_array(what: str, array: object, expected: TensorType | None = None) -> NDArray:
    if not isinstance(array, NDArray):
        raise BadType(f"{what} must be an NDArray, not {type(array).__name__}")
    if expected is not None and array.handle.type != expected:
        wanted, found = (f"{t.dtype} of shape {t.shape}" for t in (expected, array.handle.type))
        raise BadValue(f"{what} must be {wanted}, not {found}")
    return array


def zeros(type_: TensorType, ctx: Context, stype: str = DENSE) -> NDArray:
    return NDArray(blank(type_, ctx, stype))


def within(array: NDArray, type_: TensorType) -> NDArray | None:
    """An array of this type in the first part of the memory of `array`, if it fits."""
    if array.stype != DENSE:
        return None
    values = array.handle.values
    if values.dtype != type_.dtype or values.size < type_.size:
        return None
    return NDArray(array.handle.view(values.reshape(-1)[: type_.size].reshape(type_.shape)))


def as_partial_shape(name: str, shape: Any) -> PartialShape:
    """A shape as users give it, in which -1, and 0 outside `np_shape`, is an unknown extent."""
    try:
        extents = [None if extent is None else operator.index(extent) for extent in shape]
    except TypeError:
        raise BadType(f"The shape of {name} must be a tuple of ints, not {shape!r}") from None
    if any(extent is not None and extent < -1 for extent in extents):
        raise MXNetError(f"The shape of {name} has a negative extent: {tuple(extents)}")
    unknown = (-1,) if is_np_shape() else (-1, 0)
    return tuple(None if extent in unknown else extent for extent in extents)


def _by_name(
    what: str, given: Mapping[str, Value] | Sequence[Value], names: Sequence[str]
) -> dict[str, Value]:
    if isinstance(given, Mapping):
        return {name: given[name] for name in names if name in given}
    if not isinstance(given, list | tuple):
        raise BadType(f"{what} must be a list or a dict, not {type(given).__name__}")
    if len(given) != len(names):
        raise BadValue(f"{what} has {len(given)} entries, for {len(names)} ({listed(names)})")
    return dict(zip(names, given, strict=True))
