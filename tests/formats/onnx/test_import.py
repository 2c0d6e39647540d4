"""Reading models: parameters, functions, control flow, external data and refusals."""

import io

import numpy as np
import onnx
import pytest

import symbind as mx
from tests.formats.onnx.graphs import assert_close, bind, model, normal, run
from tests.processes import run_python

X, W = normal(2, 3), normal(3, 40, seed=1)


def dense():
    return model("(float[N,3] x) => (float[N,40] y) { h = MatMul(x, w) y = Relu(h) }", w=W)


def test_weights_are_arguments_statistics_are_states_and_the_rest_is_constant():
    proto = model(
        """(float[N,3,2,2] x) => (float[N,?] y) {
            n = BatchNormalization(x, scale, bias, mean, var)
            big = Resize(n, "", scales)
            flat = Reshape(big, shape)
            picked = Gather<axis=1>(flat, order)
            y = Mul(picked, half)
        }""",
        **dict.fromkeys(("scale", "bias", "mean", "var"), np.ones(3, "f")),
        scales=np.float32([1, 1, 2, 2]),
        shape=[0, -1],
        order=np.arange(100) % 48,
        half=np.float32(0.5),
    )
    symbol, args, aux = mx.onnx.import_model(proto)
    assert symbol.list_arguments() == ["x", "scale", "bias"]
    assert (list(args), list(aux)) == (["scale", "bias"], ["mean", "var", "order"])
    assert symbol.list_outputs() == ["y_output"]
    assert symbol.infer_shape(x=(5, 3, 2, 2))[1] == [(5, 100)]


def test_a_path_a_stream_and_bytes_read_alike(tmp_path):
    content = dense().SerializeToString()
    (tmp_path / "m.onnx").write_bytes(content)
    for source in (tmp_path / "m.onnx", str(tmp_path / "m.onnx"), io.BytesIO(content), content):
        assert_close(run(source, X)[0], np.maximum(X @ W, 0))


def test_metadata():
    assert mx.onnx.get_model_metadata(dense()) == {
        "input_tensor_data": [("x", ("N", 3))],
        "output_tensor_data": [("y", ("N", 40))],
    }


def test_outputs_may_be_inputs_weights_or_repeated():
    proto = model("(float[2,3] x) => (float[2,3] x, float[3,40] w, float[2,3] x) {}", w=W)
    for found, expected in zip(run(proto, X), (X, W, X), strict=True):
        assert_close(found, expected)


def test_operators_load_without_the_onnx_package_and_stay_out_of_sym(tmp_path):
    mx.onnx.import_model(dense())[0].save(tmp_path / "net.json")
    script = f"""
import sys
import symbind as mx
assert "onnx" not in sys.modules
assert mx.sym.load({str(tmp_path / "net.json")!r}).infer_shape(x=(7, 3))[1] == [(7, 40)]
assert "onnx" not in sys.modules and not [name for name in dir(mx.sym) if "onnx" in name]
sys.modules["onnx"] = None
try:
    mx.onnx
except ImportError as error:
    print(error)
"""
    assert "symbind[onnx]" in run_python(script)


UNSUPPORTED = """(float[4,4] x, float8e5m2[1] z) => (float y) {
    kept = Relu(x)
    a = MaxRoiPool<pooled_shape=[1,1]>(kept, x)
    ["wand"] b = com.example.Magic(x)
    c = ImageDecoder(x)
    d = Cast<to=1>(z)
    e = Relu<sharpness=2>(x)
    f = Relu<sharpness=3>(e)
    unused = StringNormalizer(x)
    y = Sum(a, b, c, d, f)
}"""


def test_all_that_is_unsupported_is_named_at_once():
    with pytest.raises(mx.MXNetError) as caught:
        mx.onnx.import_model(model(UNSUPPORTED, domains=["com.example"]))
    assert str(caught.value).endswith(
        "not supported: ImageDecoder in node 'c'; MaxRoiPool in node 'a'; "
        "Relu (with the attribute sharpness) in node 'e' and 1 more; com.example.Magic in "
        "node 'wand'; the element type float8e5m2 in input 'z'"
    )


