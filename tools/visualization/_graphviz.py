"""All that needs the graphviz package."""

import shutil
from collections.abc import Callable
from typing import Any

import graphviz

from symbind.visualization._markup import Picture, printable


class Plot(graphviz.Digraph):  # type: ignore[misc]
    """A graph that still shows something in Jupyter if Graphviz's program is missing."""

    substitute: Callable[[], Picture] | None = None

    def _repr_mimebundle_(self, *args: Any, **kwargs: Any) -> Any:
        if self.substitute is None or shutil.which("dot"):
            return super()._repr_mimebundle_(*args, **kwargs)
        return {"text/html": self.substitute().html}


def as_label(text: str) -> Any:
    """Graphviz would read backslashes, entities and enclosing angle brackets."""
    return graphviz.escape(printable(text).replace("&", "&amp;"))
