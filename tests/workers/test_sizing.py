"""How many processes each role gets."""

import os

import pytest

from screening import cores
from screening.config import Settings
from workers import sizing
from workers.roles import Role

ROLES = (Role.LISTENER, Role.GRADE, Role.REPORT, Role.DELIVER, Role.WEB)


@pytest.mark.parametrize(
    ("count", "gpu", "settings", "expected"),
    [
        (2, False, {}, [1, 1, 1, 1, 1]),
        (2, True, {}, [1, 1, 1, 1, 1]),
        (16, False, {}, [2, 1, 4, 2, 1]),
        (16, True, {}, [3, 3, 6, 3, 1]),
        (16, True, {"engine": "cpu"}, [2, 1, 4, 2, 1]),
        (16, True, {"processes": {"deliver": 1, "report": 9}}, [3, 3, 9, 1, 1]),
        (256, True, {}, [6, 6, 12, 6, 1]),
    ],
)
def test_roles_share_the_cores(monkeypatch, count, gpu, settings, expected):
    monkeypatch.setattr(sizing, "gpu_present", lambda: gpu)
    assert [sizing.process_count(role, Settings(**settings), count) for role in ROLES] == expected


@pytest.mark.parametrize(("quota", "expected"), [("150000 100000\n", 2), ("max 100000\n", 64), (None, 64)])
def test_a_container_gets_its_quota_and_not_its_host(monkeypatch, tmp_path, quota, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(cores, "_QUOTA", tmp_path / "cpu.max")
    if quota:
        (tmp_path / "cpu.max").write_text(quota)
    assert cores.usable_cores() == expected
