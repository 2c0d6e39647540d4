"""Operators that rearrange elements, and the shapes that they let a graph infer."""

import numpy as np
import pytest

import symbind as mx
from symbind.base import MXNetError
from tests.ops.single_operator import assert_same, check_gradients, counting, normal, run

X = normal(2, 3, 4)
IMAGES = normal(2, 4, 4, 6)


@pytest.mark.parametrize(
    ("attrs", "shape"),
    [
        ({"shape": (4, 0, 2)}, (4, 3, 2)),
        ({"shape": (-1, 0)}, (8, 3)),
        ({"shape": (-1, 0), "reverse": True}, (6, 4)),
        ({"shape": (-2, 1, 1)}, (2, 3, 4, 1, 1)),
        ({"shape": (-3, -2)}, (6, 4)),
        ({"shape": (0, -3)}, (2, 12)),
        ({"shape": (-4, 1, -1, -2)}, (1, 2, 3, 4)),
        ({"shape": (-3, -4, -1, 2)}, (6, 2, 2)),
        ({"shape": (-2, 2, -1, -4), "reverse": True}, (2, 3, 2, 2)),
        ({"target_shape": (0, 4)}, (6, 4)),
        ({"target_shape": (7, 0), "keep_highest": True}, (2, 12)),
    ],
)
def test_reshape_codes(attrs, shape):
    assert_same(run("Reshape", X, **attrs), X.reshape(shape))


@pytest.mark.parametrize(
    ("name", "attrs", "expected"),
    [
        ("slice", {"begin": (1, None), "end": (9, -1)}, X[1:, :-1]),
        ("slice", {"begin": (None, 2), "end": (None, 0), "step": (None, -1)}, X[:, 2:0:-1]),
        ("slice_axis", {"axis": -1, "begin": -3, "end": None}, X[..., 1:]),
        ("transpose", {}, X.T),
        ("SwapAxis", {"dim1": -1, "dim2": 1}, X.swapaxes(2, 1)),
        ("reverse", {"axis": (0, -1)}, X[::-1, :, ::-1]),
        ("tile", {"reps": (2, 3)}, np.tile(X, (2, 3))),
        ("tile", {"reps": (2, 1, 1, 2)}, np.tile(X, (2, 1, 1, 2))),
        ("repeat", {"repeats": 2}, X.repeat(2)),
        ("repeat", {"repeats": 3, "axis": -2}, X.repeat(3, 1)),
        ("diag", {"k": 1, "axis1": 2, "axis2": 0}, X.diagonal(1, 2, 0)),
        ("diag", {"k": 3}, X.diagonal(3)),
        ("diag", {"k": -1, "axis1": 1, "axis2": -1}, X.diagonal(-1, 1, 2)),
    ],
)
def test_agrees_with_numpy(name, attrs, expected):
    assert_same(run(name, X, **attrs), expected)
    check_gradients(name, X, **attrs)


def test_assigning_to_a_slice():
    bounds = {"begin": (1, None), "end": (2, None), "step": (1, -2)}
    expected = X.copy()
    expected[1:2, ::-2] = part = normal(1, 2, 4)
    assert_same(run("_slice_assign", X, part, **bounds), expected)
    check_gradients("_slice_assign", X, part, **bounds)
    expected[1:2, ::-2] = 9
    assert_same(run("_slice_assign_scalar", X, scalar=9, **bounds), expected)


@pytest.mark.parametrize("k", [-2, 0, 1])
def test_diag_of_a_vector(k):
    assert_same(run("diag", X[0, 0], k=k), np.diag(X[0, 0], k))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_pad(mode):
    widths = (0, 0, 0, 0, 3, 1, 0, 2)
    expected = np.pad(IMAGES, np.reshape(widths, (4, 2)), mode)
    assert_same(run("Pad", IMAGES, mode=mode, pad_width=widths), expected)
    assert_same(run("Pad", IMAGES, mode=mode, pad_width=(*widths[:6], -1, 2)), expected[..., 1:])
    check_gradients("Pad", IMAGES, mode=mode, pad_width=widths)


def test_crop():
    assert_same(run("Crop", IMAGES, h_w=(1, 3), center_crop=True), IMAGES[..., 1:2, 1:4])
    assert_same(run("Crop", IMAGES, normal(1, 1, 2, 2), offset=(2, 1)), IMAGES[..., 2:, 1:3])
    check_gradients("Crop", IMAGES, normal(1, 1, 2, 2), offset=(2, 1))


def test_space_to_depth_and_back():
    deep = run("space_to_depth", IMAGES, block_size=2)
    assert_same(deep[:, 4:8], IMAGES[..., ::2, 1::2])
    assert_same(run("depth_to_space", deep, block_size=2), IMAGES)


