"""The operators that can work on the stored entries of sparse arrays alone."""

from symbind.symbol.symbol import functions

functions.serve(__name__, "_sparse_")
