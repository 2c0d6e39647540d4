"""`export_model`: its arguments, the graphs that it writes, and what it refuses."""

import math

import numpy as np
import onnx
import pytest

import symbind as mx
from symbind._export import checking
from symbind.base import MXNetError
from symbind.formats.onnx.export import operators, writer
from symbind.ops import primitives as P
from tests.formats.onnx.export.support import assert_same, exported, kinds, random_params, run
from tests.formats.onnx.graphs import normal

S = mx.sym
IMAGE = (1, 3, 12, 12)


def classifier():
    x = S.BatchNorm(S.var("data"), name="scaling")
    x = S.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=4, name="conv")
    x = S.clip(S.BatchNorm(x, fix_gamma=False, name="norm"), 0, 6)
    x = S.Pooling(x, kernel=(3, 3), stride=(2, 2), pooling_convention="full")
    branch = S.LeakyReLU(S.Convolution(x, kernel=(1, 1), num_filter=4), act_type="prelu")
    x = S.Pooling(S.concat(x, branch + x), kernel=(2, 2), pool_type="avg")
    x = S.Pooling(S.Dropout(x), global_pool=True, pool_type="avg")
    return S.SoftmaxOutput(S.FullyConnected(x, num_hidden=5), name="softmax")


def declared(model):
    metadata = mx.onnx.get_model_metadata(model)
    return dict(metadata["input_tensor_data"] + metadata["output_tensor_data"])


@pytest.fixture
def net():
    symbol = classifier()
    return symbol, random_params(symbol, data=IMAGE)


def test_a_network_is_written_as_by_hand(net):
    model = exported(*net, [IMAGE])
    assert [node.op_type for node in model.graph.node] == [
        *("BatchNormalization", "Conv", "Clip", "MaxPool", "Conv", "PRelu", "Add", "Concat"),
        *("AveragePool", "GlobalAveragePool", "Reshape", "Gemm", "Softmax"),
    ]
    assert declared(model) == {"data": IMAGE, "softmax": (1, 5)}
    assert "conv_weight" in {tensor.name for tensor in model.graph.initializer}
    assert_same(model, *net, data=normal(*IMAGE))


def test_fix_gamma_ignores_the_stored_gamma():
    values = {"gamma": 5, "beta": 1, "moving_mean": 2, "moving_var": 4}
    params = {f"bn_{name}": np.full(2, value, np.float32) for name, value in values.items()}
    model = exported(S.BatchNorm(S.var("x"), eps=0, name="bn"), params, [(1, 2, 1)])
    assert run(model, x=np.float32([[[4], [8]]]))[0].ravel().tolist() == [2, 4]


def test_a_value_with_two_users_is_not_fused_away():
    conv = S.Convolution(S.var("data"), kernel=(1, 1), num_filter=2, no_bias=True)
    symbol = S.Group([conv, conv * 2 + 1, conv])
    params = random_params(symbol, data=IMAGE)
    model = exported(symbol, params, [IMAGE])
    assert kinds(model)["Conv"] == 1
    assert_same(model, symbol, params, data=normal(*IMAGE))


def test_layer_norm_is_one_node():
    symbol = S.LayerNorm(S.var("x"))
    params = random_params(symbol, x=(2, 3, 8))
    model = exported(symbol, params, [(2, 3, 8)])
    assert kinds(model) == {"LayerNormalization": 1}
    assert_same(model, symbol, params, x=normal(2, 3, 8))


def test_the_weights_of_an_unrolled_recurrence_are_stored_once():
    symbol = S.RNN(S.var("x"), state_size=40, num_layers=1, mode="gru", state=S.zeros((1, 2, 40)))
    params = random_params(symbol, x=(6, 2, 30))
    model = exported(symbol, params, [(6, 2, 30)])
    stored = sum(len(tensor.raw_data) for tensor in model.graph.initializer)
    assert stored < 1.1 * sum(x.nbytes for x in params.values())
    assert_same(model, symbol, params, x=normal(6, 2, 30))


