"""What tests run with: contexts, random inputs and temporary settings."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symbind import ndarray, util
from symbind.context import Context, current_context, num_gpus
from symbind.formats.entries import CSR, check_storage
from symbind.graph import Shape
from symbind.io import DataBatch, DataIter
from symbind.ndarray import NDArray


def default_context() -> Context:
    """The context that these helpers use: the current one."""
    return current_context()


def set_default_context(ctx: Context) -> None:
    """Make `ctx` the current context of this thread."""
    Context.default_ctx = ctx


def default_dtype() -> type[np.float32]:
    """The element type that these helpers use."""
    return np.float32


def list_gpus() -> range:
    """The numbers of the GPUs that can be computed on."""
    return range(num_gpus())


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> Shape:
    """A shape of `num_dim` extents from 1 to `dim`."""
    return _shape_up_to([dim] * num_dim, allow_zero_size)


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> Shape:
    """A shape of two extents, each from 1 to its bound."""
    return _shape_up_to([dim0, dim1], allow_zero_size)


def rand_shape_3d(
    dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False
) -> Shape:
    """A shape of three extents, each from 1 to its bound."""
    return _shape_up_to([dim0, dim1, dim2], allow_zero_size)


def _shape_up_to(bounds: list[int], allow_zero_size: bool) -> Shape:
    return tuple(np.random.randint(int(not allow_zero_size), bound + 1) for bound in bounds)


def rand_ndarray(
    shape: Shape,
    stype: str = "default",
    density: float | None = None,
    dtype: DTypeLike | None = None,
    *,
    ctx: Context | None = None,
) -> NDArray:
    """Standard normal values, from `numpy.random`; or else the array of `rand_sparse_ndarray`."""
    if stype != "default":
        return rand_sparse_ndarray(shape, stype, density, dtype, ctx=ctx)[0]
    return ndarray.array(np.random.standard_normal(shape), ctx, dtype or np.float32)


def rand_sparse_ndarray(
    shape: Shape,
    stype: str,
    density: float | None = None,
    dtype: DTypeLike | None = None,
    *,
    ctx: Context | None = None,
) -> tuple[NDArray, tuple[Any, ...]]:
    """An array with a share `density` of its rows or elements in (0, 1], and its parts.

    Those are `(data, indices)` for "row_sparse", and `(indptr, indices, data)` for "csr".
    """
    check_storage(stype, shape)
    generator = np.random.default_rng(np.random.randint(2**31))
    places = shape[0] * shape[1] if stype == CSR else shape[0]
    count = round(places * (generator.random() if density is None else density))
    chosen = np.sort(generator.choice(places, count, replace=False))
    values = 1 - generator.random(count if stype == CSR else (count, *shape[1:]))
    data = values.astype(dtype or np.float32)
    if stype != CSR:
        return ndarray.sparse.row_sparse_array((data, chosen), shape, ctx), (data, chosen)
    matrix = ndarray.sparse.csr_matrix((data, np.divmod(chosen, shape[1])), shape, ctx)
    return matrix, (matrix.indptr, matrix.indices, matrix.data)


def random_arrays(*shapes: Shape) -> Any:
    """A NumPy array of standard normal values for each shape; a lone one comes without a list."""
    arrays = [np.asarray(np.random.standard_normal(shape), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


class DummyIter(DataIter):
    """The first batch of another iterator, without end. It takes reading out of a timing."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.real_iter = real_iter
        self.provide_data, self.provide_label = real_iter.provide_data, real_iter.provide_label
        self.the_batch: DataBatch = next(iter(real_iter))

    def next(self) -> DataBatch:
        return self.the_batch


@contextlib.contextmanager
def environment(*args: Any) -> Iterator[None]:
    """A block with other environment variables: a name and a value, or a dict. None removes one."""
    settings = dict(args[0] if len(args) == 1 else [args])
    with contextlib.ExitStack() as undo:
        for name, value in settings.items():
            undo.callback(util.setenv, name, util.getenv(name))
            util.setenv(name, value)
        yield


@contextlib.contextmanager
def discard_stderr() -> Iterator[None]:
    """A block in which what Python writes to standard error is dropped."""
    with open(os.devnull, "w", encoding="utf-8") as nowhere, contextlib.redirect_stderr(nowhere):
        yield


def retry(n: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a random test, which then passes if one of `n` tries does."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def tries(*args: Any, **kwargs: Any) -> Any:
            for _ in range(n - 1):
                with contextlib.suppress(AssertionError):
                    return test(*args, **kwargs)
            return test(*args, **kwargs)

        return tries

    return decorate
