"""Random networks that take images of any size, and sessions for them."""

import numpy as np

import symbind as mx
from symbind.runtime.session import Session

sym = mx.sym
CHANNELS = 16
SHAPES = [(3, 7, 9), (1, 1, 1), (1, 12, 5), (2, 2, 2), (0, 4, 4), (2, 29, 22), (5, 1, 8)]


def random_network(seed):
    """It takes images of any batch and size, and keeps their channels."""
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    def window():
        kernel = pick([1, 3, 3])
        pad, stride = (kernel // 2,) * 2, (pick([1, 2]), pick([1, 1, 2]))
        return {"kernel": (kernel, kernel), "pad": pad, "stride": stride}

    def attention(x):
        rows = x.reshape((0, 0, -3))
        scores = sym.softmax(sym.batch_dot(rows, rows, transpose_a=True) / CHANNELS)
        return sym.reshape_like(sym.batch_dot(rows, scores), x)

    steps = [
        lambda x: sym.Convolution(x, num_filter=CHANNELS, **window()),
        lambda x: x + sym.Convolution(x, num_filter=CHANNELS, kernel=(3, 3), pad=(1, 1)),
        lambda x: sym.Convolution(x, num_filter=CHANNELS, num_group=CHANNELS, **window()),
        lambda x: sym.Deconvolution(x, num_filter=CHANNELS, kernel=(2, 2), stride=(2, 1)),
        lambda x: sym.Pooling(x, pool_type="avg", pooling_convention="full", **window()),
        lambda x: sym.broadcast_mul(x, sym.sigmoid(sym.mean(x, axis=(2, 3), keepdims=True))),
        lambda x: sym.BatchNorm(x, fix_gamma=False, eps=0.5),
        lambda x: sym.softmax(x, axis=pick([0, 2, 3])),
        lambda x: sym.concat(x, sym.tanh(x), dim=pick([0, 2, 3])),
        lambda x: x.transpose((0, 1, 3, 2)),
        attention,
    ]
    net = sym.var("data")
    for _ in range(3):
        net = pick(steps)(net)
    return net


def session_of(net, example, target, **options):
    shapes = net.infer_shape(data=example)
    names = [*net.list_arguments(), *net.list_auxiliary_states()]
    rng = np.random.default_rng(0)
    weights = {
        name: mx.nd.array(rng.uniform(0.1, 1, shape) / np.prod(shape[1:])).handle
        for name, shape in zip(names, shapes[0] + shapes[2], strict=True)
        if name != "data"
    }
    return Session(net.ports, weights, target=target, **options)
