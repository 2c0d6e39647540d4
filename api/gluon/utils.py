"""Splitting batches, clipping gradients, and fetching files."""

from __future__ import annotations

import hashlib
import itertools
import math
import os
import ssl
import urllib.parse
import urllib.request
import warnings
from collections.abc import Callable, Iterator, Sequence
from http.client import HTTPException
from os import replace as replace_file
from pathlib import Path
from typing import Any, Self

from symbind import ndarray
from symbind.base import MXNetError
from symbind.base.errors import BadValue
from symbind.context import Context
from symbind.formats import files
from symbind.ndarray import NDArray

__all__ = [
    "HookHandle",
    "check_sha1",
    "clip_global_norm",
    "download",
    "replace_file",
    "shape_is_known",
    "split_and_load",
    "split_data",
]

_PATIENCE_SECONDS = 60
_CHUNK_BYTES = 1 << 20


def split_data(
    data: NDArray, num_slice: int, batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """Parts along `batch_axis`. Unless the split must be even, the first ones may be larger."""
    each, spare = divmod(size := data.shape[batch_axis], num_slice)
    if spare and even_split:
        raise BadValue(f"{size} samples do not split evenly into {num_slice}; see even_split")
    bounds = [part * each + min(part, spare) for part in range(min(num_slice, size) + 1)]
    before = (slice(None),) * (batch_axis % data.ndim)
    return [data[(*before, slice(*pair))] for pair in itertools.pairwise(bounds)]


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """`split_data`, with a part on each context."""
    whole = data if isinstance(data, NDArray) else ndarray.array(data, ctx_list[0])
    is_whole = len(ctx_list) == 1
    parts = [whole] if is_whole else split_data(whole, len(ctx_list), batch_axis, even_split)
    return [part.as_in_context(ctx) for part, ctx in zip(parts, ctx_list, strict=False)]


def clip_global_norm(
    arrays: Sequence[NDArray], max_norm: float, check_isfinite: bool = True
) -> Any:
    """Scale arrays in place so that their joint 2-norm is at most `max_norm`.

    Returns the norm that they had: with `check_isfinite` a number, and else an array.
    """
    if not arrays:
        raise BadValue("clip_global_norm needs at least one array")
    arrays = [array.detach() for array in arrays]
    stored = [array if array.stype == "default" else array.norm() for array in arrays]
    norm = ndarray.multi_sum_sq(*stored).sum().sqrt()
    if check_isfinite:
        total = float(norm)
        if not math.isfinite(total):
            warnings.warn("The arrays hold NaN or infinity, so clipping spoils all", stacklevel=2)
        if not (scale := max_norm / (total + 1e-8)) >= 1:
            for array in arrays:
                array *= scale
        return total
    scale = ndarray.minimum(max_norm / (norm + 1e-8), 1)
    for array in arrays:
        array *= scale.astype(array.dtype, copy=False)
    return norm


def shape_is_known(shape: Sequence[int] | None) -> bool:
    """Whether it has axes, and none of them is open."""
    return bool(shape) and all(extent > 0 for extent in shape or ())


class HookHandle:
    """Takes a hook off its block again: by `detach`, or at the end of a `with` block."""

    _hooks: dict[int, Any] | None = None
    _key = 0

    def attach(self, hooks_dict: dict[int, Any], hook: Callable[..., object]) -> Self:
        self._hooks, self._key = hooks_dict, id(hook)
        hooks_dict[self._key] = hook
        return self

    def detach(self) -> None:
        (self._hooks or {}).pop(self._key, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()


def check_sha1(filename: files.PathName, sha1_hash: str) -> bool:
    """Whether a file has this SHA-1 digest."""
    with open(filename, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash


def download(
    url: str,
    path: files.PathName | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """Fetch `url` to a file or into a folder, unless it is there already. Returns the file's path.

    After a failure, an old file is as it was.
    """
    target = Path(path or ".").expanduser()
    if target.is_dir():
        target /= Path(urllib.parse.urlsplit(url).path).name
    if target.is_file() and not overwrite and (not sha1_hash or check_sha1(target, sha1_hash)):
        return str(target)
    if urllib.parse.urlsplit(url).scheme not in ("http", "https"):
        raise MXNetError(
            f"{url} is no web address. Put the file at {target}, or set MXNET_GLUON_REPO."
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    for left in reversed(range(max(retries, 0) + 1)):
        try:
            files.write(target, _fetched(url, sha1_hash, verify_ssl))
            break
        except MXNetError:
            if not left:
                raise
    return str(target)


def _fetched(url: str, sha1_hash: str | None, verify_ssl: bool) -> Iterator[bytes]:
    context, digest = ssl.create_default_context(), hashlib.sha1()
    if not verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        with urllib.request.urlopen(url, timeout=_PATIENCE_SECONDS, context=context) as response:
            while chunk := response.read(_CHUNK_BYTES):
                digest.update(chunk)
                yield chunk
            if getattr(response, "length", None):
                raise MXNetError(f"Cannot download {url}: it is cut short")
    except (OSError, HTTPException) as error:
        raise MXNetError(f"Cannot download {url}: {error}") from None
    if sha1_hash and digest.hexdigest() != sha1_hash:
        raise MXNetError(f"{url} has the SHA-1 digest {digest.hexdigest()}, not {sha1_hash}")


def _get_repo_url() -> str:
    """Where libraries fetch their models and data from. There is no default."""
    url = os.environ.get("MXNET_GLUON_REPO", "")
    return url and url.removesuffix("/") + "/"


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"
