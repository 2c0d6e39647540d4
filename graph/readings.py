"""What else a graph may mean, where its file leaves a doubt. Errors use this to give advice."""

from collections.abc import Callable, Iterator, Sequence

from symbind.graph.layer import Layer, Port, layers_of, map_layers

# Gives a layer as its author may have meant it, or the same layer if there is no doubt.
Reading = Callable[[Layer], Layer]

_advice: dict[Reading, str] = {}


def register(reading: Reading, advice: str) -> None:
    """`advice` tells a user, for whom only this reading works, how to choose it."""
    _advice[reading] = advice


def other_readings(outputs: Sequence[Port]) -> Iterator[tuple[Sequence[Port], str]]:
    """The graph under each reading that changes it, with that reading's advice."""
    for reading, advice in _advice.items():
        if any(reading(layer) is not layer for layer in layers_of(outputs)):
            yield map_layers(outputs, reading), advice
