"""Operators as Python functions. `mx.sym` and `mx.nd` differ only in what they do with a call."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from types import ModuleType
from typing import Any

from symbind.base import MXNetError, did_you_mean
from symbind.base.errors import BadType
from symbind.graph.names import is_annotation, stored_key
from symbind.ops import registry
from symbind.ops.attributes import REQUIRED
from symbind.ops.declaration import Operator

Function = Callable[..., Any]

# The operators that symbols and arrays also have as methods.
_METHODS = """
    abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort
    broadcast_axes broadcast_like broadcast_to cbrt ceil clip cos cosh degrees depth_to_space diag
    exp expand_dims expm1 fix flatten flip floor log log10 log1p log2 log_softmax max mean min
    nanprod nansum norm one_hot ones_like pad pick prod radians rcbrt reciprocal relu repeat reshape
    reshape_like rint round rsqrt shape_array sigmoid sign sin sinh size_array slice slice_axis
    slice_like softmax softmin sort space_to_depth split sqrt square squeeze sum swapaxes take tan
    tanh tile topk transpose trunc zeros_like
"""
_OPTIONS = ("name", "attr", "out")
_NO_ATTRIBUTES = frozenset({*_OPTIONS, "ctx"})


@dataclass(slots=True)
class Request:
    """One call of an operator's function, with its arguments sorted out."""

    operator: Operator
    function_name: str
    named_inputs: dict[str, Any]
    other_inputs: list[Any]  # those of a variadic operator
    attrs: dict[str, str]
    name: str | None = None
    attr: Mapping[str, str] | None = None
    out: Any = None
    ctx: Any = None

    def inputs(self, make_missing: Callable[[str], Any] | None = None) -> list[Any]:
        """The inputs in a layer's order. An absent one is `make_missing(its name)`, or an error."""
        operator, given = self.operator, self.named_inputs
        values = {} if operator.inputs_rule is None else operator.parse(self.attrs)
        names = operator.input_names(values)
        if operator.inputs_rule is None:
            names = operator.inputs[: max(len(names), len(given))]
        elif operator.variadic and given.keys() > set(names):
            names = operator.inputs[: len(given)]  # The rest are the first of the variadic ones.
        if unused := [name for name in given if name not in names]:
            if len(given) != len(names):
                raise MXNetError(f"with these attributes, it takes no input {unused[0]!r}")
            # A script may close up the gap that an optional input leaves.
            ordered = (given[name] for name in operator.inputs if name in given)
            given = dict(zip(names, ordered, strict=True))
        make = make_missing or _refuse_missing
        return [given[name] if name in given else make(name) for name in names] + self.other_inputs


def _refuse_missing(name: str) -> None:
    raise MXNetError(f"the input {name!r} is missing")