def test_checkpoint_files_and_the_older_names(net, tmp_path):
    symbol, params = net
    symbol.save(tmp_path / "net-symbol.json")
    mx.nd.save(
        tmp_path / "net-0000.params", {f"arg:{n}": mx.nd.array(x) for n, x in params.items()}
    )
    path = mx.onnx.export_model(
        str(tmp_path / "net-symbol.json"),
        str(tmp_path / "net-0000.params"),
        input_shape=[IMAGE],
        input_type=np.float32,
        onnx_file_path=str(tmp_path / "net.onnx"),
        run_shape_inference=True,
    )
    model = onnx.load(path)
    assert model.graph.value_info
    assert_same(model, *net, data=normal(*IMAGE))


def test_params_may_be_a_pair_and_shapes_may_include_the_label(net):
    symbol, params = net
    states = {name: params.pop(name) for name in symbol.list_auxiliary_states()}
    assert list(declared(exported(symbol, [params, states], [IMAGE, (1,)]))) == ["data", "softmax"]


@pytest.mark.parametrize(
    "shapes", [(4, 3), np.array([4, 3]), [np.array([4, 3])], np.array([[4, 3]])]
)
def test_a_shape_may_stand_alone_or_be_an_array(shapes):
    assert declared(exported(S.relu(S.var("x"), name="y"), {}, shapes)) == {
        "x": (4, 3),
        "y": (4, 3),
    }


def test_a_label_that_is_computed_drops_out():
    symbol = S.SoftmaxOutput(S.var("x"), S.reshape(S.var("words"), -1), name="p")
    assert declared(exported(symbol, {}, [(4, 3)])) == {"x": (4, 3), "p": (4, 3)}


def test_indices_are_clipped_as_in_mxnet():
    symbol = S.Embedding(S.var("ids"), input_dim=5, output_dim=3, name="table")
    params = {"table_weight": normal(5, 3)}
    model = exported(symbol, params, {"ids": (4,)}, {"ids": "int32"})
    (found,) = run(model, ids=np.int32([-3, 2, 4, 99]))
    np.testing.assert_array_equal(found, params["table_weight"][[0, 2, 4, 4]])


def test_an_output_may_be_an_input_or_a_weight():
    model = exported(S.Group([S.var("x"), S.var("w")]), {"w": np.float32([7])}, [(1,)])
    assert [y.tolist() for y in run(model, x=np.float32([3]))] == [[3], [7]]


def test_half_precision(net):
    symbol, params = net
    is_wide = ("scaling", "norm")
    half = {n: x if n.startswith(is_wide) else x.astype(np.float16) for n, x in params.items()}
    data = normal(*IMAGE)
    (found,) = run(exported(symbol, half, [IMAGE], np.float16), data=data.astype(np.float16))
    assert found.dtype == np.float16
    np.testing.assert_allclose(found, mx.Predictor(*net, target="ref")(data)[0], atol=1e-2)


@pytest.mark.parametrize(
    ("function", "exact"),
    [(S.erf, math.erf), (S.expm1, math.expm1), (S.log1p, math.log1p), (S.cbrt, math.cbrt)],
)
def test_functions_that_onnx_lacks_keep_their_precision(function, exact):
    x = np.array([-0.9, -1e-12, 0, 1e-20, 1e-5, 0.5, 3, 5.5, 40])
    (found,) = run(exported(function(S.var("x")), {}, [x.shape], "float64"), x=x)
    np.testing.assert_allclose(found, list(map(exact, x)), rtol=1e-13)


def test_random_numbers_are_drawn_at_each_run():
    model = exported(S.var("x") + S.random.normal(0, 2, shape=(4000,)), {}, [(4000,)])
    (draws,) = run(model, x=np.ones(4000, np.float32))
    assert kinds(model)["RandomUniform"] == 1
    assert (draws.mean(), draws.std()) == pytest.approx((1, 2), abs=0.25)


