"""Symbols: graphs of layers, built with a function per operator. Also known as `mx.sym`."""

from typing import TYPE_CHECKING

from symbind.symbol import contrib, random, sparse
from symbind.symbol.creation import (
    Group,
    arange,
    eye,
    full,
    histogram,
    hypot,
    linspace,
    load,
    load_json,
    maximum,
    minimum,
    ones,
    power,
    split_v2,
    var,
    zeros,
)
from symbind.symbol.symbol import Symbol
from symbind.symbol.symbol import functions as _functions

if TYPE_CHECKING:
    from symbind.ops.functions.operators import Function

    def __getattr__(name: str) -> Function: ...


Variable = var
fromjson = load_json
pow = power
image, linalg, op, _internal = map(_functions.namespace, ("image", "linalg", "op", "_internal"))

__all__ = [
    "Group",
    "Symbol",
    "Variable",
    "arange",
    "contrib",
    "eye",
    "fromjson",
    "full",
    "histogram",
    "hypot",
    "image",
    "linalg",
    "linspace",
    "load",
    "load_json",
    "maximum",
    "minimum",
    "ones",
    "op",
    "pow",
    "power",
    "random",
    "sparse",
    "split_v2",
    "var",
    "zeros",
]
_functions.serve(__name__)