def test_a_model_can_be_cut_before_what_is_unsupported():
    proto, x = model(UNSUPPORTED, domains=["com.example"]), normal(4, 4)
    assert_close(run(proto, x, outputs=["kept"])["kept"], np.maximum(x, 0))
    assert_close(run(proto, x, outputs="kept")["kept"], np.maximum(x, 0))
    with pytest.raises(mx.MXNetError, match="Did you mean 'kept'"):
        mx.onnx.import_model(proto, outputs=["kepd"])


def test_an_empty_auto_pad_is_the_default():
    text = '(float[1,2,3] x) => (float[1,2,1] y) { y = MaxPool<kernel_shape=[3], auto_pad="">(x) }'
    assert_close(run(model(text), X[None])[0], X[None].max(2, keepdims=True))


def test_nodes_are_sorted_also_by_what_their_bodies_read():
    proto = model(BRANCHES.replace("MatMul(x, w)", "MatMul(x, v)")[:-1] + " v = Neg(w) }", w=W)
    proto.graph.node.reverse()
    proto.graph.node.append(proto.graph.node.pop(0))
    assert_close(run(proto, X)[0], -X @ W)
    with pytest.raises(mx.MXNetError, match="nothing before it"):
        run(model("(float x) => (float y) { h = Neg(y) y = Add(x, h) }"), 1)


def test_attributes_that_are_notes_are_passed_over():
    assert run(model("(float x) => (float y) { y = Neg<__note=1>(x) }"), 1) == (-1,)


def test_types_are_followed_through_onnxruntimes_operators():
    text = """(float[2,3] x) => (float[2,3] y) {
        h = com.microsoft.QuickGelu<alpha=0.0>(x)
        y = RMSNormalization<epsilon=0.0>(h, w)
    }"""
    (y,) = run(model(text, 23, ["com.microsoft"], w=np.ones(3, "f")), X)
    assert_close(y, X / np.sqrt((X * X).mean(1, keepdims=True)))


def test_opsets_out_of_range():
    with pytest.raises(mx.MXNetError, match="opset 999"):
        mx.onnx.import_model(model("(float x) => (float y) { y = Relu(x) }", 999))
    with pytest.raises(mx.MXNetError, match="version_converter"):
        mx.onnx.import_model(model("(float x) => (float y) { y = Add<broadcast=1>(x, x) }", 6))


def test_an_input_that_decides_a_shape_must_be_given_as_a_constant():
    proto = model("(float[2,3] x, int64[2] shape) => (float[?,?] y) { y = Reshape(x, shape) }")
    with pytest.raises(mx.MXNetError, match="must be known at bind"):
        bind(*mx.onnx.import_model(proto), x=X, shape=np.array([3, 2]))
    executor = bind(*mx.onnx.import_model(proto, constants={"shape": [3, 2]}), x=X)
    assert_close(executor.forward()[0].asnumpy(), X.reshape(3, 2))


def test_functions_of_the_model_take_attributes_and_call_each_other():
    proto = model(
        """(float[2,3] x) => (float[2,3] y) { h = own.Twice<slope=0.5>(x) y = own.Leaky(h) }
        <domain: "own", opset_import: ["": 21]>
        Leaky<slope: float = 0.25>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "own", opset_import: ["": 21, "own": 1]>
        Twice<slope>(a) => (b) {
            h = own.Leaky<slope: float = @slope>(a)
            b = own.Leaky<slope: float = @slope>(h)
        }""",
        domains=["own"],
    )
    assert_close(run(proto, X)[0], np.where(X > 0, X, X / 16))


def test_a_function_that_calls_itself_is_refused():
    text = """(float x) => (float y) { y = own.F(x) }
        <domain: "own", opset_import: ["own": 1]> F(a) => (b) { b = own.F(a) }"""
    with pytest.raises(mx.MXNetError, match="nest more than"):
        mx.onnx.import_model(model(text, domains=["own"]))


