"""No iterator loses, repeats or rounds a sample without `pad` saying so."""

import collections
import struct

import numpy as np
import pytest

import symbind as mx
from tests.data.image_cases import encoded

KINDS = ["arrays", "csv", "mnist", "records", "boxes", "images", "prefetched"]
IDS = [20_000_001, 20_000_003]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "ref")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def numbered(kind, count, batch_size, **options):
    """An iterator whose samples are their own numbers."""
    numbers = np.arange(count, dtype=np.uint8)
    np.savetxt("a.csv", numbers)
    with open("x", "wb") as images, open("y", "wb") as labels:
        images.write(struct.pack(">4i", 2051, count, 1, 1) + numbers.tobytes())
        labels.write(struct.pack(">2i", 2049, count) + numbers.tobytes())
    with mx.recordio.MXRecordIO("a.rec", "w") as records:
        for n in numbers:
            label = [2, 5] if kind == "boxes" else 0
            records.write(mx.recordio.pack((0, label, n, 0), encoded(np.full((1, 1), n))))
    options["batch_size"] = batch_size
    source = {"path_imgrec": "a.rec", "data_shape": (1, 1, 1), **options}
    return {
        "arrays": lambda: mx.io.NDArrayIter(numbers, **options),
        "csv": lambda: mx.io.CSVIter("a.csv", 1, **options),
        "mnist": lambda: mx.io.MNISTIter("x", "y", shuffle=False, **options),
        "records": lambda: mx.io.ImageRecordIter(**source),
        "boxes": lambda: mx.io.ImageDetRecordIter(**source),
        "images": lambda: mx.image.ImageIter(**source),
        "prefetched": lambda: mx.io.PrefetchingIter(mx.io.CSVIter("a.csv", 1, **options)),
    }[kind]()


def epoch(iterator):
    """Each batch's samples without its padding."""
    scale = 256 if isinstance(iterator, mx.io.MNISTIter) else 1
    batches = [(scale * b.data[0].asnumpy().ravel(), b.pad) for b in iterator]
    iterator.reset()
    return [values[: len(values) - pad].tolist() for values, pad in batches]


def identity(iterator):
    module = mx.mod.Module(mx.sym.var("data") * 1, label_names=None)
    module.bind(iterator.provide_data, for_training=False)
    module.init_params()
    return module


@pytest.mark.parametrize("kind", KINDS)
def test_each_predict_gives_every_row(kind):
    module = identity(rows := numbered(kind, 10, 4))
    for _ in range(3):
        found = module.predict(rows).asnumpy().ravel() * (256 if kind == "mnist" else 1)
        assert found.tolist() == list(range(10))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("count", "batch_size"), [(7, 2), (8, 3), (10, 3), (4, 5)])
def test_parts_cover_all_samples_in_equally_many_batches(kind, count, batch_size):
    parts = [numbered(kind, count, batch_size, num_parts=3, part_index=n) for n in range(3)]
    for _ in range(2):
        epochs = list(map(epoch, parts))
        assert len(set(map(len, epochs))) == 1
        assert [x for batches in epochs for batch in batches for x in batch] == list(range(count))


def test_a_batch_of_nothing_but_filler_predicts_nothing():
    rows = numbered("csv", 5, 2, num_parts=2, part_index=1)
    assert identity(rows).predict(rows).asnumpy().tolist() == [[3], [4]]


@pytest.mark.parametrize("kind", ["arrays", "images"])
@pytest.mark.parametrize("handle", ["discard", "roll_over"])
def test_parts_keep_in_step_however_an_epoch_ends(kind, handle):
    options = {"last_batch_handle": handle, "num_parts": 2, "shuffle": True}
    parts = [numbered(kind, 9, 3, part_index=n, **options) for n in range(2)]
    seen = collections.Counter()
    for _ in range(6):
        epochs = list(map(epoch, parts))
        assert len(set(map(len, epochs))) == 1
        seen.update(x for batches in epochs for batch in batches for x in batch)
    assert handle == "discard" or seen == dict.fromkeys(range(9), 6)


