"""Jobs of two and three ranks on each engine. `ranks` has the cases that share a job."""

import functools
import pickle

import numpy as np
import pytest

import symbind as mx
from tests.distributed import ranks, trainings
from tests.distributed.jobs import run_job


@functools.cache
def weights_of_one_process(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMBIND_TARGET", "ref")
        return trainings.TRAININGS[name](0, 1, "local")


def assert_healthy(folder, size, *chosen, **environment):
    status, output = run_job(size, "ranks", folder, *chosen, **environment)
    assert status == 0, output
    outcomes = [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(size)]
    assert list(outcomes[0]) == list(chosen or (*trainings.TRAININGS, *ranks.CHECKS))
    for name in outcomes[0].keys() & trainings.TRAININGS.keys():
        first, *others = (outcome[name] for outcome in outcomes)
        np.testing.assert_equal(others, [first] * len(others), name)
        for key, expected in weights_of_one_process(name).items():
            np.testing.assert_allclose(first[key], expected, 1e-5, 1e-6, err_msg=f"{name}: {key}")


@pytest.mark.parametrize("engine", mx.engine.ENGINE_NAMES)
@pytest.mark.parametrize("size", [2, 3])
def test_ranks_train_as_one_process_would_and_pass_their_checks(tmp_path, size, engine):
    assert_healthy(tmp_path, size, MXNET_ENGINE_TYPE=engine)


def test_ranks_train_alike_on_compiled_kernels(tmp_path):
    assert_healthy(tmp_path, 2, "fit", SYMBIND_TARGET="cpu")


@pytest.mark.parametrize(
    ("size", "engine", "failure", "message"),
    [
        (2, "NaiveEngine", "step 2.2:raises", "the disk is full"),
        (3, "ThreadedEngine", "step 2.2:raises", "the disk is full"),
        (3, "NaiveEngine", "step 2.2:dies", ""),
        (2, "ThreadedEnginePerDevice", "step 2.2:dies", ""),
        (2, "ThreadedEngine", "step 2.0:exits", "while rank 1 is at exit"),
        (3, "ThreadedEnginePerDevice", "step 2.2:exits", "while rank 1 is at exit"),
    ],
)
def test_a_rank_that_fails_ends_the_job_and_spares_the_checkpoint(
    tmp_path, size, engine, failure, message
):
    status, output = run_job(size, "failing", tmp_path / "net", failure, MXNET_ENGINE_TYPE=engine)
    assert status != 0 and message in output, output
    symbol, args, _ = mx.model.load_checkpoint(tmp_path / "net", 0)
    assert {*args, "data", "softmax_label"} == set(symbol.list_arguments())
    assert all(np.isfinite(x.asnumpy()).all() for x in args.values())


@pytest.mark.parametrize(
    ("failure", "seconds", "message"),
    [
        ("shapes", 600, "disagree on the key 'fc0_weight'"),
        ("start:raises", 600, "the disk is full"),
        ("start:exits", 1, "Timeout"),
    ],
)
def test_a_job_that_cannot_start_ends(tmp_path, failure, seconds, message):
    deadline = {"SYMBIND_MPI_START_SECONDS": str(seconds)}
    status, output = run_job(2, "failing", tmp_path / "net", failure, **deadline)
    assert status != 0 and message in output, output
