"""Not available: gradients come from binding a symbol. Using any name here raises an error."""

from symbind._compat.absent import absent_members

__getattr__ = absent_members(__name__, "symbind has no autograd; bind a symbol to get gradients")
