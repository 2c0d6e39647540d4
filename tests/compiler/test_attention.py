"""Attention in blocks on `cpu`, against its pieces on `ref`."""

import math

import numpy as np
import pytest
from onnx import helper

import symbind as mx
from symbind.compiler.cpu import Machine, cpu_target
from symbind.compiler.target import through_passes
from symbind.ops import primitives as P
from tests.compiler.harness import assert_matches_ref, execute, normal, trace

MACHINES = [Machine(4, 16), Machine(8, 16), Machine(16, 32)]
LOWEST = float(np.finfo(np.float32).min)


def plain(q, k, v):
    return P.softmax(q @ k.mT / 3) @ v


def heads(queries=9, keys=21, size=16, value_size=16, batch=(2, 3)):
    shapes = (queries, size), (keys, size), (keys, value_size)
    return [normal(at, *batch, *shape)[0] for at, shape in enumerate(shapes, 1)]


def truths(*shape):
    return normal(*shape) > -0.5


def summaries(function, *arrays, **options):
    computation, _ = trace(function, arrays, **options)
    return [task.summary for task in cpu_target().compile(computation).tasks]


def check(function, *arrays, backward=False, **options):
    kinds = [text.partition(" [")[0] for text in summaries(function, *arrays, backward=backward)]
    wanted = ["attention", "attention gradient"][: 1 + backward]
    assert [kind for kind in kinds if kind.startswith(("attention", "product"))] == wanted
    assert_matches_ref(function, *arrays, backward=backward, **options)


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: f"{machine.lanes} lanes")
def test_every_edge_of_a_block_and_of_a_vector(machine):
    def masked(q, k, v, is_visible):
        return P.softmax(P.where(is_visible, q @ k.mT / 3, -math.inf)) @ v

    sizes = np.random.default_rng(0).integers(2, [150, 300, 70, 70], (8, 4)).tolist()
    few = [(queries, 140, 32, 20) for queries in range(1, 6)]
    for queries, keys, *widths in [*sizes, *few, (5, 3, 1, 1), (70, 20, 512, 512)]:
        is_visible = truths(queries, keys) | (np.arange(keys) == 0)
        arrays = *heads(queries, keys, *widths, batch=(2,)), is_visible
        check(masked, *arrays, backward=queries > 1, target=cpu_target(machine))


@pytest.mark.parametrize(("keys", "size"), [(3000, 8), (16_000, 8), (2040, 510)])
def test_keys_whose_scores_do_not_fit_in_a_block(keys, size):
    def masked(q, k, v, is_visible):
        return P.softmax(P.where(is_visible, q @ k.mT / size**0.5, -math.inf)) @ v

    arrays = heads(40, keys, size, 8, batch=(1,))
    check(masked, *arrays, np.arange(keys) > 700, backward=True)


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: f"{machine.lanes} lanes")
@pytest.mark.parametrize("fill", [-1e4, LOWEST, -math.inf])
def test_the_last_keys_may_be_masked_for_all_queries(machine, fill):
    def masked(q, k, v, mask):
        return P.softmax(q @ k.mT / 3 + mask) @ v

    q, k, v = heads(70, 90, batch=(6,))
    lengths = np.array([90, 31, 1, 31, 31, 0 if fill != -1e4 else 2])[:, None, None]
    is_visible = (np.arange(90) < lengths) & (np.arange(90) <= np.arange(70)[:, None])
    v[3, 60, 9], k[4, 60, 9] = np.inf, np.nan  # They count, though their weight is 0.
    check(masked, q, k, v, np.where(is_visible, 0, fill).astype("f"), target=cpu_target(machine))


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: f"{machine.lanes} lanes")
@pytest.mark.parametrize("fill", [-1e9, LOWEST, -math.inf])
@pytest.mark.parametrize("keys", [90, 7000])
def test_padding_is_left_out_only_where_that_changes_nothing(machine, fill, keys):
    def masked(q, k, v, mask):
        return P.softmax(q @ k.mT / 3 + mask) @ v

    q, k, v = heads(70, keys, batch=(9,))
    lengths = np.array([keys, 31, 1, 31, 31, 31, 31, 31, 31])[:, None, None]
    mask = np.where(np.arange(keys) < lengths, 0, fill).astype("f")
    v[3, 60, 9], k[4, 60, 9] = np.inf, np.nan  # They count, though their weight is 0.
    k[5, 60], q[5] = 1e12, abs(q[5])  # Such scores make up for the least mask,
    q[6, 69], k[6, :, 0] = 1e12 * np.eye(16)[0], np.arange(keys) == 60  # and so do these.
    mask[7, :, :9], mask[8, :, :31] = fill, -9e8
    q[8] = 0  # Beside such a mask, scores would be lost to rounding.
    check(masked, q, k, v, mask, target=cpu_target(machine))


