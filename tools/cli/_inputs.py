"""What --input, --shape, --dtype and --dim say of a model's inputs."""

import argparse
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from symbind.base import MXNetError, did_you_mean
from symbind.base.errors import listed
from symbind.graph import DType, Shape
from symbind.graph.types import Array, as_dtype


def given_inputs(
    options: argparse.Namespace, inputs: Sequence[str], known: Sequence[str]
) -> tuple[dict[str, Array], dict[str, Shape], dict[str, DType]]:
    """The values, shapes and element types of the inputs that the options speak of."""
    files, shapes, dtypes = (
        _by_name(f"--{flag}", getattr(options, flag), known, inputs)
        for flag in ("input", "shape", "dtype")
    )
    values = {name: _read_array(file) for name, file in files.items()}
    for name in values.keys() & shapes.keys():
        raise MXNetError(f"{name} has both --input and --shape; the file gives its shape")
    return (
        values,
        {name: x.shape for name, x in values.items()}
        | {name: _shape(text) for name, text in shapes.items()},
        {name: as_dtype(text) for name, text in dtypes.items()},
    )


def given_extents(options: argparse.Namespace, known: Collection[str]) -> dict[str, int]:
    return {name: _extent(text) for name, text in _by_name("--dim", options.dim, known).items()}


def _by_name(
    flag: str, texts: Sequence[str], known: Collection[str], in_order: Sequence[str] = ()
) -> dict[str, str]:
    """Each NAME=VALUE. A VALUE alone is for the next of `in_order` that has none."""
    pairs = [_split(text, known) for text in texts]
    named = {name: value for name, equals, value in pairs if equals}
    for name in named.keys() - set(known):
        hint = (
            did_you_mean(name, known) or f" It has {listed(sorted(in_order or known)) or 'none'}."
        )
        raise MXNetError(f"{flag}: the model has no {name!r}.{hint}")
    bare = [value for _, equals, value in pairs if not equals]
    rest = [name for name in in_order if name not in named]
    if len(bare) > len(rest):
        raise MXNetError(f"{flag} {bare[-1]}: say what it is for, as NAME={bare[-1]}")
    return named | dict(zip(rest, bare, strict=False))


def _split(text: str, names: Collection[str]) -> tuple[str, str, str]:
    """At the "=" that ends a name: both names and paths may hold others."""
    name = max((name for name in names if text.startswith(f"{name}=")), key=len, default=None)
    return text.rpartition("=") if name is None else (name, "=", text.removeprefix(f"{name}="))


def _shape(text: str) -> Shape:
    return tuple(map(_extent, filter(None, re.split(r"[,x\s]", text.strip("()[] ")))))


def _extent(text: str) -> int:
    if not (text.isdecimal() and len(text) < 16 and int(text) > 0):
        raise MXNetError(f"An extent must be a positive integer, not {text!r}")
    return int(text)


def _read_array(file: str) -> Array:
    try:
        array = np.load(Path(file).expanduser(), allow_pickle=False)
    except (EOFError, ValueError):
        array = None
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub":
        raise MXNetError(f"{file} is not a .npy file of numbers")
    return array
