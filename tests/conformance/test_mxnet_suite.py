"""MXNet's own unit tests, where a copy of them with its runner lies in ../shared."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = Path(__file__).parents[3] / "shared" / "mxnet-tests"
NAMES = json.loads((SUITE / "passes.json").read_text()) if SUITE.exists() else {}
# These run large networks or many steps, for which kernels repay their compiling.
HEAVY = "^test_(dtype|summary|batchnorm_chnls|ctc_loss_train)$"

pytestmark = [
    pytest.mark.conformance,
    pytest.mark.skipif(not NAMES, reason="needs MXNet's tests in ../shared/mxnet-tests"),
]


def known_failures():
    """The reason for each, by its file and name."""
    lines = Path(__file__).with_name("mxnet_failures.txt").read_text().splitlines()
    return dict(line.split(": ", 1) for line in lines if not line.startswith("#"))


def runs():
    for file, names in NAMES.items():
        heavy = [name for name in names if re.search(HEAVY, name)]
        yield pytest.param(file, [name for name in names if name not in heavy], "ref", id=file)
        if heavy:
            yield pytest.param(file, heavy, "cpu", id=f"{file}-heavy")


def test_nine_in_ten_are_expected_to_pass():
    every = {f"{file}.{name}" for file, names in NAMES.items() for name in names}
    assert known_failures().keys() <= every
    assert len(known_failures()) <= len(every) / 10


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("file", "names", "target"), list(runs()))
def test_only_the_known_ones_fail(file, names, target):
    command = [sys.executable, SUITE / "run.py", file, "-v", "-k", f"^({'|'.join(names)})$"]
    environment = os.environ | {"SYMBIND_TARGET": target}
    report = subprocess.check_output(command, env=environment, text=True)
    assert f" of {len(names)} pass" in report
    known = known_failures()
    failed = [f"{file}.{name}" for name in re.findall(r"^ +(test_\w+):", report, re.M)]
    assert known.keys() >= set(failed), report
    if failed:
        pytest.xfail("".join(f"\n    {name}: {known[name]}" for name in failed))
