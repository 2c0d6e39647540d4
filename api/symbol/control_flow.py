"""Loops and conditions. Each calls its functions once, and keeps what they build as bodies."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from symbind import attribute
from symbind.base import MXNetError
from symbind.graph import Layer, Port, layers_of
from symbind.ops.calls import output_name
from symbind.ops.functions.nesting import arguments, leaves, nested_like
from symbind.symbol.layers import new_layer, scoped_name
from symbind.symbol.symbol import Symbol

_SCOPE = "__subgraph_name__"


def _ports(nested: object) -> list[Port]:
    return [port for symbol in leaves(nested, Symbol) for port in symbol.ports]


def _symbols_like(template: object, ports: Iterable[Port]) -> Any:
    remaining = iter(ports)
    groups = (Symbol([next(remaining) for _ in s.ports]) for s in leaves(template, Symbol))
    return nested_like(template, groups)


@dataclass(frozen=True)
class _Body:
    """What a function built, cut off from the graph around it."""

    returned: Any
    outputs: list[Port]
    inputs: list[Port]  # What each of its variables stands for, outside.
    parameters: list[int | None]  # The number of the variable for each of the function's arguments.

    def used_parameters(self) -> list[int]:
        if None in self.parameters:
            raise MXNetError("The body of a loop must use all of its data, states and variables")
        return [number for number in self.parameters if number is not None]


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _record(function: Callable[[Any], Any], given: object, name: str) -> _Body:
    """Call `function` on variables that stand for the symbols in `given`."""
    outer = attribute.current().get(None).get(_SCOPE)
    scope = scoped_name(None, name) if outer is None else f"{outer}${scoped_name(None, name)}"
    with attribute.AttrScope(**{_SCOPE: scope}):
        standing = {
            Port(new_layer(None, f"{scope}-{number}")): port
            for number, port in enumerate(_ports(given))
        }
        returned = function(_symbols_like(given, standing))
        # A body's outputs are distinct results of its own layers, or MXNet could not run it.
        outputs: list[Port] = []
        for port in _ports(returned):
            if port in outputs or not _is_inside(port.layer, scope):
                port = Port(new_layer("_copy", scoped_name(None, "identity"), [port]))
            outputs.append(port)

    outputs, sources = _cut(outputs, scope)
    names = dict.fromkeys(layer.name for layer in layers_of(outputs) if layer.is_variable)
    inputs = [sources[name] for name in names]
    parameters = [inputs.index(port) if port in inputs else None for port in standing]
    return _Body(returned, outputs, [standing.get(port, port) for port in inputs], parameters)


def _is_inside(layer: Layer, scope: str) -> bool:
    return not layer.is_variable and layer.attrs.get(_SCOPE) == scope


def _cut(outputs: Sequence[Port], scope: str) -> tuple[list[Port], dict[str, Port]]:
    """The layers of `scope`, with variables for all that they read; and each variable's source."""
    layers = layers_of(outputs)
    taken = {layer.name for layer in layers if layer.is_variable}
    copies: dict[Layer, Layer] = {}
    variables: dict[Port, Port] = {}

    def follow(port: Port) -> Port:
        if port.layer in copies:
            return Port(copies[port.layer], port.output)
        if port not in variables:
            is_named = port.layer.is_variable
            variables[port] = (
                port if is_named else Port(Layer(None, _unused(output_name(port), taken)))
            )
        return variables[port]

    for layer in layers:
        if _is_inside(layer, scope):
            copies[layer] = replace(layer, inputs=tuple(map(follow, layer.inputs)))
    results = list(map(follow, outputs))
    return results, {variable.layer.name: port for port, variable in variables.items()}


def _layer(op: str, bodies: Sequence[_Body], inputs: Sequence[Port], **attrs: object) -> list[Port]:
    count = len(bodies[-1].outputs)
    attrs |= {"num_args": len(bodies) + len(inputs), "num_outputs": count}
    layer = new_layer(op, scoped_name(None, op), inputs, attrs, [body.outputs for body in bodies])
    return [Port(layer, output) for output in range(count)]


