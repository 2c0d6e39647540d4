"""After a maximum, the gradients of a convolution pass over zeros."""

import numpy as np
import pytest

from symbind.compiler.cpu import Machine, cpu_target
from symbind.ops import primitives as P
from tests.compiler.harness import assert_matches_ref, normal, trace

MACHINES = Machine(8, 16), Machine(16, 32), Machine(4, 32)


def window(kernel, stride=1, dilation=1, padding=(0, 0)):
    rank = len(kernel)
    return P.Window(kernel, (stride,) * rank, (dilation,) * (rank - 1) + (1,), (padding,) * rank)


def pooled(sliding, pool=None, activation=P.relu):
    pool = pool or window((2,) * sliding.rank, 2)
    return lambda x, filters: P.max_pool(activation(P.convolution(x, filters, sliding)), pool)


def sparse_tasks(function, *arrays):
    tasks = cpu_target().compile(trace(function, arrays, backward=True)[0]).tasks
    return {task.summary.split()[3] for task in tasks if task.summary.startswith("sparse")}


def assert_sparse(function, x, filters, machine=None):
    assert sparse_tasks(function, x, filters) == {"data", "filters"}
    assert_matches_ref(function, x, filters, backward=True, target=cpu_target(machine))


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.lanes)
@pytest.mark.parametrize("channels, outputs, side", [(1, 7, 5), (7, 64, 3), (43, 131, 3)])
def test_every_edge_of_a_mask_and_of_a_patch(machine, channels, outputs, side):
    x, filters = normal(9, 13, 15, channels), normal(side, side, channels, outputs)
    assert_sparse(pooled(window((side, side))), x, filters, machine)


@pytest.mark.parametrize(
    "sliding",
    [
        window((3, 2), padding=(2, 1)),
        window((3, 2), padding=(-1, 1)),
        window((3, 2), stride=3),
        window((3, 2), dilation=2),
        window((1, 1)),
        window((2,)),
        window((2, 3, 2), padding=(1, 0)),
    ],
)
@pytest.mark.parametrize("images", [1, 5, 16])
def test_any_window_in_any_bands(sliding, images):
    x, filters = normal(images, *[14] * sliding.rank, 3), normal(*sliding.kernel, 3, 10)
    assert_sparse(pooled(sliding, window((3,) * sliding.rank, 3)), x, filters)


@pytest.mark.parametrize(
    "function",
    [
        pooled(window((3, 3)), activation=P.tanh),
        pooled(window((3, 3)), activation=lambda x: P.where(x > 0, x, x * -0.1)),
        pooled(window((3, 3)), window((3, 3), 2, padding=(1, 1))),
        lambda x, filters: P.reduce("maximum", P.convolution(x, filters, window((3, 3))), (1, 2)),
    ],
    ids=["tanh", "leaky", "overlapping", "global"],
)
def test_zeros_are_traced_back_to_any_maximum(function):
    assert_sparse(function, normal(8, 12, 12, 3), normal(3, 3, 3, 10))


@pytest.mark.parametrize(
    "function",
    [
        pooled(window((3, 3)), activation=lambda x: x - P.reduce_sum(x, 0, keepdims=True)),
        pooled(window((3, 3)), window((3, 3))),
    ],
    ids=["normalised", "unstrided"],
)
def test_a_dense_gradient_takes_a_product(function):
    assert not sparse_tasks(function, normal(8, 12, 12, 3), normal(3, 3, 3, 10))


@pytest.mark.parametrize("operand", [0, 1])
@pytest.mark.parametrize("outlier", [np.nan, np.inf])
def test_zero_times_a_number_that_is_not_finite_is_nan(operand, outlier):
    arrays = normal(8, 12, 12, 3), normal(3, 3, 3, 10)
    arrays[operand][1, 2, 1, 2] = outlier
    with np.errstate(invalid="ignore"):
        assert_sparse(pooled(window((3, 3))), *arrays)
