"""Arrays, with a function per operator that runs it at once. Also known as `mx.nd`."""

from typing import TYPE_CHECKING

from symbind.engine import wait_for_all as waitall
from symbind.ndarray import contrib, random, sparse
from symbind.ndarray._binary import (
    add,
    divide,
    equal,
    greater,
    greater_equal,
    lesser,
    lesser_equal,
    logical_and,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    modulo,
    multiply,
    not_equal,
    power,
    subtract,
    true_divide,
)
from symbind.ndarray._cached_op import CachedOp
from symbind.ndarray._creation import (
    arange,
    array,
    empty,
    eye,
    from_dlpack,
    from_numpy,
    full,
    linspace,
    ones,
    zeros,
)
from symbind.ndarray._files import load, load_frombuffer, save
from symbind.ndarray._helpers import (
    concatenate,
    histogram,
    moveaxis,
    onehot_encode,
    split_v2,
    to_dlpack_for_read,
    to_dlpack_for_write,
)
from symbind.ndarray._operators import functions as _functions
from symbind.runtime.eager.ndarray import NDArray

if TYPE_CHECKING:
    from symbind.ops.functions.operators import Function

    def __getattr__(name: str) -> Function: ...


image, linalg, op, _internal = map(_functions.namespace, ("image", "linalg", "op", "_internal"))

__all__ = [
    "CachedOp",
    "NDArray",
    "add",
    "arange",
    "array",
    "concatenate",
    "contrib",
    "divide",
    "empty",
    "equal",
    "eye",
    "from_dlpack",
    "from_numpy",
    "full",
    "greater",
    "greater_equal",
    "histogram",
    "image",
    "lesser",
    "lesser_equal",
    "linalg",
    "linspace",
    "load",
    "load_frombuffer",
    "logical_and",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "modulo",
    "moveaxis",
    "multiply",
    "not_equal",
    "onehot_encode",
    "ones",
    "op",
    "power",
    "random",
    "save",
    "sparse",
    "split_v2",
    "subtract",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "true_divide",
    "waitall",
    "zeros",
]
_functions.serve(__name__)