def test_one_long_sequence_is_differentiated_in_shares():
    computation, _ = trace(plain, arrays := heads(600, 200, batch=()), backward=True)
    tasks = cpu_target().compile(computation).tasks
    assert all(task.items > 1 for task in tasks if task.summary.startswith("attention"))
    check(plain, *arrays, backward=True)


@pytest.mark.parametrize(
    "shape", [(), (21,), (9, 1), (9, 21), (2, 1, 1, 21), (3, 1, 1), (2, 1, 9, 21), (2, 3, 9, 21)]
)
def test_masks_that_broadcast_in_any_way(shape):
    def masked(q, k, v, bias, is_hidden):
        scores = P.where(is_hidden, -1e4, P.stop_gradient(bias) + q @ k.mT)
        return P.softmax(scores) @ v

    check(masked, *heads(), normal(*shape), ~np.asarray(truths(*shape)), backward=True)


def test_a_transposed_mask_a_cap_and_a_floor():
    def capped(q, k, v, bias):
        scores = 2 * P.tanh(q @ k.mT / 2) - bias.mT
        return P.softmax(P.maximum(scores, -1) / (2 + abs(bias.mT))) @ v

    check(capped, *heads(), normal(21, 9))


@pytest.mark.parametrize("keys", [21, 70], ids=["kept", "computed again"])
def test_dropout_of_the_weights(keys):
    def dropped(q, k, v, is_kept):
        return P.where(is_kept, P.softmax(q @ k.mT * 0.3) / 0.7, 0) @ v

    check(dropped, *heads(keys=keys), truths(2, 3, 9, keys), backward=True)


def test_heads_are_read_and_written_in_place():
    def layer(x, w):
        q, k, v = P.unstack(x.reshape(2, 9, 3, 4, 8).transpose(2, 0, 3, 1, 4), 0)
        q, k, v = (part.reshape(8, 9, 8) for part in (q, k, v))
        mixed = P.softmax((q * 0.5) @ (k.mT * 0.5)) @ v
        return mixed.reshape(2, 4, 9, 8).transpose(0, 2, 1, 3).reshape(18, 32) @ w

    arrays = normal(2, 9, 96), normal(32, 5)
    assert [text.split()[0] for text in summaries(layer, *arrays)] == ["attention", "product"]
    assert_matches_ref(layer, *arrays, backward=True)


def test_operands_whose_rows_are_not_adjacent():
    def by_channel(q, k, v):
        return plain(q.mT, P.flip(k.mT, -2), v.mT)

    check(by_channel, *(x.swapaxes(-1, -2).copy() for x in heads()), backward=True)


@pytest.mark.parametrize("queries", [1, 7])
def test_a_group_of_heads_reads_its_keys_once(queries):
    def grouped(q, k, v, bias):
        k, v = (P.broadcast_to(x[:, :, None], (2, 2, 3, 21, 16)) for x in (k, v))
        k, v = (x.reshape(2, 6, 21, 16) for x in (k, v))
        return P.softmax((q * 0.5) @ (k.mT * 0.5) + P.stop_gradient(bias)) @ v

    arrays = normal(2, 6, queries, 16), *heads(batch=(2, 2))[1:], normal(2, 1, queries, 21)
    first, *_ = summaries(grouped, *arrays)
    assert first == f"attention [4, {3 * queries}, 16] over [21, 16]"
    check(grouped, *arrays, backward=queries > 1)


GUARDS = {
    "no guard": lambda weights, bias: weights,
    "PyTorch's": lambda weights, bias: P.where(P.is_nan(weights), 0, weights),
    "ONNX's": lambda weights, bias: P.where(
        P.equal(P.reduce_max(bias, -1, keepdims=True), -math.inf), 0, weights
    ),
}


