"""Skip a test whose program or data is missing, and say which."""

import os
import shutil
from pathlib import Path

import pytest


def program(name, *folders):
    search = os.pathsep.join([*map(str, folders), "/usr/bin", "/usr/sbin", os.environ["PATH"]])
    # The system's copy first: pynetdicom installs a `storescu` of its own beside Python.
    return shutil.which(name, path=search) or pytest.skip(f"needs the program {name}")


def data(relative):
    root = os.environ.get("DRSCREEN_TEST_DATA")
    if not root or not Path(root, relative).exists():
        pytest.skip(f"needs $DRSCREEN_TEST_DATA/{relative}")
    return Path(root, relative)
