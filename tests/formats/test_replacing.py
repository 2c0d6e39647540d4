"""Whatever stops a save, and wherever, the files are all old or all new."""

import errno
import itertools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from symbind import MXNetError
from symbind.formats import files, turns

NAMES = ["m-symbol.json", "m-0000.states", "m-0000.params"]
NEW = dict.fromkeys(NAMES, b"new")
STEPS = ["replace", "symlink", "link", "mkdir", "unlink", "rmdir", "fsync"]
BEFORE = {
    "all": dict.fromkeys(NAMES, b"old"),
    "the same symbol": dict.fromkeys(NAMES, b"old") | {NAMES[0]: b"new"},
    "no states": {NAMES[0]: b"old", NAMES[2]: b"old"},
}

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")


def readable(folder):
    return {name: (folder / name).read_bytes() for name in NAMES if (folder / name).exists()}


def save(folder, contents):
    folder.mkdir(exist_ok=True)
    files.write_together({folder / name: content for name, content in contents.items()})


def save_watched(folder, after_each_step, has_links=True):
    def watched(step):
        def call(*arguments, **options):
            step(*arguments, **options)
            after_each_step()

        return call

    def refuse(*arguments, **options):
        raise OSError(errno.EPERM, "no links here")

    with pytest.MonkeyPatch.context() as patch:
        for name in STEPS:
            is_refused = name in ("symlink", "link") and not has_links
            patch.setattr(os, name, refuse if is_refused else watched(getattr(os, name)))
        files.write_together({folder / name: content for name, content in NEW.items()})


@pytest.mark.parametrize("before", BEFORE)
def test_a_kill_at_any_step(before, tmp_path):
    """A copy of the folder after a step is what a kill there would leave."""

    def snapshot():
        if not is_copying:
            is_copying.append(True)
            shutil.copytree(folder, tmp_path / f"kill-{next(count)}", symlinks=True)
            is_copying.pop()

    folder, count, is_copying = tmp_path / "live", itertools.count(), []
    save(folder, BEFORE[before])
    save_watched(folder, snapshot)
    assert sorted(os.listdir(folder)) == sorted(NAMES)
    left = [readable(tmp_path / f"kill-{n}") for n in range(next(count))]
    assert [state for state, _ in itertools.groupby(left)] == [BEFORE[before], NEW]
    for killed in tmp_path.glob("kill-*"):
        save(killed, later := dict.fromkeys(NAMES, b"later"))
        assert readable(killed) == later
        assert not any((killed / name).is_symlink() for name in NAMES)


@pytest.mark.parametrize(("before", "has_links"), [({}, True), (BEFORE["all"], False)])
def test_without_the_switch_the_last_file_is_never_in_a_mixture(before, has_links, tmp_path):
    seen = []
    save(tmp_path, before)
    save_watched(tmp_path, lambda: seen.append(readable(tmp_path)), has_links)
    assert all(state in (before, NEW) or NAMES[-1] not in state for state in seen)
    assert (seen[-1], sorted(os.listdir(tmp_path))) == (NEW, sorted(NAMES))


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("before", [{}, BEFORE["no states"]])
def test_an_exception_after_any_step(before, error, has_links, tmp_path):
    def strike():
        if next(steps) == fatal:
            raise error

    for fatal in itertools.count():
        steps = itertools.count()
        save(folder := tmp_path / str(fatal), before)
        try:
            save_watched(folder, strike, has_links)
        except (KeyboardInterrupt, MXNetError):
            assert readable(folder) in (before, NEW)
        else:
            assert readable(folder) == NEW
        assert not any((folder / name).is_symlink() for name in NAMES)
        if next(steps) <= fatal:
            break
    assert fatal > len(NAMES)


@pytest.mark.concurrent
def test_workers_may_all_save_one_checkpoint(tmp_path):
    with ThreadPoolExecutor(4) as workers:
        for epoch in range(20):
            saves = [dict.fromkeys(NAMES, bytes([epoch, worker])) for worker in range(4)]
            list(workers.map(save, [tmp_path] * 4, saves))
            assert sorted(os.listdir(tmp_path)) == sorted(NAMES)
            assert readable(tmp_path) in saves


def test_a_reader_waits_for_a_file_that_a_save_has_moved(tmp_path, monkeypatch):
    def read_if_missing():
        if not path.exists() and not reads:
            reads.append(reader.submit(files.read_bytes, path))
            reads[0].add_done_callback(lambda _: has_tried.set())
            has_tried.wait()

    path, reads, has_tried = tmp_path / NAMES[-1], [], threading.Event()
    save(tmp_path, BEFORE["all"])
    monkeypatch.setattr(turns.time, "sleep", lambda _: has_tried.set())
    with ThreadPoolExecutor(1) as reader:
        save_watched(tmp_path, read_if_missing, has_links=False)
    assert reads[0].result() == b"new"


def test_a_save_from_within_a_save_does_not_wait(tmp_path, monkeypatch):
    """A handler of SIGTERM may run between any two steps."""

    def handler():
        if not is_saving:
            is_saving.append(True)
            save(tmp_path, {"rescue": b"state"})
            is_saving.pop()

    is_saving = []
    monkeypatch.setattr(turns.time, "sleep", lambda _: pytest.fail("it waited"))
    save_watched(tmp_path, handler)
    assert readable(tmp_path) == NEW and (tmp_path / "rescue").read_bytes() == b"state"


def test_a_writer_that_never_ends_its_turn_only_delays_others(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "_PATIENCE", 0.01)
    with turns.turn_at([tmp_path / "other"]), ThreadPoolExecutor(1) as worker:
        worker.submit(save, tmp_path, NEW).result()
    assert readable(tmp_path) == NEW


def test_a_users_link_survives_the_switch(tmp_path):
    save(tmp_path / "store", BEFORE["all"])
    (tmp_path / NAMES[2]).symlink_to(f"store/{NAMES[2]}")
    save(tmp_path, NEW)
    assert (tmp_path / NAMES[2]).is_symlink() and readable(tmp_path) == NEW
