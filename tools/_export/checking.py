"""The check that an ONNX model computes what its network does."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from symbind._export.agreement import relative_error, scaled_differences
from symbind._export.conversion import Converted
from symbind._export.network import Network
from symbind._export.probes import Probe, TiedToSize
from symbind._export.runtimes import NoKernel, Run, has_onnxruntime, on_onnxruntime, on_ref
from symbind.base import MXNetError
from symbind.formats.onnx.export.decompositions import decompose
from symbind.graph.types import UINT32, Array
from symbind.ops import primitives as P
from symbind.ops.calls import output_name
from symbind.ops.primitives import Node, Tensor
from symbind.ops.tracing import SEED, variable_array

_CHECKED_SEED = np.array([0x243F6A88, 0x85A308D3], UINT32)
_NUDGE = 1e-5


def check(converted: Converted, content: bytes, probes: Sequence[Probe]) -> None:
    """Raise unless the model in `content` computes what the network does at each of `probes`."""
    if converted.is_random():
        content = converted.with_seed(_CHECKED_SEED).model().SerializeToString()
    run = _runtime(content)
    for network, guard in probes:
        try:
            # A near tie in a sort or a maximum can fall either way, but hardly on two samples.
            if _disagreement(run, network, 0) and (problem := _disagreement(run, network, 1)):
                raise MXNetError(f"the ONNX model is not the same: {problem}")
        except MXNetError as error:
            if guard is None:
                raise
            raise TiedToSize(guard, f"without that, {error}") from None


def _runtime(content: bytes) -> Run:
    try:
        if has_onnxruntime():
            return on_onnxruntime(content)
    except NoKernel as error:
        warnings.warn(f"The model is valid, but needs another runtime. {error}", stacklevel=7)
    return on_ref(content)


def _disagreement(run: Run, network: Network, seed: int) -> str | None:
    """Among many near ties some always fall the other way, as they do when the data is nudged."""
    inputs, tolerance = network.sample_inputs(seed), network.tolerance()
    given = ", ".join(f"{name} {x.shape}" for name, x in inputs.items())
    variables = {**network.weights, **inputs}
    nudged: list[Array] = []
    expected = _evaluate(network, variables)
    for index, (found, wanted) in enumerate(zip(run(inputs), expected, strict=True)):
        subject = f"for {given}, {output_name(network.graph.outputs[index])}"
        if found.shape != wanted.shape or found.dtype != wanted.dtype:
            return f"{subject} is {found.dtype} {found.shape}, not {wanted.dtype} {wanted.shape}"
        if wrong := np.count_nonzero(scaled_differences(found, wanted) > tolerance):
            nudged = nudged or _evaluate(network, _nudged(variables))
            if wrong > np.count_nonzero(scaled_differences(nudged[index], wanted) > tolerance):
                return f"{subject} differs by {relative_error(found, wanted):.2g} of its scale"
    return None


def _nudged(variables: Mapping[str, Array]) -> dict[str, Array]:
    """Each fraction, changed by a little more than rounding. Whole numbers may be indices."""
    generator = np.random.default_rng(0)

    def nudge(x: Array) -> Array:
        share = max(_NUDGE, float(np.finfo(x.dtype).eps))
        factors = 1 + share * generator.standard_normal(x.shape, np.float32)
        return np.where(x == np.rint(x), x, x * factors).astype(x.dtype)

    return {name: nudge(x) if x.dtype.kind == "f" else x for name, x in variables.items()}


def _evaluate(network: Network, variables: Mapping[str, Array]) -> list[Array]:
    """The outputs, from the references of the primitives. As in ONNX, no index is refused."""
    arrays = {SEED: _CHECKED_SEED} | {variable_array(name): x for name, x in variables.items()}
    computation = network.unrolled().rewrite(
        lambda node: decompose(node) if node.primitive is P.ROUTINE else None
    )
    nodes, results = computation.nodes(), computation.results()
    last_user: dict[Tensor, Node | None] = {x: node for node in nodes for x in node.inputs}
    last_user |= dict.fromkeys(results)
    values: dict[Tensor, Array] = {}
    for node in nodes:
        if node.primitive is P.PLACEHOLDER:
            values[node.outputs[0]] = arrays[node.attrs["name"]]
            continue
        computed = P.evaluate_in_layer(node, [values[x] for x in node.inputs])
        values.update(zip(node.outputs, computed, strict=True))
        for x in set(node.inputs):
            if last_user[x] is node:
                del values[x]
    return [values[y] for y in results]
