"""The threads of a container with a quota."""

import os

import pytest

from symbind.base import cgroups, settings


def v1(group, quota):
    return {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("memberships", "files", "ranks", "threads"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 1, 2),
        ("0::/", {"cpu.max": "5000 100000"}, 1, 1),
        ("0::/", {"cpu.max": "max 100000"}, 1, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 1, 64),
        ("0::/", {"cpu.max": "800000 100000"}, 4, 2),
        ("0::/a/b:c", {"a/cpu.max": "250000 100000", "a/b:c/cpu.max": "800000 100000"}, 1, 3),
        ("4:cpu,cpuacct:/docker/unseen\n0::/", v1("", "400000"), 1, 4),
        ("5:cpuset:/b\n4:cpu:/a", v1("", "-1") | v1("a", "600000") | v1("b", "100000"), 1, 6),
        (None, {}, 1, 64),
    ],
)
def test_threads_follow_the_quota(tmp_path, monkeypatch, memberships, files, ranks, threads):
    for path, text in (files | ({"own": memberships} if memberships else {})).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "_MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(cgroups, "_HIERARCHIES", tmp_path)
    monkeypatch.setattr(settings, "cpu_quota", cgroups.cpu_quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("SYMBIND_NUM_THREADS", raising=False)
    monkeypatch.setenv("MPI_LOCALNRANKS", str(ranks))
    assert settings.thread_count() == threads