def test_a_model_of_shape_may_have_any_type():
    like = counting(2, 3, dtype="int32")
    assert_same(run("broadcast_like", X[0, :1, :3], like), X[0, [0, 0], :3])
    assert_same(run("slice_like", X[0], like, axes=(-1,)), X[0, :, :3])
    regrouped = run("reshape_like", X.reshape(6, 4), like, lhs_begin=0, lhs_end=-1)
    assert_same(regrouped, X)


def test_uneven_splits():
    def sizes(**attrs):
        return [part.size for part in run("_split_v2", counting(7), axis=0, **attrs)]

    assert sizes(indices=(), sections=3) == [3, 2, 2]
    assert sizes(indices=(0, 2, 3)) == [2, 1, 4]


@pytest.mark.parametrize(
    ("name", "attrs", "message"),
    [
        ("Reshape", {"shape": (2, 3)}, "cannot reshape"),
        ("Reshape", {"shape": (-1, -1)}, "cannot reshape"),
        ("Reshape", {"shape": (0, 0, 0, 0)}, "do not fit"),
        ("Reshape", {"shape": (-4, 2)}, "do not fit"),
        ("Reshape", {"shape": (0, -4, 2, -1, 0)}, "cannot split"),
        ("Reshape", {"shape": (-5,)}, "neither"),
        ("Reshape", {}, "required"),
        ("slice", {"begin": (0,), "end": (1,), "step": (0,)}, "no step may be 0"),
        ("slice_axis", {"axis": 0, "begin": 1, "end": 9}, "no part"),
        ("SliceChannel", {"num_outputs": 2}, "equal parts"),
        ("SliceChannel", {"num_outputs": 2**40}, "outputs"),
        ("_split_v2", {"indices": (0, 5)}, "must rise"),
        ("tile", {"reps": (2**32, 2**32)}, r"2\*\*48"),
        ("Pad", {"mode": "reflect", "pad_width": (0, 0, 3, 0, 0, 0)}, "cannot reflect"),
        ("broadcast_to", {"shape": (4, 0, 0)}, "broadcast"),
    ],
)
def test_refusals(name, attrs, message):
    with pytest.raises(MXNetError, match=message):
        run(name, X, **attrs)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda x: mx.sym.cast(mx.sym.tanh(x) * 2, "float32"), (2, 6)),
        (lambda x: mx.sym.transpose(x), (6, 2)),
        (lambda x: mx.sym.swapaxes(x, 0, 1), (6, 2)),
        (lambda x: mx.sym.split(x, 3)[0], (2, 18)),
        (lambda x: mx.sym.split(x, 3, axis=0, squeeze_axis=True)[0], (3, 2, 6)),
        (lambda x: mx.sym.concat(x, mx.sym.ones((2, 4))), (2, 2)),
        (lambda x: mx.sym.where(mx.sym.ones((2,)), x, x), (2, 6)),
    ],
)
def test_shapes_are_inferred_backwards(layer, shape):
    total = layer(mx.sym.var("x")) + mx.sym.var("known")
    assert total.infer_shape(known=(2, 6))[0] == [shape, (2, 6)]


def test_a_lone_part_is_not_numbered():
    part = mx.sym._internal._split_v2(mx.sym.var("x"), indices=(0,), name="part")
    assert part.list_outputs() == ["part_output"]


@pytest.mark.parametrize("state_first", [False, True])
def test_a_state_takes_its_batch_from_what_it_is_joined_to(state_first):
    parts = [mx.sym.var("data"), mx.sym.zeros((0, 5))]
    joined = mx.sym.concat(*(parts[::-1] if state_first else parts))
    assert joined.infer_shape(data=(7, 3))[1] == [(7, 8)]


def test_a_wrong_axis_is_reported_though_shapes_are_partly_known():
    total = mx.sym.concat(mx.sym.var("a"), mx.sym.var("b"), dim=5) + mx.sym.zeros((0, 3))
    assert total.infer_shape_partial()[1] == [(0, 3)]
    with pytest.raises(MXNetError, match="axis 5"):
        total.infer_shape(a=(2, 1), b=(2, 2))


@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize("features", [3, 9])
def test_deferred_input_weights_of_an_rnn_are_inferred(directions, features):
    """Gluon exports these weights with 0 for the number of features."""
    shapes = [(32, 0), (32, 8)] * directions + [(32,)] * 2 * directions
    parts = [mx.sym.var(f"w{i}", shape=shape).reshape(-1) for i, shape in enumerate(shapes)]
    parameters = mx.sym._internal._rnn_param_concat(*parts, dim=0)
    attrs = {"state_size": 8, "num_layers": 1, "mode": "lstm", "bidirectional": directions == 2}
    rnn = mx.sym.RNN(mx.sym.var("data"), parameters, **attrs)
    found = dict(zip(rnn.list_arguments(), rnn.infer_shape(data=(5, 2, features))[0], strict=True))
    assert [found[f"w{2 * i}"] for i in range(directions)] == [(32, features)] * directions
