"""Types for options that are numbers."""

import argparse
import math
from collections.abc import Callable


def at_least(least: float) -> Callable[[str], float]:
    """Reads a finite number of the type of `least`."""

    def number(text: str) -> float:
        value = type(least)(text)
        if not least <= value < math.inf:
            raise argparse.ArgumentTypeError(f"expected {least:g} or more, not {text}")
        return value

    return number
