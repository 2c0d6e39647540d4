"""Matrix products and convolutions on register tiles, against NumPy."""

import numpy as np
import pytest

from symbind.compiler.cpu import Machine, cpu_target
from symbind.graph.types import MAX_RANK
from symbind.ops import primitives as P
from tests.compiler.harness import assert_matches_ref, execute, normal, trace

MACHINES = [Machine(4, 32), Machine(8, 16), Machine(16, 32)]
on_each_width = pytest.mark.parametrize("machine", MACHINES, ids=lambda m: f"{m.lanes} lanes")


@on_each_width
def test_every_edge_of_a_tile(machine):
    rng = np.random.default_rng(0)
    for _ in range(40):
        m, k, n = map(int, rng.integers(1, [20, 40, 90]))
        a, b = normal(m, k), normal(n, k)
        assert_matches_ref(lambda a, b: a @ b.mT, a, b, target=cpu_target(machine), backward=True)


@on_each_width
@pytest.mark.parametrize("rows", [1, 2])
def test_a_row_or_two_span_several_panels(machine, rows):
    for vectors in (4, 5, 7, 9, 12, 13, 16, 27):
        arrays = normal(rows, 300), normal(300, vectors * machine.lanes - 1)
        assert_matches_ref(P.matmul, *arrays, target=cpu_target(machine), steady=(1,))


@on_each_width
@pytest.mark.parametrize("m, k, n", [(301, 530, 70), (1, 300, 1100), (20, 5000, 33), (700, 9, 1)])
@pytest.mark.parametrize("steady", [(), (1, 2)])
def test_blocks_slices_and_packing_with_an_epilogue(machine, m, k, n, steady):
    arrays = normal(m, k), normal(n, k), normal(n)
    target = cpu_target(machine)
    assert_matches_ref(lambda a, b, c: P.relu(a @ b.mT + c), *arrays, target=target, steady=steady)


@pytest.mark.parametrize("dtype", ["float64", "float16", "int32", "uint8"])
def test_other_element_types(dtype):
    a, b = (np.abs(3 * x).astype(dtype) for x in (normal(7, 19), normal(19, 11)))
    tolerance = 1e-3 if dtype == "float16" else 1e-14
    assert_matches_ref(P.matmul, a, b, tolerance=tolerance)


@pytest.mark.parametrize("steady", [(), (1,)])
def test_batches_broadcast_and_are_read_in_any_order(steady):
    def heads(a, b):
        return a.transpose(1, 2, 0, 3) @ P.flip(b, -1)

    assert_matches_ref(heads, normal(9, 2, 3, 17), normal(3, 17, 10), backward=True, steady=steady)


@pytest.mark.parametrize("rows, columns", [(1, 256), (2, 136), (35, 1006), (150, 48)])
def test_tiles_store_their_sums_and_add_a_bias_as_an_epilogue_would(rows, columns):
    def layers(x, weights, bias):
        plain, biased = (P.tanh(x * scale) @ weights for scale in (1, 2))
        return plain, bias + biased

    arrays = normal(rows, 50), normal(50, columns), normal(columns)
    computation, _ = trace(layers, arrays, steady=(1,))
    tasks = cpu_target().compile(computation).tasks
    direct = [task.arguments.direct for task in tasks if task.summary.startswith("product")]
    assert [(bool(x.result), bool(x.bias)) for x in direct] == [(True, False), (True, True)]
    assert_matches_ref(layers, *arrays, steady=(1,))


def test_empty_products():
    assert_matches_ref(P.matmul, normal(3, 0), normal(0, 4), backward=True)


def random_convolution(rng):
    rank = int(rng.integers(1, 4))

    def draw(low, high):
        return tuple(map(int, rng.integers(low, high, rank)))

    padding = tuple(zip(draw(-1, 4), draw(0, 3), strict=True))
    window = P.Window(draw(1, 4), draw(1, 4), draw(1, 3), padding)
    groups = int(rng.choice([1, 1, 2, 5]))
    inputs, outputs = (int(rng.choice([1, 3, 8, 21])) for _ in range(2))
    data = normal(int(rng.integers(1, 4)), groups * inputs, *draw(6, 10))
    return window, groups, data, normal(groups * outputs, inputs, *window.kernel)


def convolve(window, groups):
    def channels_first(x, w):
        filters = w.transpose(*range(2, w.ndim), 1, 0)
        return P.move_axis(P.convolution(P.move_axis(x, 1, -1), filters, window, groups), -1, 1)

    return channels_first


@on_each_width
def test_random_convolutions_with_both_gradients(machine):
    rng = np.random.default_rng(machine.lanes)
    for _ in range(20):
        window, groups, x, w = random_convolution(rng)
        assert_matches_ref(
            convolve(window, groups), x, w, target=cpu_target(machine), backward=True
        )


