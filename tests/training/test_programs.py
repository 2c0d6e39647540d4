"""Whole programs give the numbers that MXNet 1.9.1 gave, once `mended.py` had corrected it."""

import numpy as np
import pytest

import symbind as mx
from tests.training.programs import PROGRAMS, RECORDED

pytestmark = pytest.mark.filterwarnings("ignore:This optimizer's rescale_grad")


def check(name, folder):
    with np.load(RECORDED) as recorded:
        expected = {k.split(":", 1)[1]: recorded[k] for k in recorded if k.startswith(f"{name}:")}
    found = PROGRAMS[name](mx, folder)
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        assert found[key].shape == values.shape
        np.testing.assert_allclose(found[key], values, rtol=1e-4, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_gives_mxnets_numbers(name, tmp_path):
    check(name, tmp_path)


@pytest.mark.parametrize("name", ["fit_sgd_momentum", "fit_adam_clipped", "custom_operator", "gan"])
def test_program_on_compiled_kernels(name, tmp_path, monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "cpu")
    check(name, tmp_path)


@pytest.mark.parametrize("engine", ["NaiveEngine", "ThreadedEngine"])
@pytest.mark.parametrize("name", ["custom_operator", "several_contexts"])
def test_program_on_the_other_engines(name, engine, tmp_path):
    with mx.engine.use(engine):
        check(name, tmp_path)
