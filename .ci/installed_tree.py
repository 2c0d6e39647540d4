"""The source as it is installed, in a tree of links, for tools that do not follow `package-dir`."""

import shutil
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def link_tree(tree: Path) -> None:
    """Make `tree`/symbind anew."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    folders = project["tool"]["setuptools"]["package-dir"]
    links = {entry.name: entry for entry in (ROOT / folders.pop("symbind")).iterdir()}
    links |= {name.removeprefix("symbind."): ROOT / folder for name, folder in folders.items()}
    package = tree / "symbind"
    shutil.rmtree(package, ignore_errors=True)  # It removes links, and does not follow them.
    package.mkdir(parents=True)
    for name, target in links.items():
        (package / name).symlink_to(target)
