"""`symbind.onnxruntime`, beside ONNX Runtime where they should agree."""

import json
import logging
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as peer
import pytest

import symbind.onnxruntime as ort
from symbind import profiler
from symbind.engine.scheduler import scheduler
from symbind.onnxruntime.capi import onnxruntime_pybind11_state as errors
from symbind.onnxruntime.transformers.io_binding_helper import TypeHelper
from tests.formats.onnx.graphs import assert_close, model, normal

pytestmark = pytest.mark.usefixtures("reference_target")

X, W = normal(2, 3), normal(3, 40, seed=1)
DENSE = model(
    """(float[N,3] x, float[3,40] w, float gain) => (float[N,40] y, int64[2] shape) {
        h = MatMul(x, w)
        y = Mul(h, gain)
        shape = Shape(y)
    }""",
    w=W,
    gain=np.float32(2),
)
DENSE.metadata_props.add(key="character", value="a\nb")
DENSE.producer_name, DENSE.model_version = "hand", 3
BYTES = DENSE.SerializeToString()


def options(**settings):
    made = ort.SessionOptions()
    for name, value in settings.items():
        setattr(made, name, value)
    return made


def test_a_session_describes_itself_as_onnxruntimes_does():
    def described(session):
        ends = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        meta = session.get_modelmeta()
        return (
            [sorted((x.name, x.type, x.shape) for x in group) for group in ends],
            {name: getattr(meta, name) for name in dir(peer.ModelMetadata) if name[0] != "_"},
            (session.get_providers(), session.get_provider_options(), session._model_path),
        )

    assert described(ort.InferenceSession(BYTES)) == described(peer.InferenceSession(BYTES))


def test_options_and_enumerations_have_onnxruntimes_names_and_defaults():
    for kind in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ort, kind)(), getattr(peer, kind)()
        for name in dir(theirs):
            if name[0] != "_" and not callable(value := getattr(theirs, name)):
                assert getattr(ours, name) == getattr(value, "value", value), name
    for kind in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        expected = {name: x.value for name, x in getattr(peer, kind).__members__.items()}
        assert getattr(ort, kind).__members__ == expected
    with pytest.raises(AttributeError):
        options(intra_op_threads=1)


def test_outputs_by_name_from_arrays_lists_and_values(tmp_path):
    (tmp_path / "m.onnx").write_bytes(BYTES)
    session = ort.InferenceSession(tmp_path / "m.onnx")
    for x in (X, X.tolist(), ort.OrtValue.ortvalue_from_numpy(X), np.asfortranarray(X)):
        shape, y = session.run(["shape", "y"], {"x": x})
        assert_close(y, 2 * X @ W)
        assert shape.tolist() == [2, 40]
    first = session.run(None, {"x": X})
    session.run([], {"x": -X})
    assert isinstance(first, list)
    assert_close(first[0], 2 * X @ W)


def test_defaults_can_be_fed_for_one_run():
    session = ort.InferenceSession(BYTES)
    for extra, expected in [({"w": -W}, -2), ({"gain": [5]}, 5), ({"gain": 3}, 3), ({}, 2)]:
        assert_close(session.run(["y"], {"x": X, **extra})[0], expected * X @ W)


def test_zero_points_that_default_to_zero_can_be_fed():
    text = """(float[2,3] x, int8[40] zeros) => (float[2,40] y) {
        w = DequantizeLinear(codes, scales, zeros)
        y = MatMul(x, w)
    }"""
    codes, zeros = (30 * W).astype(np.int8), np.zeros(40, np.int8)
    proto = model(text, codes=codes, scales=np.full(40, 0.5, np.float32), zeros=zeros)
    session = ort.InferenceSession(proto.SerializeToString())
    for extra in ({}, {"zeros": zeros + 3}, {}):
        weight = (codes.astype(np.float32) - extra.get("zeros", zeros)) / 2
        assert_close(session.run(None, {"x": X, **extra})[0], X @ weight)


