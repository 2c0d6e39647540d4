"""The Symbol class, and what an operator's function does when it is given symbols."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex

from numpy.typing import DTypeLike

from symbind.base import MXNetError, did_you_mean
from symbind.base.errors import BadType, NotImplementedForSymbol
from symbind.formats import files, symbol_json
from symbind.graph import Layer, Port, analysis, layers_of, map_layers, rebuild
from symbind.graph.names import with_bare_keys
from symbind.ops import registry
from symbind.ops.calls import blamed_on, call_of, output_counts, output_name, variable_names
from symbind.ops.functions.operators import Function, OperatorFunctions, Request
from symbind.ops.variables import implicit_variable, input_annotations
from symbind.runtime import binding
from symbind.runtime.eager.indexing import split_attributes
from symbind.runtime.executor import GraphExecutor
from symbind.symbol import inference, layers
from symbind.symbol.arithmetic import Arithmetic

if TYPE_CHECKING:
    import networkx


class _NoSuchOutput(MXNetError, IndexError, ValueError):
    """Scripts expect an IndexError for a number, and a ValueError for a name."""


class Symbol(Arithmetic):
    """The outputs of a graph of layers. It comes from `var`, `load` or an operator."""

    def __init__(self, ports: Iterable[Port]) -> None:
        self._ports = tuple(ports)

    @property
    def ports(self) -> tuple[Port, ...]:
        """The outputs, as `symbind.graph` has them."""
        return self._ports

    @property
    def name(self) -> str | None:
        """The name of the last layer; None for a group of several."""
        return None if (layer := self._head()) is None else layer.name

    def _head(self) -> Layer | None:
        heads = {port.layer for port in self._ports}
        return heads.pop() if len(heads) == 1 else None

    def _only_head(self, purpose: str) -> Layer:
        if (layer := self._head()) is None:
            raise MXNetError(f"Cannot {purpose} a group of layers; choose one of its outputs")
        return layer

    def __repr__(self) -> str:
        names = ", ".join(port.layer.name for port in self._ports)
        return f"<Symbol group [{names}]>" if self.name is None else f"<Symbol {self.name}>"

    def __bool__(self) -> NoReturn:
        raise NotImplementedForSymbol(
            "A symbol has no truth value. Test it with `is None`, or use `where`."
        )

    # Outputs and variables

    def __len__(self) -> int:
        return len(self._ports)

    def __iter__(self) -> Iterator[Symbol]:
        return (Symbol([port]) for port in self._ports)

    def __getitem__(self, key: SupportsIndex | str | slice) -> Symbol:
        """An output by its position or its name, or a group for a slice of them."""
        if isinstance(key, slice):
            return Symbol(self._ports[key])
        if isinstance(key, str):
            return Symbol([self._output_called(key)])
        if not isinstance(key, SupportsIndex):
            raise BadType(f"An index chooses among a symbol's outputs, and cannot be {key!r}")
        if not -len(self) <= operator.index(key) < len(self):
            raise _NoSuchOutput(f"The symbol has {len(self)} outputs, so no output {key}")
        return Symbol([self._ports[key]])

    def _output_called(self, name: str) -> Port:
        names = self.list_outputs()
        found = list(dict.fromkeys(itertools.compress(self._ports, map(name.__eq__, names))))
        if not found:
            close = [f"{name}_output"] if f"{name}_output" in names else names
            hint = did_you_mean(name, close) or did_you_mean(f"{name}_output", close)
            raise _NoSuchOutput(f"The symbol has no output called {name!r}.{hint}")
        if len(found) > 1 and not all(port.layer.is_variable for port in found):
            raise _NoSuchOutput(f"{len(found)} outputs are called {name!r}; choose by position")
        return found[0]

    def list_outputs(self) -> list[str]:
        """The names of the outputs."""
        return list(map(output_name, self._ports))

    def list_arguments(self) -> list[str]:
        """The names of the inputs and weights, in the order that `bind` takes them."""
        return variable_names(self._ports)[0]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the variables that layers update themselves, such as running means."""
        return variable_names(self._ports)[1]

    def list_inputs(self) -> list[str]:
        """The names of the arguments and the auxiliary states together."""
        variables = (layer for layer in layers_of(self._ports) if layer.is_variable)
        return list(dict.fromkeys(layer.name for layer in variables))

    def get_internals(self) -> Symbol:
        """A group of every output of every layer. Index it to cut the graph short."""
        counts = output_counts(self._ports)
        return Symbol(Port(layer, output) for layer in counts for output in range(counts[layer]))

    def get_children(self) -> Symbol | None:
        """A group of the last layers' inputs, or None if they have none."""
        heads = dict.fromkeys(port.layer for port in self._ports)
        children = [port for layer in heads for port in layer.inputs]
        return Symbol(children) if children else None

    def __call__(self, /, *args: Symbol, name: str | None = None, **kwargs: Symbol) -> Symbol:
        """This graph with other symbols in place of variables; `name` renames its last layer."""
        arguments = self.list_arguments() if args else []
        if len(args) > len(arguments):
            raise MXNetError(f"The symbol has {len(arguments)} arguments, but got {len(args)}")
        inference.require_variables(kwargs, self.list_inputs())
        given = dict(zip(arguments, args, strict=False)) | kwargs
        substitutes = {key: only_port(symbol, key) for key, symbol in given.items()}
        result = Symbol(rebuild(self._ports, lambda variable: substitutes.get(variable.name)))
        if not name:
            return result
        renamed = replace(result._only_head("name"), name=name)
        return Symbol(Port(renamed, port.output) for port in result._ports)

    # Attributes

    def attr(self, key: str) -> str | None:
        """An attribute of the last layer, or None."""
        if (layer := self._head()) is None:
            return None
        own = {"name": layer.name, "op_name": layer.op or "null"}
        return (with_bare_keys(layer.attrs) | own).get(key, layer.attrs.get(f"__{key}__"))

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        """All attributes of the last layer."""
        if recursive:
            raise MXNetError("list_attr is not recursive; attr_dict lists every layer")
        return with_bare_keys(self._ports[0].layer.attrs) if self._ports else {}

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """The attributes of every layer that has any, by the layer's name."""
        found: dict[str, dict[str, str]] = {}
        for layer in layers_of(self._ports):
            if layer.attrs:
                found.setdefault(layer.name, {}).update(with_bare_keys(layer.attrs))
        return found

    def _set_attr(self, **annotations: str) -> None:
        """Annotate the last layer. Private in name only: MXNet's own examples call it."""
        layer = self._only_head("annotate")
        known = registry.find(layer.op or "")
        if known is not None and (fixed := sorted(annotations.keys() & known.attributes.keys())):
            raise MXNetError(f"The attribute {fixed[0]} of {layer.name!r} cannot be changed")
        layers.annotate(layer, layers.as_stored(annotations))

    # Inference

    def infer_shape(self, /, *args: Any, **kwargs: Any) -> inference.Answer:
        """Lists of the shapes of the arguments, the outputs and the auxiliary states.

        Give shapes in the order of `list_arguments`, or by name. If they are not enough, there is
        a warning, and the result is three times None. An extent given as None may stay open.
        """
        return inference.infer_shapes(self._ports, args, kwargs, partial=False)

    def infer_shape_partial(self, /, *args: Any, **kwargs: Any) -> inference.Answer:
        """Like `infer_shape`, with 0 for an unknown extent and `()` for an unknown shape.

        If a given extent is None, then None stands for both.
        """
        return inference.infer_shapes(self._ports, args, kwargs, partial=True)

    def infer_type(self, /, *args: Any, **kwargs: Any) -> inference.Answer:
        """Like `infer_shape`, for element types."""
        return inference.infer_types(self._ports, args, kwargs, partial=False)

    def infer_type_partial(self, /, *args: Any, **kwargs: Any) -> inference.Answer:
        """Like `infer_type`, with None for each unknown type."""
        return inference.infer_types(self._ports, args, kwargs, partial=True)

    # Running

    def bind(
        self,
        ctx: Any,
        args: Any,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        group2ctx: Any = None,
        shared_exec: GraphExecutor | None = None,
        *,
        target: Any = None,
        engine: Any = None,
    ) -> GraphExecutor:
        """An executor on the caller's arrays, which come as lists or by name.

        `grad_req` is "write", "add" or "null", for all arguments or for each.
        """
        arrays = (args, args_grad, grad_req, aux_states)
        return binding.bind(
            self._ports, ctx, *arrays, group2ctx, shared_exec, target=target, engine=engine
        )

    def simple_bind(
        self,
        /,
        ctx: Any,
        grad_req: Any = "write",
        type_dict: Mapping[str, DTypeLike] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        group2ctx: Any = None,
        shared_arg_names: Sequence[str] | None = None,
        shared_exec: GraphExecutor | None = None,
        shared_buffer: Any = None,
        *,
        target: Any = None,
        engine: Any = None,
        **shapes: Any,
    ) -> GraphExecutor:
        """An executor on new arrays of zeros, whose shapes follow from those of the inputs."""
        # A variable may be called "target" or "engine", and neither option is ever a shape.
        if isinstance(target, tuple | list):
            shapes["target"], target = target, None
        if isinstance(engine, tuple | list):
            shapes["engine"], engine = engine, None
        sharing = (shared_arg_names, shared_exec, shared_buffer)
        return binding.simple_bind(
            self._ports,
            ctx,
            shapes,
            grad_req,
            type_dict,
            *sharing,
            stype_dict,
            target=target,
            engine=engine,
        )

    def eval(self, /, ctx: Any = None, **arrays: Any) -> list[Any]:
        """The outputs for these arrays, given by name. To run more than once, `bind`."""
        states = {name: arrays.pop(name) for name in self.list_auxiliary_states() if name in arrays}
        return list(self.bind(ctx, arrays, grad_req="null", aux_states=states).forward())

    # Saving, copying and looking inside

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """The graph as MXNet's JSON, by default without the casts of automatic mixed precision."""
        return symbol_json.dumps(self._ports, remove_amp_cast)

    def save(self, fname: files.Destination, remove_amp_cast: bool = True) -> None:
        """Write `tojson` to a binary stream, or replace a file with it atomically."""
        files.write(fname, symbol_json.encode(self._ports, remove_amp_cast))

    def __getstate__(self) -> str:
        return symbol_json.dumps(self._ports) if self._ports else ""

    def __setstate__(self, text: str) -> None:
        self._ports = symbol_json.loads(text) if text else ()

    def __copy__(self) -> Symbol:
        return Symbol(map_layers(self._ports, lambda layer: layer))

    def __deepcopy__(self, memo: object) -> Symbol:
        return self.__copy__()

    def debug_str(self) -> str:
        """Every layer, with its inputs and attributes, as text."""

        def numbered(label: str, ports: Sequence[Port]) -> list[str]:
            return [f"\t{label}[{i}]={p.layer.name}({p.output})" for i, p in enumerate(ports)]

        lines = ["Symbol Outputs:", *numbered("output", self._ports)]
        for layer in layers_of(self._ports):
            if layer.is_variable:
                lines.append(f"Variable:{layer.name}")
                continue
            lines += ["-" * 20, f"Op:{layer.op}, Name={layer.name}"]
            lines += ["Inputs:", *numbered("arg", layer.inputs)]
            if layer.attrs:
                lines += ["Attrs:", *(f"\t{k}={v}" for k, v in sorted(layer.attrs.items()))]
        return "\n".join(lines) + "\n"

    def to_networkx(self) -> networkx.MultiDiGraph[Layer]:
        """The graph for analysis: a node per layer, with its `name`, `op` and `attrs`."""
        return analysis.to_networkx(self._ports)

    def get_backend_symbol(self, backend: str) -> Symbol:
        """This symbol: what MXNet's back ends do here, the compiler does at `bind`."""
        return self

    # Methods that are not simply an operator's function

    def astype(self, dtype: DTypeLike, **kwargs: Any) -> Symbol:
        """The same values in another element type."""
        converted: Symbol = functions["cast"](self, dtype, **kwargs)
        return converted

    def split_v2(
        self, indices_or_sections: int | Sequence[int], axis: int = 0, squeeze_axis: bool = False
    ) -> Symbol:
        """Equal sections along an axis, or the pieces between some indices."""
        cuts = split_attributes(indices_or_sections)
        pieces: Symbol = functions["_split_v2"](self, axis=axis, squeeze_axis=squeeze_axis, **cuts)
        return pieces

    if TYPE_CHECKING:

        def __getattr__(self, method: str) -> Function: ...


