"""Collectives on arrays. Each call is one operation of the engine, whatever the number of keys."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Callable, Hashable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from symbind._mpi.agreement import Intent, Operand, operand
from symbind._mpi.channel import finish
from symbind._mpi.world import join
from symbind.base.errors import BadType, BadValue
from symbind.context import Context
from symbind.graph import DType
from symbind.graph.types import FLOAT32, FLOAT64, INT32, UINT8, Array
from symbind.ndarray import NDArray
from symbind.runtime.buffer import Buffer

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

Keys = Sequence[Hashable]

_WORTH_A_MESSAGE = 256 << 10  # bytes; smaller arrays travel together
_LARGEST_MESSAGE = 1 << 30  # bytes; before version 4, MPI counts in 32 bits
_SUMMED_AS: dict[str, DType] = {"float16": FLOAT32, "bool": INT32}  # MPI cannot add these


def allreduce(
    keys: Keys, arrays: Sequence[NDArray], out: Sequence[NDArray] = (), average: bool = False
) -> list[NDArray]:
    """The sum of each array over all ranks: a new array, or one of `out`, which may be itself."""
    intent = Intent("average" if average else "allreduce", _operands(keys, arrays))
    out = out or [NDArray(Buffer.allocate(x.handle.type, x.context)) for x in arrays]
    inputs, results = [x.handle for x in arrays], [x.handle for x in out]

    def transfer(comm: Intracomm) -> None:
        for message in _messages([x.values for x in inputs]):
            parts = [inputs[at].values.reshape(-1) for at in message]
            totals = [results[at].values.reshape(-1) for at in message]
            _add_up(comm, parts, totals, average)

    join().channel.push(intent, transfer, inputs, results)
    return list(out)


def _messages(arrays: Sequence[Array]) -> list[list[int]]:
    """The positions of the arrays that travel together."""
    found: dict[Hashable, list[int]] = {}
    for at, x in enumerate(arrays):
        found.setdefault(x.dtype if x.nbytes < _WORTH_A_MESSAGE else (at,), []).append(at)
    return list(found.values())


def _add_up(comm: Intracomm, parts: list[Array], totals: list[Array], average: bool) -> None:
    from mpi4py import MPI

    dtype = _SUMMED_AS.get(parts[0].dtype.name, parts[0].dtype)
    if average and parts[0].dtype.kind in "iu":
        dtype = FLOAT64  # The mean fits an integer type even where the sum does not.
    is_direct = len(parts) == 1 and dtype == parts[0].dtype
    flat = totals[0] if is_direct else np.concatenate(parts, dtype=dtype)
    in_place = not is_direct or np.may_share_memory(parts[0], flat)
    for piece in _pieces(flat):
        finish(comm.Iallreduce(MPI.IN_PLACE if in_place else parts[0][piece], flat[piece]))
    if average:
        np.divide(flat, comm.size, flat, casting="unsafe")
    if not is_direct:
        for total, stop in zip(totals, itertools.accumulate(x.size for x in totals), strict=True):
            np.copyto(total, flat[stop - total.size : stop], "unsafe")


def broadcast(keys: Keys, arrays: Sequence[NDArray], root: int) -> None:
    """Push work that overwrites each array with that of rank `root`."""
    intent = Intent(f"broadcast from rank {_checked_rank(root)}", _operands(keys, arrays))
    buffers = [x.handle for x in arrays]

    def transfer(comm: Intracomm) -> None:
        for buffer in buffers:
            _spread(comm, _bytes_of(buffer.values), root)

    join().channel.push(intent, transfer, buffers, buffers)


def allgather(key: Hashable, array: NDArray) -> NDArray:
    """All ranks' arrays, joined along the first axis. It waits, as their lengths may differ."""
    (own,) = _operands([key], [array])
    if not array.shape:
        raise BadValue("allgather needs an array with at least one axis")
    values = array.handle.values

    def transfer(comm: Intracomm) -> Array:
        rows = comm.allgather(len(values))
        joined = np.empty((sum(rows), *values.shape[1:]), values.dtype)
        row_bytes = joined[:1].nbytes
        _gather(comm, _bytes_of(values), _bytes_of(joined), [count * row_bytes for count in rows])
        return joined

    intent = Intent("allgather", (own._replace(shape=(None, *own.shape[1:])),))
    return NDArray(Buffer.adopt(_result(intent, transfer, [array.handle]), array.context))


def broadcast_object(value: object, root: int) -> Any:
    """A copy of rank `root`'s value."""
    intent = Intent(f"broadcast of an object from rank {_checked_rank(root)}")
    own = _pickled(value) if join().rank == root else None

    def transfer(comm: Intracomm) -> Array:
        size = comm.bcast(None if own is None else own.size, root)
        _spread(comm, pickled := np.empty(size, UINT8) if own is None else own, root)
        return pickled

    return pickle.loads(_result(intent, transfer))


def allgather_object(value: object) -> list[Any]:
    """A copy of each rank's value."""
    own = _pickled(value)

    def transfer(comm: Intracomm) -> list[Array]:
        sizes = comm.allgather(own.size)
        return _gather(comm, own, np.empty(sum(sizes), UINT8), sizes)

    return list(map(pickle.loads, _result(Intent("allgather of an object"), transfer)))


def barrier() -> None:
    """Wait until all ranks have come this far."""
    _result(Intent("barrier"), lambda _: None)


def _result(
    intent: Intent, transfer: Callable[[Intracomm], object], inputs: Sequence[Buffer] = ()
) -> Any:
    channel, results = join().channel, []
    token = Buffer.adopt(np.zeros(1, UINT8), Context("cpu"))  # raises the failure, if any
    channel.push(intent, lambda comm: results.append(transfer(comm)), inputs, [token])
    token.wait()
    return results[0]


def _operands(keys: Keys, arrays: Sequence[NDArray]) -> tuple[Operand, ...]:
    operands = []
    for key, array in zip(keys, arrays, strict=True):
        if not isinstance(array, NDArray):
            raise BadType(f"A collective needs an NDArray, but {key!r} is a {type(array).__name__}")
        operands.append(operand(key, array.shape, array.handle.values.dtype))
    return tuple(operands)


def _checked_rank(rank: object) -> int:
    if not (isinstance(rank, Integral) and 0 <= int(rank) < join().size):
        raise BadValue(f"There is no rank {rank!r} among {join().size}")
    return int(rank)


def _bytes_of(values: Array) -> Array:
    return values.reshape(-1).view(UINT8)


def _pickled(value: object) -> Array:
    return np.frombuffer(pickle.dumps(value), UINT8)


def _pieces(flat: Array) -> list[slice]:
    step = _LARGEST_MESSAGE // flat.itemsize
    return [slice(start, start + step) for start in range(0, flat.size, step)]


def _spread(comm: Intracomm, flat: Array, root: int) -> None:
    for piece in _pieces(flat):
        comm.Bcast(flat[piece], root)


def _gather(comm: Intracomm, own: Array, joined: Array, sizes: list[int]) -> list[Array]:
    """Fill `joined` with the bytes of all ranks. Returns the part of each."""
    parts = np.split(joined, list(itertools.accumulate(sizes[:-1])))
    if joined.size <= _LARGEST_MESSAGE:
        comm.Allgatherv(own, [joined, sizes])
    else:
        parts[comm.rank][:] = own
        for rank, part in enumerate(parts):
            _spread(comm, part, rank)
    return parts
