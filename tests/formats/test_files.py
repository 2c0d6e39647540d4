import errno
import io
import os

import pytest

from symbind import MXNetError
from symbind.formats import files

OLD = {"model-symbol.json": b"old graph", "model-0000.params": b"old weights"}
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and modes")


@pytest.fixture
def checkpoint(tmp_path):
    files.write_together({tmp_path / name: content for name, content in OLD.items()})
    return [tmp_path / name for name in OLD]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def failing(function, *failing_calls):
    calls = []

    def stand_in(*args, **options):
        calls.append(args)
        if len(calls) in failing_calls:
            raise OSError(errno.ENOSPC, "No space left on device")
        return function(*args, **options)

    return stand_in


def test_files_are_replaced_and_nothing_else_is_left(checkpoint, tmp_path):
    files.write_together(dict.fromkeys(checkpoint, (b"n", b"ew")))
    assert contents(tmp_path) == dict.fromkeys(OLD, b"new")


@pytest.mark.parametrize("call", [1, 2])
@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_failure_leaves_both_old_files(
    checkpoint, tmp_path, monkeypatch, step, call, has_hard_links
):
    monkeypatch.setattr(os, step, failing(getattr(os, step), call))
    if not has_hard_links:
        monkeypatch.setattr(os, "link", failing(os.link, 1))
    with pytest.raises(MXNetError, match=r"Cannot write .*model-.*: No space left"):
        files.write_together(dict.fromkeys(checkpoint, b"new"))
    assert contents(tmp_path) == OLD


def test_a_failure_leaves_no_new_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "replace", failing(os.replace, 2))
    with pytest.raises(MXNetError):
        files.write_together({tmp_path / name: b"new" for name in OLD})
    assert contents(tmp_path) == {}


def test_an_old_file_that_cannot_be_put_back_is_kept(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "replace", failing(os.replace, 3, 4))
    monkeypatch.setattr(os, "symlink", failing(os.symlink, 1))
    with pytest.raises(MXNetError, match=r"the old .*model-symbol\.json is now"):
        files.write_together(dict.fromkeys(checkpoint, b"new"))
    assert set(OLD.values()) <= set(contents(tmp_path).values())


def test_ctrl_c_leaves_both_old_files(checkpoint, tmp_path):
    def interrupted():
        yield b"half"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        files.write_together({checkpoint[0]: b"new", checkpoint[1]: interrupted()})
    assert contents(tmp_path) == OLD


@posix_only
def test_a_link_and_a_mode_survive(checkpoint, tmp_path):
    link = tmp_path / "latest"
    link.symlink_to(checkpoint[0])
    checkpoint[0].chmod(0o600)
    files.write(link, b"new")
    assert (link.is_symlink(), checkpoint[0].read_bytes()) == (True, b"new")
    assert checkpoint[0].stat().st_mode & 0o777 == 0o600


def test_a_stream_that_takes_a_little_at_a_time_gets_everything():
    class Narrow(io.BytesIO):
        def write(self, data):
            return super().write(data[:2])

    files.write(stream := Narrow(), b"seven b")
    assert stream.getvalue() == b"seven b"


def test_bad_places_are_named(tmp_path):
    with pytest.raises(MXNetError, match=r"Cannot read .*absent"):
        files.read_bytes(tmp_path / "absent")
    with pytest.raises(MXNetError, match="not int"):
        files.read_bytes(0)
    for place in (tmp_path, tmp_path / "absent" / "file"):
        with pytest.raises(MXNetError, match="Cannot write"):
            files.write(place, b"new")
