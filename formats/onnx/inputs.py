"""A model's inputs, and the checks of their values. This module does without the onnx package."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symbind.base.errors import BadValue
from symbind.graph import DType
from symbind.graph.types import Array
from symbind.ops.roles import Value

# A number, the name of a symbolic extent, or None for one that may be anything.
Dimension = int | str | None


@dataclass(frozen=True)
class Input:
    """An input as the model declares it. `bind` needs its value if it `decides` a shape.

    `containers` are the optionals and sequences around its tensors, the outermost first.
    """

    name: str
    shape: tuple[Dimension, ...] | None
    dtype: DType
    decides: bool
    containers: tuple[str, ...] = ()

    def checked_value(self, value: Any) -> Value:
        """`checked`, also for a list of tensors, or None for an optional that is empty."""
        if value is None and "optional" in self.containers:
            return None
        if "sequence" not in self.containers:
            return self.checked(value)
        if not isinstance(value, list | tuple):
            raise BadValue(f"The input {self.name!r} is a sequence, so it must be a list of arrays")
        return list(map(self.checked, value))

    def checked(self, value: Any) -> Array:
        """`value` as an array of this input's element type, if it is one that the model takes."""
        is_exact = type(value) is np.ndarray and value.dtype is self.dtype
        array: Array = value if is_exact else self._converted(value)
        if self.shape == () and array.size == 1:
            array = array.reshape(())
        if self.shape is not None and not self._allows(array.shape):
            raise BadValue(
                f"The input {self.name!r} must have shape {self.shape}, not {array.shape}"
            )
        return array

    def _converted(self, value: ArrayLike) -> Array:
        try:
            given = np.asarray(value)
        except ValueError as error:
            raise BadValue(f"The input {self.name!r} is not an array: {error}") from None
        is_whole = given.dtype.kind in "biu" and self.dtype.kind in "iu"
        if not (is_whole or np.can_cast(given.dtype, self.dtype, "same_kind")):
            raise BadValue(f"The input {self.name!r} must be {self.dtype}, not {given.dtype}")
        array = given.astype(self.dtype, copy=False)
        if is_whole and array is not given and not np.array_equal(array, given):
            raise BadValue(f"The input {self.name!r} has values that do not fit {self.dtype}")
        return array

    def _allows(self, shape: Sequence[int]) -> bool:
        assert self.shape is not None
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(a == b for a, b in pairs if isinstance(a, int))
