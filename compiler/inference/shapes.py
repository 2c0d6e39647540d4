"""Shapes: forward by tracing each layer, backward and sideways by its operator's rules."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from symbind.base import MXNetError
from symbind.compiler.inference import unknowns
from symbind.compiler.inference.dtypes import infer_dtypes
from symbind.compiler.inference.sweeps import identity, known_call, ports_of, sweep
from symbind.compiler.inference.unknowns import Dimension, OpenShape
from symbind.graph import DType, Layer, PartialShape, Port, Shape, TensorType, layers_of
from symbind.ops import primitives as P
from symbind.ops.attributes import parser_for
from symbind.ops.calls import Call, NeedsRun, blamed_on, bodies_of
from symbind.ops.counted import open_shapes
from symbind.ops.declaration import Rule
from symbind.ops.definition import Feed
from symbind.ops.primitives import Tensor
from symbind.ops.roles import roles_of
from symbind.ops.tracing import Trace, Tracer, check_port, variable_array

_parse_shape = parser_for(tuple[int | None, ...] | None)


class ShapeSolver:
    """Holds what is known so far. `dtypes` starts from the rules and ends as tracing finds them."""

    def __init__(
        self,
        layers: Sequence[Layer],
        given: Mapping[str, PartialShape],
        dtypes: Mapping[Port, DType],
        may_host: bool = False,
    ) -> None:
        self.dtypes = dict(dtypes)
        self.is_cut = False
        self._layers = layers
        self._shapes: dict[Hashable, OpenShape] = {n: unknowns.resolve(s) for n, s in given.items()}
        self._tensors: dict[Hashable, Tensor] = {}  # Constants among them may decide a shape.
        self._last_seen: dict[Layer, list[OpenShape | None]] = {}
        self._output_shapes: dict[Port, Shape] = {}
        self._tracer = Tracer(shapes=self._output_shapes)
        self._may_host = may_host
        self._hosted: NeedsRun | None = None  # why the first such layer runs between pieces
        self._learnt = 0
        self._is_in_order = True  # So far, every layer has been finished at its first visit.
        for layer in layers:
            if layer.is_variable and layer.name not in given:
                self._read_declared_shape(layer)

    def solve(self, outputs: Sequence[Port]) -> None:
        for port in (*outputs, *(port for layer in self._layers for port in layer.inputs)):
            check_port(port)
        calls = [layer for layer in self._layers if not layer.is_variable]
        sweep(calls, self._visit, lambda: self._learnt)
        variables = (Port(layer) for layer in self._layers if layer.is_variable)
        if self._hosted and not all(unknowns.is_known(self._shape(x)) for x in variables):
            raise self._hosted  # They may follow from its outputs.

    def trace(self, outputs: Sequence[Port]) -> Trace | None:
        """The graph in inference mode, if solving it took no more than tracing it would."""
        variables = {layer.name: layer for layer in self._layers if layer.is_variable}
        if not (self._is_in_order and variables.keys() <= self._tensors.keys()):
            return None
        return Trace(
            {name: self._tensors[name] for name in variables},
            [self._tensors[identity(port)] for port in outputs],
            self._tracer.updates,
        )

    def shapes(self) -> dict[Port, PartialShape | None]:
        found = {port: self._shape(port) for layer in self._layers for port in ports_of(layer)}
        return {p: None if s is None else unknowns.as_partial(s) for p, s in found.items()}

    def _read_declared_shape(self, variable: Layer) -> None:
        with blamed_on(variable):
            if declared := _parse_shape(variable.attrs.get("__shape__", "None")):
                shape = [extent if extent and extent > 0 else None for extent in declared]
                self._expect(Port(variable), shape, "another variable of this name")

    def _shape(self, port: Port) -> OpenShape | None:
        shape = self._shapes.get(identity(port))
        return shape if shape is None or unknowns.is_known(shape) else unknowns.resolve(shape)

    def _expect(self, port: Port, shape: Sequence[Dimension | None], role: str) -> None:
        expected = unknowns.resolve(shape)
        if (present := self._shape(port)) is None:
            self._shapes[identity(port)] = expected
            self._learnt += 1
        elif present == expected:
            return
        elif (learnt := unknowns.unify(present, expected)) is not None:
            self._learnt += learnt
        else:
            wanted, found = unknowns.as_partial(expected), unknowns.as_partial(present)
            raise MXNetError(f"expected {role} to have shape {wanted}, but it has {found}")

    def _visit(self, layer: Layer) -> bool:
        call, ports = known_call(layer), (*layer.inputs, Port(layer))
        if (shapes := list(map(self._shape, ports))) == self._last_seen.get(layer):
            return False
        self._last_seen[layer] = shapes
        with blamed_on(layer, self._describe(layer)):
            self._apply_rules(layer, call, ports)

        needed = ports if "output" in call.operator.supplied else layer.inputs
        shapes = list(map(self._shape, needed))
        finished = all(map(unknowns.is_known, shapes))
        self._is_in_order &= finished
        if None in shapes:
            return False
        found = unknowns.probe(lambda known: self._trace(layer, known, finished), shapes)
        with blamed_on(layer, self._describe(layer)):
            for port, shape in found.items():
                self._expect(port, shape, "its output, for the layers that use it,")
        self._learnt += finished
        return finished

    def _apply_rules(self, layer: Layer, call: Call, ports: Sequence[Port]) -> None:
        roles = [*map(call.input_name, range(len(layer.inputs))), "its output"]
        if call.operator.same_shape:
            shared = next((s for s in map(self._shape, ports) if s is not None), None)
            for port, role in zip(ports, roles, strict=True):
                if shared is not None:
                    self._expect(port, shared, role)
        for rule in call.operator.shape_rules:
            for position, shape in self._ask(call, rule, ports).items():
                self._expect(ports[position], shape, roles[position])
        for outputs, feeds in bodies_of(layer):
            self._learn_from_body(layer, outputs, feeds)

    def _learn_from_body(
        self, layer: Layer, outputs: Sequence[Port], feeds: Mapping[str, Feed]
    ) -> None:
        """Solve a body of control flow on its own, for the weights that only it uses."""
        outer = {name: layer.inputs[feed.position] for name, feed in feeds.items()}
        given = {
            name: unknowns.as_partial(shape[feeds[name].by_row :] or (1,))
            for name, port in outer.items()
            if (shape := self._shape(port)) is not None
        }
        dtypes = {name: self.dtypes[port] for name, port in outer.items()}
        solver = ShapeSolver(layers_of(outputs), given, infer_dtypes(outputs, dtypes, True))
        solver.solve(outputs)
        for name, port in outer.items():
            if not feeds[name].by_row and (found := solver._shapes.get(name)) is not None:
                self._expect(port, found, name)

    def _ask(
        self, call: Call, rule: Rule, ports: Sequence[Port]
    ) -> Mapping[int, Sequence[Dimension | None]]:
        def ask(shapes: Sequence[Shape | None]) -> dict[int, PartialShape]:
            *inputs, output = shapes
            known = call.by_name(inputs)
            if output is not None:
                known["output"] = output
            if not (answer := rule(known)):
                return {}
            return call.by_position(answer) | ({-1: answer["output"]} if "output" in answer else {})

        # Shapes that the rule does not read stay out, lest their unknowns hide its errors.
        names = (*call.parameters(len(ports) - 1), "output")
        pairs = zip(ports, names, strict=True)
        return unknowns.probe(ask, [self._shape(p) if n in rule.wanted else None for p, n in pairs])

    def _trace(
        self, layer: Layer, shapes: Sequence[Shape | None], keep: bool
    ) -> dict[Port, PartialShape]:
        inputs = []
        for port, shape in zip((*layer.inputs, Port(layer)), shapes, strict=False):
            assert shape is not None
            if port.layer is layer:
                self._output_shapes[port] = shape
            else:
                inputs.append(
                    self._tensors.get(identity(port)) or self._stand_in(port, shape, keep)
                )
        if roles_of(layer).is_counted and not all(x.node.is_constant for x in inputs):
            self.is_cut, self._is_in_order = True, False
            return dict(zip(ports_of(layer), open_shapes(layer, inputs), strict=True))
        try:
            outputs = dict(zip(ports_of(layer), self._tracer.layer(layer, inputs), strict=True))
        except NeedsRun as reason:
            if not (self._may_host and layer.subgraphs):
                raise
            self._hosted = self._hosted or reason
            self.is_cut, self._is_in_order = True, False
            return {}
        self.dtypes.update({port: y.dtype for port, y in outputs.items()})
        if keep:
            self._tensors.update(outputs.items())
        return {port: y.shape for port, y in outputs.items()}

    def _stand_in(self, port: Port, shape: Shape, keep: bool) -> Tensor:
        """For a variable, or for the output of a layer that is not finished."""
        with blamed_on(port.layer):
            type_ = TensorType(shape, self.dtypes[port])
        x = P.placeholder(variable_array(port.layer.name), type_)
        if keep and port.layer.is_variable:
            self._tensors[port.layer.name] = x
        return x

    def _describe(self, layer: Layer) -> Iterator[str]:
        for position, port in enumerate(layer.inputs):
            shape = self._shape(port)
            shown = "unknown" if shape is None else unknowns.as_partial(shape)
            yield f"input {known_call(layer).input_name(position)} ({port.layer.name}): {shown}"
