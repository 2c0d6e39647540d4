"""Not available: use `mx.nd`, or NumPy itself. Using any name here raises an error."""

from symbind._compat.absent import absent_members

__getattr__ = absent_members(__name__, "symbind has no NumPy-style interface; use mx.nd")
