"""What scripts ask of MXNet's build before they choose a path, answered for this installation."""

import importlib.util
from typing import NamedTuple

from symbind.base import MXNetError, did_you_mean
from symbind.runtime import gpus

# Libraries and compiler options of MXNet's builds, of which symbind's kernels use none.
_NEVER = (
    *("CUDNN", "NCCL", "CUDA_RTC", "TENSORRT", "OPENMP", "SSE", "F16C", "JEMALLOC", "MKLDNN"),
    *("CPU_SSE", "CPU_SSE2", "CPU_SSE3", "CPU_SSE4_1", "CPU_SSE4_2", "CPU_SSE4A", "CPU_AVX"),
    *("CPU_AVX2", "BLAS_OPEN", "BLAS_ATLAS", "BLAS_MKL", "BLAS_APPLE", "CAFFE", "CXX14"),
    *("SIGNAL_HANDLER", "DEBUG", "TVM_OP"),
)


class Feature(NamedTuple):
    """A feature's name, and whether it is there."""

    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def feature_list() -> list[Feature]:
    """Every feature. OPENCV stands for the image functions, which need Pillow here."""
    present = {
        "CUDA": bool(gpus.devices()),
        "OPENCV": importlib.util.find_spec("PIL") is not None,
        "DIST_KVSTORE": importlib.util.find_spec("mpi4py") is not None,
        **dict.fromkeys(("LAPACK", "PROFILER", "INT64_TENSOR_SIZE"), True),
        **dict.fromkeys(_NEVER, False),
    }
    return [Feature(*entry) for entry in present.items()]


class Features(dict[str, Feature]):
    """The features by name."""

    def __init__(self) -> None:
        super().__init__((feature.name, feature) for feature in feature_list())

    def __repr__(self) -> str:
        return repr(list(self.values()))

    def is_enabled(self, feature_name: str) -> bool:
        if (name := feature_name.upper()) not in self:
            raise MXNetError(f"There is no feature called {name!r}.{did_you_mean(name, self)}")
        return self[name].enabled
