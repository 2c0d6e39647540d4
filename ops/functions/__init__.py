"""Operators as Python functions: what `mx.sym` and `mx.nd` have in common."""
