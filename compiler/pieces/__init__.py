"""Cuts a graph where a size or a branch needs a value that only the run gives.

Each piece is an ordinary graph on the same weights. `restating` finds what must be read, `cutting`
puts the layers into as few pieces as that allows, and `carriers` takes numbers across as symbols.
"""

from symbind.compiler.pieces.cutting import Course, HostStep, PieceStep, cut

__all__ = ["Course", "HostStep", "PieceStep", "cut"]
