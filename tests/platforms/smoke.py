"""What every platform must do: train a small CNN, and run a float and an int8 ONNX model.

Each is done on the `cpu` target and on `ref`, and must agree.
"""

import platform
from importlib.metadata import version

import numpy as np
from onnx import numpy_helper, parser

import symbind as mx

FLOAT = """
    <ir_version: 8, opset_import: ["": 17]>
    float_model (float[N, 8, 12, 12] x) => (float[N, 24] y) {
        features = Conv<pads = [1, 1, 1, 1]>(x, filters)
        active = Relu(features)
        pooled = GlobalAveragePool(active)
        rows = Flatten(pooled)
        scores = MatMul(rows, matrix)
        y = Softmax(scores)
    }"""
INT8 = """
    <ir_version: 8, opset_import: ["": 17]>
    int8_model (float[N, 70] x) => (float[N, 37] y) {
        bytes, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(bytes, matrix, zero)
        wide = Cast<to = 1>(sums)
        y = Mul(wide, scale)
    }"""


def noise(*shape):
    return np.random.default_rng(shape).normal(0, 0.3, shape).astype(np.float32)


def trained(target):
    net = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=8, name="conv")
    net = mx.sym.Pooling(mx.sym.relu(net), kernel=(2, 2), stride=(2, 2), pool_type="max")
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=4, name="fc"), name="softmax")
    exe = net.simple_bind(mx.cpu(), target=target, data=(16, 3, 10, 10))
    weights = {name: x for name, x in exe.arg_dict.items() if name.startswith(("conv", "fc"))}
    for weight in weights.values():
        weight[:] = noise(*weight.shape)
    labels, losses = np.arange(16) % 4, []
    for _ in range(10):
        (chances,) = exe.forward(is_train=True, data=noise(16, 3, 10, 10), softmax_label=labels)
        exe.backward()
        losses.append(-np.log(chances.asnumpy()[np.arange(16), labels]).mean())
        for name, weight in weights.items():
            weight[:] = weight.asnumpy() - 0.01 * exe.grad_dict[name].asnumpy()
    assert losses[-1] < losses[0] / 2, losses
    return [weight.asnumpy() for weight in weights.values()]


def served(text, weights, row_shape, target):
    model = parser.parse_model(text)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    prepared = mx.onnx.backend.prepare(model, target=target)
    return [prepared.run(noise(rows, *row_shape))[0] for rows in (5, 9)]


def in_floats(target):
    weights = {"filters": noise(16, 8, 3, 3), "matrix": noise(16, 24)}
    return served(FLOAT, weights, (8, 12, 12), target)


def in_bytes(target):
    matrix = np.random.default_rng(0).integers(-128, 128, (70, 37), np.int8)
    return served(INT8, {"matrix": matrix}, (70,), target)


if __name__ == "__main__":
    for work in (trained, in_floats, in_bytes):
        for found, expected in zip(work("cpu"), work("ref"), strict=True):
            np.testing.assert_allclose(found, expected, 1e-4, 1e-5, err_msg=work.__name__)
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "onnx"))
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    print(f"passed on {system}, {packages}")
