"""A checkpoint: `prefix-symbol.json`, `prefix-0001.params`, and perhaps `prefix-0001.states`."""

import contextlib
import logging
import zlib
from collections.abc import Mapping
from typing import Any

from symbind import ndarray, symbol
from symbind.base import MXNetError
from symbind.base.errors import listed
from symbind.formats import files, params, symbol_json
from symbind.formats.checkpoints import epoch_file, symbol_file
from symbind.formats.files import PathName
from symbind.ndarray import NDArray
from symbind.optimizer import storage
from symbind.runtime.arguments import checked_array
from symbind.runtime.sparse_buffer import contents_of
from symbind.symbol import Symbol

Arrays = Mapping[str, NDArray]
Weights = tuple[dict[str, NDArray], dict[str, NDArray]]


def tagged(arg_params: Arrays, aux_params: Arrays | None) -> dict[str, NDArray]:
    """Both kinds of array in one dict, under the names that they have in a file."""
    kinds = {"arg": arg_params, "aux": aux_params or {}}
    return {f"{tag}:{name}": x for tag, arrays in kinds.items() for name, x in arrays.items()}


def checksums(weights: Arrays) -> dict[str, int]:
    """What a `.states` file keeps to recognise the weights that it was saved with."""
    return {name: zlib.crc32(x.asnumpy().tobytes()) for name, x in weights.items()}


def changed_since(state: Mapping[str, Any], weights: Arrays) -> list[str]:
    """The weights that are not as they were when an optimizer's state was saved."""
    saved = state.get("weights", {})
    return [name for name, crc in checksums(weights).items() if saved.get(name, crc) != crc]


def states_file(prefix: PathName, epoch: int, weights: Arrays) -> str:
    """A checkpoint's `.states` file, unless an earlier save of other weights left it behind."""
    path, changed = epoch_file(prefix, epoch, "states"), []
    with contextlib.suppress(MXNetError), storage.reading(path) as state:  # Its use reports damage.
        changed = changed_since(state, weights)
    if changed:
        raise MXNetError(
            f"{path} was saved with other values of {listed(changed)}, so it is from another save "
            "than the weights. Load this checkpoint without load_optimizer_states."
        )
    return path


def read_params(path: PathName) -> Weights:
    """The reverse of saving `tagged` arrays."""
    stored = ndarray.load(path) or {}
    if not isinstance(stored, dict) or not all(key[:4] in ("arg:", "aux:") for key in stored):
        raise MXNetError(
            f"{files.describe(path)} is no checkpoint: its arrays are not named arg:... and "
            "aux:.... mx.nd.load reads it."
        )
    args, auxs = (
        {key[4:]: x for key, x in stored.items() if key.startswith(tag)} for tag in ("arg:", "aux:")
    )
    return args, auxs


def write(
    prefix: PathName,
    epoch: int,
    graph: Symbol | None,
    weights: dict[str, NDArray],
    remove_amp_cast: bool,
    states: bytes | None = None,
) -> None:
    params_file, states_file = (epoch_file(prefix, epoch, kind) for kind in ("params", "states"))
    values = {name: contents_of(checked_array(name, x).handle) for name, x in weights.items()}
    contents: dict[str, files.Content] = {}
    if graph is not None:
        contents[symbol_file(prefix)] = symbol_json.encode(graph.ports, remove_amp_cast)
    if states is not None:
        contents[states_file] = states
    files.write_together(contents | {params_file: params.encode(values)})
    logging.info('Saved checkpoint to "%s"', params_file)
    if states is not None:
        logging.info('Saved optimizer state to "%s"', states_file)


def save_checkpoint(
    prefix: PathName,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Arrays,
    aux_params: Arrays | None,
    remove_amp_cast: bool = True,
) -> None:
    """Write the symbol's file and the epoch's weights. After a failure both are as they were."""
    write(prefix, epoch, symbol, tagged(arg_params, aux_params), remove_amp_cast)


def load_params(prefix: PathName, epoch: int) -> Weights:
    """A checkpoint's weights and auxiliary states, by name."""
    return read_params(epoch_file(prefix, epoch, "params"))


def load_checkpoint(
    prefix: PathName, epoch: int, *, legacy_pooling: bool = False
) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    """A checkpoint's symbol, weights and auxiliary states. See `mx.sym.load` for the option."""
    graph = symbol.load(symbol_file(prefix), legacy_pooling=legacy_pooling)
    return graph, *load_params(prefix, epoch)