@pytest.mark.parametrize("options", [{}, {"id_index": 0, "topk": 9}, {"valid_thresh": 2}])
def test_box_suppression(options):
    symbol = S.contrib.box_nms(S.var("rows"), overlap_thresh=0.2, **options)
    model = exported(symbol, {}, [(1, 20, 6)], dynamic=True)
    rows = np.random.default_rng(0).random((3, 20, 6), np.float32)
    rows[..., 0] = np.floor(3 * rows[..., 0])
    rows[..., 4:] += rows[..., 2:4]
    assert_same(model, symbol, {}, rows=rows)


@pytest.mark.parametrize(
    ("pool", "options"),
    [
        (S.ROIPooling, {}),
        (S.contrib.ROIAlign, {}),
        (S.contrib.ROIAlign, {"sample_ratio": 2, "aligned": True}),
        (S.contrib.ROIAlign, {"position_sensitive": True}),
    ],
)
def test_regions(pool, options):
    symbol = pool(S.var("x"), S.var("rois"), pooled_size=(2, 2), spatial_scale=0.5, **options)
    free = {"rois": (None, 5)}
    model = exported(symbol, {}, [(2, 4, 9, 11), (3, 5)], dynamic=True, dynamic_input_shapes=free)
    rois = [[0, 2, 4, 10, 12], [1, 1.3, 0.4, 17.9, 9.2], [1, 15, 9, 40, 30], [-1, 0, 0, 8, 8]]
    x = normal(2, 4, 9, 11)
    (found,) = run(model, x=x, rois=np.float32(rois))
    (expected,) = mx.Predictor(symbol, target="ref")(x, np.float32(rois))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_near_ties_do_not_fail_the_check():
    x = S.var("x")
    symbol = S.argmax(S.concat(S.tanh(x), 2 * S.sigmoid(2 * x) - 1), axis=1)
    (found,) = run(exported(symbol, {}, [(500, 1)]), x=normal(500, 1))
    assert set(found) == {0, 1}


class TestFreeAxes:
    def test_the_batch(self, net):
        model = exported(*net, [IMAGE], dynamic=True)
        assert declared(model) == {"data": ("batch", 3, 12, 12), "softmax": ("batch", 5)}
        assert kinds(model) == kinds(exported(*net, [IMAGE]))
        for batch in (1, 4, 5):
            assert_same(model, *net, data=normal(batch, 3, 12, 12))

    def test_the_size_of_an_image(self, net):
        model = exported(*net, [IMAGE], dynamic=True, dynamic_input_shapes=[(None, 3, None, None)])
        for shape in ((1, 3, 7, 8), (2, 3, 14, 9), (3, 3, 6, 6)):
            assert_same(model, *net, data=normal(*shape))

    @pytest.mark.parametrize(
        "layers",
        [
            lambda x: S.reshape(S.softmax(S.reshape(x, (-3, 0))), (-1, 2)),
            lambda x: S.broadcast_add(x, S.mean(x, (0, 1), keepdims=True)),
            lambda x: S.concat(S.ones_like(x), S.slice_axis(x, 1, 1, None), S.flip(x, 1), dim=1),
            lambda x: S.broadcast_add(S.argmax(x, 2), S.contrib.arange_like(x, axis=1)),
            lambda x: S.batch_dot(x, x, transpose_b=True),
            lambda x: S.InstanceNorm(S.swapaxes(x, 1, 2)),
            lambda x: S.tile(S.sort(x, 1), (2, 1, 1)),
            S.shape_array,
        ],
    )
    def test_what_depends_on_two_extents(self, layers):
        symbol = layers(S.var("x"))
        params = random_params(symbol, x=(2, 3, 4))
        free = [("batch", "length", 4)]
        model = exported(symbol, params, [(2, 3, 4)], dynamic=True, dynamic_input_shapes=free)
        for shape in ((1, 2, 4), (4, 4, 4), (5, 7, 4)):
            assert_same(model, symbol, params, x=normal(*shape))

    def test_a_batch_that_is_not_the_first_axis(self):
        symbol = S.RNN(S.var("x"), state=S.var("h"), state_size=4, num_layers=1, mode="rnn_tanh")
        shapes = {"x": (3, 2, 5), "h": (1, 2, 4)}
        params, free = random_params(symbol, **shapes), [(3, None, 5), (1, None, 4)]
        model = exported(symbol, params, shapes, dynamic=True, dynamic_input_shapes=free)
        assert_same(model, symbol, params, x=normal(3, 6, 5), h=normal(1, 6, 4))
        with pytest.raises(MXNetError, match=r"the layer 'rnn\d+' does changes with the size"):
            exported(symbol, params, shapes, dynamic=True, dynamic_input_shapes={"x": (None, 2, 5)})

    def test_a_batch_that_is_written_into_the_graph_is_refused(self):
        with pytest.raises(
            MXNetError, match=r"(?s)other sizes of batch: layer 'fixed' needs 6.batch == 12"
        ):
            exported(S.reshape(S.var("x"), (2, 6), name="fixed"), {}, [(2, 2, 3)], dynamic=True)


