"""Run mypy on the source, laid out as it is installed."""

import subprocess
import sys

from installed_tree import ROOT, link_tree

TREE = ROOT / "build" / "typecheck"

if __name__ == "__main__":
    link_tree(TREE)
    command = [sys.executable, "-m", "mypy", "--config-file", ROOT / "pyproject.toml"]
    sys.exit(subprocess.call([*command, "-p", "symbind"], cwd=TREE))