@pytest.mark.parametrize("guard", GUARDS.values(), ids=GUARDS)
@pytest.mark.parametrize("keys", [21, 16_000])
def test_what_is_not_finite_keeps_its_meaning(guard, keys):
    def masked(q, k, v, bias):
        return guard(P.softmax(q @ k.mT + bias), bias) @ v

    (q, k, v), bias = heads(keys=keys, batch=(4,)), normal(9, keys)
    bias[0], bias[1], bias[2, 3], bias[3, :-1] = -math.inf, LOWEST, math.inf, -math.inf
    q[0, 5, 0] = np.uint32(0x7FC00123).view(np.float32)
    k[1, 4, 4], v[2, 7, 1], v[3, 0, 2] = math.nan, math.inf, math.nan
    check(masked, q, k, v, bias)


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: [weights := P.softmax(q @ k.mT), weights @ v],
        lambda q, k, v: P.softmax((scores := q @ k.mT) * scores) @ v,
        lambda q, k, v: P.softmax(q @ k.mT, -2) @ v,
        lambda q, k, v: (weights := P.softmax(q @ k.mT)) @ weights,
        lambda q, k, v: P.softmax(q @ k.mT + v) @ v,
    ],
    ids=["weights are wanted", "squared", "another axis", "weights as values", "a bias learns"],
)
def test_what_needs_its_scores_stays_in_pieces(function):
    arrays = heads(16, 16)
    computation, _ = trace(function, arrays, backward=True)
    nodes = through_passes(cpu_target().passes, computation).nodes()
    assert not any(node.primitive.name.startswith("attention") for node in nodes)


def test_the_new_nodes_have_references():
    def masked(q, k, v, is_kept):
        return P.where(is_kept, P.softmax(q @ k.mT / 3 - 1), 0) @ v

    computation, named = trace(masked, [*heads(size=5), truths(21)], backward=True)
    restated = through_passes(cpu_target().passes, computation)
    assert "attention_gradient" in str(restated)
    expected, found = (execute(each, named, "ref") for each in (computation, restated))
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5)


def test_memory_is_linear_in_the_length():
    def arena(length):
        computation, _ = trace(plain, heads(length, length, batch=(8,)), backward=True)
        return cpu_target().compile(computation).arena_bytes

    assert arena(4096) <= 4 * arena(1024) < 8 * 1024 * 1024 * 4


def test_results_do_not_depend_on_the_threads():
    computation, named = trace(plain, heads(300, 50, batch=(2,)), backward=True)
    one, many = (execute(computation, named, cpu_target(Machine(8, 16, n))) for n in (1, 12))
    np.testing.assert_equal(one, many)


def decoder_layer():
    """ONNX's own operator: causal, with a mask, a cache and groups of heads."""
    shapes = {"q": ["b", 6, "n", 8], "k": ["b", 2, "n", 8], "v": ["b", 2, "n", 8]}
    shapes |= {"bias": ["b", 1, "n", "all"], "pk": ["b", 2, "past", 8], "pv": ["b", 2, "past", 8]}
    node = helper.make_node("Attention", list(shapes), ["y", "keys", "values"], is_causal=1)
    inputs = [helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items()]
    outputs = [helper.make_tensor_value_info(name, 1, [None] * 4) for name in node.output]
    graph = helper.make_graph([node], "layer", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])


def test_one_plan_serves_prompts_and_single_tokens():
    ours, oracle = (mx.onnx.backend.prepare(decoder_layer(), target=t) for t in ("cpu", "ref"))
    for batch, new, past in [(2, 5, 3), (1, 1, 1), (3, 70, 2), (1, 1, 300), (0, 2, 2), (2, 3, 0)]:
        arrays = normal(batch, 6, new, 8), *heads(1, new, 8, 8, (batch, 2))[1:]
        arrays += normal(batch, 1, new, past + new), *heads(1, past, 8, 8, (batch, 2))[1:]
        for found, expected in zip(ours.run(arrays), oracle.run(arrays), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5)
        if batch and past:
            assert ours.explain().count("Inference program") == 1


def test_mxnet_s_interleaved_attention_trains_at_any_size():
    sym, x = mx.sym, mx.sym.var("x")
    scores = sym.contrib.interleaved_matmul_selfatt_qk(x, heads=2)
    lengths = sym.ones_like(sym.sum(sym.stop_gradient(scores), axis=2)) * 3
    weights = sym.softmax(scores, sym.cast(lengths, "int32"), use_length=True)
    net = sym.contrib.interleaved_matmul_selfatt_valatt(x, weights, heads=2)
    exes = [net.simple_bind(mx.cpu(), x=(5, 2, 48), target=t) for t in ("cpu", "ref")]
    for shape in [(5, 2, 48), (1, 1, 48), (70, 3, 48)]:
        exes = [exe.reshape(allow_up_sizing=True, x=shape) for exe in exes]
        for exe in exes:
            (y,) = exe.forward(is_train=True, x=normal(*shape))
            exe.backward(mx.nd.array(normal(*y.shape)))
        for found, expected in zip(*(exe.outputs + exe.grad_arrays for exe in exes), strict=True):
            np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), atol=2e-5)
        assert "attention gradient" in exes[0].debug_str()
