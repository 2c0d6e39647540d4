"""Runs a program in a new interpreter, from the root of the checkout."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent
PATIENCE_SECONDS = 180


def run_script(program, *arguments, **environment):
    """The finished process, however it ended. One that hangs is killed, and raises."""
    quiet = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}  # as for a fork beside threads
    return subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(program), *arguments],
        env=os.environ | quiet | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


def run_python(program, *arguments, **environment):
    """What the program prints. It must succeed."""
    done = run_script(program, *arguments, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