def test_float16_is_computed_in_float32_but_for_what_the_model_casts():
    text = """(float16[2,3] x, bool on, float16 gain) => (float16[2,40] y, float cast) {
        h = MatMul(x, w)
        large = Mul(h, gain)
        y = If(on) <
            then_branch = a () => (float16[2,40] a) { a = Div(large, gain) },
            else_branch = b () => (float16[2,40] b) { b = Neg(large) }
        >
        half = Cast<to=10>(third)
        cast = Cast<to=1>(half)
    }"""
    x, w = X.astype("e"), W.astype("e")
    proto = model(text, w=w, gain=np.float16(2**15), third=np.float32(1 / 3))
    session, product = ort.InferenceSession(proto.SerializeToString()), x.astype("f") @ w
    y, cast = session.run(None, {"x": x, "on": True})
    assert_close(y, product.astype("e"), 1e-3)
    assert cast == np.float32(np.float16(1 / 3))
    (y,) = session.run(["y"], {"x": x, "on": False, "gain": np.float16(2)})
    assert_close(y, (-2 * product).astype("e"), 1e-3)


def test_threads_share_a_session():
    session, batches = (
        ort.InferenceSession(BYTES),
        [normal(1 + n % 3, 3, seed=n) for n in range(30)],
    )
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: session.run(["y"], {"x": x})[0], batches)
    for x, y in zip(batches, results, strict=True):
        assert_close(y, 2 * x @ W)


def test_a_session_of_one_thread_computes_on_one_core(monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "cpu")
    text = "(float[512,512] x) => (float[512,512] y) { y = MatMul(x, x) }"
    session = ort.InferenceSession(model(text).SerializeToString(), options(intra_op_num_threads=1))
    feed = {"x": normal(512, 512)}
    for _ in range(5):
        spans = profiler.recorded_spans(lambda: session.run(None, feed))
        assert len({span.worker for span in spans if span.category == "layer"}) == 1


class TestShortRuns:
    """They are repeated without the engine."""

    @pytest.fixture
    def session(self, monkeypatch):
        monkeypatch.setenv("SYMBIND_TARGET", "cpu")
        text = "(float[N] x, int64[1] at) => (float[1] y) { y = Gather(x, at) }"
        return ort.InferenceSession(model(text).SerializeToString())

    @staticmethod
    def pick(session, length, at):
        return session.run(None, {"x": np.arange(length, dtype="f")[::-1], "at": np.array([at])})[0]

    def test_they_push_nothing_and_give_new_arrays(self, session):
        self.pick(session, 9, 0), self.pick(session, 8, 0)
        pushes = scheduler.pushes
        results = [self.pick(session, 8 + at % 2, at) for at in range(6)]
        assert (scheduler.pushes, np.ravel(results).tolist()) == (pushes, [7, 7, 5, 5, 3, 3])

    def test_they_go_on_after_a_failure_and_after_memory_has_grown(self, session):
        for length in (9, 9, 900, 9):
            assert self.pick(session, length, 1) == length - 2
            with pytest.raises(errors.Fail, match="outside its axis"):
                self.pick(session, length, length)
            assert self.pick(session, length, 2) == length - 3

    @pytest.mark.concurrent
    def test_threads_do_not_meet(self, session):
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda at: self.pick(session, 400, at)[0], range(400)))
        assert results == list(range(400))[::-1]


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {}, "missing: x"),
        (None, {"x": X, "z": X}, "no input 'z'"),
        (None, {"x": X.T}, "must have shape"),
        (["why"], {"x": X}, "no output 'why'"),
    ],
)
def test_a_bad_run(names, feed, message):
    session = ort.InferenceSession(BYTES)
    session.run(None, {"x": X})
    with pytest.raises(errors.InvalidArgument, match=message):
        session.run(names, feed)


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        ("absent.onnx", errors.NoSuchFile, "absent.onnx"),
        (b"junk", errors.InvalidProtobuf, "not an ONNX model"),
        (b"\x14\0\0\0ORTM" + bytes(20), errors.InvalidProtobuf, "use the .onnx file"),
        (BYTES.replace(b"Shape", b"Shake"), errors.NotImplemented, "Shake in node 'shape'"),
        (DENSE, TypeError, "a path or bytes"),
    ],
    ids=["absent", "junk", "ort", "unsupported", "proto"],
)
def test_a_bad_model(source, kind, message):
    with pytest.raises(kind, match=message):
        ort.InferenceSession(source)


