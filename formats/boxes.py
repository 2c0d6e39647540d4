"""The labels of an image for detection: a header, and then the objects.

header   its own length, the length of an object, anything else
object   class, left, top, right, bottom (as fractions of the image), anything else
"""

import numpy as np

from symbind.base import MXNetError
from symbind.graph.types import Array

CORNERS = slice(1, 5)


def split(labels: Array) -> tuple[Array, Array]:
    """The header, and a row for each object. A negative class marks a row that is only filler."""
    if len(labels) < 2:
        raise MXNetError("detection labels begin with the lengths of the header and of an object")
    if not np.isfinite(labels).all():
        raise MXNetError(f"label {np.isfinite(labels).argmin() + 1} is not a finite number")
    start, width = labels[:2].tolist()
    if start % 1 or not 2 <= start <= len(labels):
        raise MXNetError(f"a header of {start:g} values does not fit the {len(labels)} labels")
    if width % 1 or not 5 <= width < 2**16:
        raise MXNetError(
            f"an object has a class and four edges, so it cannot have {width:g} values"
        )
    if (count := len(labels) - int(start)) % width:
        raise MXNetError(f"the {count} labels after the header are not objects of {width:g} each")
    objects = labels[int(start) :].reshape(-1, int(width))
    is_inverted = (objects[:, 0] >= 0) & (objects[:, 3:5] < objects[:, 1:3]).any(axis=1)
    if is_inverted.any():
        edges = ", ".join(f"{edge:g}" for edge in objects[is_inverted.argmax(), CORNERS])
        raise MXNetError(f"the box ({edges}) is not in the order left, top, right, bottom")
    return labels[: int(start)], objects
