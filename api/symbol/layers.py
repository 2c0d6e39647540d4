"""Makes layers for the user's code: named, annotated by open scopes, and traced to a line."""

import inspect
import linecache
from collections.abc import Mapping, Sequence

from symbind import attribute
from symbind import name as naming
from symbind.base.errors import BadType
from symbind.graph import Layer, Port
from symbind.graph.names import stored_key
from symbind.ops.attributes import to_text


def new_layer(
    op: str | None,
    name: str,
    inputs: Sequence[Port] = (),
    attrs: Mapping[str, object] | None = None,
    subgraphs: Sequence[Sequence[Port]] = (),
) -> Layer:
    """A layer under exactly this name. Its attributes override those of the open scopes."""
    return stored_layer(op, name, as_stored(attrs or {}), inputs, subgraphs)


def stored_layer(
    op: str | None,
    name: str,
    attrs: dict[str, str],
    inputs: Sequence[Port] = (),
    subgraphs: Sequence[Sequence[Port]] = (),
) -> Layer:
    """As `new_layer`, for attributes that are already as a layer stores them."""
    if not isinstance(name, str):
        raise BadType(f"A name must be a string, not {name!r}")
    if scoped := attribute.current().get(None):
        attrs = as_stored(scoped) | attrs
    return Layer(op, name, tuple(inputs), attrs, tuple(map(tuple, subgraphs)), _users_line())


def scoped_name(name: str | None, hint: str) -> str:
    if not (name is None or isinstance(name, str)):
        raise BadType(f"A name must be a string, not {name!r}")
    return naming.current().get(name, hint.lower())


def as_stored(attrs: Mapping[str, object]) -> dict[str, str]:
    if not isinstance(attrs, Mapping) or not all(isinstance(key, str) for key in attrs):
        raise BadType(f"Attributes must be a dict with strings for keys, not {attrs!r}")
    return {stored_key(key): to_text(value) for key, value in attrs.items()}


def annotate(layer: Layer, annotations: Mapping[str, str]) -> None:
    """Add annotations in place, for all the symbols that share the layer, as MXNet does.

    This is the only change that a layer ever sees. Its dictionary is replaced, never modified, so
    other threads may go on reading.
    """
    layer.attrs = {**layer.attrs, **annotations}


def _users_line() -> str | None:
    frame = inspect.currentframe()
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("symbind."):
        frame = frame.f_back
    if frame is None:
        return None
    file, line = frame.f_code.co_filename, frame.f_lineno
    source = linecache.getline(file, line).strip()[:200]
    return f"{file}:{line}: {source}" if source else f"{file}:{line}"
