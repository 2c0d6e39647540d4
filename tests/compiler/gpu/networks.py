"""Small networks, and one step of training on a context."""

import numpy as np

import symbind as mx


def convolution():
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), stride=(2, 1), num_filter=3)
    return mx.sym.tanh(x), {"data": (2, 2, 5, 5)}


def convolutional():
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), pad=(1, 1), num_filter=3)
    x = mx.sym.relu(mx.sym.BatchNorm(x, fix_gamma=False))
    x = mx.sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="max")
    x = mx.sym.Convolution(mx.sym.Dropout(x, p=0.25), kernel=(2, 2), stride=(2, 2), num_filter=5)
    x = mx.sym.FullyConnected(mx.sym.tanh(x), num_hidden=3)
    return mx.sym.SoftmaxOutput(x, name="softmax"), {"data": (3, 2, 5, 7)}


def transformer():
    batch, length, heads, width = 2, 3, 2, 6

    def dense(x, count=width):
        return mx.sym.FullyConnected(x, num_hidden=count, flatten=False)

    def by_head(x):
        return x.reshape((0, 0, heads, -1)).transpose((0, 2, 1, 3)).reshape((-3, 0, 0))

    x = mx.sym.Embedding(mx.sym.var("tokens"), input_dim=3, output_dim=width)
    q, k, v = (by_head(dense(x)) for _ in range(3))
    mixed = mx.sym.batch_dot(mx.sym.softmax(mx.sym.batch_dot(q, k, transpose_b=True) / 2), v)
    mixed = mixed.reshape((-4, batch, heads, 0, 0)).transpose((0, 2, 1, 3)).reshape((0, 0, -1))
    x = mx.sym.LayerNorm(x + dense(mixed))
    x = mx.sym.LayerNorm(x + dense(mx.sym.LeakyReLU(dense(x, 7), act_type="gelu")))
    return x, {"tokens": (batch, length)}


def recurrent():
    states = {name: mx.sym.var(name) for name in ("parameters", "state", "state_cell")}
    x = mx.sym.RNN(mx.sym.var("data"), **states, state_size=3, num_layers=1, mode="lstm")
    return x, {"data": (3, 2, 5)}


def bound(network, ctx, **options):
    """An executor whose arguments are the same on every context."""
    symbol, shapes = network()
    executor, rng = symbol.simple_bind(ctx, **shapes, **options), np.random.default_rng(0)
    for name, array in executor.arg_dict.items():
        is_index = name in ("tokens", "softmax_label")
        array[:] = rng.integers(3, size=array.shape) if is_index else rng.normal(size=array.shape)
    return executor


def step(executor):
    """The outputs, gradients and states, as one vector."""
    (output,) = executor.outputs
    mx.random.seed(1, output.context)
    executor.forward(is_train=True)
    executor.backward(np.random.default_rng(1).normal(size=output.shape))
    arrays = [output, *executor.grad_arrays, *executor.aux_arrays]
    return np.concatenate([array.asnumpy().ravel() for array in arrays])


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, 0, 2e-5 * np.abs(expected).max())
