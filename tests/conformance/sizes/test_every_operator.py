"""A missed guard is a silently wrong number, so each operator runs at other sizes than its own."""

import functools
import random

import pytest

from symbind.ops import registry
from tests.conformance.sizes import subjects, trials

PARTS = 4  # of each family's operators, for the workers to share
CASES_PLANNED = 4  # of each operator

# Exactly the operators that need a program for each value of some size, in some of their cases.
PINNING = {
    # Python computes them.
    *(f"_linalg_{name}" for name in ("det", "gelqf", "inverse", "potrf", "potri", "slogdet")),
    *("_linalg_syevd", "_linalg_trsm", "onnx.BitCast", "onnx.Det"),
    # The step along a diagonal is a number.
    *("_linalg_extractdiag", "_linalg_extracttrian", "_linalg_makediag", "_linalg_sumlogdiag"),
    *("diag", "onnx.Einsum"),
    # A transform follows the factors of its length.
    *("_contrib_fft", "_contrib_ifft", "onnx.DFT", "onnx.STFT"),
    # The extents of a kernel.
    *("onnx.CausalConvWithState", "onnx.ConvTranspose"),
}

# Those without a case here, besides the ones whose sizes follow from data.
UNTRIED = {
    *("reset_arrays", "onnx.MelWeightMatrix", "onnx.RoundToBfloat16"),
    *(
        "onnx.Optional",
        "onnx.OptionalHasElement",
        "onnx.ConcatFromSequence",
        "onnx.SplitToSequence",
    ),
    *(f"onnx.Sequence{name}" for name in ("At", "Construct", "Erase", "Insert", "Length")),
}

each_family = pytest.mark.parametrize("family", ["mxnet", "onnx"])
each_part = pytest.mark.parametrize("part", range(PARTS))


@pytest.fixture(autouse=True)
def without_validation(monkeypatch):
    """It adds guards of its own, which could hide a missed one."""
    monkeypatch.delenv("SYMBIND_CHECK_PASSES")


@functools.cache
def cases_of(family):
    found = subjects.by_operator(getattr(subjects, f"{family}_subjects")())
    return {name: found[name] for name in sorted(found)}


def spread(cases, count):
    return cases[:: -(-len(cases) // count)]


@pytest.mark.conformance
@pytest.mark.timeout(1800)
@each_family
@each_part
def test_cpu_agrees_with_ref_at_other_sizes(family, part):
    for cases in list(cases_of(family).values())[part::PARTS]:
        trials.check(cases[0])


@pytest.mark.conformance
@each_family
@each_part
def test_only_the_listed_operators_pin_a_size(family, part):
    share = list(cases_of(family).items())[part::PARTS]
    cases = {name: found for name, found in share if "_expanded" not in found[0].name}
    found = {n for n in cases if any(map(trials.pins_a_size, spread(cases[n], CASES_PLANNED)))}
    assert found == PINNING & cases.keys()


@pytest.mark.conformance
def test_every_operator_has_a_case():
    tried = cases_of("mxnet").keys() | cases_of("onnx").keys()
    ours = (
        op for op in registry._operators.values() if op.body.__module__.startswith("symbind.ops")
    )
    sized = {name + part for name in subjects.SIZED_BY_DATA for part in ("", ".survey", ".finish")}
    assert {op.name for op in ours if op.inputs or op.variadic} - tried - sized == UNTRIED


@pytest.mark.parametrize("seed", range(6))
def test_a_sample(seed):
    cases = random.Random(seed).choice(list(cases_of("mxnet").values()))
    trials.check(cases[0])
