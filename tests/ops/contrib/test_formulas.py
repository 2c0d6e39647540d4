"""What MXNet on a CPU lacks or gets wrong, checked against mathematics; and hostile values."""

import numpy as np
import pytest

import symbind as mx
from symbind import nd
from tests.ops.contrib import cases

CASES = dict(cases.all_cases())


@pytest.mark.parametrize(
    ("name", "position"),
    [
        *[("_contrib_DeformableConvolution-6", at) for at in (0, 1)],
        *[("_contrib_ModulatedDeformableConvolution-7", at) for at in range(4)],
        *[("_contrib_hawkesll-10", at) for at in range(3)],
        *[(f"_random_pdf_{name}", 2) for name in ("gamma-0", "negative_binomial-2")],
        ("_contrib_DeformablePSROIPooling-11", 2),
        ("_contrib_RROIAlign-8", 0),
        ("_linalg_slogdet-6", 0),
        ("_image_resize-4", 0),
    ],
)
def test_gradient_is_the_slope(name, position):
    op, inputs, _, attrs = CASES[name]
    inputs = [x.astype("float64") if x.dtype.kind == "f" else x for x in inputs]
    direction = cases.Draws(2).normal(*inputs[position].shape).astype("float64")

    def value(step):
        moved = [x + step * direction if at == position else x for at, x in enumerate(inputs)]
        outputs = cases.run(mx, op, moved, (), attrs)
        return sum((y * cases.Draws(1).normal(*y.shape)).sum() for y in outputs)

    gradient = cases.run(mx, op, inputs, [position], attrs)[-1]
    slope = (value(1e-7) - value(-1e-7)) / 2e-7
    assert slope != 0 and (gradient * direction).sum() == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("length", [1, 7, 12, 64])
def test_fourier_transforms(length):
    signal = cases.Draws(0).normal(2, length)
    spectrum = nd.contrib.fft(nd.array(signal))
    np.testing.assert_allclose(spectrum.asnumpy().view("complex64"), np.fft.fft(signal), atol=1e-4)
    np.testing.assert_allclose(nd.contrib.ifft(spectrum).asnumpy() / length, signal, atol=1e-5)


def test_count_sketch():
    data, places, signs = map(nd.array, ([[1, 2, 4], [8, 16, 32]], [[2, 0, 2]], [[1, 1, -1]]))
    sketch = nd.contrib.count_sketch(data, places, signs, out_dim=3)
    assert sketch.asnumpy().tolist() == [[2, 0, -3], [16, 0, -24]]


@pytest.mark.parametrize("topk", [-1, 1, 5, 40])
def test_boxes_are_ranked_stably(topk):
    scores = cases.Draws(topk + 1).whole(4, 50)
    rows = np.stack([np.arange(50), scores, *np.zeros((4, 50))], -1)
    expected = [at for at in np.argsort(-scores, kind="stable") if scores[at] > 0]
    expected = expected[:topk] if topk > 0 else expected
    ranked = nd.contrib.box_nms(nd.array(rows), topk=topk).asnumpy()[:, 0]
    assert ranked.tolist() == expected + [-1] * (50 - len(expected))


def test_matching_stops_at_topk():
    rows, columns = nd.contrib.bipartite_matching(nd.diag(nd.array([1, 3, 2])), threshold=0, topk=2)
    assert rows.asnumpy().tolist() == columns.asnumpy().tolist() == [-1, 1, 2]


def test_boxes_left_of_the_origin_change_format_too():
    kept = nd.contrib.box_nms(nd.array([[0, 1, -1, 0, 1, 1]]), out_format="center")
    assert kept.asnumpy().tolist() == [[0, 1, 0, 0.5, 2, 1]]


