"""In a tiled convolution and its gradients, an outlier changes only the sums that it is in."""

import numpy as np
import pytest

from symbind.compiler.cpu import Machine, cpu_target, winograd
from symbind.compiler.cpu.tasks import Kernel
from symbind.compiler.passes.winograd import TILED_CORRELATION
from symbind.graph import TensorType
from symbind.ops import primitives as P
from tests.compiler.harness import assert_matches_ref, execute, normal, trace
from tests.compiler.test_products import convolve, on_each_width

pytestmark = pytest.mark.usefixtures("tiles_on_few_pixels")

# Images, height, width, channels, filters, kernel and stride; then the side of a tile of results.
LAYERS = {
    "3x3": ((3, 14, 13, 19, 41, 3, 1), 4),
    "5x5": ((3, 12, 11, 20, 50, 5, 1), 2),
    "deep": ((1, 7, 7, 135, 130, 3, 1), 2),
}
# Of these, only the forward pass is sure to be tiled.
OTHER_WINDOWS = {
    "3x3 by 2": ((3, 23, 24, 16, 73, 3, 2), 3),
    "deep 3x3 by 2": ((3, 23, 22, 136, 20, 3, 2), 3),
    "4x4 by 2": ((3, 23, 22, 24, 17, 4, 2), 3),
    "5x5 by 2": ((3, 23, 22, 24, 17, 5, 2), 2),
    "2x2": ((3, 14, 13, 19, 41, 2, 1), 5),
    "4x4": ((3, 14, 13, 19, 41, 4, 1), 3),
}
AVX2 = Machine(8, 16)
OUTLIERS = [1e4, -1e6, 1e9, 3e38, np.inf, np.nan]


