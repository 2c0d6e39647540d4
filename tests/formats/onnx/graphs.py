"""Small models from ONNX's text form, and ways to run them."""

import numpy as np
import onnx

import symbind as mx


def model(text, opset=21, domains=(), **weights):
    """`text` is a graph, from its inputs on, and may be followed by functions."""
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> main {text}")
    for name, values in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return proto


def run(proto, *inputs, **options):
    return mx.onnx.backend.prepare(proto, **{"target": "ref", **options}).run(inputs)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def bind(symbol, args, aux, target="ref", **inputs):
    """An executor with a gradient array for each of `args`."""
    given = {name: mx.nd.array(x, dtype=x.dtype) for name, x in inputs.items()}
    grads = {name: mx.nd.zeros(x.shape, dtype=x.dtype) for name, x in args.items()}
    return symbol.bind(mx.cpu(), args | given, grads, aux_states=aux, target=target)


def assert_close(found, expected, share=1e-5):
    """Within a share of the expected values' scale."""
    tolerance = share * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, strict=True)
