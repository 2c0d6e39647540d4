"""Options of sessions and runs. Each is honoured, or refused, or else is a hint that is logged."""

import enum
import logging
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from symbind.graph.types import Array
from symbind.onnxruntime._process import CPU_PROVIDER
from symbind.onnxruntime._values import OrtValue
from symbind.onnxruntime.capi import onnxruntime_pybind11_state as errors

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_NO_CPU = "session.disable_cpu_ep_fallback"
_SHRINK = "memory.enable_memory_arena_shrinkage"
_HINTS = (
    *("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse"),
    *("execution_mode", "execution_order", "graph_optimization_level", "use_per_session_threads"),
)
_HINT_ENTRIES = (
    *("session.inter_op.allow_spinning", "session.intra_op.allow_spinning"),
    *("session.disable_prepacking", "session.dynamic_block_base", "session.use_env_allocators"),
    "session.use_device_allocator_for_initializers",
)
_INFORMATION = 1  # ONNX Runtime's severities go from 0, verbose, to 4, fatal.

_log = logging.getLogger("symbind.onnxruntime")
_default_severity = 2


class GraphOptimizationLevel(enum.IntEnum):
    """A hint: a model is always compiled in full."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """A hint: independent branches run side by side wherever that pays."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """A hint: the compiler chooses the order."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def set_default_logger_severity(severity: int) -> None:
    """At 1 or 0, sessions print which of their options are only hints."""
    global _default_severity
    _default_severity = severity


@dataclass(slots=True, eq=False)
class SessionOptions:
    """How a session is set up. `intra_op_num_threads` is the most threads that one run uses."""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False  # It always is.
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _extents_by_name: dict[str, int] = field(default_factory=dict, init=False)
    _extents_by_denotation: dict[str, int] = field(default_factory=dict, init=False)
    _initializers: dict[str, Array] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        self._extents_by_name[name] = extent

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int) -> None:
        self._extents_by_denotation[denotation.lower()] = extent

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise errors.NotImplemented(f"Libraries of custom operators are not supported: {path}")


@dataclass(slots=True, eq=False)
class RunOptions:
    """While `terminate` is set, runs with these options raise in place of giving a result."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        if key == _SHRINK:
            _note_hints([key], self.log_severity_level)
        else:
            _warn_of([key], "The run's config entry")
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise errors.Fail(f"The options have no config entry {key!r}")
    return entries[key]


def account_for(options: SessionOptions) -> None:
    """Refuse, warn of or log each option that a session does not act on."""
    if min(options.intra_op_num_threads, options.inter_op_num_threads) < -1:
        raise errors.InvalidArgument("A number of threads cannot be negative")
    if options._entries.get(_NO_CPU) == "1":
        raise errors.InvalidArgument(f"{_NO_CPU} leaves no provider: only the CPU's is available")
    usual, entries = SessionOptions(), options._entries
    changed = [name for name in _HINTS if getattr(options, name) != getattr(usual, name)]
    changed += ["inter_op_num_threads"] * (options.inter_op_num_threads > 1)
    _note_hints(
        [*changed, *filter(entries.__contains__, _HINT_ENTRIES)], options.log_severity_level
    )
    _warn_of(entries.keys() - {DATA_FOLDER, _NO_CPU, *_HINT_ENTRIES}, "The session's config entry")


def account_for_providers(
    providers: Providers | None, provider_options: Sequence[Mapping[str, Any]] | None
) -> None:
    """As in ONNX Runtime, a provider that is lacking gets a warning, and the CPU takes over."""
    if isinstance(providers, str):
        raise errors.InvalidArgument(f"providers must be a list, such as [{providers!r}]")
    if provider_options and len(provider_options) != len(providers or ()):
        raise errors.InvalidArgument("providers and provider_options must have the same length")
    for at, provider in enumerate(providers or ()):
        separate = provider_options[at] if provider_options else {}
        name, settings = (provider, separate) if isinstance(provider, str) else provider
        if name != CPU_PROVIDER:
            warn(f"The provider {name!r} is not available, so {CPU_PROVIDER} runs the model")
        else:
            _warn_of(settings.keys() - {"arena_extend_strategy", "use_arena"}, f"{name}'s option")


def _note_hints(names: Sequence[str], severity: int) -> None:
    is_wanted = (_default_severity if severity < 0 else severity) <= _INFORMATION
    if names:
        level = logging.WARNING if is_wanted else logging.INFO
        _log.log(level, "To symbind these options are only hints: %s", ", ".join(names))


def _warn_of(keys: Collection[str], kind: str) -> None:
    for key in sorted(keys):
        warn(f"{kind} {key!r} has no effect in symbind")


def warn(message: str) -> None:
    warnings.warn(message, UserWarning, stacklevel=4)
