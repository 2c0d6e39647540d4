"""A block's graph, called with its parameters."""

from collections.abc import Iterator, Mapping, Sequence

from symbind.base.errors import BadValue, listed
from symbind.context import Context
from symbind.gluon.block.base import OpHook
from symbind.gluon.parameter import Parameter
from symbind.graph import Port, layers_of
from symbind.ndarray import NDArray
from symbind.ops.calls import call_of, output_name
from symbind.runtime.sparse_graphs import AnyStorageFunction
from symbind.symbol import Symbol


class Compiled:
    """With a `hook`, the values inside the graph are outputs too."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[Symbol],
        outputs: Symbol,
        parameters: Mapping[str, Parameter],
        hook: tuple[OpHook, bool] | None,
    ) -> None:
        used = set(outputs.list_inputs())
        self._inputs = {str(x.name): at for at, x in enumerate(inputs) if x.name in used}
        used -= self._inputs.keys()
        self.parameters = {n: x for n, x in parameters.items() if n in used}
        # A subclass may compute its values anew for each call, as dropout of weights does.
        self._computed = {
            n: x for n, x in self.parameters.items() if type(x).data is not Parameter.data
        }
        self._stored = {n: x for n, x in self.parameters.items() if n not in self._computed}
        self._hook, self._count = hook, len(outputs)
        self._watched = list(_watched(outputs.ports, hook[1])) if hook else []
        self.function = AnyStorageFunction(
            [*outputs.ports, *(port for *_, port in self._watched)], name
        )

    def __call__(self, arrays: Sequence[NDArray]) -> list[NDArray]:
        ctx = self._context(arrays)
        inputs = {name: arrays[position].handle for name, position in self._inputs.items()}
        for name, parameter in self._computed.items():
            inputs[name] = parameter.data(ctx).handle
        weights = {name: parameter.data(ctx).handle for name, parameter in self._stored.items()}
        results = list(map(NDArray, self.function(inputs, weights, ctx)))
        if self._hook:
            for (name, op, _), value in zip(self._watched, results[self._count :], strict=True):
                self._hook[0](name.encode(), op.encode(), value.detach())
        return results[: self._count]

    def _context(self, arrays: Sequence[NDArray]) -> Context:
        if len(names := {x.context.name for x in arrays}) > 1:
            raise BadValue(f"The inputs of {self.function.name} are on {listed(sorted(names))}")
        return arrays[0].context


def _watched(outputs: Sequence[Port], with_inputs: bool) -> Iterator[tuple[str, str, Port]]:
    for layer in layers_of(outputs):
        if call := call_of(layer):
            for position, port in enumerate(layer.inputs if with_inputs else ()):
                role = "input0" if layer.op == "Activation" else call.input_name(position)
                yield f"{layer.name}_{role}", call.operator.name, port
            for port in (Port(layer, output) for output in range(len(call.output_names))):
                yield output_name(port), call.operator.name, port
