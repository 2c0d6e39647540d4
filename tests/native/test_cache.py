"""The files of the cache."""

import os
import stat

import pytest

from symbind.native import cache

posix = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")
KEYS = [digit * 40 for digit in "abcd"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMBIND_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@posix
def test_entries_are_private_and_those_that_others_could_write_are_not_run(folder, monkeypatch):
    cache.write(KEYS[0], b"code")
    entry = folder / KEYS[0]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, entry)] == [0o700, 0o600]
    entry.chmod(0o666)
    assert cache.read(KEYS[0]) is None
    entry.chmod(0o444)
    assert cache.read(KEYS[0]) == b"code"
    if os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    else:
        os.chown(entry, 12345, -1)
    assert cache.read(KEYS[0]) is None


@pytest.mark.parametrize("limit", ["bytes", "entries"])
def test_what_was_unused_for_longest_goes_first_and_other_files_stay(limit, folder, monkeypatch):
    if limit == "bytes":
        monkeypatch.setenv("SYMBIND_CACHE_MB", "1")
    else:
        monkeypatch.setattr(cache, "MAX_ENTRIES", 2)
    for age, key in enumerate(KEYS):
        cache.write(key, bytes(400_000))
        os.utime(folder / key, (age, age))
    (folder / "notes.txt").write_bytes(bytes(2 << 20))
    assert cache.read(KEYS[0])
    cache.trim()
    assert sorted(os.listdir(folder)) == [KEYS[0], KEYS[3], "notes.txt"]


def test_a_full_disk_or_ctrl_c_leaves_the_old_entry_and_no_other_file(folder):
    def pieces(error):
        yield b"half"
        raise error

    cache.write(KEYS[0], b"code")
    cache.store(KEYS[0], pieces(OSError(28, "No space left on device")))
    with pytest.raises(KeyboardInterrupt):
        cache.store(KEYS[0], pieces(KeyboardInterrupt()))
    assert (os.listdir(folder), cache.read(KEYS[0])) == ([KEYS[0]], b"code")


def test_a_read_only_cache_serves(folder, monkeypatch):
    def refuse(*_):
        raise OSError(30, "Read-only file system")

    cache.write(KEYS[0], b"code")
    os.utime(folder / KEYS[0], (0, 0))
    for name in ("utime", "open", "unlink"):
        monkeypatch.setattr(os, name, refuse)
    cache.write(KEYS[1], b"more")
    assert (cache.read(KEYS[0]), cache.read(KEYS[1])) == (b"code", None)
