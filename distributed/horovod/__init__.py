"""Horovod's interface for MXNet: `import symbind.horovod as hvd`.

Every rank must make the same calls in the same order. A `name` appears in errors and profiles.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symbind import engine
from symbind._mpi import collectives, world
from symbind.base.errors import BadType, BadValue
from symbind.horovod.optimizer import DistributedOptimizer
from symbind.ndarray import NDArray
from symbind.runtime.arguments import checked_array

__all__ = [
    "Average",
    "DistributedOptimizer",
    "Sum",
    "allgather",
    "allgather_object",
    "allreduce",
    "allreduce_",
    "broadcast",
    "broadcast_",
    "broadcast_object",
    "broadcast_parameters",
    "cross_rank",
    "cross_size",
    "grouped_allreduce",
    "grouped_allreduce_",
    "init",
    "is_initialized",
    "local_rank",
    "local_size",
    "mpi_threads_supported",
    "rank",
    "shutdown",
    "size",
]

Average, Sum = "Average", "Sum"


def init(comm: None = None) -> None:
    """Join the other ranks. Without a launcher, this process is the only one."""
    if comm is not None:
        raise BadValue("symbind.horovod always spans all ranks: call init() with no argument")
    world.join()


def is_initialized() -> bool:
    """Whether this process has joined the other ranks."""
    return world.has_joined()


def shutdown() -> None:
    """Wait for pushed work. MPI itself ends with the process."""
    engine.wait_for_all()


def rank() -> int:
    """This process's number among all ranks."""
    return world.join().rank


def size() -> int:
    """The number of ranks."""
    return world.join().size


def local_rank() -> int:
    """This process's number among the ranks on its machine."""
    return world.join().local_rank


def local_size() -> int:
    """The number of ranks on this machine."""
    return world.join().local_size


def cross_rank() -> int:
    """This process's number among the ranks that have its `local_rank`."""
    return world.join().cross_rank


def cross_size() -> int:
    """The number of ranks that have this one's `local_rank`."""
    return world.join().cross_size


def mpi_threads_supported() -> bool:
    """Whether a script may use mpi4py itself while collectives are pending."""
    return world.join().allows_threads


def allreduce(tensor: NDArray, *args: Any, **options: Any) -> NDArray:
    """The mean of an array over all ranks. The options are those of `grouped_allreduce`."""
    return grouped_allreduce([tensor], *args, **options)[0]


def allreduce_(tensor: NDArray, *args: Any, **options: Any) -> NDArray:
    """`allreduce` in place."""
    return grouped_allreduce_([tensor], *args, **options)[0]


def grouped_allreduce(
    tensors: Sequence[NDArray],
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    op: str | None = None,
) -> list[NDArray]:
    """The mean of each array over all ranks; its sum if `average=False` or `op=Sum`."""
    if op not in (None, Average, Sum) or not (op is None or average is None):
        raise BadValue("allreduce takes either `average`, or an `op` of hvd.Average or hvd.Sum")
    arrays = [_scaled(checked_array("A tensor", x), prescale_factor) for x in tensors]
    keys = [_key(name) + f"[{at}]" * (len(arrays) > 1) for at in range(len(arrays))]
    results = collectives.allreduce(keys, arrays, average=op != Sum if average is None else average)
    return [_scaled(result, postscale_factor) for result in results]


def grouped_allreduce_(tensors: Sequence[NDArray], *args: Any, **options: Any) -> list[NDArray]:
    """`grouped_allreduce` in place."""
    for result, tensor in zip(grouped_allreduce(tensors, *args, **options), tensors, strict=True):
        result.copyto(tensor)
    return list(tensors)


def allgather(tensor: NDArray, name: str | None = None, priority: int = 0) -> NDArray:
    """All ranks' arrays, joined along the first axis, in which alone they may differ."""
    return collectives.allgather(_key(name), tensor)


def broadcast(
    tensor: NDArray, root_rank: int, name: str | None = None, priority: int = 0
) -> NDArray:
    """A copy of the array of rank `root_rank`."""
    return broadcast_(checked_array("A tensor", tensor).copy(), root_rank, name)


def broadcast_(
    tensor: NDArray, root_rank: int, name: str | None = None, priority: int = 0
) -> NDArray:
    """`broadcast` in place."""
    collectives.broadcast([_key(name)], [tensor], root_rank)
    return tensor


def broadcast_parameters(
    params: Mapping[str, Any], root_rank: int = 0, prefix: str | None = None
) -> None:
    """Overwrite a dict's arrays with those of rank `root_rank`, and wait for that.

    Gluon's parameters serve too. One that has no values yet is overwritten when it gets them.
    """
    if not isinstance(params, Mapping):
        raise BadType(f"broadcast_parameters takes a dict of arrays, not {type(params).__name__}")

    def overwrite(key: str, copies: Sequence[NDArray]) -> None:
        for copy in copies:
            collectives.broadcast([key], [copy], root_rank)

    keyed = {f"{prefix or ''}{name}": params[name] for name in sorted(params)}
    for key in [key for key, value in keyed.items() if hasattr(value, "when_initialized")]:
        keyed.pop(key).when_initialized(functools.partial(overwrite, key))
    collectives.broadcast(list(keyed), list(keyed.values()), root_rank)
    world.join().channel.wait()


def broadcast_object(obj: object, root_rank: int = 0, name: str | None = None) -> Any:
    """A copy of the object of rank `root_rank`, which is pickled."""
    return collectives.broadcast_object(obj, root_rank)


def allgather_object(obj: object, name: str | None = None) -> list[Any]:
    """A copy of each rank's object, which is pickled."""
    return collectives.allgather_object(obj)


def _key(name: str | None) -> str:
    return "unnamed" if name is None else str(name)


def _scaled(array: NDArray, factor: float) -> NDArray:
    if factor == 1:
        return array
    # An array of integers would round the factor first.
    exact = array if np.issubdtype(array.dtype, np.floating) else array.astype(np.float64)
    return (exact * factor).astype(array.dtype, copy=False)
