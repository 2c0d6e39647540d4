"""The fused recurrent layer, in what MXNet's CPU code lacks, and the shape of its gradient."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symbind as mx
from symbind.base import MXNetError
from symbind.compiler.autodiff import gradients
from symbind.graph.types import FLOAT32, TensorType
from symbind.ops import primitives as P
from symbind.ops.mxnet.recurrent import packed_shapes
from symbind.ops.shared import recurrence
from tests.ops.single_operator import check_gradients, normal, run

X = normal(4, 3, 2)
STACK = {"state_size": 3, "num_layers": 2, "bidirectional": True, "state_outputs": True}


def weights_and_states(mode, projection=None):
    size = sum(map(math.prod, packed_shapes(mode, 2, 3, 2, 2, projection).values()))
    cell = [normal(4, 3, 3) * 2] if mode == "lstm" else []
    return [normal(size) / 2, normal(4, 3, projection or 3), *cell]


@pytest.mark.parametrize("mode", ["rnn_tanh", "lstm", "gru"])
def test_a_padded_sequence_runs_as_it_would_alone(mode):
    parameters, *states = weights_and_states(mode)
    lengths, attrs = [2, 4, 1], {"mode": mode, **STACK}
    output, *last = run("RNN", X, parameters, *states, lengths, use_sequence_length=True, **attrs)
    for n, length in enumerate(lengths):
        alone = run("RNN", X[:length, [n]], parameters, *(s[:, [n]] for s in states), **attrs)
        for together, expected in zip([output[:length], *last], alone, strict=True):
            assert_allclose(together[:, [n]], expected)
        assert not output[length:, n].any()
    check_gradients("RNN", X, parameters, *states, lengths, use_sequence_length=True, **attrs)


def test_projected_and_clipped_lstm():
    inputs = X, *weights_and_states("lstm", projection=2)
    limits = {"lstm_state_clip_min": -0.25, "lstm_state_clip_max": 0.5}
    attrs = {"mode": "lstm", "projection_size": 2, **limits, **STACK}
    *_, cell = run("RNN", *inputs, **attrs)
    assert (cell.min(), cell.max()) == (-0.25, 0.5)
    check_gradients("RNN", *inputs, **attrs)


@pytest.mark.parametrize(("layers", "differs"), [(1, False), (2, True)])
def test_dropout_acts_between_layers_in_training(layers, differs):
    layer = mx.sym.RNN(mx.sym.var("data"), mode="gru", state_size=8, num_layers=layers, p=0.5)
    executor = layer.simple_bind(mx.cpu(), data=X.shape, target="ref")
    for array in executor.arg_arrays:
        array[:] = normal(*array.shape)
    plain, trained = (executor.forward(is_train=mode)[0].asnumpy() for mode in (False, True))
    assert (plain != trained).any() == differs


@pytest.mark.parametrize(
    ("make", "gates", "states", "products"),
    [
        (lambda x, w: recurrence.elman(x, w, P.tanh), 1, 1, 1),
        (recurrence.lstm, 4, 2, 1),
        (recurrence.gru, 3, 1, 1),
        (lambda x, w: recurrence.gru(x, w, linear_before_reset=False), 3, 1, 2),
    ],
)
def test_the_hidden_weight_gets_its_gradient_from_all_steps_at_once(make, gates, states, products):
    units, steps, batch = 5 * gates, 7, 3
    shapes = [(steps, batch, 2), (batch, 5), (units, 2), (units, 5), (units,), (units,)]
    x, state, *parts = (P.placeholder("", TensorType(shape, FLOAT32)) for shape in shapes)
    output, _ = recurrence.run(make(x, recurrence.Weights(*parts)), [state] * states)
    nodes = P.all_nodes(P.nodes_of(gradients([output], [output], [parts[1]])))
    summed_over = [node.inputs[0].shape[1] for node in nodes if node.primitive is P.MATMUL]
    assert summed_over.count(steps * batch) == products and batch not in summed_over


@pytest.mark.parametrize(
    ("steps", "attrs", "message"),
    [
        (2, {"num_layers": 10**9}, "num_layers"),
        (2, {"num_layers": 1, "projection_size": 2}, "projection_size"),
        (2, {"num_layers": 1, "lstm_state_clip_min": np.nan}, "range"),
    ],
)
def test_bad_settings_are_refused(steps, attrs, message):
    with pytest.raises(MXNetError, match=message):
        layer = mx.sym.RNN(mx.sym.var("data"), mode="gru", state_size=2, **attrs)
        layer.infer_shape(data=(steps, 1, 1))
