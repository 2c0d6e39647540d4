"""The free axes of a network, and the sizes that can stand as their example."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress

from symbind._export.network import Network
from symbind.base import MXNetError
from symbind.compiler.families import Request
from symbind.formats.onnx.protos import Dimension

# Away from 1 and from the given sizes, where extents are often equal by chance.
_OFFSETS = (22, 37)
# A network may take only sizes that are smaller than the given one, or that it can halve often.
_STEPS = (1, -1, 2, 4, 8, 16, 32, 64, 128)

Declared = Mapping[str, Sequence[Dimension]]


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


def given_sizes(network: Network, declared: Declared) -> dict[Hashable, int]:
    sizes: dict[Hashable, int] = {}
    for name, type_ in network.inputs.items():
        for label, extent in zip(declared[name], type_.shape, strict=True):
            if isinstance(label, str) and sizes.setdefault(label, extent) != extent:
                raise MXNetError(f"the axes called {label} are {sizes[label]} and {extent} long")
    return sizes


def examples(network: Network, declared: Declared) -> Iterator[Request]:
    """Sizes at which the network runs. The given ones come last."""
    pattern = tuple((name, tuple(x or 0 for x in shape)) for name, shape in declared.items())
    given = given_sizes(network, declared)

    def running(offset: int) -> Iterator[Request]:
        for step in _STEPS:
            sizes = {x: n + step * (offset + 3 * at) for at, (x, n) in enumerate(given.items())}
            if min(sizes.values(), default=0) > 0:
                with suppress(MXNetError):
                    network.resized(Request(pattern, sizes).shapes(sizes))
                    yield Request(pattern, sizes)

    for offset in _OFFSETS:
        yield from itertools.islice(running(offset), 1)
    yield Request(pattern, given)
