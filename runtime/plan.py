"""A graph of known shapes, and the programs that are compiled for it as they are needed."""

import functools
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from symbind.compiler import Computation, Program, Target, make_target
from symbind.compiler.build import Buckets, backward_stages, build_computation, trace_graph
from symbind.compiler.inference import Inferred, infer_and_trace
from symbind.graph import DType, PartialShape, Port, layers_of
from symbind.ops import primitives as P
from symbind.ops.calls import call_of
from symbind.ops.tracing import Trace
from symbind.runtime.context import Context, gpu_device
from symbind.runtime.locks import new_lock

Made = TypeVar("Made")

_MOST_PLANS, _MOST_LAYERS = 64, 8192  # of all the plans that are kept, variables included
_PARAMETER_ENDINGS = ("weight", "bias", "gamma", "beta", "parameters", "_mean", "_var")


class Mode(NamedTuple):
    is_train: bool
    with_gradients: bool


mode_of = functools.cache(Mode)  # A tiny step would notice the making of one.


class Plan:
    """Tied to no memory, so executors on any threads can share it.

    `grad_req` is "write" or "add" for each variable that needs a gradient. `parameters` names the
    variables that seldom change in inference; by default, those that evidently are parameters.
    The gradients of each of `buckets` can be read before those of the next are computed.
    `trace` is the graph in inference mode, if the caller has it at hand.
    """

    def __init__(
        self,
        graph: Inferred,
        grad_req: Mapping[str, str],
        target: Target,
        parameters: frozenset[str] | None = None,
        buckets: Buckets = (),
        trace: Trace | None = None,
    ) -> None:
        self.graph = graph
        self.grad_req = grad_req
        self.target = target
        self.buckets = buckets
        self.backward_stages = backward_stages(buckets)
        self._parameters = parameters
        self._trace = None if grad_req else trace
        self._programs: dict[Mode, Program] = {}
        self._lock = new_lock()

    def with_buckets(self, buckets: Buckets) -> "Plan":
        if buckets == self.buckets:
            return self
        return Plan(self.graph, self.grad_req, self.target, self._parameters, buckets)

    def forward_mode(self, is_train: bool) -> Mode:
        return mode_of(is_train, is_train and bool(self.grad_req))

    def computation(self, mode: Mode) -> Computation:
        """What the target is given to compile. It is large, so it is built anew, not kept."""
        with self._lock:
            trace, self._trace = self._trace, None
        if trace is None or mode.is_train:
            trace = trace_graph(self.graph, mode.is_train)
        if mode.is_train or mode.with_gradients:
            grad_req = self.grad_req if mode.with_gradients else {}
            return build_computation(trace, grad_req, buckets=self.buckets)
        steady = evident_parameters(self.graph) if self._parameters is None else self._parameters
        return build_computation(trace, {}, steady)

    def program(self, mode: Mode) -> Program:
        """Compiled once, unless it calls Python, whose state must not pass between executors."""
        with self._lock:
            if (program := self._programs.get(mode)) is None:
                computation = self.computation(mode)
                program = self.target.compile(computation)
                if not P.calls_python(computation.nodes()):
                    self._programs[mode] = program
        return program

    def explain(self) -> str:
        """Which shapes its programs serve."""
        return "Its programs are planned for just the shapes that it was bound with."


_recent: dict[Hashable, tuple[Any, int]] = {}  # with their numbers of layers, the newest last
_recent_lock = new_lock()


def plan_for(
    outputs: tuple[Port, ...],
    shapes: Mapping[str, PartialShape],
    dtypes: Mapping[str, DType],
    grad_req: Mapping[str, str],
    target: Target,
) -> Plan:
    """A plan for a graph with just these variables."""

    def make() -> Plan:
        graph, trace = infer_and_trace(outputs, shapes, dtypes, may_host=not grad_req)
        return Plan(graph, grad_req, target, trace=trace)

    return recent(outputs, (Plan, outputs, target), (shapes, dtypes, grad_req), make)


def recent(
    outputs: Sequence[Port],
    key: Hashable,
    settings: Iterable[Mapping[str, Hashable]],
    make: Callable[[], Made],
) -> Made:
    """What was made for this graph lately, or else `make()`. Scripts often bind anew."""
    meanings = tuple(_meanings(outputs))
    key = key, meanings, *(tuple(each.items()) for each in settings)
    made: Made = kept[0] if (kept := _recent.get(key)) else make()
    if len(meanings) <= _MOST_LAYERS:
        with _recent_lock:
            _recent.pop(key, None)
            _recent[key] = made, len(meanings)
            while len(_recent) > _MOST_PLANS or sum(n for _, n in _recent.values()) > _MOST_LAYERS:
                del _recent[next(iter(_recent))]
    return made


def _meanings(outputs: Sequence[Port]) -> Iterator[Hashable]:
    """For each layer, also in bodies, what may have changed since an earlier binding.

    An operator can be defined again, as happens in a notebook, and a variable can be annotated.
    """
    for layer in layers_of(outputs):
        if call := call_of(layer):
            yield call.operator
        else:
            yield layer.attrs.get("__shape__"), layer.attrs.get("__dtype__")
        for body in layer.subgraphs:
            yield from _meanings(body)


def target_for(ctx: Context, chosen: Target | str | None = None) -> Target:
    """The chosen target, or that of SYMBIND_TARGET, or else the one for the context's device."""
    if not chosen and gpu_device(ctx) and not os.environ.get("SYMBIND_TARGET"):
        chosen = "gpu"
    return make_target(chosen)


def evident_parameters(graph: Inferred) -> frozenset[str]:
    """The variables that are marked, named or used as weights are. Mistakes only cost time."""
    marked: set[str] = set()
    used_as_weight: set[str] = set()
    used_as_data: set[str] = set()
    for layer in layers_of(graph.outputs):
        if (call := call_of(layer)) is None:
            if "__parameter__" in layer.attrs or layer.name.endswith(_PARAMETER_ENDINGS):
                marked.add(layer.name)
            continue
        for position, port in enumerate(layer.inputs):
            role = call.input_name(position)
            is_inferred = 0 < position < len(call.input_names) and call.operator.shape_rules
            is_weight = role in call.operator.states or (is_inferred and role != "label")
            if port.layer.is_variable:
                (used_as_weight if is_weight else used_as_data).add(port.layer.name)
    return frozenset(marked | (used_as_weight - used_as_data))
