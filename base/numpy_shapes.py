"""Whether this thread spells shapes as NumPy does: with -1, and not 0, for an unknown extent."""

from contextvars import ContextVar

_active = ContextVar("np_shape", default=False)


def is_np_shape() -> bool:
    """Whether 0 is an empty axis, -1 an unknown extent, and None an unknown shape."""
    return _active.get()


def set_np_shape(active: bool) -> bool:
    """Turn NumPy's shapes on or off in this thread, and return what held before."""
    before = _active.get()
    _active.set(bool(active))
    return before


def unknown_extent() -> int:
    return -1 if _active.get() else 0
