"""A depthwise convolution computes the product that it reads, a few rows at a time."""

import numpy as np
import pytest

import symbind as mx
from symbind.compiler.cpu import Machine, cpu_target
from symbind.graph import TensorType
from symbind.ops import primitives as P
from tests.compiler.harness import assert_matches_ref, execute, normal, trace
from tests.compiler.test_products import on_each_width
from tests.runtime.networks import session_of

POINT = P.Window((1, 1), (1, 1), (1, 1), ((0, 0), (0, 0)))
SQUARE = P.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))


def block(window, first=POINT):
    def layers(x, mixing, bias, filters):
        expanded = P.relu(P.convolution(x, mixing, first) + bias)
        return P.convolution(expanded, filters, window, filters.shape[-1]) + bias

    return layers


def arrays_for(images, channels, window, first=POINT):
    mixing = normal(*first.kernel, images[-1], channels)
    return normal(*images), mixing, normal(channels), normal(*window.kernel, 1, channels)


def is_joined(function, arrays, **options):
    tasks = cpu_target().compile(trace(function, arrays, **options)[0]).tasks
    return any("; depthwise" in task.summary for task in tasks)


@on_each_width
@pytest.mark.parametrize(
    "kernel, stride", [((3, 3), (1, 1)), ((3, 3), (2, 2)), ((5, 2), (2, 1)), ((8, 7), (1, 2))]
)
def test_random_sizes_and_paddings(machine, kernel, stride):
    rng = np.random.default_rng(0)
    for sides in [(1, 1), (2, 330), (170, 1), (64, 3), *rng.integers(2, 45, (5, 2)).tolist()]:
        befores = [int(rng.integers(taps)) for taps in kernel]
        afters = [
            int(rng.integers(max(taps - side - before, 0), taps))
            for taps, side, before in zip(kernel, sides, befores, strict=True)
        ]
        window = P.Window(kernel, stride, (1, 1), tuple(zip(befores, afters, strict=True)))
        count, depth, channels = rng.integers([1, 2, 2], [4, 20, 300]).tolist()
        arrays = arrays_for((count, *sides, depth), channels, window)
        assert_matches_ref(block(window), *arrays, target=cpu_target(machine), steady=(1, 3))
        assert sides == (1, 1) or is_joined(block(window), arrays), sides


def test_the_product_may_be_any_shallow_convolution_whose_filters_change():
    stem = P.Window((3, 3), (2, 2), (1, 1), ((1, 1), (1, 1)))
    arrays = arrays_for((2, 37, 40, 3), 33, SQUARE, stem)
    assert_matches_ref(block(SQUARE, stem), *arrays)
    assert is_joined(block(SQUARE, stem), arrays)


@pytest.mark.parametrize("fill, channels", [(0, 0), (2, 0), (0, 3)])
def test_a_layer_that_pads_with_zeros_is_no_obstacle(fill, channels):
    def layers(x, mixing, filters):
        expanded = P.move_axis(P.relu(P.convolution(x, mixing, POINT)), -1, 1)
        padded = P.pad(expanded, [(0, 0), (0, channels), (0, 1), (2, 1)], fill)
        window = P.Window((3, 3), (2, 2), (1, 1), POINT.padding)
        return P.convolution(P.move_axis(padded, 1, -1), filters, window, 40 + channels)

    arrays = normal(2, 10, 12, 8), normal(1, 1, 8, 40), normal(3, 3, 1, 40 + channels)
    assert_matches_ref(layers, *arrays, backward=True)
    assert_matches_ref(layers, *arrays)
    assert is_joined(layers, arrays) == (not fill and not channels)


def test_a_product_that_something_else_reads_is_stored():
    def both(x, mixing, bias, filters):
        expanded = P.convolution(x, mixing, POINT) + bias
        return P.convolution(expanded, filters, SQUARE, 40) * expanded

    arrays = arrays_for((1, 9, 9, 8), 40, SQUARE)
    assert_matches_ref(both, *arrays)
    assert_matches_ref(block(SQUARE), *arrays, backward=True)
    assert not is_joined(both, arrays) and not is_joined(block(SQUARE), arrays, backward=True)


def test_a_result_does_not_take_the_place_of_the_products_operand():
    def residual(x, *weights):
        source = P.tanh(x)
        return P.reduce_sum(P.exp(block(SQUARE)(source, *weights) / 99 + source)[:, ::-1], 0)

    arrays = arrays_for((2, 40, 30, 64), 64, SQUARE)
    assert_matches_ref(residual, *arrays)
    assert is_joined(residual, arrays)


def test_results_do_not_depend_on_the_number_of_threads():
    computation, named = trace(block(SQUARE), arrays_for((1, 50, 31, 9), 130, SQUARE))
    one, many = (execute(computation, named, cpu_target(Machine(8, 16, n))) for n in (1, 16))
    np.testing.assert_array_equal(many["y0"], one["y0"])


def test_one_program_serves_all_sizes():
    net = mx.sym.relu(mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=72))
    net = mx.sym.Convolution(
        net, kernel=(3, 3), stride=(2, 2), pad=(1, 1), num_filter=72, num_group=72
    )
    shapes = [(2, 5, 20, 23), (1, 5, 1, 1), (3, 5, 2, 400), (1, 5, 150, 7), (1, 5, 31, 1)]
    ours, oracle = (session_of(net, shapes[0], target) for target in ("cpu", "ref"))
    for shape in shapes:
        feed = {"data": normal(*shape)}
        np.testing.assert_allclose(*(s.run(feed)[0] for s in (ours, oracle)), atol=1e-4)
    program = ours.program({"data": TensorType(shapes[0], np.dtype(np.float32))})
    assert ours.plan_count == 1 and "; depthwise" in program.describe()
