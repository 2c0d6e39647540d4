"""Renames that put new files in the place of old ones, so that a kill never leaves a mixture.

Each way cleans up by what it finds on the disk, so Ctrl-C may strike between any two steps.
"""

import contextlib
import filecmp
import os
import secrets
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from symbind.base import MXNetError

_SWITCH = ".symbind-switch-"
_MOST_LINKS = 40


def target_of(path: Path) -> Path:
    """What saving to a path replaces: the end of its links, short of one that a switch made."""
    for _ in range(_MOST_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if not (link := _link_at(path)) or _SWITCH in link:
            return path
        path = path.parent / link
    raise OSError("there are too many levels of symbolic links")


def _link_at(path: Path) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def replace_together(staged: Mapping[Path, Path]) -> None:
    """Give each path the new file that lies beside it. Readers look for the last one."""
    changes = dict(staged)
    for path, new in staged.items():
        if len(changes) == 1 or _is_same(path, new):
            os.replace(changes.pop(path), path)
    existing = list(filter(Path.exists, changes))
    if len(changes) == 1:
        replace_together(changes)
    elif not (existing and _switch(changes)):
        _replace_in_turn(changes, existing)


def _is_same(path: Path, new: Path) -> bool:
    try:
        return filecmp.cmp(path, new, shallow=False)
    except OSError:
        return False


def _switch(changes: Mapping[Path, Path]) -> bool:
    """Change all files by one rename, whoever reads them. False if the disk cannot.

    Each path first becomes a link to its old file, by way of the link `now`. Then `now` turns to
    the new files, and each path becomes a plain file again.
    """
    if len({new.stat().st_dev for new in changes.values()}) > 1:
        return False
    folder = next(iter(changes)).with_name(_SWITCH + secrets.token_hex(8))
    try:
        for side in ("old", "new"):
            (folder / side).mkdir(parents=True)
        try:
            os.symlink("old", folder / "now", target_is_directory=True)
            os.symlink("new", folder / "next", target_is_directory=True)
        except OSError:
            shutil.rmtree(folder)
            return False
        for number, (path, new) in enumerate(changes.items()):
            if path.exists():
                _duplicate(path, folder / f"old/{number}")
            os.replace(new, folder / f"new/{number}")
            os.symlink(os.path.relpath(folder / f"now/{number}", path.parent), folder / "link")
            os.replace(folder / "link", path)
        os.replace(folder / "next", folder / "now")
        _settle(changes, folder)
    except BaseException:
        _settle(changes, folder)
        raise
    return True


def _duplicate(path: Path, copy: Path) -> None:
    try:
        os.link(os.path.realpath(path), copy)
    except OSError:
        shutil.copy2(path, copy)


def _settle(paths: Iterable[Path], folder: Path) -> None:
    """Make each link into `folder` the file that it stands for, and then remove the folder."""
    for number, path in enumerate(paths):
        if folder.name not in _link_at(path):
            continue
        try:
            if (file := folder / f"now/{number}").exists():
                os.replace(file, path)
            else:
                path.unlink()
        except OSError as error:
            raise MXNetError(f"{path} is whole, but still links into {folder}: {error}") from error
    shutil.rmtree(folder, ignore_errors=True)


def _replace_in_turn(changes: Mapping[Path, Path], existing: Sequence[Path]) -> None:
    """The last file steps aside first and returns last, so it is never among a mixture."""
    suffix = f".old-{secrets.token_hex(4)}"
    aside = {path: path.with_name(path.name + suffix) for path in existing}
    try:
        for path in reversed(aside):
            os.replace(path, aside[path])
        for path, new in changes.items():
            os.replace(new, path)
    finally:
        if any(map(Path.exists, changes.values())):
            for path, new in changes.items():
                _put_back(path, new, aside.get(path))
        for old in aside.values():
            with contextlib.suppress(OSError):
                old.unlink()


def _put_back(path: Path, new: Path, old: Path | None) -> None:
    try:
        if old is not None and old.exists():
            os.replace(old, path)
        elif old is None and not new.exists():
            path.unlink()
    except OSError as error:
        raise MXNetError(f"Saving failed, and the old {path} is now {old}: {error}") from error
