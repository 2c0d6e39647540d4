"""Reads and replays the recordings in mxnet/. Its README describes their format."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

import symbind as mx

FOLDER = Path(__file__).parent / "mxnet"
FAMILIES = sorted(path.stem for path in FOLDER.glob("cases/*.json"))
STALE_GRADIENT = 7

# The cases whose data decides a size. They are several programs, which only an executor runs.
CUT = {"contrib/_contrib_boolean_mask-1"}


def mxnet_operators():
    return json.loads((FOLDER / "operators.json").read_text(encoding="utf-8"))


@functools.cache
def _archive(family):
    with np.load(FOLDER / "cases" / f"{family}.npz") as archive:
        return dict(archive)


class Case:
    """One recording. Its fields are attributes, and `arrays(field)` looks up their keys."""

    def __init__(self, family, fields):
        vars(self).update(fields)
        self.family = family
        self.id = f"{family}/{self.name}"

    def __repr__(self):
        return self.id

    def arrays(self, field):
        keys, archive = getattr(self, field), _archive(self.family)
        if isinstance(keys, dict):
            return {name: archive[key] for name, key in keys.items()}
        return [archive[key] for key in keys]

    def inputs(self):
        return self.arrays("args") | self.arrays("aux_before")

    def bind(self, target, grad_req=None, grads_before=None):
        grad_req = grad_req or self.grad_req
        args = self.arrays("args")
        stale = {n: np.full_like(args[n], STALE_GRADIENT) for n in args if grad_req[n] != "null"}
        grads = stale | (grads_before or self.arrays("grads_before"))
        args, grads, states = map(_to_ndarrays, (args, grads, self.arrays("aux_before")))
        symbol = mx.sym.load_json(self.symbol)
        return symbol.bind(mx.cpu(), args, grads or None, grad_req, states, target=target)

    def run(self, executor):
        """The outputs, as they were before the backward pass."""
        outputs = [output.asnumpy() for output in executor.forward(is_train=self.is_train)]
        if self.backward:
            heads = [mx.nd.array(head, dtype=head.dtype) for head in self.arrays("head_grads")]
            executor.backward(heads or None)
        return outputs

    def assert_matches(self, actual, expected, label):
        message = f"{self.id}: {label}"
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), message
        if expected.dtype.kind == "f":
            wide = actual.astype(np.float64), expected.astype(np.float64)
            np.testing.assert_allclose(*wide, self.rtol, self.atol, err_msg=message)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=message)


def _to_ndarrays(arrays):
    return {name: mx.nd.array(array, dtype=array.dtype) for name, array in arrays.items()}


@functools.cache
def all_cases():
    def read(family):
        return json.loads((FOLDER / "cases" / f"{family}.json").read_text(encoding="utf-8"))

    return [Case(family, fields) for family in FAMILIES for fields in read(family)]


def supported_cases():
    return [case for case in all_cases() if case.id not in CUT]


def by_family(cases):
    """A parameter of a test for each family, holding its cases."""
    groups = {}
    for case in cases:
        groups.setdefault(case.family, []).append(case)
    return [pytest.param(group, id=family) for family, group in groups.items()]
