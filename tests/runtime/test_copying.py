"""Large arrays are copied in pieces, on all cores."""

import numpy as np
import pytest

import symbind as mx
from symbind.runtime.copying import LEAST_BYTES
from tests.engine.support import in_threads


@pytest.mark.parametrize("size", [LEAST_BYTES - 1, LEAST_BYTES, 3 * LEAST_BYTES + 5])
def test_asnumpy_gives_a_whole_copy_to_each_thread(size):
    values = np.random.default_rng(0).integers(0, 256, (2, size), np.uint8)
    array, copies = mx.nd.array(values, dtype="uint8"), {}
    in_threads(4, lambda at: copies.update({at: array[at % 2].asnumpy()}))
    array[:] = 0
    array.wait_to_read()
    for at in range(4):
        np.testing.assert_array_equal(copies[at], values[at % 2], strict=True)