@pytest.mark.parametrize("channels, groups, stride", [(16, 1, 1), (24, 1, 2), (24, 24, 2)])
def test_convolutions_large_enough_to_share(channels, groups, stride):
    window = P.Window((3, 3), (stride, stride), (1, 1), ((1, 1), (1, 1)))
    x, w = normal(5, channels, 31, 29), normal(channels, channels // groups, 3, 3)
    assert_matches_ref(convolve(window, groups), x, w, backward=True)


def test_the_reference_convolution_is_a_sliding_dot_product():
    window = P.Window((2,), (2,), (2,), ((1, 0),))
    x = P.constant(np.arange(1.0, 6).reshape(1, 5, 1))
    y = P.convolution(x, P.constant(np.reshape([1.0, 10], (2, 1, 1))), window)
    assert P.constant_value(y).ravel().tolist() == [20, 42]


@on_each_width
@pytest.mark.parametrize(
    "images, height, width, channels, filters, kernel, padding, tile",
    [
        (9, 13, 30, 16, 16, 3, (1, 1), 4),
        (4, 9, 7, 73, 19, 3, (0, 2), 4),
        (3, 14, 14, 131, 150, 3, (1, 1), 4),
        (1, 7, 7, 260, 130, 3, (1, 1), 2),
        (2, 20, 6, 17, 33, 3, (-1, 3), 4),
        (7, 12, 11, 20, 50, 5, (0, 1), 2),
    ],
)
@pytest.mark.usefixtures("tiles_on_few_pixels")
def test_winograd_tiles(machine, images, height, width, channels, filters, kernel, padding, tile):
    window = P.Window((kernel, kernel), (1, 1), (1, 1), (padding, padding[::-1]))
    arrays = normal(images, channels, height, width), normal(filters, channels, kernel, kernel)
    target = cpu_target(machine)
    assert_matches_ref(convolve(window, 1), *arrays, target=target, backward=True)
    if machine.lanes == 8:
        computation, _ = trace(convolve(window, 1), arrays, backward=True)
        assert target.compile(computation).describe().count(f"winograd {tile}x{tile}") == 3


@on_each_width
@pytest.mark.parametrize(
    "height, width, channels, filters, kernel, stride, padding, tile",
    [
        (35, 41, 16, 67, 3, 2, (1, 1), 3),
        (36, 29, 144, 33, 3, 2, (0, 1), 3),
        (1, 151, 48, 40, 3, 2, (3, 3), 3),
        (30, 33, 48, 16, 4, 2, (-1, 2), 3),
        (27, 28, 16, 40, 5, 2, (2, 2), 2),
        (21, 23, 19, 17, 2, 1, (1, 0), 5),
        (21, 23, 17, 19, 4, 1, (2, 1), 3),
    ],
)
def test_tiles_of_other_windows(
    machine, height, width, channels, filters, kernel, stride, padding, tile
):
    window = P.Window((kernel, kernel), (stride, stride), (1, 1), (padding, padding[::-1]))
    arrays = normal(2, channels, height, width), normal(filters, channels, kernel, kernel)
    target = cpu_target(machine)
    assert_matches_ref(convolve(window, 1), *arrays, target=target, backward=True)
    if machine.lanes == 8:
        computation, _ = trace(convolve(window, 1), arrays)
        assert f"winograd {tile}x{tile}" in target.compile(computation).describe()


@pytest.mark.parametrize(
    "images, steady, is_tiled", [(4, (), False), (4, (1,), True), (16, (), True)]
)
def test_large_filters_that_learn_need_many_pixels_to_be_tiled(images, steady, is_tiled):
    window = P.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
    arrays = normal(images, 131, 8, 8), normal(150, 131, 3, 3)
    computation, _ = trace(convolve(window, 1), arrays, steady=steady)
    assert ("winograd" in cpu_target(Machine(8, 16)).compile(computation).describe()) == is_tiled


@pytest.mark.parametrize("transposed", [False, True])
def test_float16_weights_are_not_kept_in_float32(transposed):
    def layers(table, weights):
        rows = P.take(table, P.constant([3, 1, 99]))
        return rows @ (weights.mT if transposed else weights)

    arrays = normal(100, 300, dtype=np.float16), normal(300, 300, dtype=np.float16)
    assert_matches_ref(layers, *arrays, tolerance=1e-3)
    program = cpu_target().compile(trace(layers, arrays, steady=(1,))[0])
    assert program.prepared_bytes + program.arena_bytes < arrays[0].nbytes / 4


def test_results_do_not_depend_on_the_number_of_threads():
    window = P.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))

    def network(x, w, v):
        return convolve(window, 1)(x, w).reshape(6, -1) @ v

    arrays = normal(6, 70, 12, 12), normal(40, 70, 3, 3), normal(40 * 144, 130)
    computation, named = trace(network, arrays, backward=True)
    one, many = (execute(computation, named, cpu_target(Machine(8, 16, n))) for n in (1, 16))
    for name, values in one.items():
        np.testing.assert_array_equal(many[name], values)


def test_weights_of_the_highest_rank_can_be_packed():
    batch = (2, *[1] * (MAX_RANK - 3))
    assert_matches_ref(P.matmul, normal(*batch, 2, 3), normal(*batch, 3, 5), steady=(1,))
