"""What --input, --shape, --dtype and --dim say of a model's inputs."""

import argparse
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from symbind.base import MXNetError, did_you_mean
from symbind.base.errors import listed
from symbind.formats.onnx.inputs import Input
from symbind.graph import DType, Shape
from symbind.graph.types import Array, as_dtype

Declared = tuple[int | str | None, ...]
# The extents that each axis may take. Only `perf` varies them: the other commands take the largest.
Sizes = tuple[range, ...]


def given_inputs(
    options: argparse.Namespace, inputs: Sequence[str], known: Sequence[str]
) -> tuple[dict[str, Array], dict[str, Sizes], dict[str, DType]]:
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
        {name: tuple(map(exactly, x.shape)) for name, x in values.items()}
        | {name: _sizes(text) for name, text in shapes.items()},
        {name: as_dtype(text) for name, text in dtypes.items()},
    )


def given_extents(
    options: argparse.Namespace, inputs: Sequence[Input], sizes: Mapping[str, Sizes]
) -> dict[str, range]:
    """The named extents that --dim gives, or else the `sizes` of an input that has them."""
    texts = _by_name("--dim", options.dim, extent_names(inputs))
    extents = {name: _extents(text) for name, text in texts.items()}
    for x in inputs:
        for dimension, extent in zip(x.shape or (), sizes.get(x.name, ()), strict=False):
            if isinstance(dimension, str):
                extents.setdefault(dimension, extent)
    return extents


def extent_names(inputs: Sequence[Input]) -> set[str]:
    return {dimension for x in inputs for dimension in x.shape or () if isinstance(dimension, str)}


def exactly(extent: int) -> range:
    return range(extent, extent + 1)


def largest(sizes: Mapping[str, Sizes]) -> dict[str, Shape]:
    return {name: tuple(extents[-1] for extents in axes) for name, axes in sizes.items()}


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


def _sizes(text: str) -> Sizes:
    return tuple(map(_extents, filter(None, re.split(r"[,x\s]", text.strip("()[] ")))))


def _extents(text: str) -> range:
    """From "8", "8:128" or "32:640:32". Both ends count."""
    first, *rest = map(_extent, text.split(":", 2))
    last, step = [*rest, 1][:2] if rest else (first, 1)
    if last < first:
        raise MXNetError(f"The range of extents {text} must rise")
    return range(first, last + 1, step)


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
