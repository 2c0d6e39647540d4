"""A frozen session reads the caller's arrays in place, and patches one link for each shape."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symbind as mx
from symbind.runtime.session import Session
from tests.runtime.networks import CHANNELS, SHAPES, random_network, session_of

sym = mx.sym


def frozen(net):
    return Session(net.ports, {}, target="cpu", frozen=True)


def run_directly(session, x):
    for seat in session._whole._direct._idle_seats:
        seat._arena.fill(255)
    outputs = session.run({"data": x})
    assert not session._whole._idle_seats
    return outputs


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_give_what_the_engine_does(seed):
    net, shapes = random_network(seed), [(n, CHANNELS, h, w) for n, h, w in SHAPES]
    direct, pushed = (session_of(net, shapes[0], "cpu", frozen=x) for x in (True, False))
    for shape in (*shapes, *shapes[::-1]):
        x = np.random.default_rng(1).standard_normal(shape, np.float32)
        assert_array_equal(run_directly(direct, x)[0], pushed.run({"data": x})[0])


def test_offsets_into_inputs_and_outputs_follow_the_shape():
    last = sym.slice_axis(x := sym.var("data"), axis=0, begin=-2, end=None)
    session = frozen(sym.concat(x + 1, last * 2, dim=0))
    for rows in (5, 3, 900, 3):
        x = np.arange(rows * 4, dtype=np.float32).reshape(rows, 4)
        assert_array_equal(run_directly(session, x)[0], np.concatenate([x + 1, x[-2:] * 2]))
    assert session.plan_count == 1


def test_a_loop_walks_the_callers_sequence():
    def step(row, total):
        return row + total, row + total

    x = sym.var("data")
    session = frozen(sym.contrib.foreach(step, x, sym.sum(x, axis=0) * 0)[0])
    for steps in (40, 7, 300):
        x = np.arange(steps * 3, dtype=np.float32).reshape(steps, 3)
        assert_array_equal(run_directly(session, x)[0], x.cumsum(0))


def test_any_layout_is_read_and_no_array_is_shared():
    session = frozen(sym.Group([x := sym.var("data"), x * 2]))
    plain = np.arange(12, dtype=np.float32).reshape(3, 4)
    unaligned = np.frombuffer(b" " + plain.tobytes(), np.float32, offset=1).reshape(3, 4)
    given = [plain, np.asfortranarray(plain), plain[::-1], np.broadcast_to(plain[0], (3, 4))]
    results = [(x, run_directly(session, x)) for x in (*given, unaligned)]
    for x, (same, doubled) in results:
        assert_array_equal([same, doubled], [x, 2 * x])
        assert not np.shares_memory(same, x)


def test_each_call_draws_new_numbers():
    session, x = frozen(sym.random.uniform_like(sym.var("data"))), np.ones(50, np.float32)
    mx.random.seed(3)
    first, second = (run_directly(session, x)[0] for _ in range(2))
    mx.random.seed(3)
    assert_array_equal(run_directly(session, x)[0], first)
    assert not np.array_equal(first, second)


@pytest.mark.concurrent
def test_threads_get_their_own_answers_at_any_size():
    session = frozen(sym.dot(sym.tanh(x := sym.var("data")), x, transpose_b=True) + 1)
    random = np.random.default_rng(0)
    batches = [random.random((size, 8), np.float32) for size in random.integers(1, 200, 100)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda x: session.run({"data": x}), batches))
    for x, (y,) in zip(batches, results, strict=True):
        assert_allclose(y, np.tanh(x) @ x.T + 1, rtol=1e-5)
