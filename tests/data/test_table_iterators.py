import struct

import numpy as np
import pytest

import symbind as mx
from symbind.io.samples import reset_after_training
from tests.data.image_cases import epochs


@pytest.fixture
def csv(tmp_path):
    np.savetxt(tmp_path / "x", np.arange(20).reshape(5, 4), delimiter=",")
    np.savetxt(tmp_path / "y", np.arange(5))
    source = {"data_csv": tmp_path / "x", "label_csv": tmp_path / "y", "data_shape": (2, 2)}
    return lambda **options: mx.io.CSVIter(**{**source, "batch_size": 3, **options})


def test_csv_training_goes_on_after_the_filler_as_mxnets_do(csv):
    expected = [[0, 1, 2, 0], [3, 4, 0, 1], [1, 2, 3, 0], [4, 0, 1, 2], [2, 3, 4, 0]]
    assert epochs(csv(), 3, reset_after_training).tolist() == expected
    assert epochs(csv(round_batch=False), 2, reset_after_training).tolist() == expected[:2] * 2


def test_csv_shapes_types_and_shards(csv):
    data = csv(dtype="int32", label_csv=None, num_parts=2, part_index=1)
    assert data.provide_data == [("data", (3, 2, 2))]
    batch = data.next()
    assert (batch.data[0].dtype, batch.pad) == (np.int32, 1)
    assert batch.data[0].asnumpy()[:, 0, 0].tolist() == [12, 16, 12]
    assert data.getlabel().asnumpy().tolist() == [0, 0, 0]


def test_csv_folder_and_lengths(csv, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    for name, text in {"b": "7\n8\n9", "a": "5\n6", ".hidden": "?"}.items():
        (folder / name).write_text(text)
    assert epochs(csv(label_csv=folder), 1).tolist() == [[5, 6, 7, 0], [8, 9, 5, 1]]
    with pytest.raises(mx.MXNetError, match=r"has 5 but .* has 2"):
        csv(label_csv=folder / "a")


def test_mnist(tmp_path):
    (tmp_path / "x").write_bytes(struct.pack(">4i", 2051, 7, 2, 2) + bytes(range(0, 224, 8)))
    (tmp_path / "y").write_bytes(struct.pack(">2i", 2049, 7) + bytes(range(7)))
    source = {"image": tmp_path / "x", "label": tmp_path / "y", "batch_size": 3}
    assert epochs(mx.io.MNISTIter(**source, shuffle=False), 1).tolist() == [
        [0, 1, 2, 0],
        [3, 4, 5, 0],
        [6, 0, 1, 2],
    ]
    assert mx.io.MNISTIter(**source).provide_data == [("data", (3, 1, 2, 2))]
    shuffled = mx.io.MNISTIter(**source, flat=True, data_shape=(784,))
    labels = epochs(shuffled, 2)
    assert np.array_equal(labels[:3], labels[3:])
    assert np.array_equal(shuffled.next().data[0].asnumpy()[:, 0], labels[0, :3] / 8)


def test_array_iterators_list_their_sources():
    data = mx.io.NDArrayIter(np.ones((4, 2)), np.zeros(4), 2)
    assert ([x.shape for x in data.data_list], data.num_source) == ([(4, 2), (4,)], 2)