def test_functions_that_expand_beyond_measure_are_refused_quickly():
    header = '<domain: "own", opset_import: ["own": 1, "": 21]>'
    levels = [f"F{n}(a) => (b) {{ h = own.F{n + 1}(a) b = own.F{n + 1}(h) }}" for n in range(30)]
    bodies = "".join(header + body for body in [*levels, "F30(a) => (b) { b = Relu(a) }"])
    with pytest.raises(mx.MXNetError, match="more than 1000000 nodes"):
        mx.onnx.import_model(
            model("(float x) => (float y) { y = own.F0(x) }" + bodies, 21, ["own"])
        )


BRANCHES = """(float[N,3] x) => (float[?,?] y) {
    rows = Shape<end=1>(x)
    one = Constant<value_ints=[1]>()
    single = Equal(rows, one)
    y = If(single) <
        then_branch = alone () => (float[?,?] a) { a = Transpose(x) },
        else_branch = many () => (float[?,?] b) { b = MatMul(x, w) }
    >
}"""


def test_a_condition_on_shapes_is_decided_at_each_bind():
    symbol, args, aux = mx.onnx.import_model(model(BRANCHES, w=W))
    symbol = mx.sym.load_json(symbol.tojson())
    assert symbol.list_arguments() == ["x", "w"]
    assert_close(bind(symbol, args, aux, x=X[:1]).forward()[0].asnumpy(), X[:1].T)
    executor = bind(symbol, args, aux, x=X)
    assert_close(executor.forward(is_train=True)[0].asnumpy(), X @ W)
    executor.backward(mx.nd.ones((2, 40)))
    assert_close(executor.grad_dict["w"].asnumpy(), X.T @ np.ones((2, 40), "f"))


def test_bind_names_the_layer_whose_branch_the_data_decides():
    text = BRANCHES.replace("Shape<end=1>(x)", "ArgMax(x)")
    with pytest.raises(mx.MXNetError, match=r"'y' .* condition must be known at bind"):
        bind(*mx.onnx.import_model(model(text, w=W)), x=X)


LOOP = """(int64 count, float[2,3] x) => (float[2,3] y, float[?,2,3] all) {
    y, all = Loop(count, "", x) <body = step (int64 i, bool on, float[2,3] a)
        => (bool on, float[2,3] b, float[2,3] b) { b = Add(a, x) }>
}"""


@pytest.mark.parametrize("count", [0, 3])
def test_a_loop_takes_as_many_steps_as_an_input_says(count):
    last, steps = run(model(LOOP), count, X)
    assert_close(last, X * (count + 1))
    assert_close(steps, X * np.arange(2, count + 2, dtype="f")[:, None, None])


def test_a_loop_of_no_steps_may_take_rows_of_an_empty_input():
    text = """(float[n,3] x) => (float[?,3] rows) {
        extent = Shape<end=1>(x)
        count = Squeeze(extent)
        rows = Loop(count, "") <body = step (int64 i, bool on)
            => (bool on, float[3] row) { row = Gather(x, i) }>
    }"""
    for x in X, X[:0]:
        assert_close(bind(*mx.onnx.import_model(model(text)), x=x).forward()[0].asnumpy(), x)


def test_a_long_loop_binds_as_a_loop_and_has_a_gradient():
    text = LOOP.replace("int64 count, ", "")
    symbol, _, aux = mx.onnx.import_model(model(text, count=20_000))
    executor = bind(symbol, {"x": mx.nd.ones((2, 3))}, aux, "cpu")
    last, steps = executor.forward(is_train=True)
    assert_close(last.asnumpy(), np.full((2, 3), 20_001, "f"))
    assert_close(steps.asnumpy()[:, 0, 0], np.arange(2, 20_002, dtype="f"))
    executor.backward([mx.nd.ones_like(last), mx.nd.zeros_like(steps)])
    assert_close(executor.grad_dict["x"].asnumpy(), last.asnumpy())


def test_sequences_inside_a_graph():
    proto = model(
        """(float[2,6] x) => (float[2,8] y, float[2,2] last, int64 count) {
            parts = SplitToSequence<axis=1>(x, two)
            last = SequenceAt(parts, back)
            longer = SequenceInsert(parts, last, front)
            y = ConcatFromSequence<axis=-1>(longer)
            count = SequenceLength(longer)
        }""",
        two=2,
        back=-1,
        front=0,
    )
    x = normal(2, 6)
    y, last, count = run(proto, x)
    assert_close(y, np.hstack([x[:, 4:], x]))
    assert_close(last, x[:, 4:])
    assert count == 4


