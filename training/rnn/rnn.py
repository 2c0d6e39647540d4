"""Checkpoints that hold an array for each gate, so that fused and plain cells both load them."""

from collections.abc import Callable, Sequence

from symbind.callback import do_checkpoint
from symbind.model import load_checkpoint, save_checkpoint
from symbind.ndarray import NDArray
from symbind.rnn.base import BaseRNNCell, Weights
from symbind.symbol import Symbol

__all__ = ["do_rnn_checkpoint", "load_rnn_checkpoint", "save_rnn_checkpoint"]

Cells = BaseRNNCell | Sequence[BaseRNNCell]


def _each(cells: Cells) -> Sequence[BaseRNNCell]:
    return [cells] if isinstance(cells, BaseRNNCell) else cells


def _unpacked(cells: Cells, weights: Weights) -> Weights:
    for cell in _each(cells):
        weights = cell.unpack_weights(weights)
    return weights


def save_rnn_checkpoint(
    cells: Cells, prefix: str, epoch: int, symbol: Symbol, arg_params: Weights, aux_params: Weights
) -> None:
    """`save_checkpoint`, with the weights of `cells` unpacked."""
    save_checkpoint(prefix, epoch, symbol, _unpacked(cells, arg_params), aux_params)


def load_rnn_checkpoint(
    cells: Cells, prefix: str, epoch: int
) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    """`load_checkpoint`, with the weights of `cells` packed as they need them."""
    symbol, arg_params, aux_params = load_checkpoint(prefix, epoch)
    for cell in _each(cells):
        arg_params = cell.pack_weights(arg_params)
    return symbol, arg_params, aux_params


def do_rnn_checkpoint(cells: Cells, prefix: str, period: int = 1) -> Callable[..., None]:
    """An `epoch_end_callback` that saves such a checkpoint every `period` epochs."""
    save = do_checkpoint(prefix, period)
    return lambda epoch, symbol, arg, aux: save(epoch, symbol, _unpacked(cells, arg), aux)