def test_an_overlap_at_the_threshold_suppresses_only_in_ssd():
    boxes = [[0, 0, 1, 1], [0, 0, 1, 0.5]]
    kept = nd.contrib.box_nms(nd.array([[0, 1, *box] for box in boxes]))
    found = nd.contrib.MultiBoxDetection(
        nd.array([[[0, 0], [1, 1]]]), nd.zeros((1, 8)), nd.array([boxes])
    )
    assert kept.asnumpy()[:, 0].tolist() == [0, 0] and found.asnumpy()[0, :, 0].tolist() == [0, -1]


def test_no_saturation_is_grey():
    grey = nd.image.random_saturation(nd.array([[[10, 100, 200]]]), 0, 0)
    np.testing.assert_allclose(grey.asnumpy(), np.full((1, 1, 3), 84.49), rtol=1e-6)


def test_random_flips_and_jitter_vary():
    mx.random.seed(0)
    image = nd.array([[[10, 20, 30], [40, 50, 60]]])
    assert {nd.image.random_flip_left_right(image).asnumpy()[0, 0, 0] for _ in range(20)} == {
        10,
        40,
    }
    jittered = [nd.image.random_color_jitter(image, 0.5, 0, 0, 0) / image for _ in range(20)]
    factors = np.reshape([x.asnumpy() for x in jittered], (20, 6))
    assert np.ptp(factors, axis=1).max() < 1e-6 and 0.5 <= factors.min() < 1 < factors.max() <= 1.5


def test_area_resizing_reads_two_pixels_if_a_side_grows():
    row = nd.array([0, 4, 8, 12]).reshape(1, 4, 1)
    assert nd.image.resize(row, size=(1, 1), interp=3).asnumpy().ravel().tolist() == [6]
    assert nd.image.resize(row, size=(1, 2), interp=3).asnumpy().ravel().tolist() == [3, 3]


def test_upper_cholesky_factors():
    matrix = np.float32([[4, 2], [2, 10]])
    factor = nd.linalg.potrf(nd.array(matrix), lower=False)
    assert factor.asnumpy().tolist() == [[2, 1], [0, 3]]
    inverse = nd.linalg.potri(factor, lower=False).asnumpy()
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix), rtol=1e-5)


def test_a_failed_factorisation_says_why():
    with pytest.raises(mx.MXNetError, match="positive definite"):
        nd.linalg.potrf(-nd.eye(2)).asnumpy()


def test_a_region_of_no_image_is_zeros():
    data, rois = nd.ones((1, 1, 4, 4)), nd.array([[-1, 0, 0, 2, 2], [1, 0, 0, 2, 2]])
    for pool in (nd.ROIPooling, nd.contrib.ROIAlign):
        assert not pool(data, rois, pooled_size=(2, 2), spatial_scale=1).asnumpy().any()


def test_a_region_far_larger_than_the_image():
    rois = nd.array([[0, -500, -500, 500, 500]])
    mean = nd.contrib.ROIAlign(nd.ones((1, 1, 4, 4)), rois, pooled_size=(1, 1), spatial_scale=1)
    assert mean.asscalar() == pytest.approx(5 * 5 / 1000**2, rel=1e-5)


@pytest.mark.parametrize("name", {op: name for name, (op, *_) in CASES.items()}.values())
def test_wild_values_keep_within_their_arrays(name):
    """On `ref`, a routine that leaves an array raises IndexError."""
    op, inputs, grads, attrs = CASES[name]
    random = np.random.default_rng(0)
    wild = [np.nan, np.inf, -np.inf, 3e38, -3e38, -1, 0]
    spoilt = [
        np.where(random.random(x.shape) < 0.1, random.choice(wild, x.shape), x).astype(x.dtype)
        if x.dtype.kind == "f"
        else x
        for x in inputs
    ]
    shapes = [y.shape for y in cases.run(mx, op, inputs, grads, attrs)]
    try:
        assert [y.shape for y in cases.run(mx, op, spoilt, grads, attrs)] == shapes
    except mx.MXNetError as error:
        assert op.startswith("_linalg"), error
