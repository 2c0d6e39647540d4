"""The layers, cells and sampler that MXNet kept apart as newer."""

from symbind.gluon.contrib import cnn, data, nn, rnn

__all__ = ["cnn", "data", "nn", "rnn"]
