"""Training programs that run on MXNet and on symbind alike.

Each takes `mx` and a folder, and returns arrays by name.
"""

from pathlib import Path

from tests.training.programs import buckets, contexts, modules, optimizers, python_layers
from tests.training.programs.parts import PROGRAMS

__all__ = ["PROGRAMS", "RECORDED", "buckets", "contexts", "modules", "optimizers", "python_layers"]

RECORDED = Path(__file__).with_name("recorded.npz")