@pytest.mark.parametrize("module", [ort, peer])
def test_a_provider_that_is_lacking_gets_a_warning(module):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = module.InferenceSession(BYTES, providers=providers)
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_no_option_passes_in_silence(caplog):
    chosen = options(enable_mem_pattern=False)
    chosen.add_session_config_entry("session.set_denormal_as_zero", "1")
    with caplog.at_level(logging.INFO), pytest.warns(UserWarning, match="denormal"):
        ort.InferenceSession(BYTES, chosen)
    assert "only hints: enable_mem_pattern" in caplog.text
    with pytest.raises(errors.NotImplemented, match="custom operators"):
        chosen.register_custom_ops_library("ops.so")
    with pytest.raises(errors.Fail, match="terminate"):
        ort.InferenceSession(BYTES).run(None, {"x": X}, ort.RunOptions(terminate=True))


def test_options_that_change_the_model(tmp_path):
    chosen = options(optimized_model_filepath=str(tmp_path / "saved.onnx"))
    chosen.add_free_dimension_override_by_name("N", 2)
    chosen.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(-W))
    for session in (
        ort.InferenceSession(BYTES, chosen),
        peer.InferenceSession(tmp_path / "saved.onnx"),
    ):
        assert session.get_inputs()[0].shape == [2, 3]
        assert_close(session.run(["y"], {"x": X})[0], -2 * X @ W)


def test_bytes_with_external_data(tmp_path):
    proto = onnx.load_from_string(BYTES)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=100)
    chosen = options()
    key = "session.model_external_initializers_file_folder_path"
    chosen.add_session_config_entry(key, str(tmp_path))
    session = ort.InferenceSession((tmp_path / "m.onnx").read_bytes(), chosen)
    assert_close(session.run(["y"], {"x": X})[0], 2 * X @ W)


def test_profiling(tmp_path):
    chosen = options(enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    session = ort.InferenceSession(BYTES, chosen)
    session.run(None, {"x": X})
    with open(session.end_profiling()) as trace:
        assert any(event["name"] == "h" for event in json.load(trace)["traceEvents"])
    profiler.set_config()
    profiler.dumps(reset=True)


def test_a_binding_reads_and_writes_the_callers_memory():
    session, x, y = ort.InferenceSession(BYTES), X.copy(), np.zeros((2, 40), np.float32)
    binding, dtype = session.io_binding(), TypeHelper.ort_type_to_numpy_type("tensor(float)")
    binding.bind_input("x", "cpu", 0, dtype, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, dtype, y.shape, y.ctypes.data)
    binding.bind_output("shape")
    x *= 3
    session.run_with_iobinding(binding)
    assert_close(y, 6 * X @ W)
    assert binding.copy_outputs_to_cpu()[1].tolist() == [2, 40]
    binding.bind_cpu_input("x", normal(5, 3))
    with pytest.raises(errors.InvalidArgument, match="is bound to"):
        session.run_with_iobinding(binding)


def test_run_async():
    answers, session = queue.Queue(), ort.InferenceSession(BYTES)
    session.run_async(["y"], {"x": X}, lambda *answer: answers.put(answer), "mine")
    (y,), user_data, error = answers.get(timeout=60)
    assert (user_data, error) == ("mine", "")
    assert_close(y, 2 * X @ W)


SCRIPT = """
import importlib.metadata, multiprocessing
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

def origin():
    version = importlib.metadata.distribution("onnxruntime")
    assert version.version == onnxruntime.__version__ and "symbind" in version.metadata["Summary"]
    return InvalidArgument.__module__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(origin(), pool.apply(origin))
"""


def test_symbind_run_stands_in_also_in_workers(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "symbind", "run", "--onnxruntime", tmp_path / "script.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == [errors.__name__] * 2, done.stderr


def test_install_is_refused_once_onnxruntime_is_imported():
    with pytest.raises(RuntimeError, match="imported already"):
        ort.install()
