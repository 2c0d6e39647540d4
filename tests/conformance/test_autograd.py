"""The cases recorded from MXNet give the same gradients under autograd, operator by operator."""

import pytest

import symbind as mx
from symbind.graph import layers_of
from symbind.runtime.eager.ndarray import invoke
from tests.conformance.recordings import supported_cases

pytestmark = pytest.mark.conformance

# Only a graph has bodies of loops, or infers a shape from the layers that come later.
CASES = [
    case
    for case in supported_cases()
    if case.grads and '"subgraphs"' not in case.symbol and case.id != "graph/inferred_zeros"
]


def run_eagerly(symbol, variables):
    values = {}
    for layer in layers_of(symbol.ports):
        inputs = [values[port.layer][port.output] for port in layer.inputs]
        is_given = layer.is_variable
        values[layer] = (
            [variables[layer.name]] if is_given else invoke(layer.op, inputs, layer.attrs)
        )
    return [values[port.layer][port.output] for port in symbol.ports]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_gradients_match_mxnet(case):
    variables = {name: mx.nd.array(x, dtype=x.dtype) for name, x in case.inputs().items()}
    for name, req in case.grad_req.items():
        variables[name].attach_grad(req)
    for name, before in case.arrays("grads_before").items():
        variables[name].grad[:] = before
    with mx.autograd.record(case.is_train):
        outputs = run_eagerly(mx.sym.load_json(case.symbol), variables)
    heads = [mx.nd.array(head, dtype=head.dtype) for head in case.arrays("head_grads")]
    mx.autograd.backward(outputs, heads or None)
    for name, expected in case.arrays("grads").items():
        case.assert_matches(variables[name].grad.asnumpy(), expected, f"gradient of {name}")
