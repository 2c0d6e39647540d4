"""Operators are declared as MXNet 1.9.1 declares them."""

import typing

import pytest

from symbind.ops import registry
from symbind.ops.attributes import REQUIRED
from tests.conformance.recordings import mxnet_operators

OPEN_ENDED = {"Custom"}  # The user's class declares its inputs and attributes.

DECLARED = [spec for spec in mxnet_operators() if spec["name"] not in OPEN_ENDED]
each_operator = pytest.mark.parametrize("spec", DECLARED, ids=lambda spec: spec["name"])


def test_the_open_ended_operators_exist():
    assert all(map(registry.find, OPEN_ENDED))


def test_every_operator_has_a_docstring():
    assert not [operator.name for operator in registry.operators() if not operator.doc]


@each_operator
def test_declaration(spec):
    operator = registry.find(spec["name"])
    assert operator is not None and operator.name == spec["name"]
    assert [alias for alias in spec["aliases"] if registry.find(alias) is not operator] == []

    assert (operator.variadic is not None) == spec["variadic"]
    if not spec["variadic"]:
        unlisted = operator.states - set(spec["inputs"])  # MXNet's oldest operators list no states.
        assert [name for name in operator.inputs if name not in unlisted] == spec["inputs"]
    if spec["input_count_attribute"]:
        assert operator.count == spec["input_count_attribute"]

    assert [name for name in spec["attributes"] if not operator.accepts(name)] == []
    shared = [name for name in spec["attributes"] if name in operator.attributes]
    assert [name for name in operator.attributes if name in shared] == shared, "order"
    for name in shared:
        check_attribute(operator.attributes[name], spec["attributes"][name])
    extra = (a for name, a in operator.attributes.items() if name not in spec["attributes"])
    assert [attribute.name for attribute in extra if attribute.default is REQUIRED] == []


def check_attribute(attribute, spec):
    if typing.get_origin(attribute.annotation) is typing.Literal:
        assert set(spec["choices"]) <= set(typing.get_args(attribute.annotation)), attribute.name
    if spec["required"]:
        return  # A default where MXNet has none breaks no model.
    assert attribute.default is not REQUIRED, attribute.name
    if spec["default"] == "None":
        assert attribute.default in (None, ()), attribute.name
        return
    expected = attribute.parse(spec["default"])
    if isinstance(expected, float | tuple):
        expected = pytest.approx(expected, rel=1e-6, abs=0)  # MXNet prints them as float32.
    assert attribute.default == expected, attribute.name
