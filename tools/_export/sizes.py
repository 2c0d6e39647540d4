"""The sizes at which a network is traced and checked, when some of its extents are free."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from symbind._export.network import Network
from symbind.base import MXNetError
from symbind.formats.onnx.protos import Dimension

# Far enough from 0 and 1, of both parities, and with no simple relation to each other.
_OFFSETS = (22, 37, 58, 75)
# A network may take only sizes that are smaller than the given one, or that it can halve often.
_STEPS = (1, -1, 2, 4, 8, 16, 32, 64, 128)

Declared = Mapping[str, Sequence[Dimension]]


@dataclass(frozen=True)
class Sizes:
    traced: Sequence[Network]
    checked: Sequence[Network]


def name_free_axes(network: Network, wanted: Declared) -> dict[str, list[Dimension]]:
    """Each input's shape, with a name for each axis that is free.

    Unnamed axes of different inputs are one dimension if they have the same extent.
    """
    names: dict[tuple[int, int], str] = {}
    declared = {}
    for name, type_ in network.inputs.items():
        shape = list(wanted.get(name, type_.shape))
        pairs = list(zip(shape, type_.shape, strict=False))
        if len(shape) != len(type_.shape) or not all(_is_free(a) or a == b for a, b in pairs):
            raise MXNetError(f"the dynamic shape {tuple(shape)} of {name} is not {type_.shape}")
        seen: list[int] = []
        for axis, (extent, given) in enumerate(pairs):
            if _is_free(extent) and not isinstance(extent, str):
                is_batch = axis == 0 and "batch" not in names.values()
                fresh = "batch" if is_batch else f"{name}_{axis}"
                shape[axis] = names.setdefault((given, seen.count(given)), fresh)
                seen.append(given)
        declared[name] = shape
    return declared


def _is_free(extent: Dimension) -> bool:
    return isinstance(extent, str) or extent in (None, -1)


def choose_sizes(network: Network, declared: Declared) -> Sizes:
    given = {
        dimension: extent
        for name, type_ in network.inputs.items()
        for dimension, extent in zip(declared[name], type_.shape, strict=True)
        if isinstance(dimension, str)
    }
    if not given:
        return Sizes([network], [network])

    def grown(step: int, offset: int, spread: int) -> Network:
        sizes = {d: n + step * (offset + spread * i) for i, (d, n) in enumerate(given.items())}
        if min(sizes.values()) < 1:
            raise MXNetError("an extent would vanish")
        shapes = {
            name: tuple(sizes[d] if isinstance(d, str) else d or 0 for d in shape)
            for name, shape in declared.items()
        }
        return network.resized(shapes)

    failures = []
    for step in _STEPS:
        try:
            traced = [grown(step, offset, 3 + i * i) for i, offset in enumerate(_OFFSETS)]
            return Sizes(traced, [network, grown(step, 1, 1)])
        except MXNetError as error:
            failures.append(error)
    raise MXNetError(f"it does not run at other sizes of {', '.join(given)}. {failures[0]}")
