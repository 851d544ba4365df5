"""A deployment on loopback, and the ways in which it can be broken. Each way is a block, and is mended at its end."""

import json
import math
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random

import redis

from benchmarks.bench import python, wait_until
from benchmarks.faults.archive import Archive
from benchmarks.peers import HOST, free_port
from tests.support import peers

Fault = Callable[[], AbstractContextManager[object]]

TINY_MODEL = Path(__file__).parents[2] / "tests/fixtures/bundle-1"
_MIN_FREE_MB = 50
_START_SECONDS = 240


class Machine:
    """One `drscreen serve`, with every role."""

    def __init__(self, folder: Path, name: str, settings: str) -> None:
        self.port, self.log, self._config = free_port(), folder / f"{name}.log", folder / f"{name}.toml"
        listener = f"listener = {{port = {self.port}, quiet_seconds = 1}}"
        self._config.write_text(f"{settings}\n{listener}\nweb = {{port = {free_port()}}}\n")
        self.log.touch()

    def start(self) -> None:
        self._starts = self._times_ready()
        with self.log.open("ab") as log:
            self._serve = subprocess.Popen(python("drscreen", "serve", "--config", self._config), stderr=log)

    def wait_until_ready(self) -> None:
        wait_until(lambda: self._times_ready() > self._starts or self._serve.poll(), "serve to start", _START_SECONDS)
        if self._serve.returncode:
            raise RuntimeError(f"serve did not start:\n{self.log.read_text()[-3000:]}")

    def stop(self) -> None:
        self._serve.terminate()
        self._serve.wait()

    def kill(self, role: str | None = None) -> bool:
        """A role's processes, or all, as a power cut would. False if there was none."""
        children = []
        for listed in Path(f"/proc/{self._serve.pid}/task").glob("*/children"):
            with suppress(OSError):
                for pid in listed.read_text().split():
                    if role is None or Path(f"/proc/{pid}/cmdline").read_text().endswith(f"\0{role}\0"):
                        children.append(int(pid))
        for child in children:
            os.kill(child, signal.SIGKILL)
        if role is None:
            self._serve.kill()
            self._serve.wait()
        return bool(children)

    def _times_ready(self) -> int:
        return self.log.read_text().count('"message": "ready"')


class Hospital(ExitStack):
    def __init__(self, folder: Path, *, cluster: bool, megabytes: int, random: Random) -> None:
        super().__init__()
        self.folder, self.data_dir, self.archive = folder, folder / "var", Archive()
        self.database_url: str | None = None
        self.machines: list[Machine] = []
        # When the machine that was killed last was ready again.
        self.down_until = 0.0
        self._cluster, self._size, self._random = cluster, f"size={megabytes}m", random

    def open(self) -> None:
        self.data_dir.mkdir()
        peers.run("mount", "-t", "tmpfs", "-o", f"{self._size},mode=700", "drscreen-faults", self.data_dir)
        self.callback(peers.run, "umount", "--lazy", self.data_dir)
        self.archive.start()
        self.callback(self.archive.stop)
        settings = f"""
            model = {json.dumps(str(TINY_MODEL))}
            engine = "cpu"
            log_format = "json"
            log_level = "DEBUG"
            storage = {{min_free_mb = {_MIN_FREE_MB}}}
            processes = {{listener = 1, grade = 1, report = 1, deliver = 1}}
            destinations = [{{name = "pacs", port = {self.archive.port}}}]
        """
        if self._cluster:
            self._postgresql, self._redis_port = self.enter_context(peers.postgresql_cluster()), free_port()
            self._database, self._broker = self.enter_context(ExitStack()), self.enter_context(ExitStack())
            self._start_database()
            self._start_broker()
            self.database_url = f"{self._postgresql.url}/postgres"
            settings += f'database_url = "{self.database_url}"\nbroker_url = "redis://{HOST}:{self._redis_port}/0"'
        for number in range(2 if self._cluster else 1):
            self.machines.append(machine := Machine(self.folder, f"machine-{number}", settings))
            machine.start()
            self.callback(machine.stop)
        for machine in self.machines:
            machine.wait_until_ready()

    def faults(self) -> dict[str, Fault]:
        roles = ["listener", "grade", "report", "deliver", "web", *["dispatcher"] * self._cluster]
        faults: dict[str, Fault] = {f"kill {role}": partial(self._killed, role) for role in roles}
        faults |= {"kill a machine": self._machine_killed, "PACS away": self._pacs_away, "PACS slow": self._pacs_slow}
        faults |= {"disk nearly full": partial(self._disk_left, _MIN_FREE_MB // 2), "disk full": self._disk_left}
        if self._cluster:
            faults |= {"restart Redis": self._broker_away, "flush Redis": self._broker_flushed}
            faults |= {"restart PostgreSQL": self._database_away}
        return faults

    @contextmanager
    def _killed(self, role: str) -> Iterator[None]:
        # On every machine, so that it meets the one that has a job in hand.
        for machine in self.machines:
            wait_until(partial(machine.kill, role), f"a {role} to kill")
        yield

    @contextmanager
    def _machine_killed(self) -> Iterator[None]:
        machine = self._random.choice(self.machines)
        machine.kill()
        self.down_until = math.inf
        yield
        machine.start()
        machine.wait_until_ready()
        self.down_until = time.time()

    @contextmanager
    def _pacs_away(self) -> Iterator[None]:
        # It goes with an object stored and not acknowledged, which must then come again.
        self.archive.delay, stored = 1, len(self.archive.digests)
        with suppress(TimeoutError):
            wait_until(lambda: len(self.archive.digests) > stored, "an object", 30)
        self.archive.stop()
        self.archive.delay = 0
        yield
        self.archive.start()

    @contextmanager
    def _pacs_slow(self) -> Iterator[None]:
        self.archive.delay = 0.5
        yield
        self.archive.delay = 0

    @contextmanager
    def _disk_left(self, megabytes: int = 0) -> Iterator[None]:
        def shrink() -> bool:
            size = shutil.disk_usage(self.data_dir).used + megabytes * 10**6
            # It fails if more has been written meanwhile.
            command = ["mount", "-o", f"remount,size={size}", str(self.data_dir)]
            return not subprocess.run(command, capture_output=True).returncode

        wait_until(shrink, "the disk to fill")
        yield
        peers.run("mount", "-o", f"remount,{self._size}", self.data_dir)

    @contextmanager
    def _broker_away(self) -> Iterator[None]:
        self._redis.kill()
        self._broker.close()
        yield
        self._start_broker()

    @contextmanager
    def _broker_flushed(self) -> Iterator[None]:
        with redis.Redis(HOST, self._redis_port) as client:
            client.flushall()
        yield

    @contextmanager
    def _database_away(self) -> Iterator[None]:
        # Immediate shutdown, after which it recovers as from a crash.
        self._postgres.send_signal(signal.SIGQUIT)
        self._postgres.wait()
        self._database.close()
        yield
        self._start_database()

    def _start_broker(self) -> None:
        self._redis = self._broker.enter_context(peers.redis(self._redis_port))

    def _start_database(self) -> None:
        self._postgres = self._database.enter_context(self._postgresql.running())
