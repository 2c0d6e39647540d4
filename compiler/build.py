"""From a graph of layers to the computation that an executor runs, forward and backward."""

from collections.abc import Mapping
from typing import TypeAlias

from symbind.base import MXNetError
from symbind.base.collection import collection_paused
from symbind.compiler.autodiff import gradients
from symbind.compiler.computation import Computation
from symbind.compiler.inference import Inferred
from symbind.ops import primitives as P
from symbind.ops.tracing import Trace, Tracer, variable_array

FORWARD, UPDATE, BACKWARD = "forward", "update", "backward"

Buckets: TypeAlias = tuple[tuple[str, ...], ...]


def backward_stages(buckets: Buckets) -> list[str]:
    return [f"{BACKWARD} {number}" for number in range(1, len(buckets) + 1)] or [BACKWARD]


def gradient_array(name: str) -> str:
    return f"gradient:{name}"


def output_array(index: int) -> str:
    return f"output:{index}"


def output_gradient_array(index: int) -> str:
    return f"output_gradient:{index}"


@collection_paused()
def trace_graph(graph: Inferred, is_train: bool) -> Trace:
    variables = {
        name: P.placeholder(variable_array(name), graph.type_of(port))
        for name, port in graph.variables.items()
    }
    shapes = {port: s for port in graph.shapes if (s := graph.known_shape(port)) is not None}
    tracer = Tracer(is_train, shapes)
    return Trace(variables, tracer.graph(graph.outputs, variables), tracer.updates)


@collection_paused()
def build_computation(
    trace: Trace,
    grad_req: Mapping[str, str],
    steady: frozenset[str] = frozenset(),
    buckets: Buckets = (),
) -> Computation:
    """The stages FORWARD (outputs), UPDATE (auxiliary states) and BACKWARD (gradients).

    `grad_req` is "write" or "add" for each variable that needs a gradient, and `steady` names
    variables. Arrays are named by the functions above, and random numbers read the array `SEED`.
    UPDATE stands apart so that FORWARD can be repeated without it.

    With `buckets` of variables, BACKWARD is cut into `backward_stages`, each of which completes
    the gradients of one bucket. The last also has those of all other variables.
    """
    variables, outputs = trace.variables, trace.outputs
    updates = {}
    for state, value in trace.updates.items():
        if state.node.primitive is not P.PLACEHOLDER:
            raise MXNetError(f"Layer {value.node.layer!r} updates a state that is not a variable")
        updates[state.node.attrs["name"]] = value.astype(state.dtype)

    output_grads = [P.placeholder(output_gradient_array(i), y.type) for i, y in enumerate(outputs)]
    wanted = [variables[name] for name in grad_req]
    grads = {}
    for name, grad in zip(grad_req, gradients(outputs, output_grads, wanted), strict=True):
        array = gradient_array(name)
        grads[name] = P.placeholder(array, grad.type) + grad if grad_req[name] == "add" else grad

    stages = {
        FORWARD: {output_array(index): y for index, y in enumerate(outputs)},
        UPDATE: updates,
    }
    backward = backward_stages(buckets)
    stages |= {stage: {} for stage in backward}
    stage_of = {name: backward[at] for at, bucket in enumerate(buckets) for name in bucket}
    for name, grad in reversed(grads.items()):  # Last layers first, so values die early.
        stages[stage_of.get(name, backward[-1])][gradient_array(name)] = grad
    return Computation(stages, frozenset(map(variable_array, steady)), frozenset({UPDATE}))
