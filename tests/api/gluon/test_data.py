import functools
import gc
import hashlib
import http.server
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from PIL import Image

import symbind as mx
from symbind.gluon import data, utils
from symbind.gluon.data.vision import transforms

forks = pytest.mark.skipif(sys.platform != "linux", reason="the data sets cannot be pickled")


def loader_of(function, **options):
    return data.DataLoader(data.SimpleDataset(range(8)).transform(function), 2, **options)


@forks
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "thread_pool": True}]
)
def test_batches_come_in_order_also_after_a_pass_was_left(options):
    loader = loader_of(lambda at: (mx.nd.ones(2) * at, at), **options)
    next(iter(loader))
    batches = [(x.asnumpy()[:, 0].tolist(), y.asnumpy().tolist()) for x, y in loader]
    assert batches == [([at, at + 1],) * 2 for at in range(0, 8, 2)]


@forks
def test_workers_draw_numbers_that_differ_and_that_a_seed_repeats():
    def draws(count):
        mx.random.seed(1)
        loader = loader_of(lambda _: np.random.rand() + mx.nd.random.uniform(), num_workers=count)
        return [x for _ in range(2) for batch in loader for x in batch.asnumpy().flat]

    assert len(set(found := draws(2))) == 16
    assert draws(1) == found


@forks
@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "In a worker"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), mx.MXNetError, "died, with exit code -9"),
        (lambda: time.sleep(60), mx.MXNetError, "No batch has come for 1 seconds"),
    ],
)
def test_a_failed_worker_is_an_error_and_the_next_pass_works(fault, error, message, tmp_path):
    others, is_mended = set(multiprocessing.active_children()), tmp_path / "mended"
    timeout = 1 if "No batch" in message else 60
    loader = loader_of(
        lambda at: at if at != 5 or is_mended.exists() else fault(), num_workers=2, timeout=timeout
    )
    with pytest.raises(error, match=message) as caught:
        list(loader)
    is_mended.touch()
    loader._timeout = 60
    assert len(list(loader)) == 4
    del loader, caught
    gc.collect()
    assert set(multiprocessing.active_children()) <= others


PARENT = """
import os, sys, time
from symbind.gluon import data
stuck = data.SimpleDataset(range(8)).transform(lambda at: at if at < 2 else time.sleep(60))
batches = iter(data.DataLoader(stuck, 2, num_workers=2))
next(batches)
os.kill(os.getpid(), 9) if sys.argv[1] == "killed" else sys.exit()
"""


@forks
@pytest.mark.parametrize("end", ["killed", "exit"])
def test_busy_workers_end_with_their_parent(end):
    """They hold the pipe of its output, which is read to its end."""
    done = subprocess.run([sys.executable, "-c", PARENT, end], capture_output=True, timeout=45)
    assert (done.returncode, done.stderr) == (-9 if end == "killed" else 0, b"")


def test_a_folder_of_images_goes_through_transforms(tmp_path):
    for name, shade in {"cat": 51, "dog": 255}.items():
        (tmp_path / name).mkdir()
        Image.new("RGB", (9, 7), (shade, 0, 0)).save(tmp_path / name / "one.png")
        (tmp_path / name / "._one.png").write_bytes(b"what macOS notes of a file")
    (tmp_path / ".ipynb_checkpoints").mkdir()
    steps = [
        transforms.Resize(8, keep_ratio=True),
        transforms.RandomResizedCrop(6),
        transforms.CenterCrop((4, 5)),
    ]
    steps += [
        transforms.RandomFlipLeftRight(),
        transforms.RandomBrightness(0),
        transforms.ToTensor(),
    ]
    steps += [transforms.Normalize(0.2, (0.4, 1, 1)), transforms.Rotate(0)]
    images = data.vision.ImageFolderDataset(tmp_path).transform_first(transforms.Compose(steps))
    ((pixels, labels),) = data.DataLoader(images, 2)
    assert (pixels.shape, labels.asnumpy().tolist()) == ((2, 3, 5, 4), [0, 1])
    np.testing.assert_allclose(
        pixels.asnumpy().mean((2, 3))[:, :2], [[0, -0.2], [2, -0.2]], atol=1e-5
    )


def test_cifar_is_read_from_its_folder(tmp_path):
    with pytest.raises(mx.MXNetError, match=r"put test\.bin in"):
        data.vision.CIFAR100(tmp_path, train=False)
    (tmp_path / "test.bin").write_bytes(bytes([3, 42]) + bytes([1] * 1024 + [2] * 2048))
    picture, label = data.vision.CIFAR100(tmp_path, fine_label=True, train=False)[0]
    assert (picture.shape, picture[5, 5].asnumpy().tolist(), label) == ((32, 32, 3), [1, 2, 2], 42)


def test_a_download_replaces_a_file_only_if_its_digest_is_right(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    (tmp_path / "served").write_bytes(b"new")
    (tmp_path / "kept").write_bytes(b"old")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/served"
        with pytest.raises(mx.MXNetError, match="SHA-1"):
            utils.download(url, tmp_path / "kept", sha1_hash="0" * 40, retries=0)
        assert (tmp_path / "kept").read_bytes() == b"old"
        utils.download(url, tmp_path / "kept", sha1_hash=hashlib.sha1(b"new").hexdigest())
        server.shutdown()
    assert (tmp_path / "kept").read_bytes() == b"new"
