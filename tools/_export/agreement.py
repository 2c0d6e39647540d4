"""How far one result is from another, as `verify` and export's check measure it."""

import numpy as np

from symbind.graph.types import FLOAT64, Array


def scaled_differences(found: Array, expected: Array) -> Array:
    """Each difference, over the largest finite magnitude that is expected.

    It is infinite where only one side has a NaN or an infinity.
    """
    a, b = found.astype(FLOAT64), expected.astype(FLOAT64)
    scale = np.abs(b[np.isfinite(b)]).max(initial=0) or 1
    with np.errstate(all="ignore"):
        differences = np.nan_to_num(np.abs(a - b) / scale, nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, differences)


def relative_error(found: Array, expected: Array) -> float:
    """The largest of the `scaled_differences`, or infinity if the shapes differ."""
    is_alike = found.shape == expected.shape
    return float(scaled_differences(found, expected).max(initial=0)) if is_alike else np.inf
