"""What ONNX Runtime tells of itself, and its settings for the whole process."""

CPU_PROVIDER = "CPUExecutionProvider"


def get_available_providers() -> list[str]:
    """Only the CPU's."""
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    """Only the CPU's."""
    return [CPU_PROVIDER]


def get_device() -> str:
    """Always "CPU"."""
    return "CPU"


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this follows."""
    return "1.32.0"


def set_seed(seed: int) -> None:
    """Seed the random operators, as `mx.random.seed` does."""
    from symbind import random

    random.seed(seed)


def disable_telemetry_events() -> None:
    """There is no telemetry to disable."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """There are no libraries to load."""


def set_default_logger_verbosity(level: int) -> None:
    """There are no verbose messages to choose among."""
