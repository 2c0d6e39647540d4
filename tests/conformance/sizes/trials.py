"""Runs a subject at other sizes than its own."""

import contextlib
import itertools
import re
from dataclasses import replace

import numpy as np

import symbind as mx
from symbind.compiler.inference import infer
from symbind.compiler.ref import ReferenceProgram
from symbind.runtime.plan import Mode
from symbind.runtime.planner import Planner
from symbind.runtime.session import Session

MOST_TIES_TRIED = 40
TOLERANCES = {"float16": 2e-2, "float32": 3e-4, "float64": 1e-7}


def shapes_of(subject, axes=(), extent=None):
    """The shapes of the inputs, with another extent at `axes`: pairs of a name and a position."""
    return {
        name: tuple(extent if (name, at) in axes else n for at, n in enumerate(x.shape))
        for name, x in subject.inputs.items()
    }


def is_accepted(subject, shapes):
    try:
        infer(subject.ports, shapes, {name: x.dtype for name, x in subject.inputs.items()})
    except mx.MXNetError:
        return False
    return True


def variations(subject):
    """Each set of axes that can grow together, and no part of it alone, with their extent.

    Then each axis that cannot grow, or only with others, which must be refused alike.
    """
    extents = {(n, at): e for n, x in subject.inputs.items() for at, e in enumerate(x.shape)}
    free = {}
    for axis, extent in extents.items():
        if extent and not any(axis in axes for axes in free):
            alike = [other for other in extents if other != axis and extents[other] == extent]
            counts = sorted(range(len(alike) + 1), key=lambda n: min(n, len(alike) - n + 0.5))
            ties = ((axis, *c) for n in counts for c in itertools.combinations(alike, n))
            for axes in itertools.islice(ties, MOST_TIES_TRIED):
                if is_accepted(subject, shapes_of(subject, axes, 2 * extent)):
                    free[axes] = extent
                    break
    return free, {(axis,): extent for axis, extent in extents.items() if (axis,) not in free}


def other_shapes(subject):
    free, bound = variations(subject)
    sizes = [(axes, size) for axes, n in free.items() for size in (2 * n, 1, 0, n + 17)]
    sizes += [(axes, size) for axes, n in bound.items() for size in (n + 1, 1)]
    found = [shapes_of(subject), *(shapes_of(subject, *pair) for pair in sizes)]
    return list({tuple(shapes.values()): shapes for shapes in found}.values())


def pins_a_size(subject):
    """Whether it fails on symbolic sizes, or needs a program for each value of one that may vary.

    All of `cpu`'s passes run, but no kernel is made.
    """
    lowered = []
    target = replace(
        mx.make_target("cpu"), lower=lambda c: lowered.append(c) or ReferenceProgram(c)
    )
    dtypes = {name: x.dtype for name, x in subject.inputs.items()}
    grad_req = dict.fromkeys(subject.differentiated, "write")
    planner = Planner(subject.ports, {}, dtypes, grad_req, target, most=256)

    def needs_a_program(shapes):
        lowered.clear()
        with contextlib.suppress(mx.MXNetError):
            planner.plan(shapes).program(Mode(subject.is_train, bool(grad_req)))
        return bool(lowered)

    needs_a_program(shapes_of(subject))
    return "with symbolic sizes" in planner.explain() or any(
        all(needs_a_program(shapes_of(subject, axes, n * extent)) for n in (5, 6, 7))
        for axes, extent in variations(subject)[0].items()
    )


def resized(subject, shapes):
    """Whole rows are drawn, which keeps the meaning of most inputs, such as boxes."""
    inputs = dict(subject.inputs)
    for name, shape in shapes.items():
        for axis, extent in enumerate(shape):
            x = inputs[name]
            if not x.shape[axis] and extent:
                inputs[name] = np.ones((*x.shape[:axis], extent, *x.shape[axis + 1 :]), x.dtype)
            elif extent != x.shape[axis]:
                rows = np.random.default_rng(extent).permutation(max(extent, x.shape[axis]))
                inputs[name] = x.take(rows[:extent], axis, mode="wrap")
    return inputs


def session_of(subject, target):
    return Session(subject.ports, {}, target=target, max_plans=256)


def outcome(subject, session, inputs):
    """The outputs and gradients, from an arena that is full of NaN; or else the error."""
    with contextlib.suppress(mx.MXNetError):  # that of an earlier size
        mx.nd.waitall()
    for seat in session._whole._idle_seats:
        if seat.workspace._arena is not None:
            seat.workspace._arena.values.fill(255)
    mx.random.seed(0)
    try:
        call = session.call(inputs, subject.is_train, subject.differentiated)
        results = [y.to_numpy() for y in call.outputs]
        if subject.differentiated:
            draw = np.random.default_rng(0).standard_normal
            heads = {at: np.asarray(draw(y.shape)).astype(y.dtype) for at, y in enumerate(results)}
            results += [grad.to_numpy() for grad in call.backward(heads).values()]
    except mx.MXNetError as error:
        return str(error)
    return results


def assert_agree(found, expected):
    if isinstance(found, str) or isinstance(expected, str):
        assert type(found) is type(expected), (found, expected)
        assert re.findall(r"\w\[\d+\]", found) == re.findall(r"\w\[\d+\]", expected), found
        return
    for value, wanted in zip(found, expected, strict=True):
        share = TOLERANCES.get(wanted.dtype.name, 0)
        scale = np.abs(np.where(np.isfinite(wanted), wanted, 0).astype(float)).max(initial=1)
        np.testing.assert_allclose(value, wanted, 0, share * float(scale), strict=True)


def check(subject):
    """`cpu` agrees with `ref` at each size, and gives the same bits when they come in reverse."""
    oracle, forward, backward = (session_of(subject, t) for t in ("ref", "cpu", "cpu"))
    feeds = [resized(subject, shapes) for shapes in other_shapes(subject)]
    results = [outcome(subject, forward, inputs) for inputs in feeds]
    assert not isinstance(results[0], str), results[0]
    for inputs, found in zip(feeds[::-1], results[::-1], strict=True):
        try:
            assert_agree(found, outcome(subject, oracle, inputs))
            if not isinstance(found, str):
                again = outcome(subject, backward, inputs)
                np.testing.assert_equal(found, again, "the order of the shapes left a trace")
        except Exception as error:
            error.add_note(f"{subject} at { {name: x.shape for name, x in inputs.items()} }")
            raise