def test_a_long_chain():
    nodes = " ".join(f"v{at + 1} = Neg(v{at})" for at in range(3001))
    assert_close(run(model(f"(float[2,3] v0) => (float[2,3] v3001) {{ {nodes} }}"), X)[0], -X)


def test_a_float16_model_sums_in_float32():
    proto = model(
        "(float16[1,4096] x) => (float16[1,1] y) { y = MatMul(x, w) }", w=np.ones((4096, 1), "e")
    )
    assert_close(run(proto, np.ones((1, 4096), "e"))[0], np.float16([[4096]]))


def test_a_weight_beyond_float16_stays_float32():
    proto = model("(float[2,3] x) => (float[2,40] y) { y = MatMul(x, w) }", w=W * 1e6)
    assert_close(run(proto, X, float16=True)[0], X @ (W * 1e6))


class TestExternalData:
    @pytest.fixture
    def path(self, tmp_path):
        (tmp_path / "model").mkdir()
        path = tmp_path / "model" / "m.onnx"
        onnx.save(dense(), path, save_as_external_data=True, location="w.bin", size_threshold=0)
        return path

    @staticmethod
    def point(path, **entries):
        proto = onnx.load(path, load_external_data=False)
        for entry in proto.graph.initializer[0].external_data:
            entry.value = entries.get(entry.key, entry.value)
        path.write_bytes(proto.SerializeToString())

    def test_is_read_from_beside_the_model(self, path):
        assert_close(run(path, X)[0], np.maximum(X @ W, 0))

    def test_is_read_through_the_links_of_a_hub_cache(self, path, tmp_path):
        for name in ("m.onnx", "w.bin"):
            (tmp_path / name).symlink_to(path.parent / name)
        (tmp_path / "snapshot").mkdir()
        for name in ("m.onnx", "w.bin"):
            (tmp_path / name).rename(tmp_path / "snapshot" / name)
        assert_close(run(tmp_path / "snapshot" / "m.onnx", X)[0], np.maximum(X @ W, 0))

    @pytest.mark.parametrize("way", ["relative", "absolute", "link"])
    def test_is_never_read_from_elsewhere(self, path, tmp_path, way):
        outside = (path.parent / "w.bin").rename(tmp_path / "w.bin")
        (path.parent / "w.bin").symlink_to(outside)
        self.point(
            path, location={"relative": "../w.bin", "absolute": str(outside)}.get(way, "w.bin")
        )
        with pytest.raises(mx.MXNetError, match="outside the model's folder"):
            mx.onnx.import_model(path)

    @pytest.mark.parametrize("entry", [{"offset": "8"}, {"offset": "-8"}, {"length": "4"}])
    def test_must_be_all_there(self, path, entry):
        self.point(path, **entry)
        with pytest.raises(mx.MXNetError, match="does not hold its 480 bytes"):
            mx.onnx.import_model(path)

    def test_needs_a_path(self, path):
        with pytest.raises(mx.MXNetError, match="give the model as a path"):
            mx.onnx.import_model(path.read_bytes())


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "empty"), (b'{"nodes": []}', "JSON"), (dense().SerializeToString()[:99], "damaged")],
    ids=["empty", "json", "cut"],
)
def test_other_files_are_told_apart(content, reason):
    with pytest.raises(mx.MXNetError, match=f"not an ONNX model.*{reason}"):
        mx.onnx.import_model(content)


@pytest.mark.parametrize("proto", [model(BRANCHES, w=W[:, :2]), model(LOOP)], ids=["if", "loop"])
def test_a_mutated_file_gives_a_result_or_an_error(proto):
    content, random = proto.SerializeToString(), np.random.default_rng(0)
    inputs = [2, X][-len(proto.graph.input) :]
    refusals = 0
    for _ in range(400):
        mutated = bytearray(content)
        mutated[random.integers(len(content))] = random.integers(256)
        try:
            run(bytes(mutated), *inputs)
        except mx.MXNetError:
            refusals += 1
    assert 0 < refusals < 400
