"""ONNX Runtime's exceptions. Each is also an `MXNetError`."""

from symbind.base.errors import BadValue, MXNetError


class Fail(MXNetError):
    """A model cannot be loaded, or a run has failed."""


class InvalidArgument(BadValue):
    """A feed, the name of an output, or an option does not fit."""


class InvalidProtobuf(MXNetError):
    """What was given is not an ONNX model."""


class NoSuchFile(MXNetError):
    """There is no model at the path."""


class NotImplemented(MXNetError):
    """A model or an option needs something that symbind lacks."""


# Never raised, but named in the `except` clauses of programs.
class EPFail(MXNetError): ...


class InvalidGraph(MXNetError): ...


class RuntimeException(MXNetError): ...
