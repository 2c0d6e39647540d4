"""Markdown tables that are printed a row at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence

ABSENT = "-"


class Table:
    """The first column is flush left, and as wide as the `names` to come."""

    def __init__(self, headings: Sequence[str], names: Iterable[str]) -> None:
        name_width = max(map(len, [headings[0], *names]))
        self._widths = [name_width, *(max(len(heading), 9) for heading in headings[1:])]
        print()
        self.row(*headings)
        self.row("-" * name_width, *("-" * (width - 1) + ":" for width in self._widths[1:]))

    def row(self, name: str, *cells: str) -> None:
        padded = [name.ljust(self._widths[0]), *map(str.rjust, cells, self._widths[1:])]
        print(f"| {' | '.join(padded)} |", flush=True)


def print_beside(
    peer: str, figures: Mapping[str, float], headings: Sequence[str], text: Callable[[float], str]
) -> None:
    """A table of the figures, each also as a multiple of the peer's."""
    table, unit = Table([*headings, f"Of {peer}'s"], figures), figures.get(peer)
    for name, figure in figures.items():
        table.row(name, text(figure), f"{figure / unit:.2f}x" if unit else ABSENT)


def duration(seconds: float) -> str:
    for unit, size in (("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:#.3g}".rstrip(".") + f" {unit}"
    return f"{seconds:.2f} s"


def verdict(target: str, is_met: bool) -> bool:
    print(f"\nTarget: {target}: {'met' if is_met else 'MISSED'}.", flush=True)
    return is_met
