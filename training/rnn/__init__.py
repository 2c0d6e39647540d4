"""Recurrent cells that unroll into symbols, and the batching of sentences by length."""

from symbind.rnn import io, rnn
from symbind.rnn.base import BaseRNNCell, RNNParams
from symbind.rnn.cells import GRUCell, LSTMCell, RNNCell
from symbind.rnn.convolutional import BaseConvRNNCell, ConvGRUCell, ConvLSTMCell, ConvRNNCell
from symbind.rnn.fused import FusedRNNCell
from symbind.rnn.io import BucketSentenceIter, encode_sentences
from symbind.rnn.rnn import do_rnn_checkpoint, load_rnn_checkpoint, save_rnn_checkpoint
from symbind.rnn.wrappers import (
    BidirectionalCell,
    DropoutCell,
    ModifierCell,
    ResidualCell,
    SequentialRNNCell,
    ZoneoutCell,
)

__all__ = [
    "BaseConvRNNCell",
    "BaseRNNCell",
    "BidirectionalCell",
    "BucketSentenceIter",
    "ConvGRUCell",
    "ConvLSTMCell",
    "ConvRNNCell",
    "DropoutCell",
    "FusedRNNCell",
    "GRUCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RNNParams",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
    "do_rnn_checkpoint",
    "encode_sentences",
    "io",
    "load_rnn_checkpoint",
    "rnn",
    "save_rnn_checkpoint",
]
