"""The folder of received objects and rendered outputs."""

import time
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from screening.files import write_durably


@dataclass(frozen=True)
class Spool:
    root: Path

    def put(self, data: bytes, suffix: str) -> str:
        """Store `data` durably and return its key. Nothing from the wire goes into a name."""
        key = f"{time.strftime('%Y/%m/%d/%H', time.gmtime())}/{uuid4().hex}{suffix}"
        write_durably(self.path(key), data)
        return key

    def path(self, key: str) -> Path:
        return self.root / key