class Layer:
    """Its data `x0` and gradient `dy0` are half zeros, as around a ReLU."""

    def __init__(self, name):
        sizes, self.tile = (LAYERS | OTHER_WINDOWS)[name]
        images, height, width, channels, filters, kernel, stride = sizes
        window = P.Window((kernel, kernel), (stride, stride), (1, 1), ((kernel // 2,) * 2,) * 2)
        x = np.maximum(normal(images, channels, height, width), 0)
        w = normal(filters, channels, kernel, kernel) / np.float32(kernel * channels**0.5)
        function = convolve(window, 1)
        self.computation, self.arrays = trace(function, (x, w), backward=True)
        self.arrays["dy0"] = np.maximum(self.arrays["dy0"], 0) / 8
        self._in_float64, _ = trace(function, (x.astype("f8"), w.astype("f8")), backward=True)

    def exactly(self, arrays):
        return execute(self._in_float64, {n: a.astype("f8") for n, a in arrays.items()}, "ref")

    def results(self, machine=AVX2):
        return execute(self.computation, self.arrays, cpu_target(machine))

    def check(self, machine=AVX2, names=("y0", "dx0", "dx1")):
        """Errors are measured against the sum of the sizes of a result's own terms."""
        found, expected = self.results(machine), self.exactly(self.arrays)
        terms = self.exactly({name: np.abs(array) for name, array in self.arrays.items()})
        usual = self.exactly({n: np.where(abs(a) < 100, abs(a), 0) for n, a in self.arrays.items()})
        for name in names:
            finite, special = terms[name] < 3e38, ~np.isfinite(expected[name])
            sizes = terms[name][finite] + 1
            error = np.abs(found[name][finite] - expected[name][finite]) / sizes
            # A result that holds an outlier rounds as if by the largest weight that this meets.
            bound = np.where(terms[name][finite] > usual[name][finite], 2e-2, 2e-4)
            assert (error / bound).max(initial=0) < 1, name
            np.testing.assert_array_equal(found[name][special], expected[name][special], name)


@pytest.mark.parametrize("name", LAYERS)
def test_these_layers_are_tiled(name):
    layer = Layer(name)
    report = cpu_target(AVX2).compile(layer.computation).describe()
    assert report.count(f"winograd {layer.tile}x{layer.tile}") == 3


@pytest.mark.parametrize("name", OTHER_WINDOWS)
def test_each_pixel_of_a_tile_with_other_windows(name):
    layer = Layer(name)
    report = cpu_target(AVX2).compile(layer.computation).describe()
    assert f"winograd {layer.tile}x{layer.tile}" in report
    ordinary = layer.arrays["x0"]
    for at, value in enumerate(OUTLIERS):
        layer.arrays["x0"] = x = ordinary.copy()
        for image in range(3):
            x[image, -1, at + image, 2 * at] = value
        layer.check(names=["y0"])


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("operand", ["x0", "dy0"])
@pytest.mark.parametrize("channels", [-1, slice(None)], ids=["one channel", "all channels"])
def test_one_pixel(name, operand, channels):
    for value, (row, column) in zip(
        OUTLIERS, [(2, 5), (0, 0), (4, 3), (1, 2), (-1, -1), (0, 3)], strict=True
    ):
        layer = Layer(name)
        layer.arrays[operand][-1, channels, row, column] = value
        layer.check()


@on_each_width
def test_outliers_of_many_sizes_at_once(machine):
    layer, rng = Layer("3x3"), np.random.default_rng(0)
    for array in (layer.arrays["x0"], layer.arrays["dy0"]):
        array.flat[rng.choice(array.size, 8)] = [
            1e5,
            -1e7,
            1e9,
            1e12,
            1e15,
            -np.inf,
            np.inf,
            np.nan,
        ]
    layer.check(machine)


@pytest.mark.parametrize("name", [*LAYERS, *OTHER_WINDOWS])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_weight_that_is_not_finite(name, value):
    layer = Layer(name)
    layer.arrays["x1"][3, 5, 0, 1] = value
    layer.arrays["x0"][..., :4] = 0
    layer.check(names=["y0"])


@pytest.mark.parametrize("tap", [(1, 1), (0, 2), (2, 0)])
def test_filters_that_only_shift(tap):
    layer = Layer("3x3")
    layer.arrays["x1"][...] = 0
    layer.arrays["x1"][(..., *tap)] = np.eye(41, 19)
    for image, (row, column) in enumerate([(3, 4), (4, 4), (8, 7)]):
        layer.arrays["x0"][image, 2, row, column] = 1e9
    layer.check()


@pytest.mark.parametrize("name", LAYERS)
def test_zeros_beside_a_large_region_stay_zeros(name):
    layer = Layer(name)
    for array in (layer.arrays["x0"], layer.arrays["dy0"]):
        array *= 1e6
        array[..., 2:] = 0
    found = layer.results()
    for result in (found["y0"], found["dx0"]):
        assert result[..., :3].all() and not result[..., 4:].any()


@pytest.mark.parametrize("name", ["3x3", "deep", "3x3 by 2", "deep 3x3 by 2"])
def test_mended_results_do_not_depend_on_the_number_of_threads(name):
    layer, rng = Layer(name), np.random.default_rng(0)
    for array in (layer.arrays["x0"], layer.arrays["dy0"]):
        array.flat[rng.choice(array.size, 12)] = np.geomspace(1e2, 1e7, 12)
    one, many = (layer.results(Machine(8, 16, n)) for n in (1, 64))
    for result, values in one.items():
        np.testing.assert_array_equal(many[result], values)


@pytest.mark.parametrize(
    "name, density, spread",
    [(name, density, 0) for name in LAYERS for density in (1, 0.1)]
    + [("3x3", 0.3, 1.5), ("5x5", 0.3, 1.5)],
)
def test_ordinary_data_is_seldom_mended(name, density, spread, monkeypatch):
    layer, rng = Layer(name), np.random.default_rng(0)
    gradient = layer.arrays["dy0"]
    gradient *= (rng.random(gradient.shape) < density) * rng.lognormal(0, spread, gradient.shape)
    mended = layer.results()
    for kernel in ("_MEND_TILE", "_MEND_GROUP"):
        idle = Kernel("def idle(a, b, c):\n    return 0\n", "idle")
        monkeypatch.setattr(winograd, kernel, idle)
    for result, values in layer.results().items():
        assert np.mean(values != mended[result]) < 0.005, result


def test_a_gradient_may_have_more_shares_than_tiles():
    window, shape = P.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1))), (5, 16, 36, 16)

    def gradient(x, dy):
        result = TensorType(shape, x.dtype)
        sums = TILED_CORRELATION((x, dy), result, window=window, span=6, shape=shape)
        return P.reduce_sum(sums[:, :, :9], 0)

    assert_matches_ref(gradient, normal(1, 3, 7, 16), -normal(1, 3, 7, 16), target=cpu_target(AVX2))
