"""Quantised forms of a model, as ONNX Runtime's tools make them. Each is kept beside the cache."""

import hashlib
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy.random import Generator

from benchmarks.turns import Arrays

_CALIBRATING_REQUESTS = 4


def in_bytes(original: Path, form: str, request: Callable[[Generator], Arrays]) -> Path:
    """`form` is "QDQ" or "QOperator". The types are those that ONNX Runtime is fastest with."""

    def write(path: Path) -> None:
        from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

        random = np.random.default_rng(0)
        requests = (request(random) for _ in range(_CALIBRATING_REQUESTS))
        quantize_static(
            original,
            path,
            SimpleNamespace(get_next=lambda: next(requests, None)),
            QuantFormat[form],
            per_channel=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
        )

    return _kept(original, form, write)


def in_four_bits(original: Path) -> Path:
    def write(path: Path) -> None:
        import onnx
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        logging.getLogger(MatMulNBitsQuantizer.__module__).setLevel("WARNING")  # It logs each node.
        quantizer = MatMulNBitsQuantizer(onnx.load(original), block_size=32, is_symmetric=True)
        quantizer.process()
        onnx.save(quantizer.model.model, path)

    return _kept(original, "q4", write)


def _kept(original: Path, form: str, write: Callable[[Path], None]) -> Path:
    from symbind.base.settings import cache_folder

    with original.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    path = cache_folder() / "onnx-models" / f"{digest}-{form}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            write(unfinished := Path(folder, path.name))
            unfinished.rename(path)
    return path
