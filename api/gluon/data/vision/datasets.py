"""Images with labels, from files. The well-known sets are read from `root`, not downloaded."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from symbind import image, ndarray, recordio
from symbind.base import MXNetError
from symbind.context import cpu
from symbind.formats import files, mnist
from symbind.formats.files import PathName
from symbind.gluon.data.dataset import Dataset, RecordFileDataset
from symbind.graph.types import Array

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageRecordDataset",
]

Transform = Callable[[Any, Any], Any] | None

_CIFAR_SHAPE = 3, 32, 32


def data_home() -> Path:
    """Where data sets and models are kept by default."""
    return Path(os.environ.get("MXNET_HOME") or "~/.mxnet").expanduser()


def _sample(transform: Transform, picture: Any, label: Any) -> Any:
    return (picture, label) if transform is None else transform(picture, label)


class _StoredDataset(Dataset):
    """Pixels as uint8 (height, width, channels), and labels as int32."""

    _folder: str

    def __init__(
        self, root: PathName | None = None, train: bool = True, transform: Transform = None
    ) -> None:
        self._root = Path(root).expanduser() if root else data_home() / "datasets" / self._folder
        self._train, self._transform = train, transform
        pixels, labels = self._read()
        if len(pixels) != len(labels):
            raise MXNetError(f"{self._root} has {len(pixels)} images, but {len(labels)} labels")
        self._data, self._label = ndarray.array(pixels, cpu(), np.uint8), labels.astype(np.int32)

    def _read(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def _file(self, *names: str) -> Path:
        if found := [self._root / name for name in names if (self._root / name).is_file()]:
            return found[0]
        raise MXNetError(f"{type(self).__name__} downloads nothing: put {names[0]} in {self._root}")

    def __len__(self) -> int:
        return len(self._label)

    def __getitem__(self, idx: Any) -> Any:
        return _sample(self._transform, self._data[idx], self._label[idx])


class MNIST(_StoredDataset):
    """Handwritten digits, from the four IDX files, which may be gzipped."""

    _folder = "mnist"

    def _read(self) -> tuple[Array, Array]:
        part = "train" if self._train else "t10k"
        names = {3: f"{part}-images-idx3-ubyte", 1: f"{part}-labels-idx1-ubyte"}
        pixels, labels = (mnist.read(self._file(f"{n}.gz", n), rank) for rank, n in names.items())
        return pixels[..., None], labels


class FashionMNIST(MNIST):
    """Pictures of clothes, from files like `MNIST`'s."""

    _folder = "fashion-mnist"


class CIFAR10(_StoredDataset):
    """Small photographs of 10 classes, from the `.bin` files."""

    _folder = "cifar10"
    _label_bytes, _label_column = 1, 0

    def _names(self) -> list[str]:
        return [f"data_batch_{n}.bin" for n in range(1, 6)] if self._train else ["test_batch.bin"]

    def _read(self) -> tuple[Array, Array]:
        content = b"".join(files.read_bytes(self._file(name)) for name in self._names())
        width = self._label_bytes + int(np.prod(_CIFAR_SHAPE))
        if len(content) % width:
            raise MXNetError(f"The files in {self._root} are not whole records of {width} bytes")
        rows = np.frombuffer(content, np.uint8).reshape(-1, width)
        planes = rows[:, self._label_bytes :].reshape(-1, *_CIFAR_SHAPE)
        return planes.transpose(0, 2, 3, 1), rows[:, self._label_column]


class CIFAR100(CIFAR10):
    """Small photographs of 20 classes, or with `fine_label` 100, from the `.bin` files."""

    _folder, _label_bytes = "cifar100", 2

    def __init__(
        self,
        root: PathName | None = None,
        fine_label: bool = False,
        train: bool = True,
        transform: Transform = None,
    ) -> None:
        self._label_column = int(fine_label)
        super().__init__(root, train, transform)

    def _names(self) -> list[str]:
        return ["train.bin" if self._train else "test.bin"]


class ImageRecordDataset(RecordFileDataset):
    """The images and labels of a `.rec` file: in colour, or with `flag=0` grey."""

    def __init__(self, filename: PathName, flag: int = 1, transform: Transform = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: Any) -> Any:
        header, encoded = recordio.unpack(super().__getitem__(idx))
        return _sample(self._transform, image.imdecode(encoded, self._flag), header.label)


def _visible(folder: Path) -> list[Path]:
    """Without what tools leave there. As a class, `.ipynb_checkpoints` would shift every label."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


class ImageFolderDataset(Dataset):
    """The images in a folder for each class. `synsets` has their names, `items` (path, label)."""

    def __init__(self, root: PathName, flag: int = 1, transform: Transform = None) -> None:
        self._root, self._flag, self._transform = os.path.expanduser(root), flag, transform
        self._exts = [".jpg", ".jpeg", ".png"]
        self._list_images(self._root)

    def _list_images(self, root: str) -> None:
        folders = list(filter(Path.is_dir, _visible(Path(root))))
        self.synsets = [folder.name for folder in folders]
        found = [(path, at) for at, each in enumerate(folders) for path in _visible(each)]
        self.items = [(str(path), at) for path, at in found if path.suffix.lower() in self._exts]
        if skipped := len(found) - len(self.items):
            warnings.warn(f"{skipped} files under {root} are not {self._exts}", stacklevel=3)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx]
        return _sample(self._transform, image.imread(path, self._flag), label)
