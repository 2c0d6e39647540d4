"""`symbind inspect`, `verify`, `perf` and `convert`."""

import dataclasses
import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

import symbind as mx
from symbind.cli import main
from symbind.compiler import make_target, register_target, unregister_target
from symbind.ops import primitives as P
from symbind.runtime.session import Session
from tests.formats.onnx.export.support import assert_same, random_params
from tests.formats.onnx.graphs import model, normal

SHAPE = "--shape 2,3,6,6"
BERT = Path(__file__).parents[2] / "formats/onnx/models" / "bert-dynamo.onnx"


def network():
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4, name="conv")
    x = mx.sym.tanh(mx.sym.relu(x, name="relu"), name="squash")
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(x, num_hidden=5, name="fc"), name="softmax")


@pytest.fixture(autouse=True)
def params(tmp_path, monkeypatch):
    """The checkpoint `net` and the file net.onnx, in the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SYMBIND_TARGET", "ref")
    params = random_params(network(), data=(2, 3, 6, 6))
    mx.model.save_checkpoint(
        "net", 12, network(), {n: mx.nd.array(x) for n, x in params.items()}, {}
    )
    mx.onnx.export_model(network(), params, [(2, 3, 6, 6)], None, "net.onnx", dynamic=True)
    return params


@pytest.fixture
def symbind(capsys):
    """Runs a command line that must end with `status`, and returns what it printed."""

    def run(line, status=0):
        try:
            found = main(shlex.split(line))
        except SystemExit as stop:
            found = stop.code
        out, err = capsys.readouterr()
        assert found == status, out + err
        return err if status == 2 else json.loads(out) if "--json" in line else out

    return run


@pytest.fixture
def faulty():
    """The target `faulty`, which gets tanh wrong where `when(node, computation)`."""

    def register(when):
        def spoil(computation):
            def rule(node):
                is_spoilt = node.primitive is P.tanh.primitive and when(node, computation)
                return P.sigmoid(*node.inputs) if is_spoilt else None

            return computation.rewrite(rule)

        ref = make_target("ref")
        target = dataclasses.replace(ref, name="faulty", passes=[spoil, *ref.passes])
        register_target("faulty", lambda: target)

    yield register
    unregister_target("faulty")


class TestInspect:
    @pytest.mark.parametrize("model", ["net", "net-symbol.json", "net-0012.params", "net.onnx"])
    def test_totals(self, symbind, model):
        result = symbind(f"inspect {model} {SHAPE} --json")
        assert result["inputs"] == [{"name": "data", "shape": [2, 3, 6, 6], "dtype": "float32"}]
        assert result["outputs"][0]["shape"] == [2, 5]
        assert result["parameters"] == 4 * 27 + 4 + 5 * 64 + 5
        assert result["flops"] == 2 * 2 * (16 * 4 * 27 + 5 * 64)

    def test_every_step_of_a_loop_counts(self, symbind, tmp_path):
        state = mx.sym.var("state", shape=(1, 2, 4))
        net = mx.sym.RNN(
            mx.sym.var("data"), state=state, state_size=4, num_layers=1, mode="rnn_tanh"
        )
        net.save(path := str(tmp_path / "loop-symbol.json"))
        result = symbind(f"inspect {path} --shape data=9,2,3 --json")
        assert result["flops"] == 2 * 9 * 2 * 4 * (3 + 4)

    def test_text(self, symbind):
        lines = [line.split() for line in symbind(f"inspect net {SHAPE}").splitlines()]
        assert lines[1] == ["conv", "Convolution", "float32[2,", "4,", "4,", "4]", "112", "6,912"]

    def test_planned_memory(self, symbind):
        memory = symbind(f"inspect net {SHAPE} --target cpu --json")["memory"]
        assert memory["weights"] == 4 * 437
        assert memory["arena"] >= 4 * 2 * 64
        assert f"{memory['arena']} bytes" in symbind(
            f"inspect net {SHAPE} --target cpu --after lower"
        )

    def test_the_graph_after_a_pass(self, symbind):
        assert "= loss(" in symbind(f"inspect net {SHAPE} --after decompose")
        assert "= loss(" not in symbind(f"inspect net {SHAPE} --after drop_gradient_marks")

    def test_named_extents(self, symbind):
        assert symbind("inspect net.onnx --json")["outputs"][0]["shape"] == [1, 5]
        assert symbind("inspect net.onnx --dim batch=7 --json")["outputs"][0]["shape"] == [7, 5]

    def test_the_path_of_an_input_may_hold_an_equals_sign(self, symbind):
        np.save("rate=1.npy", normal(3, 3, 6, 6))
        assert symbind("inspect net --input data=rate=1.npy --json")["outputs"][0]["shape"] == [
            3,
            5,
        ]

    def test_a_graph_with_no_weights_cut_at_a_layer(self, symbind):
        Path("net-0012.params").unlink()
        result = symbind("inspect net --shape data=1x3x6x6 --output relu --json")
        assert ([x["name"] for x in result["layers"]], result["parameters"]) == (
            ["conv", "relu"],
            112,
        )


class TestInspectOfAnyModel:
    def test_open_dimensions(self, symbind):
        result = symbind(f"inspect {BERT} --json")
        assert all(isinstance(x["shape"][1], str) for x in result["inputs"])
        assert result["opsets"]["ai.onnx"] >= 17 and result["operators"]["MatMul"] > 4
        assert "complete it by --shape or --dim" in result["not_planned"]

    def test_a_refused_model(self, symbind):
        text = '(string[N] x) => (seq(float) y) { ["wand"] y = own.Magic(x) }'
        onnx.save(model(text, domains=["own"]), "magic.onnx")
        printed = " ".join(symbind("inspect magic.onnx").split())
        for part in ("x: string[N]", "ai.onnx 21, own 1", "own.Magic 1", "in node 'wand'"):
            assert part in printed
        assert "in node 'wand'" in symbind("perf magic.onnx", 2)


class TestVerifyAgainstFloat64:
    LINE = "verify m.onnx --against onnxruntime --json"

    def test_a_difference_that_rounding_explains(self, symbind):
        """The sum of two large numbers that cancel leaves little but their rounding."""
        text = """(float[8,512] x) => (float[8,8] y) {
            a = MatMul(x, w) b = MatMul(x, v) y = Sub(a, b)
        }"""
        w = 1 + normal(512, 8)
        onnx.save(model(text, w=w, v=w + 1e-5 * normal(512, 8, seed=1)), "m.onnx")
        result = symbind(self.LINE)
        assert result["by_rounding"] and result["outputs"][0]["error"] > result["tolerance"]

    def test_a_misread_operator_is_not_excused(self, symbind, monkeypatch):
        """Here we are as close to our own float64 as can be."""
        onnx.save(model("(float[4] x) => (float[4] y) { h = Elu(x) y = Sigmoid(h) }"), "m.onnx")
        monkeypatch.setattr("symbind.ops.shared.activations.elu", lambda x, alpha: -x)
        result = symbind(self.LINE, 1)
        assert result["outputs"][0]["from_float64"]["target"] < 1e-6
        assert result["first_difference"]["layer"] == "h"


class TestVerify:
    @pytest.mark.parametrize("model", ["net", "net.onnx"])
    @pytest.mark.parametrize("against", ["ref", "onnxruntime"])
    def test_a_match(self, symbind, model, against):
        line = f"verify {model} {SHAPE} --target cpu --engine NaiveEngine --against {against}"
        assert f"cpu matches {against}" in symbind(line)

    def test_indices_stay_inside_their_tables(self, symbind):
        inputs = mx.onnx.get_model_metadata(BERT)["input_tensor_data"]
        shapes = " ".join(f"--shape {name}=2,6" for name, _ in inputs)
        assert symbind(f"verify {BERT} {shapes} --against onnxruntime --json")["passed"]

    @pytest.mark.parametrize("model", ["net", "net.onnx"])
    @pytest.mark.parametrize("against", ["ref", "onnxruntime"])
    def test_the_first_layer_that_differs(self, symbind, faulty, model, against):
        faulty(lambda node, computation: True)
        result = symbind(f"verify {model} {SHAPE} --target faulty --against {against} --json", 1)
        assert not result["passed"]
        assert result["first_difference"]["layer"].startswith("squash")

    def test_a_fault_that_hides_when_every_layer_is_watched(self, symbind, faulty):
        faulty(lambda node, computation: node.inputs[0] not in computation.results())
        assert "differs is 'squash' (tanh)" in symbind(f"verify net {SHAPE} --target faulty", 1)

    def test_given_inputs_and_tolerance(self, symbind, faulty):
        faulty(lambda node, computation: True)
        np.save("x.npy", normal(3, 3, 6, 6))
        symbind("verify net --input x.npy --target faulty", 1)
        symbind("verify net --input x.npy --target faulty --tolerance 100")


class TestVerifyOfSeveralPrograms:
    """The data decides how many rows are kept."""

    def test_it_finds_a_fault_after_the_cut(self, symbind, faulty):
        text = """(int64[1,9] ids) => (seq(float) y) {
            x = Gather(table, ids)
            places = NonZero(x)
            kept = Cast<to=1>(places)
            squashed = Tanh(kept)
            y = SplitToSequence(squashed)
        }"""
        onnx.save(model(text, table=np.arange(50, dtype="f") % 3), "cut.onnx")
        assert symbind("verify cut.onnx --against onnxruntime --json")["passed"]
        faulty(lambda *_: True)
        for against in ("ref", "onnxruntime"):
            result = symbind(f"verify cut.onnx --target faulty --against {against} --json", 1)
            assert result["first_difference"]["layer"] == "squashed"

    def test_it_takes_a_checkpoint(self, symbind, faulty):
        data = mx.sym.var("data")
        kept = mx.sym.contrib.boolean_mask(data, data.sum(1) > 1)
        mx.sym.SoftmaxOutput(mx.sym.tanh(kept, name="squash")).save("cut-symbol.json")
        faulty(lambda *_: True)
        result = symbind("verify cut --shape 9,2 --target faulty --json", 1)
        assert result["first_difference"]["layer"] == "squash"
        np.save("zeros.npy", np.zeros((9, 2), "f"))
        assert "leave empty" in symbind("verify cut --input zeros.npy --target faulty")
        assert "several programs" in symbind("convert cut cut.onnx --shape 9,2", 2)


class TestPerf:
    LINE = f"perf net {SHAPE} --target cpu --runs 5"

    def test_the_result(self, symbind):
        result = symbind(f"{self.LINE} --json --save base.json")
        latency = result["latency_ms"]
        assert 0 < latency["min"] <= latency["p50"] <= latency["p99"] <= latency["max"]
        assert (result["runs"], result["rate"]) == (5, pytest.approx(2e3 / latency["mean"]))
        assert any("conv" in layer["name"] and layer["ms"] > 0 for layer in result["layers"])
        assert json.loads(Path("base.json").read_text()) == result

    @pytest.mark.parametrize(("saved_ms", "status"), [(1e6, 0), (1e-6, 1)])
    def test_a_comparison_with_version_1(self, symbind, saved_ms, status):
        saved = {"format": "symbind perf", "version": 1, "latency_ms": {"p50": saved_ms}}
        text = json.dumps(saved | {"inputs": {"data": "float32[2, 3, 6, 6]"}})
        Path("base.json").write_text(text, encoding="utf-8-sig")
        printed = symbind(f"{self.LINE} --compare base.json --save base.json", status)
        assert ("SLOWER" in printed) == (Path("base.json").read_text("utf-8-sig") == text) == status

    def test_shapes_that_vary_beside_onnxruntime(self, symbind, monkeypatch):
        seen, run = [], Session.run
        monkeypatch.setattr(Session, "run", lambda s, x: seen.append(len(x["data"])) or run(s, x))
        result = symbind("perf net.onnx --dim batch=2:6:2 --runs 20 --against onnxruntime --json")
        assert (set(seen), result["inputs"]) == ({2, 4, 6}, {"data": "float32[2:6:2, 3, 6, 6]"})
        peer = result["against"]
        assert (peer["runs"], peer["speed_up"]) == (20, result["rate"] / peer["rate"])

    def test_the_text_fits_the_terminal(self, symbind, monkeypatch):
        monkeypatch.setenv("COLUMNS", "80")
        name = "layer" * 40
        onnx.save(model(f"(float[4] x) => (float[4] {name}) {{ {name} = Neg(x) }}"), "m.onnx")
        printed = symbind("perf m.onnx --runs 2 --against onnxruntime")
        assert "layerlayer" in printed and max(map(len, printed.splitlines())) <= 80

    def test_a_result_of_a_later_release_is_refused(self, symbind):
        Path("base.json").write_text('{"format": "symbind perf", "version": 2}')
        assert "a later release" in symbind(f"{self.LINE} --compare base.json", 2)

    def test_a_result_for_other_inputs_is_refused(self, symbind):
        symbind(f"{self.LINE} --save base.json")
        assert "is for the inputs" in symbind("perf net --shape 1,3,6,6 --compare base.json", 2)


def test_convert(symbind, params):
    result = symbind(f"convert net out.onnx {SHAPE} --dynamic-batch --json")
    assert result["outputs"] == {"softmax": ["batch", 5]}
    assert_same(onnx.load("out.onnx"), network(), params, data=normal(7, 3, 6, 6))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect nothing", "There is no file nothing or nothing-symbol.json"),
        ("inspect .", "There is no file"),
        ("inspect junk", "not an ONNX model"),
        ("inspect net", "--shape data="),
        ("inspect net --epoch 3", "net-0003.params"),
        ("inspect net --params junk", "Cannot load arrays"),
        ("inspect net --shape dat=1,3", "Did you mean"),
        ("inspect net --shape 1,-3", "a positive integer"),
        ("inspect net --shape 1,4,6,6", "conv"),
        ("inspect net.onnx --shape 1,3,6", "must have shape"),
        ("inspect net.onnx --dim length=3", "no 'length'"),
        ("inspect net.onnx --dtype float64", "is float32"),
        (f"inspect net {SHAPE} --after nothing", "the passes of ref are"),
        (f"inspect net {SHAPE} --output rleu", "no layer 'rleu'"),
        (f"verify net {SHAPE} --target tpu", "tpu"),
        (f"verify net {SHAPE} --engine Steam", "invalid choice"),
        (f"verify net {SHAPE} --tolerance nan", "0 or more"),
        ("verify net --input junk", "not a .npy file"),
        ("verify net --shape 10000000000,3,6,6", "memory"),
        ("perf net.onnx --dim batch=8:2", "must rise"),
        ("perf net --shape 1:4,3,6,6 --runs 1 --against onnxruntime", "convert it first"),
        (f"perf net {SHAPE} --runs 0", "1 or more"),
        (f"perf net {SHAPE} --compare net-symbol.json", "not a result"),
        ("convert net.onnx out.onnx", "an ONNX model already"),
        (f"convert net-symbol.json net-0012.params {SHAPE}", "weights go in --params"),
        (f"convert bare.json out.onnx {SHAPE}", "Found no .params file"),
        (f"convert net absent/out.onnx {SHAPE}", "Cannot write"),
    ],
)
def test_bad_input_gets_one_line(symbind, line, message):
    Path("junk").write_text("neither a model nor an array")
    network().save("bare.json")
    (printed,) = symbind(line, 2).splitlines()
    assert message in printed
