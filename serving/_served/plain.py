"""Graphs and programs as plain data: a list of rows in JSON, and the bytes of their arrays.

A row is a kind and its items. An item is a JSON scalar, or `[n]` for what row n has made. Reading
calls nothing but the classes and functions that are listed here.
"""

import dataclasses
import hashlib
import importlib
import json
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from symbind.compiler.cpu.tasks import KERNELS
from symbind.graph import Layer, layers_of
from symbind.graph.extents import polynomials
from symbind.graph.extents.arithmetic import DEFERRED
from symbind.graph.extents.family import Atom, Extent, Family, Guard
from symbind.graph.types import DTYPES, UINT8, Array, as_dtype
from symbind.ops import primitives as P


def _listed(modules: Mapping[str, str]) -> frozenset[str]:
    return frozenset(f"{module}:{n}" for module, names in modules.items() for n in names.split())


CLASSES = _listed(
    {
        "symbind.compiler.cpu.tasks": "Either Kernel Moves Task",
        "symbind.compiler.families": "Request",
        "symbind.compiler.schedule.appends": "Append",
        "symbind.compiler.schedule.buffers": "Buffer View",
        "symbind.formats.onnx.inputs": "Input",
        "symbind.formats.onnx.reader": "Model",
        "symbind.graph.layer": "Layer Port",
        "symbind.graph.types": "TensorType",
        "symbind.ops.onnx.resizing": "_Filter _Stretch",
    }
)
# What extents and tables call, besides our own `deferred` functions.
FUNCTIONS = _listed(
    {
        "_operator": "eq floordiv ge gt le lt ne",
        "builtins": "max min",
        "symbind.ops.shared.padding": "padded_positions",
        "symbind.ops.onnx.resizing": "_is_missed _nearest_positions _taps _weights",
        "symbind.ops.primitives.sources": "listed",
    }
)


class NotPlain(Exception):
    """A value that has no plain form, or rows that name what is not listed."""


def to_plain(value: object, names: Mapping[int, str] = {}) -> tuple[Array, dict[str, Array]]:
    """The rows, and the bytes of each array by name: by `names[id(array)]`, or else by its hash."""
    writer = _Writer(names)
    writer.item([value])
    return np.frombuffer(
        json.dumps(writer.rows, separators=(",", ":")).encode(), UINT8
    ), writer.arrays


def from_plain(rows: Array, bytes_of: Callable[[str], Array], family: Family | None = None) -> Any:
    """The value again, on arrays that are views of `bytes_of(name)`. Its extents join `family`."""
    family = family or Family()
    makers: dict[str, Callable[..., Any]] = {
        "tuple": lambda *items: items,
        "list": lambda *items: list(items),
        "dict": lambda *pairs: dict(pairs),
        "dtype": as_dtype,
        "array": lambda name, dtype, shape: bytes_of(name).view(dtype).reshape(shape),
        "function": lambda name: _named(name, FUNCTIONS),
        "table": lambda *arguments: P.table(*arguments).node,
        "symbol": family.symbol,
        "atom": lambda *fields: family.applied(Atom(*fields), None),
        "extent": lambda *terms: family.extent(polynomials.collected(map(_term, terms))),
        "guard": family.assume,
    }
    made: list[Any] = []
    for kind, *items in json.loads(rows.tobytes()):
        make = makers.get(kind) or _named(kind, CLASSES)
        made.append(make(*[made[x[0]] if type(x) is list else x for x in items]))
    return made[-1][0]


def _term(factors: tuple[Any, ...]) -> tuple[polynomials.Monomial, int]:
    coefficient, *atoms = factors
    return tuple(sorted((atom.terms[0][0][0] for atom in atoms), reverse=True)), coefficient


@cache
def _named(name: str, listed: frozenset[str]) -> Any:
    if name in listed:
        return pkgutil.resolve_name(name)
    if listed is FUNCTIONS and name.startswith(("symbind.compiler.", "symbind.ops.")):
        importlib.import_module(name.partition(":")[0])
        if name in DEFERRED:
            return DEFERRED[name]
    raise NotPlain(name)


def _name_of(thing: Any, listed: frozenset[str]) -> str:
    name = f"{getattr(thing, '__module__', '')}:{getattr(thing, '__qualname__', '')}"
    _named(name, listed)
    return name


class _Writer:
    """An object gets one row, however often it is met, so what was shared will be shared."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self.rows: list[list[object]] = []
        self.arrays: dict[str, Array] = {}
        self._names = names
        self._written: dict[int, tuple[object, list[int]]] = {}  # Each is kept, and so is its id.
        self._atoms: dict[int, _Row] = {}

    def item(self, value: Any) -> object:
        if value is None or type(value) in (int, bool, float, str):
            return value
        if isinstance(value, np.integer | np.bool_):
            return value.item()
        if id(value) not in self._written:
            kind, *items = self._row(value)
            self.rows.append([kind, *map(self.item, items)])
            self._written[id(value)] = value, [len(self.rows) - 1]
        return self._written[id(value)][1]

    def _row(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        match value:
            case _Row():
                return value
            case Extent(family=family):
                terms = ((c, *(self._atom(family, n) for n in m)) for m, c in value.terms)
                return "extent", *terms
            case Guard(extent, relation):
                return "guard", extent, relation
            case P.Node(attrs=attrs) if value.primitive is P.TABLE:
                return "table", attrs["function"], attrs["arguments"], attrs["type_"]
            case np.ndarray():
                return "array", self._name_of_array(value), value.dtype, value.shape
            case np.dtype() if value in DTYPES:
                return "dtype", value.name
            case dict():
                return "dict", *value.items()
            case list():
                return "list", *value
            case tuple() if kind is tuple or kind.__module__.startswith(KERNELS):
                return "tuple", *value  # Only the order of a record's fields reaches a kernel.
            case tuple():
                return _name_of(kind, CLASSES), *value
            case Layer(subgraphs=bodies):
                for body in bodies:  # In this order, no depth of graph makes for deep recursion.
                    self.item(layers_of(body))
        if dataclasses.is_dataclass(value):
            fields = (getattr(value, f.name) for f in dataclasses.fields(value) if f.init)
            return _name_of(kind, CLASSES), *fields
        return "function", _name_of(value, FUNCTIONS)

    def _atom(self, family: Family, number: int) -> "_Row":
        if number not in self._atoms:
            if (atom := family.atoms[number]).function is None:
                example = family.extent((((number,), 1),))
                assert type(example) is Extent
                self._atoms[number] = _Row(("symbol", *atom.arguments, example.value))
            else:
                self._atoms[number] = _Row(("atom", *atom))
        return self._atoms[number]

    def _name_of_array(self, array: Array) -> str:
        content = np.ravel(array).view(UINT8)
        name = self._names.get(id(array)) or hashlib.sha256(content.data).hexdigest()[:32]
        self.arrays[name] = content
        return name


class _Row(tuple[Any, ...]):
    """A row for what is no object of its own."""
