import bz2
import gzip
import os
import struct
import zipfile

import numpy as np
import pytest

import symbind as mx
from symbind import test_utils

URL = "https://example.invalid/a/table.csv"
MNIST = {
    f"{part}-{name}": content
    for part in ("train", "t10k")
    for name, content in {
        "images-idx3-ubyte": struct.pack(">4i", 2051, 4, 2, 2) + bytes([255] * 16),
        "labels-idx1-ubyte": struct.pack(">2i", 2049, 4) + bytes(range(4)),
    }.items()
}


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "ref")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("form", ["plain", "gzipped here", "zip"])
def test_mnist_is_read_where_it_lies(form, data):
    for name, content in MNIST.items():
        if form == "plain":
            (data / name).write_bytes(content)
        elif form == "gzipped here":
            (data.parent / f"{name}.gz").write_bytes(gzip.compress(content))
    write_zip(data / "mnist.zip", MNIST if form == "zip" else {})
    arrays = test_utils.get_mnist()
    np.testing.assert_array_equal(arrays["train_data"], np.ones((4, 1, 2, 2), "f4"), strict=True)
    assert arrays["test_label"].tolist() == [0, 1, 2, 3]
    assert [x.provide_data for x in test_utils.get_mnist_iterator(2, (4,))] == [
        [("data", (2, 4))]
    ] * 2
    test_utils.get_mnist_ubyte()
    assert {name: (data / name).read_bytes() for name in MNIST} == MNIST


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        (test_utils.get_mnist, "train-images-idx3-ubyte.gz"),
        (test_utils.get_mnist_pkl, "mnist.pkl.gz"),
        (test_utils.get_cifar10, "cifar10.zip"),
        (lambda: test_utils.download(URL, dirname="data"), f"{URL}.*data.table.csv"),
        (lambda: test_utils.download_model("net"), "net-symbol.json"),
        (lambda: test_utils.get_zip_data("data", URL, "a.zip"), f"{URL}.*a.zip"),
        (lambda: test_utils.get_bz2_data("data", "a", URL, "a.bz2"), f"{URL}.*a.bz2"),
    ],
)
def test_what_is_missing_is_named(call, wanted):
    with pytest.raises(mx.MXNetError, match=f"downloads nothing. Fetch .*{wanted}"):
        call()


def test_archives_are_unpacked_over_nothing(data):
    (data / "mine").write_text("kept")
    write_zip(data / "a.zip", {"mine": "lost", "a/b": "new"})
    test_utils.get_zip_data("data", URL, "a.zip")
    (data / "c.bz2").write_bytes(bz2.compress(b"text"))
    test_utils.get_bz2_data("data", "c", URL, "c.bz2")
    assert [(data / name).read_text() for name in ("mine", "a/b", "c")] == ["kept", "new", "text"]
    assert test_utils.download(URL, "c", "data") == os.path.join("data", "c")
    (data / "d.bz2").write_bytes(bz2.compress(b"text")[:-5])
    with pytest.raises(mx.MXNetError, match="Cannot unpack"):
        test_utils.get_bz2_data("data", "d", URL, "d.bz2")
    assert not (data / "d").exists()


def test_consistency_across_types():
    x = mx.sym.var("x")
    ways = [{"ctx": mx.cpu(), "x": (2, 3), "type_dict": {"x": t}} for t in ("float16", "float64")]
    best = test_utils.check_consistency(mx.sym.tanh(x, name="y"), ways)
    assert {name: x.dtype for name, x in best.items()} == {"y_output": "f8", "x": "f8"}
    with pytest.raises(AssertionError, match=r"ctx_list\[0\]"):
        test_utils.check_consistency([x + 1, x + 2], ways)


def test_running_a_symbol():
    net = mx.sym.var("x") * 2
    assert test_utils.simple_forward(net, x=np.arange(2)).tolist() == [0, 2]
    assert test_utils.check_speed(net, N=1, x=(2,)) > 0


def test_comparisons():
    test_utils.assert_almost_equal_ignore_nan([1, np.nan], mx.nd.array([1, 2]))
    test_utils.compare_ndarray_tuple((None, (np.ones(1),)), (None, (mx.nd.ones(1),)))
    for failing in (
        lambda: test_utils.assert_almost_equal_ignore_nan([1, np.nan], [2.0, 2]),
        lambda: test_utils.assert_almost_equal(np.ones(2), 1, use_broadcast=False),
        lambda: test_utils.assert_allclose(1.0, 1.000001),
        lambda: test_utils.compare_ndarray_tuple((1,), (2,)),
        lambda: test_utils.assert_exception(int, ValueError, "1"),
    ):
        with pytest.raises(AssertionError):
            failing()
    x = mx.nd.ones(2)
    assert test_utils.same_array(x, x.detach()) and not test_utils.same_array(x, x.copy())


def test_fixtures():
    with test_utils.environment({"SYMBIND_TARGET": None, "SOME_NAME": "1"}):
        assert (os.getenv("SYMBIND_TARGET"), os.getenv("SOME_NAME")) == (None, "1")
    assert (os.getenv("SYMBIND_TARGET"), os.getenv("SOME_NAME")) == ("ref", None)
    assert test_utils.random_arrays(test_utils.rand_shape_3d(1, 1, 1)).shape == (1, 1, 1)
    endless = test_utils.DummyIter(mx.io.NDArrayIter(np.arange(2)))
    assert [next(endless).data[0].asscalar() for _ in range(3)] == [0, 0, 0]
    outcomes = [True, False, False]

    @test_utils.retry(3)
    def flaky():
        assert outcomes.pop()

    flaky()
    assert not outcomes
