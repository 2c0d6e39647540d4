import pytest

from symbind.compiler.passes import points


@pytest.fixture
def tiles_on_few_pixels(monkeypatch):
    """So that small images test the tiles of large filters that learn."""
    monkeypatch.setattr(points, "_LEAST_PIXELS_PER_LANE", 0)
