"""Arrays and executors: where a compiled program meets memory and an engine."""

# MXNet's module of this name has these.
from symbind.runtime.features import Feature, Features, feature_list

__all__ = ["Feature", "Features", "feature_list"]