class TestRefusals:
    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"in_shapes": None}, r"an entry for each variable that params lacks \(data\)"),
            ({"in_shapes": {"date": IMAGE}}, "'date', which is not an input. Did you mean"),
            ({"in_shapes": [(None, 3, 12, 12)]}, "free axes go in dynamic_input_shapes"),
            ({"in_shapes": [(1, 2, 12, 12)]}, "scaling"),
            ({"in_types": "text"}, "not an element type"),
            ({"params": 3}, "params must be arrays with names"),
            ({"params": {}, "in_shapes": {"data": IMAGE}}, "Neither .* gives scaling_gamma"),
            ({"dynamic": True, "dynamic_input_shapes": [(None, 4)]}, "the dynamic shape"),
        ],
    )
    def test_bad_arguments(self, net, tmp_path, arguments, message):
        usual = {"params": net[1], "in_shapes": [IMAGE], "onnx_file_path": tmp_path / "net.onnx"}
        with pytest.raises(MXNetError, match=message):
            mx.onnx.export_model(net[0], **usual | arguments)
        assert not list(tmp_path.iterdir())

    def test_all_layers_with_no_onnx_form_are_named(self):
        symbol = S.linalg.inverse(S.linalg.potrf(S.var("x"), name="first") + 1, name="second")
        with pytest.raises(MXNetError, match="no form for the layers 'first', 'second'"):
            exported(symbol, {}, [(3, 3)])

    def test_weights_past_the_limit_of_a_file(self, net, monkeypatch):
        monkeypatch.setattr(writer, "MAX_WEIGHT_BYTES", 100)
        with pytest.raises(MXNetError, match="2 GiB"):
            exported(*net, [IMAGE])

    @pytest.mark.parametrize("has_onnxruntime", [True, False])
    def test_a_wrong_model_is_never_written(self, net, tmp_path, monkeypatch, has_onnxruntime):
        monkeypatch.setattr(checking, "has_onnxruntime", lambda: has_onnxruntime)
        path = mx.onnx.export_model(*net, [IMAGE], onnx_file_path=tmp_path / "net.onnx")
        before = path.read_bytes()
        monkeypatch.setitem(operators.RULES, P.SOFTMAX, operators.RULES[P.LOG_SOFTMAX])
        with pytest.raises(MXNetError, match="softmax_output differs by"):
            mx.onnx.export_model(*net, [IMAGE], onnx_file_path=path)
        assert path.read_bytes() == before

    def test_a_type_that_onnx_runtime_lacks_is_checked_without_it(self):
        symbol = S.Convolution(S.var("x"), S.var("w"), kernel=(2,), num_filter=1, no_bias=True)
        with pytest.warns(UserWarning, match="needs another runtime"):
            model = exported(symbol, {}, [(1, 1, 3), (1, 1, 2)], "float64")
        assert kinds(model) == {"Conv": 1}
