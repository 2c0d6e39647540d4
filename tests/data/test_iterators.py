"""The expected batches are those of MXNet 1.9.1, but that what rolls over is no `pad`."""

import pickle
import threading

import numpy as np
import pytest

import symbind as mx
from symbind.io import DataBatch, DataDesc, DataIter, NDArrayIter, PrefetchingIter, ResizeIter


def epochs(iterator, count=1):
    found = []
    for _ in range(count):
        found.append([("".join(f"{x:.0f}" for x in b.data[0].asnumpy()), b.pad) for b in iterator])
        iterator.reset()
    return found


WHOLE = [("012", 0), ("345", 0)]


@pytest.mark.parametrize(
    ("handle", "count", "expected"),
    [
        ("pad", 7, [[*WHOLE, ("601", 2)]] * 2),
        ("pad", 1, [[("000", 2)]] * 2),
        ("discard", 7, [WHOLE] * 2),
        ("roll_over", 6, [WHOLE] * 2),
        (
            "roll_over",
            7,
            [WHOLE, [("601", 0), ("234", 0)], [("560", 0), ("123", 0), ("456", 0)], WHOLE],
        ),
        ("roll_over", 2, [[], [("010", 0)], [("101", 0)]]),  # MXNet fails on this one.
    ],
)
def test_the_last_batch(handle, count, expected):
    iterator = NDArrayIter(np.arange(count), batch_size=3, last_batch_handle=handle)
    assert epochs(iterator, len(expected)) == expected


def test_shuffling_keeps_samples_with_their_labels():
    np.random.seed(0)
    iterator = NDArrayIter(np.arange(5), -np.arange(5), 2, shuffle=True)
    assert [[text for text, _ in epoch] for epoch in epochs(iterator, 2)] == [
        ["20", "13", "42"],
        ["10", "24", "31"],
    ]
    assert all((b.data[0] == -b.label[0]).asnumpy().all() for b in iterator)


def test_names_types_and_copies():
    source = np.ones((4, 2))
    data = {"b": source, "a": mx.nd.ones(4, dtype="int32")}
    iterator = NDArrayIter(data, [np.ones(4), np.ones(4)], 2)
    source[:] = 0
    descs = pickle.loads(pickle.dumps(iterator.provide_data))
    assert [(*desc, desc.dtype) for desc in descs] == [
        ("a", (2,), np.int32),
        ("b", (2, 2), np.float32),
    ]
    assert [name for name, _ in iterator.provide_label] == ["_0_softmax_label", "_1_softmax_label"]
    assert next(iterator).data[1].asnumpy().all()


def test_resizing_goes_round():
    iterator = ResizeIter(NDArrayIter(np.arange(6), batch_size=3), 3, reset_internal=False)
    assert epochs(iterator, 2) == [[*WHOLE, WHOLE[0]], [WHOLE[1], *WHOLE]]


def test_prefetching_joins_and_renames():
    sources = [NDArrayIter(np.arange(6) * sign, np.ones(6), 3) for sign in (1, -1)]
    iterator = PrefetchingIter(sources, rename_data=[{"data": "up"}, {"data": "down"}])
    assert iterator.provide_data == [("up", (3,)), ("down", (3,))]
    assert next(iterator).data[1].asnumpy().tolist() == [0, -1, -2]
    iterator.reset()
    assert epochs(iterator, 2) == [WHOLE] * 2


def test_prefetching_reads_ahead_and_hands_errors_over():
    class Failing(DataIter):
        provide_data, provide_label = (DataDesc("data", (1,)),), ()
        count, was_asked_again = 0, threading.Event()

        def __next__(self):
            self.count += 1
            if self.count == 2:
                self.was_asked_again.set()
                raise OSError("the disk is gone")
            return DataBatch([mx.nd.ones(1)], bucket_key=7)

    iterator = PrefetchingIter(Failing())
    assert next(iterator).bucket_key == 7
    assert Failing.was_asked_again.wait(60)
    with pytest.raises(OSError, match="the disk is gone"):
        next(iterator)
    iterator.reset()
    assert next(iterator).bucket_key == 7


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: NDArrayIter(np.ones(3), np.ones(4)), "'data': 3, 'softmax_label': 4"),
        (lambda: NDArrayIter(np.ones(3), [0, 1, 1]), "a list stands for several arrays"),
        (lambda: NDArrayIter(np.array(["x"])), "not an array of numbers"),
        (lambda: NDArrayIter(np.ones(3), batch_size=0), "at least 1"),
        (lambda: NDArrayIter(np.ones(3), last_batch_handle="keep"), "pad, discard, roll_over"),
        (lambda: NDArrayIter(np.ones(3), num_parts=2, part_index=2), "part_index=2"),
        (lambda: next(ResizeIter(NDArrayIter(np.ones(0)), 1)), "no batches"),
        (lambda: list(PrefetchingIter([NDArrayIter(np.ones(n)) for n in (1, 2)])), "differ"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(mx.MXNetError, match=message):
        mistake()
