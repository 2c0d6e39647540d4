"""Outside libraries that push work through the C interface of symbind.h."""

from pathlib import Path

from symbind import engine
from symbind.base import MXNetError
from symbind.engine.c_api import VERSION, load_library
from symbind.engine.c_handles import Handle
from symbind.runtime.eager.ndarray import NDArray

__all__ = ["VERSION", "get_include", "handle", "load_library"]


def get_include() -> str:
    """The folder that holds symbind.h."""
    return str(Path(engine.__file__).with_name("include"))


def handle(value: NDArray | engine.Variable) -> Handle:
    """A `SymbindHandle` for an array or a variable, to pass to a function of a library."""
    if isinstance(value, engine.Variable):
        return Handle(value)
    if not isinstance(value, NDArray):
        raise MXNetError(f"expected an NDArray or an engine variable, not {type(value).__name__}")
    values, storage = value.handle.values, value.handle.storage
    return Handle(storage.variable, values, is_part=values.nbytes != storage.nbytes)
