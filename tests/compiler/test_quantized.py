"""Products of integers and of four-bit weights on `cpu`, against their decompositions."""

import itertools

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from symbind.compiler.cpu import Machine, cpu_target
from symbind.compiler.cpu.kernels.dots import step_of
from symbind.compiler.cpu.kernels.lanes import Lanes
from symbind.compiler.cpu.machine import DOTS, Dot
from symbind.graph.types import FLOAT32, INT8, INT16, INT32, UINT8
from symbind.ops import primitives as P
from symbind.ops.onnx.quantization import dequantize, quantize
from symbind.ops.onnx.sliding import conv
from symbind.ops.shared.arithmetic import saturate
from tests.compiler.harness import assert_matches_ref, execute, normal, trace

MACHINES = {
    "host": Machine.host(),
    **{t.name: Machine(4, 8, dot=Dot(t)) for t in (INT16, UINT8, INT8)},  # few tiles to compile
}
on_each_dot = pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)


def whole(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def summaries(function, *arrays, **options):
    computation, _ = trace(function, arrays, **options)
    return [task.summary for task in cpu_target().compile(computation).tasks]


@on_each_dot
def test_every_edge_of_a_tile_and_of_a_word(machine):
    target = cpu_target(machine)
    sizes = np.random.default_rng(0).integers(5, [20, 40, 70], (12, 3)).tolist()
    for m, k, n in (*sizes, (1, 30, 130), (2, 30, 130)):
        arrays = whole(UINT8, m, k), whole(INT8, k, n), whole(UINT8, m, 1), whole(INT8, n)
        assert_matches_ref(P.integer_matmul, *arrays, target=target, steady=(1, 3))


@on_each_dot
def test_the_largest_products_do_not_saturate(machine):
    a, b = np.full((7, 5000), 255, UINT8), np.full((5000, 9), -128, INT8)
    computation, named = trace(P.integer_matmul, (a, b, np.uint8(0), np.int8(127)))
    assert (execute(computation, named, cpu_target(machine))["y0"] == -5000 * 255 * 255).all()


@pytest.mark.parametrize("name", ["host", "uint8"])
def test_batches_of_other_signs_and_layouts(name):
    def product(a, b, a_zero, b_zero):
        return P.integer_matmul(a.mT, b.mT, a_zero, b_zero)

    arrays = whole(INT8, 2, 1, 12, 7), whole(UINT8, 3, 9, 12), np.int8(-7), np.uint8(200)
    assert_matches_ref(product, *arrays, target=cpu_target(MACHINES[name]))


@pytest.mark.parametrize("name", ["host", "uint8"])
@pytest.mark.parametrize("channels, groups, outputs", [(8, 1, 21), (10, 2, 12), (6, 6, 6)])
def test_convolutions_are_padded_with_their_zero_point(name, channels, groups, outputs):
    def convolve(x, *others):
        window = P.Window((3, 2), (2, 1), (1, 2), ((1, 2), (1, 0)))
        return P.integer_convolution(P.move_axis(x, 1, -1), *others, window, groups)

    x, filters = whole(UINT8, 2, channels, 9, 8), whole(INT8, 3, 2, channels // groups, outputs)
    arrays = x, filters, np.uint8(77), whole(INT8, outputs)
    assert_matches_ref(convolve, *arrays, target=cpu_target(MACHINES[name]), steady=(1, 3))


def convolve_bytes(*inputs):
    window = P.Window((3, 3), (1, 1), (1, 1), ((1, 1), (0, 2)))
    return P.integer_convolution(*inputs, window, 1)


def tile_of(arrays, target):
    tasks = target.compile(trace(convolve_bytes, arrays)[0]).tasks
    return next((int(t.summary[9]) for t in tasks if t.summary.startswith("winograd ")), 1)


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize("shape, tile", [((3, 19, 22, 33), 4), ((1, 8, 9, 65), 2)])
def test_winograds_tiles_are_exact(shape, tile, lanes):
    x, filters = whole(UINT8, *shape), whole(INT8, 3, 3, shape[-1], 37)
    arrays, target = (x, filters, np.uint8(91), whole(INT8, 37)), cpu_target(Machine(lanes, 16))
    assert_matches_ref(convolve_bytes, *arrays, target=target, steady=(1, 3))
    assert lanes != 8 or tile_of(arrays, target) == tile


@pytest.mark.parametrize("channels, tile", [(916, 4), (920, 1)])
def test_the_largest_sums_fit_winograds_tiles(channels, tile):
    x, filters = (
        np.full((1, 16, 16, channels), 255, UINT8),
        np.full((3, 3, channels, 32), -128, INT8),
    )
    arrays, target = (x, filters, np.uint8(0), np.int8(127)), cpu_target(MACHINES["int16"])
    assert_matches_ref(convolve_bytes, *arrays, target=target, steady=(1, 3))
    assert tile_of(arrays, target) == tile


def test_no_bytes_outgrow_int16_at_winograds_points():
    """Each of the first tiles of images has its own pattern of signs, and so has each filter."""
    signs = np.array(list(itertools.product((1, -1), repeat=6)))
    x = np.zeros((64, 12, 12, 32), UINT8)
    x[:, 3:9, 4:10] = (signs[:, :, None] * signs[:, None] > 0)[..., None] * 255
    taps = signs[:8, 3:]
    filters = np.where(taps[:, :, None] * taps[:, None] > 0, 127, -128).astype(INT8)
    filters = np.tile(filters.transpose(1, 2, 0)[:, :, None], (32, 4))
    target = cpu_target(MACHINES["int16"])
    for zeros in ((np.uint8(0), np.int8(-128)), (np.uint8(255), np.int8(127))):
        assert_matches_ref(convolve_bytes, x, filters, *zeros, target=target, steady=(1, 3))
    assert tile_of((x, filters, *zeros), target) == 4


@pytest.mark.parametrize("axis, is_in_integers", [(0, True), (1, False)])
def test_dequantised_bytes_are_multiplied_if_each_sum_has_one_scale(axis, is_in_integers):
    def layer(x, weight, scales, zeros):
        images = dequantize(x, P.constant(0.02, FLOAT32), P.constant(9, UINT8))
        return conv(images, dequantize(weight, scales, zeros, axis=axis))

    arrays = whole(UINT8, 1, 8, 6, 6), whole(INT8, 8, 8, 2, 2), normal(8), whole(INT8, 8)
    assert_matches_ref(layer, *arrays, steady=(1, 2, 3))
    passes = dict(cpu_target().run_passes(trace(layer, arrays)[0]))
    assert ("word_contract" in str(passes["use_quantized_products"])) == is_in_integers


@pytest.mark.parametrize("follows_product", [True, False])
def test_only_a_product_of_bytes_is_requantised_without_a_division(follows_product):
    def layer(x, weight):
        y = dequantize(x, P.constant(0.02, FLOAT32), P.constant(9, UINT8))
        if follows_product:
            y = conv(y, dequantize(weight, P.constant(0.003, FLOAT32)))
        return quantize(P.relu(y), P.constant(0.04, FLOAT32), P.constant(3, UINT8))

    computation, named = trace(layer, (whole(UINT8, 1, 8, 9, 9), whole(INT8, 8, 8, 2, 2)))
    found, expected = (execute(computation, named, t)["y0"].astype(int) for t in ("cpu", "ref"))
    # A sum that rounds otherwise may fall on the other side of a half. Alone, half are ties.
    assert np.abs(found - expected).max() <= follows_product
    assert (found != expected).mean() < 0.01 < expected.std()
    restated = dict(cpu_target().run_passes(computation))["use_quantized_products"]
    assert ("divide" in str(restated)) != follows_product


def test_any_other_division_of_a_product_of_bytes_is_exact():
    def layer(*operands):
        a, b = (dequantize(x, P.constant(1, FLOAT32)) for x in operands)
        return P.floor(a @ b / 41)

    computation, named = trace(layer, (np.uint8([[41], [82]]), np.int8([[1, 2]])))
    assert execute(computation, named, "cpu")["y0"].tolist() == [[1, 2], [2, 4]]


@pytest.mark.parametrize("dtype", [INT8, UINT8])
def test_what_a_byte_cannot_hold_becomes_its_limit(dtype):
    x = np.float32([np.nan, np.inf, -np.inf, 3e9, -3e9, *np.arange(-300, 300, 0.75)])
    assert_matches_ref(lambda x: saturate(x, dtype), x)
    assert "clamp_to" in summaries(lambda x: saturate(x, dtype), x)[0]


@pytest.mark.parametrize("dtype, zeros", [(INT8, (-7, -7)), (UINT8, (77, 77)), (UINT8, (77, 78))])
@pytest.mark.parametrize("wide", [FLOAT32, INT16])
def test_the_way_to_a_byte_and_back_is_shortened_exactly(dtype, zeros, wide):
    def there_and_back(x):
        return saturate(P.rint(x) + zeros[0], dtype).astype(wide) - zeros[1]

    x = np.float32([np.nan, np.inf, -np.inf, 3e9, -3e9, *np.arange(-300, 300, 0.25)])
    computation, named = trace(there_and_back, [x])
    found, wanted = (execute(computation, named, target)["y0"] for target in ("cpu", "ref"))
    assert found.tobytes() == wanted.tobytes()
    (task,) = cpu_target().compile(computation).tasks
    assert any("_steps_in_" in x.source for x in task.kernels()) == (zeros[0] == zeros[1])


def nibbles(columns, blocks, size):
    zeros = whole(UINT8, columns, blocks) & 15
    return whole(UINT8, columns, blocks, size // 2), normal(columns, blocks), zeros


@pytest.mark.parametrize("rows", [1, 2, 3, 8, 9, 150])
@pytest.mark.parametrize("depth, size", [(16, 16), (600, 32), (512, 256)])
def test_weights_of_four_bits(rows, depth, size):
    weights = nibbles(70, -(-depth // size), size)
    assert_matches_ref(P.nibble_matmul, normal(rows, depth), *weights, steady=(1, 2, 3))


@pytest.mark.parametrize("outlier", [1e30, 1e35, np.inf, np.nan])
def test_a_lone_row_keeps_the_meaning_of_an_outlier(outlier):
    row = normal(1, 64)
    row[0, 3] = outlier
    assert_matches_ref(P.nibble_matmul, row, *nibbles(70, 2, 32), steady=(1, 2, 3))


@pytest.mark.parametrize("machine", [Machine(4, 32), Machine(16, 32)], ids=["4 lanes", "16 lanes"])
def test_weights_of_four_bits_at_other_widths(machine):
    for rows in (1, 3, 9):
        arrays = normal(rows, 64), *nibbles(70, 2, 32)
        assert_matches_ref(P.nibble_matmul, *arrays, target=cpu_target(machine), steady=(1, 2, 3))


@pytest.mark.parametrize("rows", [1, 9])
def test_one_zero_point_serves_all_panels(rows):
    def product(x, codes, scales):
        return P.nibble_matmul(x, codes, scales, P.full(scales.shape, 8, UINT8))

    arrays = normal(rows, 640), *nibbles(70, 20, 32)[:2]
    assert_matches_ref(product, *arrays, steady=(1, 2))
    assert not any("fill" in summary for summary in summaries(product, *arrays, steady=(1, 2)))


@pytest.mark.parametrize("steady, count", [(range(1, 7), 1), ((), 2)])
def test_products_of_one_operand_are_joined_if_their_weights_are_steady(steady, count):
    def both(x, *weights):
        return [P.nibble_matmul(x.reshape(3, 64), *each) for each in (weights[:3], weights[3:])]

    arrays = normal(1, 3, 64), *nibbles(70, 2, 32), *nibbles(9, 2, 32)
    assert_matches_ref(both, *arrays, steady=steady)
    assert sum("four bits" in x for x in summaries(both, *arrays, steady=steady)) == count


def test_weights_of_four_bits_stay_so():
    arrays = normal(1, 256), *nibbles(128, 8, 32)
    program = cpu_target().compile(trace(P.nibble_matmul, arrays, steady=(1, 2, 3))[0])
    assert program.prepared_bytes == sum(x.nbytes for x in arrays[1:])
    assert len(program.tasks) <= 2


def test_gradients_pass_through_weights_of_four_bits():
    def in_pieces(*inputs):
        return P.NIBBLE_MATMUL.decomposition(*inputs)

    arrays = normal(3, 40), *nibbles(5, 3, 16)
    found, expected = (
        execute(*trace(f, arrays, backward=True), "ref") for f in (P.nibble_matmul, in_pieces)
    )
    for name in ("dx0", "dx2"):
        np.testing.assert_allclose(found[name], expected[name], 1e-5, 1e-4)


def test_a_loop_does_not_lay_its_weights_out_at_each_step():
    def network(rows, weight, zero):
        def take_step(step):
            return [], [P.integer_matmul(step.rows[0], weight, P.constant(0, UINT8), zero)]

        return P.scan(take_step, 5, sequences=[rows])[1]

    arrays = whole(UINT8, 5, 6, 16), whole(INT8, 16, 24), whole(INT8, 24)
    found = summaries(network, *arrays, steady=(1, 2))
    assert any(summary.startswith("product") for summary in found)
    assert not any("shift_left" in summary or summary.startswith("pack") for summary in found)


@pytest.mark.parametrize(
    "feature, triple, instruction",
    [
        ("avx512vnni", "x86_64", "vpdpbusd\t%zmm2, %zmm1, %zmm0"),
        ("avx512bw", "x86_64", "vpmaddwd"),
        ("avxvnni", "x86_64", "vpdpbusd\t%ymm2, %ymm1, %ymm0"),
        ("avx2", "x86_64", "vpmaddwd"),
        ("sse2", "x86_64", "pmaddwd"),
        ("dotprod", "aarch64", "sdot\tv0.4s, v1.16b, v2.16b"),
    ],
)
def test_each_processor_gets_its_instruction(feature, triple, instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        target = llvm.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this LLVM has no {triple}")
    ((lanes, dot),) = [(n, dot) for n in DOTS for dot in DOTS[n] if dot.feature == feature]
    module, vector = ir.Module(), ir.VectorType(ir.IntType(32), lanes)
    function = ir.Function(module, ir.FunctionType(vector, [vector] * 3), "step")
    builder = ir.IRBuilder(function.append_basic_block())
    total, x, weight = (Lanes(builder, value, INT32) for value in function.args)
    builder.ret(step_of(feature, dot.left.name)(x, weight, total).value)
    machine = target.create_target_machine(features=f"+{feature}")
    assert instruction in machine.emit_assembly(llvm.parse_assembly(str(module)))


@pytest.mark.parametrize("name", ["host", "uint8"])
@pytest.mark.parametrize("channels, taps, words", [(3, 7, 11), (1, 5, 3), (5, 2, 5), (3, 1, 2)])
def test_a_row_of_taps_shares_its_words(name, channels, taps, words):
    def convolve(x, *others):
        window = P.Window((2, taps), (1, 2), (1, 1), ((1, 0), (taps // 2, -1)))
        return P.integer_convolution(P.move_axis(x, 1, -1), *others, window, 1)

    x, filters = whole(UINT8, 2, channels, 6, 15), whole(INT8, 2, taps, channels, 9)
    arrays = x, filters, np.uint8(77), whole(INT8, 9)
    assert_matches_ref(convolve, *arrays, target=cpu_target(MACHINES[name]), steady=(1, 3))
    report = cpu_target(MACHINES["int16"]).compile(trace(convolve, arrays)[0]).describe()
    assert f"x [{2 * words}, 9]" in report


@pytest.mark.parametrize("kernel", [(3, 3), (8, 16)])
def test_the_largest_depthwise_sums_are_exact(kernel):
    def convolve(*inputs):
        window = P.Window(kernel, (1, 1), (1, 1), ((1, 1), (1, 1)))
        return P.integer_convolution(*inputs, window, 5)

    x, filters = 255 - whole(UINT8, 1, 9, 20, 5) % 2, np.full((*kernel, 1, 5), -128, INT8)
    assert_matches_ref(convolve, x, filters, np.uint8(0), np.int8(127))


@pytest.mark.parametrize("name", ["host", "uint8"])
def test_a_depthwise_convolution_takes_over_a_product_of_bytes(name):
    def layers(x, mixing, filters):
        point = P.Window((1, 1), (1, 1), (1, 1), ((0, 0), (0, 0)))
        square = P.Window((3, 3), (2, 2), (1, 1), ((1, 1), (1, 1)))
        zeros = P.constant(9, UINT8), P.constant(0, INT8)
        mixed = P.integer_convolution(x, mixing, *zeros, point, 1).astype(UINT8)
        return P.integer_convolution(mixed, filters, *zeros, square, 40)

    arrays = whole(UINT8, 2, 13, 12, 10), whole(INT8, 1, 1, 10, 40), whole(INT8, 3, 3, 1, 40)
    target = cpu_target(MACHINES[name])
    assert_matches_ref(layers, *arrays, target=target, steady=(1, 2))
    assert "; depthwise" in target.compile(trace(layers, arrays, steady=(1, 2))[0]).describe()
