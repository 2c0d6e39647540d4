"""What libraries import from the private parts of `mx.image`."""

from collections.abc import Sequence


def _get_interp_method(interp: int, sizes: Sequence[int] = ()) -> int:
    """`imresize` makes its own choice for 9 and 10, so they can pass as they are."""
    return interp
