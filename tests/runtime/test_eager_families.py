"""Eager operators share programs between shapes, and keep no array of a shape's size."""

import gc
import tracemalloc

import numpy as np
import pytest

import symbind as mx
from symbind.compiler import Target

LARGE = 2**20


@pytest.fixture
def compiled(monkeypatch):
    """The computations that `cpu` is given from now on."""
    monkeypatch.setenv("SYMBIND_TARGET", "cpu")
    seen, compile_ = [], Target.compile
    monkeypatch.setattr(Target, "compile", lambda *call: seen.append(call) or compile_(*call))
    return seen


def test_one_program_serves_many_shapes(compiled):
    for rows, columns in (1100, 1000), (2, LARGE // 2 + 1), (40000, 37):
        x = np.random.default_rng(0).standard_normal((rows, columns), np.float32)
        found = mx.nd.mean(mx.nd.array(x), axis=1, keepdims=True).asnumpy()
        np.testing.assert_allclose(found, x.mean(1, keepdims=True), atol=1e-6)
    assert len(compiled) == 1


def test_a_shape_outside_the_family_gets_its_own_program_or_error(compiled):
    x = mx.nd.ones((LARGE // 64, 64))
    for rows in len(x), 1:
        assert (mx.nd.broadcast_maximum(x, 2 * x[:rows]).asnumpy() == 2).all()
    with pytest.raises(mx.MXNetError, match=r"\(16384, 64\) and \(20, 64\) do not broadcast"):
        mx.nd.broadcast_maximum(x, x[:20])


@pytest.mark.parametrize("least", [30_000, LARGE])
def test_no_size_leaves_an_array_behind(least):
    def work(size):
        mx.nd.random.uniform(shape=(size,)).argmax(axis=0).wait_to_read()
        mx.nd.arange(size).wait_to_read()

    work(least + 20)
    tracemalloc.start()
    try:
        for step in range(6):
            work(least + step)
        mx.nd.waitall()
        gc.collect()
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        kept = tracemalloc.take_snapshot().filter_traces([arrays]).traces
    finally:
        tracemalloc.stop()
    assert sum(trace.size for trace in kept) < 4 * least
