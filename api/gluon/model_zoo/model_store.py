"""Finds trained weights in a folder. Nothing is downloaded."""

import glob
from pathlib import Path

from symbind.base import MXNetError
from symbind.base.errors import BadValue
from symbind.formats.files import PathName
from symbind.gluon.data.vision.datasets import data_home
from symbind.gluon.utils import check_sha1

__all__ = ["get_model_file", "purge"]

_model_sha1: dict[str, str] = {}  # Libraries add the digests of their own models' files.


def short_hash(name: str) -> str:
    if name not in _model_sha1:
        raise BadValue(f"No digest is known for the model {name}")
    return _model_sha1[name][:8]


def get_model_file(name: str, root: PathName | None = None) -> str:
    """The path of `name.params`, or of `name-` and a digest's first 8 digits, as MXNet keeps it."""
    folder = _folder(root)
    digits = short_hash(name) if name in _model_sha1 else "[0-9a-f]" * 8
    found = [
        path
        for ending in ("", f"-{digits}")
        for path in folder.glob(f"{glob.escape(name)}{ending}.params")
    ]
    if not found:
        raise MXNetError(f"symbind downloads no weights: put {name}.params in {folder}")
    if len(found) > 1 and found[0].stem != name:
        raise MXNetError(f"{folder} has several files for {name}: call the right one {name}.params")
    if found[0].stem != name in _model_sha1 and not check_sha1(found[0], _model_sha1[name]):
        raise MXNetError(f"{found[0]} is damaged: its SHA-1 digest is not {_model_sha1[name]}")
    return str(found[0])


def purge(root: PathName | None = None) -> None:
    """Delete the `.params` files in the folder of models."""
    for path in _folder(root).glob("*.params"):
        path.unlink()


def _folder(root: PathName | None) -> Path:
    return Path(root).expanduser() if root else data_home() / "models"
