"""Modules: a symbol with its weights and optimizer, and the loops that train and apply it."""

from symbind.module.base_module import BaseModule
from symbind.module.bucketing_module import BucketingModule
from symbind.module.module import Module
from symbind.module.python_module import PythonLossModule, PythonModule
from symbind.module.sequential_module import SequentialModule

__all__ = [
    "BaseModule",
    "BucketingModule",
    "Module",
    "PythonLossModule",
    "PythonModule",
    "SequentialModule",
]
