"""Every other primitive against `ref`, at small odd shapes."""

import numpy as np
import pytest

from symbind.compiler.gpu import Geometry
from symbind.compiler.gpu.launches import FOR_HARDWARE
from symbind.graph import TensorType
from symbind.ops import primitives as P
from tests.compiler.gpu.checks import check
from tests.compiler.harness import normal
from tests.compiler.random_primitives import random_function

EAGER_TO_SPLIT = Geometry(side=2, each=2, depth=2, blocks=12)
WINDOW = P.Window((3, 2), (2, 1), (1, 2), ((1, 0), (1, 1)))
SAME = P.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
INDICES = np.array([[4, -2, 1, 1, 9, 0, 1], [2, 2, 2, 3, 0, 4, 4]])


def random_draws(seed):
    random = P.Random(seed)
    return [random.bits((3, 5)), random.uniform((7,), "float16"), random.normal((5, 3))]


def doubled(x, result):
    for i in range(x.shape[0]):
        result[i] = 2 * x[i]


# A function, and the shapes of its inputs. Each is also differentiated.
DIFFERENTIABLE = {
    "views": (lambda x: P.flip(x, 1)[1:, ::2].transpose(2, 0, 1).reshape(-1, 2), (3, 5, 7)),
    "broadcast": (lambda x, y: x * y + P.iota(7, "float32"), (3, 1, 7), (5, 1)),
    "assemble": (lambda x, y: P.pad(P.concatenate([x, y], 1), [(1, 0), (0, 2)], 3), (3, 2), (3, 5)),
    "sum of rows": (lambda x: P.reduce_sum(x, 1), (5, 37)),
    "sum of columns": (lambda x: P.reduce_sum(x, (0, 2)), (9, 3, 5, 7)),
    "extremes": (lambda x: [P.reduce_max(x, 0), P.reduce_min(x)], (11, 5)),
    "product": (lambda x: P.reduce_product(x, 1), (3, 9)),
    "softmax": (lambda x: P.softmax(x, 1), (3, 11, 2)),
    "matmul": (lambda a, b, c: P.relu(a @ b + c), (7, 19), (19, 13), (13,)),
    "batched matmul": (lambda a, b: (a.mT @ b).transpose(1, 0, 2), (3, 9, 5), (3, 9, 7)),
    "matmul of vectors": (lambda a, b: a @ b, (1, 9), (9, 1)),
    "convolution": (lambda x, w: P.convolution(x, w, WINDOW, 1), (2, 7, 5, 3), (3, 2, 3, 5)),
    "groups": (lambda x, w: P.convolution(x, w, SAME, 2), (1, 3, 5, 4), (3, 3, 2, 6)),
    "depthwise": (lambda x, w: P.convolution(x, w, WINDOW, 3), (2, 5, 5, 3), (3, 2, 1, 3)),
    "sum pool": (lambda x: P.sum_pool(x, WINDOW), (2, 7, 5, 3)),
    "max pool": (lambda x: P.max_pool(x, WINDOW), (2, 7, 5, 3)),
    "gather": (lambda x: P.gather(x, P.constant(INDICES)), (2, 5, 3)),
    "cumsum": (lambda x: P.cumsum(x, 1), (3, 7, 5)),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_forward_and_backward(name):
    function, *shapes = DIFFERENTIABLE[name]
    summaries = check(function, *(normal(*shape) for shape in shapes), backward=True)
    assert not any("on host" in summary for summary in summaries)


@pytest.mark.parametrize("combine", ["replace", "add", "multiply", "maximum", "minimum"])
def test_scatter_applies_repeated_indices_in_order(combine):
    def scatter(x, indices, updates):
        return P.scatter(x, indices, updates, combine)

    check(scatter, normal(2, 5, 3), INDICES, normal(2, 7, 3), geometry=EAGER_TO_SPLIT)


@pytest.mark.parametrize("count", [1, 2, 7, 16, 21])
def test_argsort_is_stable_and_puts_nan_last(count):
    keys = np.round(normal(3, count))
    keys[1, ::3] = np.nan
    check(lambda x: [P.argsort(x), P.argsort(x, count=(count + 1) // 2), P.argmax(x, 1)], keys)


def test_random_numbers_are_those_of_every_target():
    check(random_draws, np.array([7, 2**32 - 1], np.uint32))


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint64"])
def test_other_element_types(dtype):
    def function(x, y):
        return [x @ y, P.reduce_sum(x, 0), P.reduce_min(x, 1), P.take(x, P.constant([2, 0]))]

    x, y = (np.abs(normal(*shape) * 4).astype(dtype) for shape in ((3, 9), (9, 5)))
    check(function, x, y, tolerance={"float16": 1e-3, "float64": 1e-14}.get(dtype, 0))


def test_reductions_of_bool():
    check(
        lambda x: [P.reduce_max(x, 1), P.reduce_min(x, 1)], normal(7, 9) > np.arange(-3, 4)[:, None]
    )


def test_empty_tensors():
    def function(x, y):
        nothing = P.constant(np.zeros((1, 0), np.int64))
        rows = y[None]
        scattered = P.scatter(rows, nothing, P.gather(rows, nothing), "add")
        return [P.exp(x), P.reduce_sum(x, 0), x.mT @ x, scattered]

    check(function, normal(0, 3), normal(2, 3))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_reduction_is_split_in_parts(axis):
    def function(x):
        return [P.reduce_sum(x * x, axis), P.reduce_max(x, axis), x * x]

    x = np.moveaxis(normal(3, 301), 1, axis).copy()
    assert len(check(function, x, geometry=EAGER_TO_SPLIT)) > len(check(function, x[:9, :9]))


def test_a_long_product_is_split_in_parts():
    def function(a, b, c):
        return P.tanh(a @ b / 9 + c).mT

    summaries = check(
        function, normal(2, 3, 101), normal(2, 101, 3), normal(3), geometry=EAGER_TO_SPLIT
    )
    assert [summary.split()[0] for summary in summaries] == ["product", "loop", "loop"]


def test_the_geometry_of_hardware():
    def function(a, b):
        return [a @ b, P.reduce_sum(a, 0), P.reduce_max(a, 1), P.reduce_sum(a)]

    check(function, normal(67, 19), normal(19, 53), geometry=FOR_HARDWARE)


def test_what_follows_from_weights_alone_is_prepared():
    check(lambda x, w: x @ P.tanh(w), normal(3, 5), normal(5, 7), steady=[1])


def test_other_routines_and_python_run_on_the_host():
    def function(x):
        (twice,) = P.routine(doubled, [P.exp(x)[1:]], [TensorType((4,), x.dtype)])
        (root,) = P.on_host(lambda values: [np.sqrt(values)], [twice + 1], [twice.type])
        return root * 3

    on_host = [summary for summary in check(function, normal(5)) if "on host" in summary]
    assert on_host == ["doubled, on host", "<lambda>, on host"]


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    function, arrays = random_function(seed, steps=6, extents=(1, 2, 3, 5))
    check(function, *arrays, backward=seed % 2 == 0, tolerance=1e-4)