def only_port(symbol: Symbol, role: str) -> Port:
    """The one output of a symbol that is to be an input."""
    if not isinstance(symbol, Symbol):
        raise BadType(f"expected a Symbol for {role}, not {type(symbol).__name__}")
    if len(ports := symbol.ports) != 1:
        raise MXNetError(f"{role} is {symbol!r}, which has {len(ports)} outputs; index it")
    return ports[0]


def _compose(request: Request) -> Symbol:
    op = request.operator.name
    name = layers.scoped_name(request.name, request.function_name)
    attrs = layers.as_stored(request.attr) | request.attrs if request.attr else request.attrs
    bare = layers.stored_layer(op, name, attrs)
    request.attrs = dict(bare.attrs)
    with blamed_on(bare):
        inputs = request.inputs(lambda missing: Symbol([implicit_variable(bare, missing)]))
        ports = tuple([only_port(symbol, f"input {at}") for at, symbol in enumerate(inputs)])
    layer = Layer(op, name, ports, bare.attrs, origin=bare.origin)
    call = call_of(layer)
    assert call is not None
    for input_name, (source, _) in zip(call.input_names, ports, strict=False):
        if source.is_variable and (implied := input_annotations(op, input_name)):
            layers.annotate(source, {**implied, **source.attrs})
    return Symbol([Port(layer, output) for output in range(len(call.output_names))])


functions = Symbol._functions = OperatorFunctions("symbind.symbol", _compose, Symbol)
functions.add_methods()