@pytest.mark.parametrize("kind", ["csv", "prefetched"])
def test_fit_goes_on_after_the_filler_as_mxnet_does(kind):
    def note(at):
        seen.append(at.locals["data_batch"].data[0].asnumpy().ravel().tolist())

    net = mx.sym.LinearRegressionOutput(
        mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1), name="softmax"
    )
    seen, rows = [], numbered(kind, 5, 3)
    mx.mod.Module(net).fit(rows, eval_metric="mse", num_epoch=2, batch_end_callback=note)
    assert seen == [[0, 1, 2], [3, 4, 0], [1, 2, 3], [4, 0, 1]]
    assert epoch(rows) == [[0, 1, 2], [3, 4]]


def test_an_ordered_dict_is_sorted_as_in_mxnet():
    arrays = collections.OrderedDict(query=np.ones(1), key=np.zeros(1))
    assert [name for name, _ in mx.io.NDArrayIter(arrays).provide_data] == ["key", "query"]


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        (IDS, "float64"),
        (np.array(IDS, np.int32), "float64"),
        ([IDS[0], 0.5], "float64"),
        ([str(IDS[0]), " 2.5\n"], "float64"),
        ([2**62 + 1], "int64"),
        (np.array([2**62 + 1], object), "int64"),
        (np.array([2**64 - 1], np.uint64), "uint64"),
        ([2**30, -(2**24), 7], "float32"),
        (["1", b"2.5", "1e3"], "float32"),
    ],
)
def test_an_array_keeps_its_integers(source, dtype):
    array = mx.nd.array(source).asnumpy()
    expected = [float(x) if isinstance(x, str | bytes) else x for x in np.array(source, object)]
    assert (array.dtype, array.tolist()) == (dtype, expected)


def test_floats_and_a_given_type_still_round():
    for source in ([-1e12, 0.1], np.array([1e12 + 1]), [np.inf, 1]):
        assert mx.nd.array(source).dtype == np.float32
    assert mx.nd.array(IDS, dtype="float32").asnumpy().tolist() == [20_000_000, 20_000_004]
    assert mx.nd.array(["7", "-8"], dtype="int32").asnumpy().tolist() == [7, -8]
    with pytest.raises(mx.MXNetError, match="'seven'"):
        mx.nd.array(["seven"])


def test_iterators_keep_ids(folder):
    table = np.column_stack([IDS, [0.5, 1]])
    np.savetxt("x.csv", table, delimiter=",")
    np.savetxt("y.csv", IDS, "%d")
    for rows in (
        mx.io.NDArrayIter(table, np.array(IDS), 2),
        mx.io.CSVIter("x.csv", 2, "y.csv", batch_size=2),
    ):
        assert rows.next().label[0].asnumpy().tolist() == IDS
        assert np.array_equal(identity(rows).predict(rows), table)
    numbered("records", 2, 2)
    (folder / "a.lst").write_text("".join(f"{n}\t{x}\ta.png\n" for n, x in enumerate(IDS)))
    source = {"path_imgrec": "a.rec", "path_imglist": "a.lst", "data_shape": (1, 1, 1)}
    for kind in (mx.io.ImageRecordIter, mx.image.ImageIter):
        assert kind(batch_size=2, **source).next().label[0].asnumpy().tolist() == IDS
    sentences = mx.rnn.BucketSentenceIter([IDS], 1)
    assert identity(sentences).predict(sentences).asnumpy().tolist() == [IDS]
    with pytest.raises(mx.MXNetError, match="would round 20000001"):
        mx.recordio.pack((0, IDS[0], 0, 0), b"")


def test_a_float32_input_refuses_ids():
    module = identity(mx.io.NDArrayIter(np.arange(2), batch_size=2))
    for ids in (mx.io.NDArrayIter(np.array(IDS), batch_size=2), np.array(IDS)):
        with pytest.raises(mx.MXNetError, match="data is bound as float32"):
            module.predict(ids)
    assert module.predict(np.array([3, 2**30])).asnumpy().tolist() == [3, 2**30]


@pytest.mark.parametrize("head", [mx.sym.LinearRegressionOutput, mx.sym.SoftmaxOutput])
def test_wide_labels_train_a_float32_network(head):
    net = head(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc"), name="softmax")
    module = mx.mod.Module(net)
    module.fit(mx.io.NDArrayIter(np.ones((2, 3)), np.array(IDS), 2), eval_metric="mse", num_epoch=1)
    assert module.get_params()[0]["fc_weight"].dtype == np.float32
