"""NDArrays to and from NumPy, DLPack, pickles and files."""

import copy
import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symbind as mx

nd = mx.nd


@pytest.mark.parametrize("size", [4, 4000])
@pytest.mark.parametrize(
    "lay_out",
    [
        lambda x: np.repeat(x, 2)[::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: x.astype(">i2"),
        lambda x: np.frombuffer(b"." + x.tobytes(), offset=1),  # read-only and unaligned
    ],
)
def test_any_numpy_layout_is_read(lay_out, size):
    source = lay_out(np.arange(size, dtype=np.float64))
    assigned = nd.zeros(size)
    assigned[:] = source
    arrays = [assigned, nd.array(source), nd.array(source, dtype=source.dtype)]
    if source.flags.writeable:
        source[:] = 0
    assert_array_equal(arrays, [np.arange(size)] * 3)


def test_numpy_gets_copies():
    array = nd.ones(2)
    array.asnumpy()[:] = np.asarray(array)[:] = 5
    assert_array_equal(np.asarray(array, np.int8), np.int8([1, 1]), strict=True)
    with pytest.raises(ValueError, match="gets a copy"):
        np.asarray(array, copy=False)


def test_dlpack_shares_memory_both_ways():
    array = nd.ones(2) + 1
    np.from_dlpack(array)[0] = 5
    for source in array, array.to_dlpack_for_write(), nd.to_dlpack_for_read(array):
        other = nd.from_dlpack(source)
        other += 1
        other.wait_to_read()
    assert_array_equal(array, [8, 5])


def test_dlpack_copies_what_it_cannot_share_and_refuses_the_rest():
    source = np.arange(4.0)
    array = nd.from_dlpack(source[::2])
    array += 1
    assert (array.asnumpy().tolist(), array.dtype, source[0]) == ([1, 3], np.float64, 0)
    used = array.to_dlpack_for_read()
    nd.from_dlpack(used)
    for bad in used, "text", np.ones(1, complex):
        with pytest.raises(mx.MXNetError):
            nd.from_dlpack(bad)


def test_from_numpy_takes_the_memory_over():
    source = np.zeros(2, np.int64)
    array = nd.from_numpy(source)
    array += 3
    array.wait_to_read()
    assert (source.tolist(), source.flags.writeable, array.dtype) == ([3, 3], False, np.int64)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_clones_are_independent(clone):
    array = nd.arange(4, ctx=mx.cpu(1), dtype="int8")[1:3]
    other = clone(array)
    array[:] = 0
    assert (other.asnumpy().tolist(), other.dtype, other.context) == ([1, 2], np.int8, mx.cpu(1))


def test_the_first_pickle_format_stays_readable():
    stored = (
        b"csymbind.runtime.eager.ndarray\nNDArray\n)\x81(Vversion\nI1\nVdevice\n(Vcpu\nI0\nt"
        b"Vvalues\ncnumpy\nones\n(I2\ntRdb."
    )
    assert_array_equal(pickle.loads(stored), np.ones(2))


def test_files_hold_one_array_a_list_or_a_dict(tmp_path):
    path, stream = tmp_path / "arrays.params", io.BytesIO()
    nd.save(path, nd.ones(2))
    (loaded,) = nd.load(path)
    loaded += 1
    nd.save(stream, {"a": loaded, "b": loaded.astype("uint8")[0]})
    named = nd.load_frombuffer(stream.getvalue())
    assert {name: (x.asnumpy().tolist(), x.dtype) for name, x in named.items()} == {
        "a": ([2, 2], np.float32),
        "b": ([2], np.uint8),
    }
    with pytest.raises(mx.MXNetError, match="must be an NDArray"):
        nd.save(path, [np.ones(2)])
    assert_array_equal(nd.load(path), [[1, 1]])
