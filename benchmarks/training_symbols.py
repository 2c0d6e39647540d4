"""The training benchmark's networks. Each takes `mx`, so one text serves symbind and MXNet.

Each returns a symbol that ends in SoftmaxOutput, and the shape of its input `data`.
"""

import math
from collections.abc import Sequence
from typing import Any

Network = tuple[Any, tuple[int, ...]]


def _head(mx: Any, x: Any, classes: int) -> Any:
    scores = mx.sym.FullyConnected(x, num_hidden=classes, name="head")
    return mx.sym.SoftmaxOutput(scores, name="softmax")


def mlp(mx: Any, batch: int = 128, widths: Sequence[int] = (784, 512, 256, 10)) -> Network:
    x = mx.sym.var("data")
    for index, width in enumerate(widths[1:-1]):
        x = mx.sym.relu(mx.sym.FullyConnected(x, num_hidden=width, name=f"fc{index}"))
    return _head(mx, x, widths[-1]), (batch, widths[0])


def lenet(
    mx: Any, batch: int = 64, widths: Sequence[int] = (20, 50, 500), size: int = 28
) -> Network:
    x = mx.sym.var("data")
    for index, width in enumerate(widths[:2]):
        x = mx.sym.Convolution(x, kernel=(5, 5), num_filter=width, name=f"conv{index}")
        x = mx.sym.Pooling(mx.sym.relu(x), kernel=(2, 2), stride=(2, 2), pool_type="max")
    x = mx.sym.relu(mx.sym.FullyConnected(x, num_hidden=widths[2], name="fc"))
    return _head(mx, x, 10), (batch, 1, size, size)


def resnet20(mx: Any, batch: int = 32, width: int = 16, size: int = 32) -> Network:
    def normalised(x: Any, channels: int, kernel: int, stride: int, name: str) -> Any:
        window = {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "pad": (kernel // 2,) * 2}
        x = mx.sym.Convolution(x, num_filter=channels, no_bias=True, name=name, **window)
        return mx.sym.BatchNorm(x, fix_gamma=False, eps=1e-5, name=f"{name}_bn")

    x = mx.sym.relu(normalised(mx.sym.var("data"), width, 3, 1, "stem"))
    for index in range(9):
        channels, stride = width << index // 3, 2 if index in (3, 6) else 1
        y = mx.sym.relu(normalised(x, channels, 3, stride, f"block{index}_a"))
        y = normalised(y, channels, 3, 1, f"block{index}_b")
        skip = x if stride == 1 else normalised(x, channels, 1, stride, f"block{index}_skip")
        x = mx.sym.relu(y + skip)
    x = mx.sym.Pooling(x, kernel=(1, 1), global_pool=True, pool_type="avg")
    return _head(mx, x, 10), (batch, 3, size, size)


def lstm(mx: Any, batch: int = 32, width: int = 256, steps: int = 35) -> Network:
    zeros = mx.sym.zeros((2, batch, width))
    parameters = mx.sym.var("lstm_parameters")
    x = mx.sym.RNN(
        mx.sym.var("data"), parameters, zeros, zeros, state_size=width, num_layers=2, mode="lstm"
    )
    return _head(mx, x.reshape((-1, width)), 10), (steps, batch, width)


def transformer(
    mx: Any, batch: int = 8, width: int = 256, tokens: int = 128, heads: int = 4
) -> Network:
    def dense(x: Any, outputs: int, name: str) -> Any:
        return mx.sym.FullyConnected(x, num_hidden=outputs, flatten=False, name=name)

    def by_head(x: Any) -> Any:
        return x.reshape((0, 0, heads, -1)).transpose((0, 2, 1, 3)).reshape((-3, 0, 0))

    x = mx.sym.var("data")
    for name in ("layer0", "layer1"):
        q, k, v = (by_head(dense(x, width, f"{name}_{part}")) for part in "qkv")
        scores = mx.sym.batch_dot(q, k, transpose_b=True) / math.sqrt(width // heads)
        mixed = mx.sym.batch_dot(mx.sym.softmax(scores), v).reshape((-4, -1, heads, 0, 0))
        mixed = mixed.transpose((0, 2, 1, 3)).reshape((0, 0, -3))
        x = mx.sym.LayerNorm(x + dense(mixed, width, f"{name}_out"), name=f"{name}_norm0")
        hidden = mx.sym.LeakyReLU(dense(x, 4 * width, f"{name}_up"), act_type="gelu")
        x = mx.sym.LayerNorm(x + dense(hidden, width, f"{name}_down"), name=f"{name}_norm1")
    return _head(mx, x.reshape((-1, width)), 10), (batch, tokens, width)
