"""Small things that scripts for MXNet rely on."""

import numpy as np
import pytest

import symbind as mx


def test_an_open_batch_keeps_the_other_extents():
    x, y = mx.sym.var("x"), mx.sym.var("y")
    assert mx.sym.batch_dot(x, y).infer_shape_partial(x=(0, 3, 4), y=(0, 4, 5))[1] == [(0, 3, 5)]
    assert mx.sym.pick(x, y, axis=1).infer_shape_partial(x=(0, 2, 3), y=(0, 3))[1] == [(0, 3)]


def test_from_numpy_shares_an_array_again_but_not_a_read_only_one():
    values, frozen = np.zeros(2, "float32"), np.frombuffer(bytes(8), "float32")
    for source in (values, frozen):
        mx.nd.from_numpy(source)
        mx.nd.from_numpy(source)[0] = 5
    mx.nd.waitall()
    assert (values[0], frozen[0]) == (5, 0)


def test_an_operator_raises_index_error():
    with pytest.raises(IndexError, match="out of range"):
        mx.nd.gather_nd(mx.nd.ones((2, 3)), mx.nd.array([[0], [3]])).asnumpy()


def test_feed_forward_sees_a_weight_change_in_place():
    net = mx.sym.broadcast_mul(mx.sym.var("data"), mx.sym.var("w", shape=(1,)))
    model = mx.model.FeedForward(net, arg_params={"w": mx.nd.ones(1)})
    assert model.predict(np.ones((1, 1))) == 1
    model.arg_params["w"][:] = 3
    assert model.predict(np.ones((1, 1))) == 3


def test_joined_batches_say_their_names():
    sources = [mx.io.NDArrayIter({name: np.ones(2)}) for name in "ba"]
    batch = mx.io.PrefetchingIter(sources, [{"b": "c"}, {}]).next()
    assert [desc.name for desc in batch.provide_data] == ["c", "a"]
