"""The short fault run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import needs


def test_nothing_is_lost_or_reported_twice_on_either_deployment():
    needs.program("redis-server")
    if os.geteuid():
        pytest.skip("needs root, to mount a small disk")
    command = [sys.executable, "-m", "benchmarks.faults", "--studies=56", "--rounds=1", "--seconds=1"]
    options = {"cwd": Path(__file__).parents[2], "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # Together, since each spends most of its time waiting for leases to run out.
    runs = [subprocess.Popen([*command, f"--deployment={name}"], **options) for name in ("single", "cluster")]
    outputs = [run.communicate()[0] for run in runs]
    for run, output in zip(runs, outputs, strict=True):
        assert run.returncode == 0, output
        assert "| Studies acknowledged | 56 |" in output
        assert "| Objects sent again | 0 |" not in output
