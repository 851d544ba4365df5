"""Find this machine's GPUs without starting CUDA, which only a process that grades may do."""

import os
import subprocess

VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them."""
    try:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        installed = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []
    if VISIBLE not in os.environ:
        return installed
    return [name for name in map(str.strip, os.environ[VISIBLE].split(",")) if name not in ("", "-1")]
