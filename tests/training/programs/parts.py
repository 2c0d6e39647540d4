"""The list of programs, and the networks and data that they share."""

import zlib

import numpy as np

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def noise(name, *shape):
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape).astype("f4")


def classes(name, count, *shape):
    return np.floor((noise(name, *shape) + 1) / 2 * count)


def by_name(mx):
    """An initializer whose weights depend on their names alone."""

    class ByName(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[:] = noise(name, *array.shape) / 2

    return ByName()


def weights(module):
    args, auxs = module.get_params()
    return {name: array.asnumpy() for name, array in {**args, **auxs}.items()}


def scores(pairs):
    return {f"score {name}": np.array(value) for name, value in pairs}


def mlp(mx):
    slow = mx.sym.var("fc1_weight", lr_mult=0.5, wd_mult=2.0)
    net = mx.sym.FullyConnected(mx.sym.var("data"), slow, num_hidden=5, name="fc1")
    net = mx.sym.FullyConnected(mx.sym.tanh(net), num_hidden=3, name="fc2")
    return mx.sym.SoftmaxOutput(net, name="softmax")


def mlp_data(mx, count=22, batch_size=8, **options):
    return mx.io.NDArrayIter(noise("x", count, 4), classes("y", 3, count), batch_size, **options)


def convnet(mx):
    data = mx.sym.var("data")
    net = mx.sym.Convolution(data, kernel=(3, 3), num_filter=4, no_bias=True, name="conv")
    net = mx.sym.relu(mx.sym.BatchNorm(net, fix_gamma=False, name="bn"))
    net = mx.sym.Pooling(net, global_pool=True, kernel=(1, 1), pool_type="avg")
    net = mx.sym.FullyConnected(mx.sym.Flatten(net, name="flat"), num_hidden=3, name="fc")
    return mx.sym.SoftmaxOutput(net, name="softmax")


def images(mx, class_count=3):
    return mx.io.NDArrayIter(noise("images", 20, 2, 6, 6), classes("y", class_count, 20), 8)