class OperatorFunctions:
    """Makes each operator's function when it is first asked for, whenever it was registered.

    `apply` carries out a call, and `input_type` is the class of its inputs.
    """

    def __init__(self, package: str, apply: Callable[[Request], Any], input_type: type) -> None:
        self.input_type = input_type
        self._package = package
        self._apply = apply
        self._made: dict[tuple[Operator, str], Function] = {}

    def __getitem__(self, name: str) -> Function:
        """The function of the operator with this name or alias."""
        if (operator := registry.find(name)) is None:
            raise MXNetError(f"There is no operator called {name}")
        return self._function(operator, name)

    def serve(self, module_name: str, prefix: str = "", private: bool = False) -> None:
        """Give a module the operators whose names start with `prefix`, under the rest of the name.

        Call it last: what the module defines comes first, and its `__all__` is extended.
        """
        namespace = vars(sys.modules[module_name])
        exported = namespace.pop("__all__", [])

        def is_served(name: str) -> bool:
            return name.isidentifier() and name.startswith("_") == private

        def served() -> list[str]:
            names = (name for op in registry.operators() for name in (op.name, *op.aliases))
            short = (name.removeprefix(prefix) for name in names if name.startswith(prefix))
            return list(filter(is_served, short))

        def find(name: str) -> Any:
            if (operator := registry.find(prefix + name)) is not None and is_served(name):
                return self._function(operator, name)
            if name == "__all__":
                return sorted({*exported, *served()})
            hint = "" if is_annotation(name) else did_you_mean(name, (*exported, *served()))
            raise AttributeError(f"{module_name} has no operator or function {name!r}.{hint}")

        namespace.update(__getattr__=find, __dir__=lambda: sorted({*namespace, *served()}))

    def namespace(self, name: str) -> ModuleType:
        """A submodule, such as `linalg`, that holds nothing but operators."""
        module = ModuleType(f"{self._package}.{name}", f"The operators of the {name} namespace.")
        sys.modules[module.__name__] = module
        prefix = "" if name in ("op", "_internal") else f"_{name}_"
        self.serve(module.__name__, prefix, private=name == "_internal")
        return module

    def add_methods(self) -> None:
        """Give the input type `x.relu()` and the like, except for methods that it has."""
        for name in _METHODS.split():
            if name not in vars(self.input_type):
                setattr(self.input_type, name, _Method(self, name))

    def _call(
        self, operator: Operator, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        return self._apply(self._request(operator, name, args, kwargs))

    def _request(
        self, operator: Operator, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Request:
        return _sort_arguments(operator, name, self.input_type, args, kwargs)

    def _function(self, operator: Operator, name: str) -> Function:
        if (made := self._made.get((operator, name))) is not None:
            return made
        call = self._call

        def function(*args: Any, **kwargs: Any) -> Any:
            return call(operator, name, args, kwargs)

        function.__name__ = function.__qualname__ = name
        function.__module__ = self._package
        function.__doc__ = _docstring(operator)
        vars(function)["__signature__"] = _signature(operator)
        return self._made.setdefault((operator, name), function)


@dataclass(frozen=True)
class _Method:
    functions: OperatorFunctions
    name: str

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self.functions[self.name].__get__(instance, owner)


def _sort_arguments(
    operator: Operator, name: str, input_type: type, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Request:
    if operator.specializes:
        attributes = {k: v for k, v in kwargs.items() if _is_attribute(k, v, input_type)}
        operator = operator.specialized(attributes)
    positional = operator.positional
    if len(args) > len(positional) and not operator.variadic:
        raise MXNetError(f"{name} takes {len(positional)} arguments by position, not {len(args)}")
    arguments = dict(zip(positional, args, strict=False))
    if kwargs and (twice := arguments.keys() & kwargs.keys()):
        raise MXNetError(f"{name} got {min(twice)} both by position and by name")
    arguments.update(kwargs)

    request = Request(operator, name, {}, list(args[len(positional) :]), {})
    placed: list[tuple[int, Any]] = []
    for key, value in arguments.items():
        if key in operator.inputs:
            if value is not None:
                request.named_inputs[key] = value
        elif key in _NO_ATTRIBUTES:
            setattr(request, key, value)
        elif operator.variadic and (place := _variadic_place(operator.variadic, key)) is not None:
            placed.append((place, value))
        elif not (operator.accepts(key) or is_annotation(stored_key(key))):
            known = (*operator.inputs, *operator.attributes, *operator.ignored, *_OPTIONS)
            raise MXNetError(f"{name} has no attribute {key!r}.{did_you_mean(key, known)}")
        elif isinstance(value, input_type):
            raise MXNetError(f"{name}: {key} is an attribute, and takes no {input_type.__name__}")
        elif value is not None or _means_something_as_none(operator, key):
            request.attrs[stored_key(key)] = operator.to_text(value)

    if placed:
        request.other_inputs += (value for _, value in sorted(placed, key=itemgetter(0)))
    inputs = (*request.named_inputs.values(), *request.other_inputs)
    _check_inputs(name, inputs, input_type)
    if operator.count:
        request.attrs.setdefault(operator.count, str(len(inputs)))
    return request


def _variadic_place(variadic: str, key: str) -> int | None:
    """Where a variadic input that is given by name belongs among the others."""
    if key.startswith("arg") and key[3:].isdecimal():
        return int(key[3:])
    return {variadic: 0, "crop_like": 1}.get(key)


def _is_attribute(key: str, value: object, input_type: type) -> bool:
    return not (value is None or isinstance(value, input_type) or key in _NO_ATTRIBUTES)


def _means_something_as_none(operator: Operator, key: str) -> bool:
    attribute = operator.attributes.get(key)
    return attribute is not None and attribute.allows_none


def _check_inputs(name: str, inputs: Iterable[object], input_type: type) -> None:
    for value in inputs:
        if not isinstance(value, input_type):
            hint = " Unpack a list with `*`." * isinstance(value, list | tuple)
            wanted, found = input_type.__name__, type(value).__name__
            raise BadType(f"The inputs of {name} must be of type {wanted}, not {found}.{hint}")


class _Required:
    """Stands for the default of an attribute that has none, which may follow one that has."""

    def __repr__(self) -> str:
        return "<required>"


def _signature(operator: Operator) -> inspect.Signature:
    parameter = inspect.Parameter
    either, keyword = parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY
    parameters = [parameter(name, either, default=None) for name in operator.inputs]
    if operator.variadic:
        parameters.append(parameter(operator.variadic, parameter.VAR_POSITIONAL))
    for name, attribute in operator.attributes.items():
        default = attribute.default
        if default is REQUIRED:
            default = None if name == operator.count else _Required()
        parameters.append(
            parameter(name, keyword if operator.variadic else either, default=default)
        )
    taken = {each.name for each in parameters}
    options = (name for name in (*sorted(operator.ignored), *_OPTIONS) if name not in taken)
    parameters += [parameter(name, keyword, default=None) for name in options]
    return inspect.Signature([*parameters, parameter("kwargs", parameter.VAR_KEYWORD)])


def _docstring(operator: Operator) -> str:
    lines = [
        f"    {name}: {inspect.formatannotation(attribute.annotation)}"
        for name, attribute in operator.attributes.items()
    ]
    paragraphs = [operator.doc, "\n".join(["Attributes:", *lines]) if lines else ""]
    if operator.ignored:
        paragraphs.append(f"Accepted, with no effect: {', '.join(sorted(operator.ignored))}.")
    return "\n\n".join(filter(None, paragraphs))
