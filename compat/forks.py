"""What a project's own fork of MXNet's `Module` imports from MXNet's private parts.

Many published detectors carry such a fork. symbind's modules use none of this.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from symbind import kvstore as stores
from symbind.base import MXNetError, did_you_mean
from symbind.io import DataDesc
from symbind.io.batches import described
from symbind.kvstore import KVStore
from symbind.module.roles import check_data_names
from symbind.ndarray import NDArray
from symbind.symbol import Symbol

Copies = Sequence[Sequence[Any]]  # for each weight, an array for each context


def _check_input_names(symbol: Symbol, names: Sequence[str], typename: str, throw: bool) -> None:
    arguments = symbol.list_arguments()
    for name in names:
        if name not in arguments:
            hint = did_you_mean(name, arguments)
            message = f"{typename}_names has {name!r}, but the symbol does not.{hint}"
            if throw:
                raise MXNetError(message)
            warnings.warn(message, stacklevel=2)


def _parse_data_desc(
    data_names: Sequence[str],
    label_names: Sequence[str],
    data_shapes: Sequence[Any],
    label_shapes: Sequence[Any] | None,
) -> tuple[list[DataDesc], list[DataDesc] | None]:
    data = described(data_shapes)
    check_data_names(data, data_names)
    return data, None if label_shapes is None else described(label_shapes)


def _create_kvstore(
    kvstore: KVStore | str | None, num_device: int, arg_params: object
) -> tuple[KVStore | None, bool]:
    """The store, unless there is nothing to add up, and whether it runs the optimizer."""
    if isinstance(kvstore, str):
        kvstore = stores.create(kvstore) if num_device > 1 or "dist" in kvstore else None
    return kvstore, kvstore is not None and kvstore.is_capable(KVStore.OPTIMIZER)


def _initialize_kvstore(
    kvstore: KVStore,
    param_arrays: Copies,
    arg_params: Mapping[str, NDArray],
    param_names: Sequence[str],
    update_on_kvstore: bool,
) -> None:
    for name, weights in zip(param_names, param_arrays, strict=True):
        kvstore.init(name, arg_params[name])
        if update_on_kvstore:
            kvstore.pull(name, weights)


def _update_params_on_kvstore(
    param_arrays: Copies, grad_arrays: Copies, kvstore: KVStore, param_names: Sequence[str]
) -> None:
    for index, grads in _learning(grad_arrays):
        kvstore.pushpull(param_names[index], grads, param_arrays[index])


def _update_params(
    param_arrays: Copies,
    grad_arrays: Copies,
    updater: Callable[[int, NDArray, NDArray], object],
    num_device: int,
    kvstore: KVStore | None = None,
    param_names: Sequence[str] = (),
) -> None:
    """Update every context's copy by itself, after the store has added up their gradients."""
    for index, grads in _learning(grad_arrays):
        if kvstore is not None:
            kvstore.pushpull(param_names[index], grads)
        for device, (grad, weight) in enumerate(zip(grads, param_arrays[index], strict=True)):
            updater(index * num_device + device, grad, weight)


def _learning(grad_arrays: Copies) -> Iterator[tuple[int, Sequence[NDArray]]]:
    return ((index, grads) for index, grads in enumerate(grad_arrays) if grads[0] is not None)
