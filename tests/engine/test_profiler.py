"""mx.profiler."""

import json
import os

import pytest

import symbind as mx
from tests.engine.support import Tasks, fail, output_of


@pytest.fixture(autouse=True)
def trace(tmp_path):
    """A function that dumps the trace and returns its events, each with its row's name."""
    path = tmp_path / "trace.json"

    def events():
        mx.profiler.dump()
        found = json.loads(path.read_text())["traceEvents"]
        rows = {event["tid"]: event["args"]["name"] for event in found if event["ph"] == "M"}
        return [{**event, "row": rows.get(event["tid"])} for event in found if event["ph"] != "M"]

    mx.profiler.set_config(filename=path, profile_all=True, aggregate_stats=True)
    yield events
    mx.profiler.set_config(filename=path)
    mx.profiler.dump()
    mx.profiler.dumps(reset=True)


def counts(category):
    rows = json.loads(mx.profiler.dumps(format="json"))["Time"].get(category, {})
    return {name: row["Count"] for name, row in rows.items()}


def test_a_split_task_shows_on_each_core_and_counts_once(engine, use_threads, trace):
    use_threads(2)
    tasks = Tasks()
    tasks.add([tasks.add(size=2, meet=2)], nanoseconds=1_000_000)
    graph = tasks.graph()
    mx.profiler.set_state("run")
    engine.push(graph)
    *shares, last = sorted(trace(), key=lambda event: event["ts"])
    assert sorted((s["name"], s["row"]) for s in shares) == [("layer0", f"core {n}") for n in "01"]
    assert (last["name"], last["dur"] >= 1000) == ("layer1", True)
    assert counts("layer") == {"layer0": 1, "layer1": 1}


def test_the_steps_of_a_generator_are_layers():
    mx.profiler.set_state("run")
    mx.engine.push(lambda: (name for name in ["a", None, "b", "a"]), name="all")
    assert (counts("layer"), counts("operation")) == ({"a": 2, "b": 1}, {"all": 1})


def test_the_table_has_a_row_for_each_layer():
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=8, name="first")
    net = mx.sym.FullyConnected(net, num_hidden=8, name="second")
    exe = net.simple_bind(mx.cpu(), grad_req="null", data=(1, 8), target="cpu")
    exe.forward()
    mx.profiler.set_state("run")
    for _ in range(3):
        exe.forward()
    mx.profiler.set_state("stop")
    exe.forward()
    layers = counts("layer")
    assert set(layers) == {"first", "second"}
    assert layers["first"] == layers["second"] and layers["first"] % 3 == 0
    assert "second" in mx.profiler.dumps(reset=True)
    assert mx.profiler.dumps() == ""


def test_only_what_is_pushed_while_it_runs_is_recorded(threaded, trace):
    for name, change in [
        ("before", lambda: mx.profiler.set_state("run")),
        ('<"first">', mx.profiler.pause),
        ("paused", mx.profiler.resume),
        ("second", mx.profiler.set_state),
        ("after", int),
    ]:
        threaded.push(int, name=name)
        change()
    events = trace()
    assert [event["name"] for event in events] == ['<"first">', "second"]
    assert all("worker" in event["row"] for event in events)
    assert trace() == []


def test_rows_are_sorted_as_asked():
    mx.profiler.set_state("run")
    for name in "abbccc":
        mx.engine.push(int, name=name)
    rows = mx.profiler.dumps(sort_by="count").splitlines()[2:]
    assert [row.split()[:2] for row in rows] == [["c", "3"], ["b", "2"], ["a", "1"]]
    assert mx.profiler.dumps(sort_by="count", ascending=True).splitlines()[2:] == rows[::-1]


def test_profiling_leaves_errors_to_the_next_wait():
    mx.engine.push(fail())
    mx.profiler.set_state("run")
    with pytest.raises(mx.MXNetError, match="boom"):
        mx.engine.wait_for_all()


def test_a_programs_own_marks(trace):
    mx.profiler.set_state("run")
    domain = mx.profiler.Domain("mine")
    task, counter = domain.new_task("load"), domain.new_counter("batches", 1)
    task.start()
    counter += 2
    domain.new_marker("epoch").mark()
    task.stop()
    found = [(event["name"], event["ph"], event.get("args")) for event in trace()]
    counted = [("batches", "C", {"batches": value}) for value in (1, 3)]
    assert found == [("load", "X", None), *counted, ("epoch", "i", None)]


def test_a_continuous_trace_is_written_at_exit(tmp_path):
    script = """
        import sys, symbind as mx
        mx.profiler.set_config(filename=sys.argv[1], continuous_dump=True)
        mx.profiler.set_state("run")
        mx.engine.push(int, name="last work")
    """
    output_of(script, str(tmp_path / "exit.json"))
    assert "last work" in (tmp_path / "exit.json").read_text()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_profiles_although_another_thread_was_dumping_at_the_fork():
    script = """
        import os, signal, threading, symbind as mx
        from symbind.formats import files

        writing = threading.Event()
        files.write = lambda *_: (writing.set(), threading.Event().wait())
        threading.Thread(target=mx.profiler.dump, daemon=True).start()
        writing.wait()
        if not (child := os.fork()):
            signal.alarm(20)
            os._exit(len(mx.profiler.dumps()))
        print(os.waitpid(child, 0)[1])
    """
    assert output_of(script) == ["0"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mx.profiler.set_config(file_name="x"), "Did you mean 'filename'"),
        (lambda: mx.profiler.set_state("start"), "'run' or 'stop'"),
        (lambda: mx.profiler.dumps(format="csv"), "'table' or 'json'"),
        (lambda: mx.profiler.dumps(sort_by="name"), "total, avg"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(mx.MXNetError, match=message):
        mistake()
