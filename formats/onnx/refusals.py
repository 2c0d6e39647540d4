"""What a model needs that symbind lacks. It is noted in the graph, and reported all at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from symbind.formats.onnx.protos import Unsupported
from symbind.graph import Layer, Port, layers_of

_UNSUPPORTED = "unsupported"


class Refusal(NamedTuple):
    what: str
    where: str


def stand_in(refusal: Refusal, inputs: Iterable[Port] = ()) -> Port:
    """It does no harm unless an output depends on it."""
    return Port(Layer(_UNSUPPORTED, refusal.what, tuple(inputs), {"where": refusal.where}))


def refusals_in(outputs: Sequence[Port]) -> Iterator[Refusal]:
    for layer in layers_of(outputs):
        if layer.op == _UNSUPPORTED:
            yield Refusal(layer.name, layer.attrs["where"])
        for body in layer.subgraphs:
            yield from refusals_in(body)


def raise_any(refusals: Iterable[Refusal]) -> None:
    places: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for what, where in refusals:
        places[what][where] = None
    listed = [
        f"{what} in {first}" + f" and {len(others)} more" * bool(others)
        for what, (first, *others) in sorted(places.items())
    ]
    if listed:
        raise Unsupported(f"these are not supported: {'; '.join(listed)}")
