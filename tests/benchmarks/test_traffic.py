import contextlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import symbind as mx
from benchmarks import module, traffic, traffic_decoding, traffic_streams
from benchmarks.contenders import Contender
from benchmarks.traffic_rows import ROWS, Row, between
from benchmarks.worker import find
from tests.formats.onnx.graphs import model

ENTRANTS = [Contender(name, "python", "1") for name in ("symbind", "onnxruntime")]


@pytest.fixture
def in_this_process(monkeypatch, tmp_path):
    """One small row, whose requests take a second on ONNX Runtime and half on symbind."""
    monkeypatch.setenv("SYMBIND_TARGET", "ref")
    path = tmp_path / "model.onnx"
    free = {"dynamic": True, "dynamic_input_shapes": [(None, 3)]}
    mx.onnx.export_model(mx.sym.tanh(mx.sym.var("x")), {}, [(2, 3)], np.float32, path, **free)
    row = Row("Net", lambda: path, lambda r: {"x": r.random((between(r, 1, 3), 3), "f4")}, 5)
    monkeypatch.setitem(ROWS, "net", row)

    def call(function, *arguments):
        result = find(function)(*arguments)
        if isinstance(result, traffic_streams.Stream):
            result.seconds[:] = [0.5 if arguments[0] == "symbind" else 1] * len(result.seconds)
        return result

    worker = SimpleNamespace(call=call)
    monkeypatch.setattr(traffic, "Worker", lambda *_: contextlib.nullcontext(worker))


def test_a_row_gives_whole_streams_and_slowest_requests(in_this_process, capsys):
    assert traffic.compare_streams(["net"], ENTRANTS, rounds=1, seed=0)
    (row,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("| Net"))
    cells = [cell.strip() for cell in row.split("|")[2:8]]
    assert cells == ["5", "2.50 s", "5.00 s", "2.00x", "500 ms", "1.00 s"]


def test_a_wrong_answer_fails_the_run(in_this_process, monkeypatch, capsys):
    monkeypatch.setattr("symbind.onnxruntime.InferenceSession.run", lambda *a: [a[2]["x"]])
    assert not traffic.compare_streams(["net"], ENTRANTS, rounds=1, seed=0)
    assert "in request 0, output 0" in capsys.readouterr().err


def test_a_quantised_model_must_be_as_close_to_its_original_as_on_the_peer():
    def stream(*values):
        return traffic_streams.Stream([], [{"y": np.array([x])} for x in values], 0, 0)

    peer, original = stream(1.3, 2.4), stream(1.0, 2.0)
    traffic.check_as_close(stream(0.5, 2.0), peer, original)
    for wrong in (stream(1.0, 2.6), stream(1.0, np.nan)):
        with pytest.raises(traffic.Differs):
            traffic.check_as_close(wrong, peer, original)


def test_the_check_of_a_large_output_meets_every_row_and_column():
    positions = np.arange(3 * 210 * 210).reshape(-1, 210)
    (excerpt,) = traffic_streams._excerpts([positions]).values()
    assert excerpt.size < positions.size / 2
    assert (len(set(excerpt // 210)), len(set(excerpt % 210))) == positions.shape


def test_training_on_lengths_runs(monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "ref")

    def small(mx, length):
        return module.word_model(mx, length, batch=2, width=3, words=10)

    assert min(module.train_on_lengths(small, 1, 5, count=1)) > 0


DECODER = """
(int64[1,n] input_ids, int64[1,t] attention_mask, int64[1,n] position_ids, float[1,1,p,1] past)
 => (float[1,?,1] logits, float[1,1,?,1] present) <int64[4] column = {1, 1, -1, 1}> {
    placed = Add(input_ids, position_ids)
    numbers = Cast<to=1>(placed)
    new = Reshape(numbers, column)
    present = Concat<axis=2>(past, new)
    second = Constant<value_ints=[1]>()
    logits = Squeeze(present, second)
}"""


def test_tokens_a_second_stand_beside_the_bandwidth(in_this_process, monkeypatch, tmp_path, capsys):
    proto = model(DECODER)
    proto.graph.input[3].name = proto.graph.node[3].input[0] = "past_key_values.0.key"
    onnx.save(proto, path := tmp_path / "decoder.onnx")
    monkeypatch.setitem(ROWS, "net", replace(ROWS["smollm2"], title="Net", model=lambda: path))
    monkeypatch.setattr(traffic, "CONTEXTS", [300])
    monkeypatch.setattr(traffic_decoding, "TOKENS", 2)
    monkeypatch.setattr("benchmarks.machine.memory_bandwidth", lambda _: 4 * 2 * 4 * 300)
    monkeypatch.setenv("PATH", "")
    assert traffic.compare_tokens(["net"], ENTRANTS)
    printed = capsys.readouterr().out
    assert "Missing: llama.cpp." in printed
    assert printed.splitlines()[-1].replace(" ", "") == "|Net|300|2|1|-|25%|"
