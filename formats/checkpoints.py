"""The names of a checkpoint's files."""

import os

from symbind.formats.files import PathName


def symbol_file(prefix: PathName) -> str:
    return f"{os.fspath(prefix)}-symbol.json"


def epoch_file(prefix: PathName, epoch: int, extension: str) -> str:
    return f"{os.fspath(prefix)}-{int(epoch):04d}.{extension}"
