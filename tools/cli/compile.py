"""Fill the cache with an ONNX model's kernels, programs and packed weights.

Run it while you build a container image, and the first answer there needs no compiling, even if
the cache is read-only. The model runs at both ends of each range, such as --dim length=8:512. An
extent that no option names is 1 and 2 if it is a batch, and else 64.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from symbind._export.network import allocating
from symbind.base import MXNetError
from symbind.base.settings import cache_folder
from symbind.cli._inputs import Sizes, exactly, given_extents, given_inputs
from symbind.formats.onnx.inputs import Input
from symbind.graph.types import Array
from symbind.native import cache

if TYPE_CHECKING:
    from symbind._served.saved import SavedModel

_BATCHES, _OTHER_EXTENT = range(1, 3), exactly(64)
_MOST_RANGES = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="an .onnx file")
    for flag, metavar, text in (
        ("--shape", "[NAME=]1:8,3,224,224", "the shapes of an input"),
        ("--dim", "NAME=8:512", "the values of a named extent"),
        ("--input", "[NAME=]FILE.npy", "the values of an input (default: zeros)"),
    ):
        add(flag, action="append", default=[], metavar=metavar, help=f"{text}; repeatable")
    fronts = parser.add_mutually_exclusive_group()
    fronts.add_argument("--threads", type=int, default=0, help="the session's intra_op_num_threads")
    fronts.add_argument("--backend", action="store_true", help="for mx.onnx.backend")
    parser.set_defaults(dtype=[])


def execute(options: argparse.Namespace) -> int:
    if not cache.is_writable():
        raise MXNetError(f"Cannot write to the cache {cache_folder()}: set SYMBIND_CACHE_DIR")
    model, unsaved, count = _opened(options), 0, 0
    for feed in _feeds(model.inputs, options):
        model.run(feed)
        count, is_saved = model.finish_saving(), model.is_saved_for(feed)
        shapes = ", ".join(f"{name} {x.shape}" for name, x in feed.items())
        print(f"{'Saved' if is_saved else 'Only kernels are saved for'} {shapes}")
        unsaved += not is_saved
    print(f"Programs of this model in {cache_folder()}: {count}")
    return int(unsaved > 0)


def _opened(options: argparse.Namespace) -> SavedModel:
    from symbind import onnx, onnxruntime
    from symbind._served.saved import SavedModel

    path = Path(options.model).expanduser()
    if options.backend:
        served = onnx.backend.prepare(path)._served
    else:
        settings = onnxruntime.SessionOptions(intra_op_num_threads=options.threads)
        served = onnxruntime.InferenceSession(path, settings)._served
    if not isinstance(served, SavedModel):
        raise MXNetError("Only a model in a regular file can be saved, and only for the cpu target")
    return served


def _feeds(inputs: Sequence[Input], options: argparse.Namespace) -> Iterator[dict[str, Array]]:
    """Axes with equal ranges move together, unless the model gives them different names."""
    names = [x.name for x in inputs]
    values, sizes, _ = given_inputs(options, names, names)
    extents = given_extents(options, inputs, sizes)
    axes: dict[str, list[tuple[object, range]]] = {}
    for x in inputs:
        if x.decides and x.name not in values:
            raise MXNetError(f"{x.name} decides a shape: give its values with --input")
        labels = itertools.chain(x.shape or (), itertools.repeat(None))
        ranges = sizes[x.name] if x.name in sizes else _usual_sizes(x, extents)
        axes[x.name] = list(zip(labels, ranges, strict=False))
    ends = {axis: sorted({axis[1][0], axis[1][-1]}) for each in axes.values() for axis in each}
    if sum(len(pair) > 1 for pair in ends.values()) > _MOST_RANGES:
        raise MXNetError(f"At most {_MOST_RANGES} extents can vary: fix some by --dim or --shape")
    for corner in itertools.product(*ends.values()):
        chosen = dict(zip(ends, corner, strict=True))
        with allocating():
            zeros = {x.name: np.zeros([chosen[a] for a in axes[x.name]], x.dtype) for x in inputs}
        yield {x.name: x.checked(values.get(x.name, zeros[x.name])) for x in inputs}


def _usual_sizes(x: Input, extents: Mapping[str, range]) -> Sizes:
    if x.shape is None:
        raise MXNetError(f"The model does not give the shape of {x.name}: use --shape")

    def usual(axis: int, dimension: str | None) -> range:
        is_batch = "batch" in (dimension or "").lower() or (axis == 0 and len(x.shape or ()) > 1)
        return extents.get(dimension or "") or (_BATCHES if is_batch else _OTHER_EXTENT)

    return tuple(exactly(d) if isinstance(d, int) else usual(at, d) for at, d in enumerate(x.shape))
