"""Where the elements of a padded axis come from. Saved programs load this, and no operator."""

from typing import Literal

import numpy as np

from symbind.graph.types import Array


def padded_positions(
    extent: int, widths: tuple[int, int], mode: Literal["edge", "reflect", "wrap"]
) -> Array:
    return np.pad(np.arange(extent), widths, mode)
