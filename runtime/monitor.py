"""Shows every layer's values, which a compiled program fuses away or overwrites."""

from collections.abc import Callable
from dataclasses import replace

from symbind.compiler.build import output_array
from symbind.compiler.inference.sweeps import known_call, ports_of
from symbind.graph import Port, layers_of
from symbind.ops.calls import output_name
from symbind.runtime.buffer import Buffer
from symbind.runtime.eager.ndarray import NDArray
from symbind.runtime.plan import Plan
from symbind.runtime.runner import Runner, Workspace


class Monitor:
    """A second program for the same graph, in which every watched value is an output."""

    def __init__(
        self, watched: Runner, callback: Callable[[str, NDArray], object], with_inputs: bool
    ) -> None:
        graph = watched.plan.graph
        self._callback = callback
        self._shown: list[tuple[str, Port]] = []
        for layer in layers_of(graph.outputs):
            if with_inputs and not layer.is_variable:
                name_of = known_call(layer).input_name
                self._shown += [
                    (f"{layer.name}_{name_of(i)}", x) for i, x in enumerate(layer.inputs)
                ]
            if with_inputs or not layer.is_variable:
                self._shown += [(output_name(port), port) for port in ports_of(layer)]
        ports = tuple(dict.fromkeys(port for _, port in self._shown))
        self._plan = Plan(replace(graph, outputs=ports), {}, watched.plan.target, frozenset())
        self._workspace = Workspace()

    def __call__(self, watched: Runner, is_train: bool) -> None:
        """Report the values of a forward pass that has its seed, and has updated no state yet."""
        graph = self._plan.graph
        values = {port: Buffer.allocate(graph.type_of(port), watched.ctx) for port in graph.outputs}
        arrays = watched.arrays | {output_array(i): y for i, y in enumerate(values.values())}
        Runner(self._plan, arrays, watched.ctx, self._workspace, watched.engine).repeat(is_train)
        for name, port in self._shown:
            self._callback(name, NDArray(values[port]))
