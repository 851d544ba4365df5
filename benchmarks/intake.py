"""Taking photographs in, with nothing being graded."""

import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import httpx2

from benchmarks.bench import Bench, beside, heading, python, row
from benchmarks.inputs import PER_STUDY, Kind, Studies
from benchmarks.peers import HOST, free_port, send
from benchmarks.serving import Served, rival, serving

_COUNTS = {Kind(12): 48, Kind(12, jpeg=False): 8}


def c_store(bench: Bench) -> None:
    heading("Input", "Senders", "Listener, photographs/s", "Stock pynetdicom", "`storescp`, without fsync")
    for kind, count in _COUNTS.items():
        studies = bench.studies(kind, count)
        for senders in (1, 8):
            ours = _rate(serving(bench, "listener"), studies, senders)
            stock = rival(bench, *python("benchmarks.baselines", "store", "{folder}", "{port}"))
            cells = [beside(ours, _rate(stock, studies, senders)), "not installed"]
            if storescp := _dcmtk_storescp():
                options = ("--fork", "+xa", "--bit-preserving", "--max-pdu", 131072, "-od", "{folder}", "{port}")
                dcmtk = rival(bench, storescp, *options, environment={"TCP_NODELAY": "1"})
                cells[1] = beside(ours, _rate(dcmtk, studies, senders))
            row(kind, senders, ours, *cells)


def stow(bench: Bench) -> None:
    heading("Input", "Senders", "STOW-RS, photographs/s")
    for kind, count in _COUNTS.items():
        studies = bench.studies(kind, count)
        for senders in (1, 8):
            port = free_port()
            with (
                serving(bench, "stow", settings=f"stow = {{port = {port}}}") as served,
                httpx2.Client(base_url=f"http://{HOST}:{port}", timeout=120, trust_env=False) as client,
                ThreadPoolExecutor(senders) as pool,
            ):
                start = time.perf_counter()
                list(pool.map(_post, [client] * len(studies), studies))
                row(kind, senders, len(studies) * PER_STUDY / (time.perf_counter() - start))
            shutil.rmtree(served.folder)


def _rate(server: AbstractContextManager[Served], studies: Studies, senders: int) -> float:
    with server as served:
        start = time.perf_counter()
        send(served.port, studies, senders)
        seconds = time.perf_counter() - start
    # Files that were never synced would be written out during the next measurement.
    shutil.rmtree(served.folder)
    return len(studies) * PER_STUDY / seconds


def _dcmtk_storescp() -> Path | None:
    """pynetdicom installs a program of the same name, so go by one that only DCMTK has."""
    return Path(found).with_name("storescp") if (found := shutil.which("dcmdump")) else None


def _post(client: httpx2.Client, study: list[Path]) -> None:
    kind = 'multipart/related; type="application/dicom"; boundary=benchmark'
    client.post("/dicom-web/studies", content=_body(study), headers={"Content-Type": kind}).raise_for_status()


def _body(study: list[Path]) -> Iterator[bytes]:
    for file in study:
        yield b"--benchmark\r\nContent-Type: application/dicom\r\n\r\n"
        with file.open("rb") as stream:
            yield from iter(partial(stream.read, 2**20), b"")
        yield b"\r\n"
    yield b"--benchmark--"
