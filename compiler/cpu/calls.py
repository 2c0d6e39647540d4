"""Tasks for routines, whose source is wrapped as a kernel, and for calls to Python."""

import ast
import contextlib
import functools
import inspect
import marshal
import math
import textwrap
import tokenize
import types
from collections.abc import Callable, Iterator

import numpy as np

from symbind.base import MXNetError
from symbind.compiler.cpu.arguments import Field
from symbind.compiler.cpu.tasks import Kernel, Task, nanoseconds, share_out
from symbind.compiler.schedule.buffers import View
from symbind.compiler.schedule.steps import Call
from symbind.graph.extents import as_extent, maximum
from symbind.ops import primitives as P

_ELEMENT_COST = 0.5  # nanoseconds

_HEADER = """\
from __future__ import annotations

import numpy

from symbind.native.intrinsics import array, helper, pointer
"""
_ENTRY = """

def run_routine(arguments, begin, end):
    words, reals = pointer(arguments, numpy.int64), pointer(arguments, numpy.float64)
    low = begin * words[0]
    count = min(end * words[0], words[1]) - low
    status = {function}(
{operands}    )
    return {status}
"""
_FROM_CODE = """
import marshal, types

_code, _defaults = marshal.loads({code!r})
{name} = helper(types.FunctionType(_code, globals(), {name!r}, _defaults))
"""
_MARSHAL_VERSION = 2  # the last whose bytes do not depend on reference counts


def call_task(call: Call) -> Task:
    attrs = call.node.attrs
    if call.node.primitive is P.HOST:
        return Task((f"{call.name}, on host",), call.layers, None, call, call.reads, call.writes)

    batch = call.outputs[0].shape[0] if attrs["batched"] else 1
    cost = nanoseconds(sum(view.size for view in (*call.inputs, *call.outputs)), _ELEMENT_COST) + 50
    per_item, items = share_out(batch, cost)
    words: list[Field] = [per_item, batch]
    operands = [_array(view, attrs["batched"], words) for view in (*call.inputs, *call.outputs)]
    operands += [_scalar(scalar, words) for scalar in attrs["scalars"]]
    entry = _ENTRY.format(
        function=attrs["function"].__name__,
        operands="".join(f"        {operand},\n" for operand in operands),
        status="status" if attrs["failure"] else 0,
    )
    return Task(
        wording=(f"routine {call.name} ", call.outputs[0].shape),
        layers=call.layers,
        kernel=Kernel(_HEADER + _source_of(attrs["function"]) + entry, "run_routine"),
        arguments=tuple(words),
        reads=call.reads,
        writes=call.writes,
        items=maximum(items, 1),
        cost=cost,
        failure=attrs["failure"],
    )


def _word(value: Field, words: list[Field]) -> str:
    """Pass a value to the kernel, and return the expression by which it gets it."""
    words.append(value)
    return f"words[{len(words) - 1}]"


def _array(view: View, batched: bool, words: list[Field]) -> str:
    start = _word(view, words)
    extents = [_word(extent, words) for extent in view.shape or (1,)]
    if batched:
        start += f" + low * {_word(math.prod(view.shape[1:]) * view.dtype.itemsize, words)}"
        extents[0] = "count"
    dtype = {"bool": "bool_", "float16": "uint16"}.get(view.dtype.name, view.dtype.name)
    return f"array({start}, numpy.{dtype}, ({', '.join(extents)},))"


def _scalar(value: float, words: list[Field]) -> str:
    if not isinstance(value, float):
        return _word(as_extent(value), words)
    return _word(int(np.float64(value).view(np.int64)), words).replace("words", "reals")


@functools.lru_cache(maxsize=256)
def _source_of(function: Callable[..., object]) -> str:
    """A function with all that it refers to, as text: so the cache notices any change to them."""
    return "\n".join(_definitions(function.__name__, function, set()))


def _definitions(name: str, value: object, seen: set[str]) -> Iterator[str]:
    if name in seen:
        return
    seen.add(name)
    if isinstance(value, types.ModuleType):
        yield f"import {value.__name__} as {name}"
    elif isinstance(value, int):
        yield f"{name} = {int(value)}"
    elif isinstance(value, float):
        yield f"{name} = float('{value}')"
    elif isinstance(value, types.FunctionType) and not value.__closure__:
        used = inspect.getclosurevars(value).globals
        for each, target in used.items():
            yield from _definitions(each, target, seen)
        modules = [each for each, target in used.items() if isinstance(target, types.ModuleType)]
        yield _function_text(value, modules)
        if name != value.__name__:
            yield f"{name} = {value.__name__}"
    else:
        raise MXNetError(f"A routine may use modules, numbers and plain functions, but not {name}")


def _function_text(function: types.FunctionType, modules: list[str]) -> str:
    """Its source if its file still holds that, which an upgrade may have changed; else its code."""
    name, code, defaults = function.__name__, function.__code__, function.__defaults__
    with contextlib.suppress(OSError, SyntaxError, tokenize.TokenError):
        match ast.parse(textwrap.dedent(inspect.getsource(function))).body:
            case [ast.FunctionDef(name=function.__name__, decorator_list=[]) as definition]:
                text = ast.unparse(definition)
                imports = "".join(f"import {module}\n" for module in modules)  # They alter calls.
                compiled = compile(imports + text, "<routine>", "exec").co_consts
                if not defaults and _behaviour(code) in map(_behaviour, compiled):
                    return f"\n@helper\n{text}"
    return _FROM_CODE.format(name=name, code=marshal.dumps((code, defaults), _MARSHAL_VERSION))


def _behaviour(code: object) -> str | None:
    if not isinstance(code, types.CodeType):
        return None
    return repr((code.co_code, code.co_consts, code.co_names, code.co_varnames))
