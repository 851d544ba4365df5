"""Run `drscreen serve`, or a baseline in its place, and watch what it uses."""

import json
import os
import socket
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import Bench, python, wait_until
from benchmarks.inputs import PER_STUDY, Studies
from benchmarks.peers import HOST, Pacs, free_port, running_pacs, send

QUIET_SECONDS = 1.0


@dataclass
class Usage:
    processes: int = 0
    cpu_seconds: float = 0
    # Of its largest process.
    megabytes: int = 0
    peak_megabytes: int = 0


@dataclass(frozen=True)
class Served:
    port: int
    pacs: Pacs
    pid: int
    folder: Path

    def screen(self, studies: Studies, senders: int = 1) -> tuple[float, float]:
        """Seconds from the first C-STORE until the last is answered, and until the last result is stored."""
        expected, start = len(self.pacs.reported) + len(studies), time.time()
        send(self.port, studies, senders)
        sent = time.time()
        while (reported := len(self.pacs.reported)) < expected:
            wait_until(lambda: len(self.pacs.reported) > reported, "the next report")
        wait_until(lambda: self.pacs.has(expected), "the last results")
        return sent - start, self.pacs.last_stored_at - start

    def rate(self, studies: Studies, senders: int = 1) -> float:
        """Photographs a second. The one quiet period, which nothing can shorten, is counted."""
        return len(studies) * PER_STUDY / self.screen(studies, senders)[1]

    def usage(self) -> dict[str, Usage]:
        """By role, since its processes started."""
        roles: dict[str, Usage] = defaultdict(Usage)
        for process in Path("/proc").glob("[0-9]*"):
            try:
                fields = (process / "stat").read_text().rpartition(")")[2].split()
                if int(fields[1]) != self.pid:
                    continue
                arguments = (process / "cmdline").read_text().split("\0")
                status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
            except OSError:
                continue
            role = roles[arguments[arguments.index("workers.child") + 1]]
            now, peak = (int(status.get(key, status["VmRSS"]).split()[0]) >> 10 for key in ("VmRSS", "VmHWM"))
            role.processes += 1
            role.cpu_seconds += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
            role.megabytes, role.peak_megabytes = max(role.megabytes, now), max(role.peak_megabytes, peak)
        return dict(roles)


@contextmanager
def serving(bench: Bench, *roles: str, engine: str = "cpu", settings: str = "") -> Iterator[Served]:
    """With default settings, but for the quiet period. DRSCREEN_PROCESSES__* variables apply."""
    folder, port = bench.folder(), free_port()
    with running_pacs() as pacs:
        (folder / "drscreen.toml").write_text(f"""
            model = {json.dumps(str(bench.model))}
            engine = "{engine}"
            listener = {{port = {port}, quiet_seconds = {QUIET_SECONDS}}}
            web = {{port = {free_port()}}}
            destinations = [{{name = "pacs", ae_title = "PACS", port = {pacs.port}}}]
            {settings}
        """)
        command = python("drscreen", "serve", "--config", folder / "drscreen.toml", *(f"--role={r}" for r in roles))
        with started(command, folder) as process:
            log = folder / "log"
            wait_until(lambda: "INFO ready\n" in log.read_text() or process.poll(), "serve to start", 180)
            if process.returncode:
                raise RuntimeError("serve did not start")
            yield Served(port, pacs, process.pid, folder)


@contextmanager
def rival(bench: Bench, *command: object, environment: Mapping[str, str] | None = None) -> Iterator[Served]:
    """Another program, whose arguments may name {port}, {pacs} and {folder}."""
    folder, port = bench.folder(), free_port()
    with running_pacs() as pacs:
        arguments = [str(word).format(port=port, pacs=pacs.port, folder=folder) for word in command]
        with started(arguments, folder, environment) as process:
            wait_until(lambda: _listens(port) or process.poll(), f"{command[0]} to listen", 180)
            yield Served(port, pacs, process.pid, folder)


@contextmanager
def started(
    command: Sequence[str], folder: Path, environment: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **(environment or {})}) as process,
    ):
        try:
            yield process
        except Exception as error:
            error.add_note(f"Its log ends:\n{(folder / 'log').read_text()[-3000:]}")
            raise
        finally:
            process.terminate()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex((HOST, port))
