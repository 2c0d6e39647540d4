"""`mx.rnn`. The cells' numbers are compared with MXNet's in tests/ops/test_recorded_layers.py."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symbind as mx
from symbind.base import MXNetError

DATA = np.random.default_rng(0).normal(size=(2, 3, 4))


def unroll(cell):
    return cell.unroll(3, mx.sym.var("data"), merge_outputs=True)[0]


def random_weights(symbol):
    rng, (shapes, _, _) = np.random.default_rng(1), symbol.infer_shape(data=DATA.shape)
    named = zip(symbol.list_arguments(), shapes, strict=True)
    return {n: mx.nd.array(rng.uniform(-1, 1, shape)) for n, shape in named if n != "data"}


def predict(symbol, weights, is_train=False):
    executor = symbol.bind(mx.cpu(), {"data": mx.nd.array(DATA), **weights}, target="ref")
    return executor.forward(is_train)[0].asnumpy()


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("mode", ["rnn_relu", "rnn_tanh", "lstm", "gru"])
def test_a_fused_checkpoint_loads_into_plain_cells_and_back(mode, bidirectional, tmp_path):
    fused = mx.rnn.FusedRNNCell(5, 2, mode, bidirectional, dropout=0.5)
    stack, symbol, prefix = fused.unfuse(), unroll(fused), str(tmp_path / "model")
    weights = random_weights(symbol)
    save = mx.rnn.do_rnn_checkpoint(fused, prefix, period=2)
    save(0, symbol, weights, {})
    assert not list(tmp_path.iterdir())
    save(1, symbol, weights, {})
    _, plain, _ = mx.rnn.load_rnn_checkpoint(stack, prefix, 2)
    assert_allclose(predict(unroll(stack), plain), predict(symbol, weights), 1e-5, 1e-5)

    mx.rnn.save_rnn_checkpoint([stack], prefix, 3, unroll(stack), plain, {})
    _, repacked, _ = mx.rnn.load_rnn_checkpoint([fused], prefix, 3)
    assert list(repacked) == list(weights) == [f"{mode}_parameters"]
    assert_array_equal(*(w[f"{mode}_parameters"].asnumpy() for w in (repacked, weights)))


def test_unpacked_weights_have_mxnet_s_names_and_order():
    unpacked = mx.rnn.FusedRNNCell(1, mode="gru").unpack_weights(
        {"gru_parameters": mx.nd.arange(12)}
    )
    names = [
        f"gru_l0_{s}_{g}_{k}" for k in ("weight", "bias") for s in ("i2h", "h2h") for g in "rzo"
    ]
    assert [unpacked[name].asscalar() for name in names] == list(range(12))


def test_forget_gates_start_at_their_bias():
    for cell in (mx.rnn.FusedRNNCell(2, forget_bias=3), mx.rnn.LSTMCell(2, "lstm_l0_", None, 3)):
        symbol = unroll(cell)
        weights = random_weights(symbol)
        for name, array in weights.items():
            initializer = mx.init.Constant(0.5) if "weight" in name else mx.init.Uniform()
            initializer(mx.init.InitDesc(name, symbol.attr_dict().get(name)), array)
        gates = cell.unpack_weights(weights)
        assert gates["lstm_l0_i2h_f_bias"].asnumpy().tolist() == [3, 3]
        assert gates["lstm_l0_i2h_i_bias"].asnumpy().tolist() == [0, 0]


def test_names_of_steps_and_states():
    cell = mx.rnn.LSTMCell(5)
    outputs, states = cell.unroll(2, mx.sym.var("data"), cell.begin_state(mx.sym.Variable))
    assert [s.name for s in (*outputs, states[1])] == [
        "lstm_t0_out",
        "lstm_t1_out",
        "lstm_t1_state",
    ]
    shapes, _, _ = outputs[1].infer_shape(data=(3, 2, 4))
    assert dict(zip(outputs[1].list_arguments(), shapes, strict=True))["lstm_begin_state_1"] == (
        3,
        5,
    )


def test_stepping_a_stack_is_unrolling_it():
    stack = mx.rnn.SequentialRNNCell()
    stack.add(mx.rnn.LSTMCell(4))
    stack.add(mx.rnn.ResidualCell(mx.rnn.GRUCell(4)))
    states = stack.begin_state()
    for step in mx.sym.split(mx.sym.var("data"), num_outputs=3, squeeze_axis=True):
        output, states = stack(step, states)
    weights = random_weights(output)
    assert_array_equal(predict(output, weights), predict(unroll(stack), weights)[:, -1])


def test_cells_share_the_variables_of_one_container():
    first = mx.rnn.GRUCell(4, prefix="a_")
    second = mx.rnn.GRUCell(4, prefix="b_", params=first.params)
    assert unroll(second).list_arguments() == unroll(first).list_arguments()


def test_zoneout_keeps_some_outputs_in_training():
    mx.random.seed(0)
    symbol = unroll(mx.rnn.ZoneoutCell(mx.rnn.RNNCell(50), zoneout_outputs=0.5))
    weights = random_weights(symbol)
    plain, zoned = predict(symbol, weights), predict(symbol, weights, is_train=True)
    kept = zoned == np.pad(zoned, [(0, 0), (1, 0), (0, 0)])[:, :-1]
    assert (kept | (zoned == plain)).all() and 0.35 < kept.mean() < 0.65


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: mx.rnn.RNNCell(2).unroll(3, [x]), "each of 3 steps"),
        (lambda x: mx.rnn.RNNCell(2).unroll(3, x, layout="NC"), "no axis T"),
        (lambda x: mx.rnn.FusedRNNCell(2)(x, []), "single step"),
        (lambda x: mx.rnn.FusedRNNCell(2, mode="elman"), "mode"),
        (lambda x: mx.rnn.FusedRNNCell(2).unfuse()(x, [x]), "2 states"),
        (lambda x: mx.rnn.LSTMCell(2).pack_weights({}), "lstm_i2h_i_weight"),
        (
            lambda x: mx.rnn.FusedRNNCell(2).unpack_weights({"lstm_parameters": mx.nd.ones(41)}),
            "41",
        ),
        (lambda x: mx.rnn.encode_sentences([["a"]], vocab={}), "'a' is not in"),
        (lambda x: mx.rnn.BucketSentenceIter([[1, 2]], 1, buckets=[1]), "No sentence fits"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(MXNetError, match=message):
        misuse(mx.sym.var("data"))


def test_encode_sentences():
    encoded, vocab = mx.rnn.encode_sentences([["a", "b", "\n"], ["b", "c"]], start_label=-2)
    assert (encoded, vocab) == ([[-2, 0, -1], [0, 1]], {"\n": -1, "a": -2, "b": 0, "c": 1})
    encoded, vocab = mx.rnn.encode_sentences([["x", "a", "y"]], {"a": 0}, unknown_token="?")
    assert (encoded, vocab) == ([[1, 0, 1]], {"a": 0, "?": 1})


def test_seeded_buckets_are_those_of_mxnet(caplog):
    random.seed(0)
    np.random.seed(0)
    sentences = [[1, 2], [3, 4], [5], [6, 7, 8], [1, 2, 3], [9] * 5, [4, 4], [2, 2, 2]]
    batches = mx.rnn.BucketSentenceIter(sentences, 2, layout="TN")
    assert "Dropped 1 sentences" in caplog.text
    assert (batches.default_bucket_key, batches.provide_data) == (3, [("data", (3, 2))])
    assert [
        (b.bucket_key, b.data[0].asnumpy().tolist(), b.label[0].asnumpy().tolist()) for b in batches
    ] == [
        (2, [[5, 4], [-1, 4]], [[-1, 4], [-1, -1]]),
        (3, [[6, 2], [7, 2], [8, 2]], [[7, 2], [8, 2], [-1, -1]]),
        (2, [[3, 1], [4, 2]], [[4, 2], [-1, -1]]),
    ]
    batches.reset()
    assert sorted(b.provide_label[0].shape for b in batches) == [(2, 2), (2, 2), (3, 2)]
