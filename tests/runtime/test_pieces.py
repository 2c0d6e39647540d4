"""Graphs whose data decides sizes, branches and loops. ONNX Runtime is the oracle."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symbind as mx
from symbind.cli import main
from symbind.compiler.pieces import PieceStep, cut
from symbind.formats.onnx import reader
from symbind.runtime.piece import Piece
from tests.formats.onnx.graphs import assert_close, normal
from tests.runtime.steered import BRANCHES, GROWING, agreeing, assert_same, built

pytestmark = pytest.mark.usefixtures("reference_target")


def steps_of(proto):
    """A letter for each piece, and the operator of each step between them."""
    read = reader.read(proto)
    course = cut(read.outputs, read.weights)
    steps = course.steps if course else [PieceStep()]
    return ["P" if isinstance(x, PieceStep) else x.layer.op.removeprefix("onnx.") for x in steps]


def rows(*counts):
    return [{"x": normal(count, 3, seed=count)} for count in counts]


DURATIONS = """(float[N,3] x) => (float[?,3] y, float[?,?] z) {
    h = MatMul(x, w)
    sizes = Abs(h)
    total = ReduceSum<keepdims=0>(sizes)
    rounded = Ceil(total)
    frames = Cast<to=7>(rounded)
    times = Range(naught, rounded, unit)
    column = Unsqueeze(times, second)
    mean = ReduceMean(h, first)
    y = Mul(column, mean)
    listed = Unsqueeze(frames, first)
    width = Shape<start=1>(y)
    shape = Concat<axis=0>(width, listed)
    z = Reshape(y, shape)
}"""


@pytest.mark.parametrize("target", ["ref", "cpu"])
def test_a_size_from_data_enters_the_next_piece_as_a_symbol(target):
    proto = built(DURATIONS, w=normal(3, 3))
    prepared = agreeing(proto, rows(9, 14, 21, 30, 17), target)
    assert steps_of(proto) == ["P", "P"]
    assert target == "ref" or prepared.program_count == 2


SLICED = """(float[N,3] x, int64[1] start, int64[1] stop, int64[1] axis) => (float[?,?] y) {
    y = Slice(x, start, stop, axis)
}"""


def test_integer_inputs_are_symbols_and_need_no_cut():
    def feeds(*triples):
        names = "start", "stop", "axis"
        given = (dict(zip(names, np.array(triple)[:, None], strict=True)) for triple in triples)
        return [{"x": normal(40, 3), **settings} for settings in given]

    proto = built(SLICED)
    assert steps_of(proto) == ["P"]
    assert agreeing(proto, feeds((2, 12, 0), (5, 33, 0), (9, 20, 0)), "cpu").program_count == 1
    odd = (0, 2**63 - 1, 0), (-7, -2, 0), (-9, -1, -2), (1, 3, 1), (1, 2, -1), (30, 4, 0)
    agreeing(proto, feeds(*odd), "cpu")


@pytest.mark.parametrize(
    "node",
    [
        "y = Tile(x, pair)",
        "y = ConstantOfShape(pair)",
        "y, order = TopK<axis=0>(x, count)",
        "pads = Concat<axis=0>(pair, pair) y = Pad(x, pads)",
        'y = Resize(x, "", "", pair)',
        'scales = Cast<to=1>(pair) finer = Add(scales, half) y = Resize(x, "", finer)',
        "deep = Concat<axis=0>(count, second, second) y = Expand(x, deep)",
        "top = Squeeze(count) end = Cast<to=1>(top) y = Range(half, end, half)",
    ],
)
def test_operands_from_data(node):
    text = f"""(float[N,3] x) => (float[] y) {{
        best = ArgMax<keepdims=0>(x)
        low = Slice(best, first, second)
        count = Add(low, second)
        pair = Concat<axis=0>(count, count)
        {node}
    }}"""
    agreeing(built(text), rows(4, 5, 8, 9))


SELECTIONS = """(float[N,3] x) => (int64[2,?] y, float[?,3] kept, float[?,3] u, int64[?] i,
        int64[?] back, int64[?] n) {
    positive = Greater(x, naught)
    y = NonZero(positive)
    leads = Gather<axis=1>(positive, zero)
    kept = Compress<axis=0>(x, leads)
    signs = Sign(x)
    u, i, back, n = Unique<axis=0, sorted=0>(signs)
}"""


@pytest.mark.parametrize("target", ["ref", "cpu"])
def test_counts_that_do_not_follow_from_each_other_share_a_cut(target):
    nothing = {"x": -np.ones((12, 3), "f")}
    agreeing(proto := built(SELECTIONS), [*rows(20, 31), nothing], target)
    assert steps_of(proto) == ["P", "P"]


def test_unique_takes_nan_for_one_value():
    x = np.float32([np.nan, 2, np.nan, -1, 2])
    (y,) = mx.onnx.backend.run_model(built("(float[N] x) => (float[?] y) { y = Unique(x) }"), x)
    np.testing.assert_array_equal(y, [-1, 2, np.nan])


DETECTOR = """(float[2,N,4] boxes, float[2,3,N] scores) => (int64[?,3] kept, float[2,?,4] y) {
    kept = NonMaxSuppression<center_point_box=CENTRED>(boxes, scores, most, overlap, least)
    two = Add(one, one)
    chosen = Gather<axis=1>(kept, two)
    y = Gather<axis=1>(boxes, chosen)
}"""


@pytest.mark.parametrize(("target", "centred"), [("ref", "0"), ("ref", "1"), ("cpu", "0")])
def test_a_detector_that_ends_in_suppression(target, centred):
    limits = {"most": [12], "overlap": np.float32([0.2]), "least": np.float32([0.3])}
    feeds = [
        {"boxes": abs(normal(2, n, 4, seed=n)), "scores": normal(2, 3, n).round(1) + shift}
        for n, shift in ((40, 0), (70, 0), (40, -9))
    ]
    agreeing(built(DETECTOR.replace("CENTRED", centred), **limits), feeds, target)


def test_a_branch_that_is_not_taken_cannot_fail():
    proto = built(BRANCHES, w=normal(3, 5), six=[6])
    prepared = agreeing(proto, [{"x": np.ones((7, 3), "f")}, {"x": -np.ones((2, 3), "f")}])
    assert steps_of(proto) == ["P", "If", "P"]
    with pytest.raises(mx.MXNetError, match=r"(?s)'chosen'.*'b' \(onnx.Reshape\)"):
        prepared.run(-np.ones((7, 3), "f"))
    assert prepared.run(np.ones((7, 3), "f"))[0].shape == (7, 5)


def test_a_branch_on_an_input_is_part_of_one_program():
    text = BRANCHES.replace(" x)", " x, int64 rate)", 1)
    proto = built(
        text.replace("Greater(corner, naught)", "Equal(rate, one)"), w=normal(3, 5), six=[6]
    )
    agreeing(proto, [{"x": normal(2, 3), "rate": np.array(rate)} for rate in (1, 8000, 0, 1)])
    assert steps_of(proto) == ["P"]


def test_a_loop_stops_when_its_data_says_and_its_states_may_grow():
    feeds = [{"x": normal(9, 3), "limit": np.array(limit, "f")} for limit in (60, 0, 90)]
    assert agreeing(built(GROWING, w=normal(3, 3)), feeds, "cpu").program_count == 1


COUNTING = """(int64 count, float[N,3] x) => (float[N,3] y, int64[?] steps) {
    y, steps = Loop(count, "", x) <body = step (int64 i, bool on, float[N,3] a)
        => (bool on, float[N,3] b, int64 j) { b = Add(a, unit) j = Identity(i) }>
}"""


def test_a_long_loop_takes_its_steps_natively(monkeypatch):
    calls, run = [], Piece.run
    monkeypatch.setattr(Piece, "run", lambda *arguments: calls.append(1) or run(*arguments))
    feeds = [{"count": np.array(n), "x": np.ones((9, 3), "f")} for n in (0, 3, 33, 100_001)]
    assert agreeing(built(COUNTING), feeds, "cpu").program_count == 2
    assert len(calls) < 100


SETTLING = """(float[N,3] x, float limit) => (float[N,3] y, float[?,N,3] trail) {
    y, trail = Loop("", yes, x) <body = step (int64 i, bool on, float[N,3] a)
            => (bool more, float[N,3] b, float[N,3] mixed) {
        mixed = MatMul(a, w)
        b = Add(a, unit)
        peak = ReduceMax<keepdims=0>(b)
        more = Less(peak, limit)
    }>
}"""


@pytest.mark.parametrize("target", ["cpu", "ref"])
def test_a_native_loop_stops_when_its_data_says(target):
    limits = 31, 32, 33, 255, 256, 257, 700
    feeds = [{"x": np.zeros((n % 5 + 1, 3), "f"), "limit": np.array(n, "f")} for n in limits]
    agreeing(built(SETTLING, w=normal(3, 3)), feeds, target)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_endless_loop_answers_ctrl_c():
    prepared, x = mx.onnx.backend.prepare(built(COUNTING), target="cpu"), np.ones((9, 3), "f")
    prepared.run([1, x])
    timer = threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        prepared.run([2**62, x])
    assert_close(prepared.run([2, x])[0], x + 2)


def test_a_short_loop_of_fixed_length_stays_in_its_program():
    proto = built(COUNTING.replace("int64 count, ", ""), count=4)
    agreeing(proto, rows(2))
    assert steps_of(proto) == ["P"]


def test_a_loop_heeds_the_condition_of_its_body_even_without_its_own():
    text = COUNTING.replace("=> (bool on,", "=> (bool more,").replace(
        "{ b =", "{ more = Less(i, one) b ="
    )
    agreeing(built(text), [{"count": np.array(9), "x": normal(2, 3)}])


def test_a_loop_over_no_rows_gives_rows_of_the_right_shape():
    text = """(int64 count, float[N,3] x) => (float[?,3] y) {
        y = Loop(count, "") <body = step (int64 i, bool on) => (bool on, float[3] row) {
            row = Gather(x, i)
        }>
    }"""
    agreeing(built(text), [{"count": np.array(n), "x": normal(n, 3)} for n in (0, 2)])


def test_a_scan_whose_body_is_cut():
    text = """(float[N,3] x) => (float total, float[3,N] y) {
        total, y = Scan(naught, x) <num_scan_inputs=1, scan_input_directions=[1],
                scan_output_axes=[1], body = step (float sum, float[3] row)
                => (float next, float[3] scaled) {
            positive = Greater(row, naught)
            kept = Compress(row, positive)
            part = ReduceSum<keepdims=0>(kept)
            next = Add(sum, part)
            scaled = Mul(row, next)
        }>
    }"""
    agreeing(built(text), rows(1, 6))


def test_a_scan_has_no_limit():
    text = """(float[N,3] x) => (float[3] y) {
        y = Scan(w, x) <num_scan_inputs=1, body = step (float[3] a, float[3] row)
            => (float[3] b) { b = Max(a, row) }>
    }"""
    assert agreeing(built(text, w=normal(3)), rows(5, 10_001), "cpu").program_count == 1


@pytest.mark.parametrize("steps", [0, 3])
def test_a_scan_whose_state_decides_a_shape_binds(steps):
    text = """(float[N,3] x) => (int64[1] end, float[N] y) {
        end, y = Scan(second, x) <num_scan_inputs=1, body = step (int64[1] count, float[3] row)
                => (int64[1] more, float total) {
            part = Slice(row, first, count)
            total = ReduceSum<keepdims=0>(part)
            more = Add(count, second)
        }>
    }"""
    x, symbol = normal(steps, 3), mx.onnx.import_model(built(text))[0]
    executor = symbol.bind(mx.cpu(), {"x": mx.nd.array(x)}, {"x": mx.nd.zeros(x.shape)})
    assert_close(executor.forward(True)[1].asnumpy(), np.tril(x).sum(1))
    executor.backward([None, mx.nd.ones(steps)])
    assert_close(executor.grad_dict["x"].asnumpy(), np.tril(np.ones_like(x)))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (SELECTIONS, "--dim N=4"),
        (DURATIONS, "--dim N=4"),
        (BRANCHES, "--dim N=2"),
        (GROWING.replace("float limit", "float[1] limit"), "--dim N=4"),
        (DETECTOR.replace("CENTRED", "0"), "--dim N=9"),
    ],
    ids=["counts", "sizes", "branches", "loop", "detector"],
)
def test_verify_and_perf_run_every_piece(text, options, tmp_path, capsys):
    limits = {"most": [3], "overlap": np.float32([0.2]), "least": np.float32([0.3])}
    proto = built(text, w=normal(3, 3), six=[6], **limits)
    (path := tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    arguments = [str(path), *options.split(), "--against", "onnxruntime", "--json"]
    assert main(["verify", *arguments]) == 0
    for output in json.loads(capsys.readouterr().out)["outputs"]:
        assert max(output["error"], *output["from_float64"].values()) < 1e-5
    assert main(["perf", *arguments, "--runs", "2"]) == 0
    assert json.loads(capsys.readouterr().out)["layers"]


def test_inspect_says_why_it_stops_short(tmp_path, capsys):
    (path := tmp_path / "m.onnx").write_bytes(built(SELECTIONS).SerializeToString())
    assert main(["inspect", str(path), "--dim", "N=4"]) == 0
    assert "its data decides a size" in capsys.readouterr().out


def test_sequences_of_uneven_tensors_pass_in_and_out():
    text = """(seq(float[?,3]) s, int64 at) => (seq(float[?,3]) t, float[?,3] all, int64 n) {
        chosen = SequenceAt(s, at)
        doubled = Concat<axis=0>(chosen, chosen)
        longer = SequenceInsert(s, doubled, at)
        t = SequenceErase(longer)
        all = ConcatFromSequence<axis=0>(t)
        n = SequenceLength(t)
    }"""
    s = [normal(count, 3) for count in (2, 0, 5)]
    prepared = agreeing(built(text), [{"s": s, "at": np.array(at)} for at in (0, -1, 1)])
    assert not any(np.shares_memory(x, y) for x in s for y in prepared.run([s, 1])[0])
    with pytest.raises(mx.MXNetError, match="3 elements has no position 3"):
        prepared.run([s, 3])
    with pytest.raises(mx.MXNetError, match="must be a list of arrays"):
        prepared.run([s[0], 0])


def test_a_sequence_of_fixed_structure_needs_no_cut():
    text = """(float[N,3] x) => (float[?,?] y) {
        two = Add(one, one)
        parts = SplitToSequence<axis=1>(x, two)
        last = SequenceAt(parts, one)
        longer = SequenceInsert(parts, last, zero)
        y = ConcatFromSequence<axis=1>(longer)
    }"""
    agreeing(proto := built(text), rows(2, 5))
    assert steps_of(proto) == ["P"]


def test_two_sequences_may_grow_from_one():
    text = """(float[N,3] x) => (seq(float) a, seq(float) b) {
        none = SequenceEmpty()
        stem = SequenceInsert(none, x)
        minus = Neg(x)
        a = SequenceInsert(stem, minus)
        b = SequenceInsert(stem, x)
    }"""
    agreeing(built(text), rows(2))


def test_an_optional_input_may_be_left_out():
    text = """(optional(float[?,3]) x) => (float[?,3] y) {
        has = OptionalHasElement(x)
        y = If(has) <
            then_branch = given () => (float[?,3] a) { v = OptionalGetElement(x) a = Neg(v) },
            else_branch = other () => (float[?,3] b) { b = Identity(w) }
        >
    }"""
    agreeing(built(text, w=normal(2, 3)), [*rows(4), {"x": None}, {}])


def test_threads_share_the_pieces():
    prepared = mx.onnx.backend.prepare(built(DURATIONS, w=normal(3, 3)), target="cpu")
    feeds = rows(*range(9, 33)) * 3
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(prepared.run, feeds))
    for feed, found in zip(feeds, results, strict=True):
        assert_same(list(found), list(prepared.run(feed)))
