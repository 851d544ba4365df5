"""A PACS that can be slow or away, and that remembers every copy it was sent."""

import socket
import threading
import time
from collections import defaultdict
from contextlib import suppress
from hashlib import sha256

from pydicom import Dataset

from benchmarks.peers import Pacs, free_port


class _Quiet(Pacs):
    def handle_error(self, *_: object) -> None:
        """Callers are killed in the middle of their objects."""


class Archive:
    def __init__(self) -> None:
        self.port, self.delay = free_port(), 0.0
        # By SOP Instance UID.
        self.digests: dict[str, list[bytes]] = defaultdict(list)
        self.reports: dict[str, Dataset] = {}

    def start(self) -> None:
        self._server = _Quiet(self.port, self._keep)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _keep(self, uid: str, content: bytes, report: Dataset | None) -> None:
        self.digests[uid].append(sha256(content).digest())
        if report:
            self.reports[uid] = report
        # Stored and not yet acknowledged, which is when a fault leads to a repeat.
        time.sleep(self.delay)
