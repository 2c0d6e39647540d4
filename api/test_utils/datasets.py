"""Data that MXNet would download. These use the files that are there, or say what to fetch."""

import bz2
import gzip
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.formats import files, mnist
from symbind.graph.types import Array
from symbind.io import MNISTIter

_MNIST = {
    "train_data": "train-images-idx3-ubyte",
    "train_label": "train-labels-idx1-ubyte",
    "test_data": "t10k-images-idx3-ubyte",
    "test_label": "t10k-labels-idx1-ubyte",
}
_DATA = Path("data")
_CHUNK = 1 << 20


def _required(path: Path, what: str) -> Path:
    if not path.is_file():
        raise MXNetError(
            f"symbind downloads nothing. Fetch {what}, and save it as {path.absolute()}"
        )
    return path


def download(
    url: str,
    fname: str | None = None,
    dirname: str | None = None,
    overwrite: bool = False,
    retries: int = 5,
) -> str:
    """The path at which MXNet would save `url`, if the file is there."""
    path = os.path.join(dirname or "", url.rsplit("/", 1)[-1] if fname is None else fname)
    if overwrite:
        raise MXNetError(f"symbind downloads nothing, so it cannot overwrite {path} with {url}")
    _required(Path(path), url)
    return path


def download_model(
    model_name: str, dst_dir: str = "./", meta_info: Mapping[str, Mapping[str, str]] | None = None
) -> tuple[str | None, int]:
    """The prefix and epoch of a checkpoint that is there, or None if `meta_info` lacks the name."""
    if meta_info is not None and model_name not in meta_info:
        return None, 0
    prefix = os.path.join(dst_dir, model_name)
    for kind, suffix in {"symbol": "-symbol.json", "params": "-0000.params"}.items():
        source = meta_info[model_name][kind] if meta_info else f"the {kind} of {model_name}"
        _required(Path(prefix + suffix), source)
    return prefix, 0


def get_zip_data(data_dir: str, url: str, data_origin_name: str) -> None:
    """Unpack what is missing from a zip archive in `data_dir`, or find the folder of its name."""
    archive = Path(data_dir, data_origin_name)
    if archive.exists() or not archive.with_suffix("").is_dir():
        _unzip(_required(archive, url))


def get_bz2_data(data_dir: str, data_name: str, url: str, data_origin_name: str) -> None:
    """See that `data_dir` has a file, by unpacking its bz2 archive there if need be."""
    if not (path := Path(data_dir, data_name)).exists():
        _unpack(bz2.open, _required(Path(data_dir, data_origin_name), url), path)


def get_mnist() -> dict[str, Array]:
    """MNIST's images, from 0 to 1, and labels, from its four files here or in data/."""
    arrays: dict[str, Array] = {}
    for key, name in _MNIST.items():
        if key.endswith("label"):
            arrays[key] = mnist.read(_mnist_file(name), rank=1).astype(np.int8)
        else:
            arrays[key] = mnist.read(_mnist_file(name), rank=3)[:, None] / np.float32(255)
    return arrays


def get_mnist_ubyte() -> None:
    """See that data/ has MNIST's four files, unpacked."""
    for name in _MNIST.values():
        if (found := _mnist_file(name)) != _DATA / name:
            _DATA.mkdir(exist_ok=True)
            _unpack(gzip.open if found.suffix == ".gz" else open, found, _DATA / name)


def get_mnist_pkl() -> None:
    """See that there is a data/mnist.pkl.gz."""
    _required(_DATA / "mnist.pkl.gz", "the pickle of MNIST")


def get_mnist_iterator(
    batch_size: int, input_shape: Sequence[int], num_parts: int = 1, part_index: int = 0
) -> tuple[MNISTIter, MNISTIter]:
    """Iterators for training and validation, of flat images unless `input_shape` has 3 axes."""
    paths, flat = list(map(_mnist_file, _MNIST.values())), len(input_shape) != 3
    train, test = (
        MNISTIter(image, label, batch_size, flat=flat, num_parts=num_parts, part_index=part_index)
        for image, label in (paths[:2], paths[2:])
    )
    return train, test


def get_cifar10() -> None:
    """See that data/cifar has train.rec and test.rec, by unpacking data/cifar10.zip if need be."""
    if not all((_DATA / "cifar" / name).exists() for name in ("train.rec", "test.rec")):
        what = "MXNet's archive of CIFAR-10, which holds cifar/train.rec and cifar/test.rec"
        _unzip(_required(_DATA / "cifar10.zip", what))


def _mnist_file(name: str) -> Path:
    places = [folder / f"{name}{end}" for folder in (_DATA, Path()) for end in ("", ".gz")]
    if not any(map(Path.exists, places)) and (archive := _DATA / "mnist.zip").exists():
        _unzip(archive)
    return _required(next(filter(Path.exists, places), places[1]), f"MNIST's {name}.gz")


def _unpack(opener: Callable[[Path, str], Any], archive: Path, path: Path) -> None:
    try:
        with opener(archive, "rb") as stream:
            files.write(path, iter(lambda: stream.read(_CHUNK), b""))
    except (EOFError, OSError, zlib.error, MXNetError) as error:
        raise MXNetError(f"Cannot unpack {archive}: {error}") from None


def _unzip(path: Path) -> None:
    """Files that are there stay as they are, and each of the others appears whole."""
    try:
        with (
            zipfile.ZipFile(path) as archive,
            tempfile.TemporaryDirectory(dir=path.parent) as fresh,
        ):
            for member in archive.infolist():
                if not (member.is_dir() or (path.parent / member.filename).exists()):
                    unpacked = Path(archive.extract(member, fresh))
                    place = path.parent / os.path.relpath(unpacked, fresh)
                    place.parent.mkdir(parents=True, exist_ok=True)
                    if not place.exists():  # Its name may have been made safe.
                        unpacked.replace(place)
    except (EOFError, OSError, zlib.error, zipfile.BadZipFile) as error:
        raise MXNetError(f"Cannot unpack {path}: {error}") from None