def _outputs_and_states(body: _Body, states: object) -> tuple[Any, int]:
    """What a step gave besides the states, and how many outputs that is."""
    outputs, new_states = body.returned
    if len(_ports(new_states)) != len(_ports(states)):
        raise MXNetError("The body of a loop must return as many states as it is given")
    return outputs, len(_ports(outputs))


def foreach(
    body: Callable[[Any, Any], tuple[Any, Any]], data: Any, init_states: Any, name: str = "foreach"
) -> tuple[Any, Any]:
    """Run `outputs, states = body(rows, states)` for each index along the first axis of `data`.

    Returns the stacked outputs and the last states. Each of these may be a symbol or nested lists.
    """
    step = _record(lambda given: body(*given), [data, init_states], name)
    outputs, count = _outputs_and_states(step, init_states)
    numbers, sequences = step.used_parameters(), len(_ports(data))
    rest = [number for number in range(len(step.inputs)) if number not in numbers]
    results = _layer(
        "_foreach",
        [step],
        [step.inputs[number] for number in (*numbers, *rest)],
        num_out_data=count,
        in_data_locs=numbers[:sequences],
        in_state_locs=numbers[sequences:],
        remain_locs=rest,
    )
    return _symbols_like(outputs, results), _symbols_like(init_states, results[count:])


def _shared_inputs(bodies: Sequence[_Body]) -> tuple[list[Port], list[list[int]]]:
    """The inputs of a layer, and the position among them for each variable of each body.

    A loop variable changes, so it has a position of its own even if its first value has another.
    """
    positions: dict[tuple[Port, int | None], int] = {}
    locations = []
    for body in bodies:
        carried = {number: index for index, number in enumerate(body.parameters)}
        keys = ((port, carried.get(number)) for number, port in enumerate(body.inputs))
        locations.append([positions.setdefault(key, len(positions)) for key in keys])
    return [port for port, _ in positions], locations


def while_loop(
    cond: Callable[..., Symbol],
    func: Callable[..., tuple[Any, Any]],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str = "while_loop",
) -> tuple[Any, Any]:
    """Run `outputs, loop_vars = func(*loop_vars)` while `cond(*loop_vars)` is not zero.

    Returns the outputs, stacked and padded with zeros to `max_iterations`, and the last variables.
    """
    if max_iterations is None or not _ports(loop_vars):
        raise MXNetError("A while loop needs max_iterations, and at least one loop variable")
    condition = _record(lambda given: cond(*arguments(given)), loop_vars, f"{name}_cond")
    step = _record(lambda given: func(*arguments(given)), loop_vars, f"{name}_func")
    outputs, count = _outputs_and_states(step, loop_vars)
    inputs, (for_condition, for_step) = _shared_inputs([condition, step])
    results = _layer(
        "_while_loop",
        [condition, step],
        inputs,
        num_out_data=count,
        max_iterations=int(max_iterations),
        cond_input_locs=for_condition,
        func_input_locs=for_step,
        func_var_locs=step.used_parameters(),
    )
    return _symbols_like(outputs, results), _symbols_like(loop_vars, results[count:])


def cond(
    pred: Symbol, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond"
) -> Any:
    """`then_func()` if the single number `pred` is not zero, or else `else_func()`."""
    bodies = [
        _record(lambda _: pred, [], f"{name}_pred"),
        _record(lambda _: then_func(), [], f"{name}_then"),
        _record(lambda _: else_func(), [], f"{name}_else"),
    ]
    if len(bodies[1].outputs) != len(bodies[2].outputs):
        raise MXNetError("The two branches of cond must give the same number of outputs")
    inputs, (for_pred, for_then, for_else) = _shared_inputs(bodies)
    results = _layer(
        "_cond",
        bodies,
        inputs,
        cond_input_locs=for_pred,
        then_input_locs=for_then,
        else_input_locs=for_else,
    )
    return _symbols_like(bodies[1].returned, results)
