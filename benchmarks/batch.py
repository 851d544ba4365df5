"""`drscreen batch` from Orthanc, with no `serve` running: time and memory as the studies go by.

It needs root, as Orthanc is kept to a network with nothing but loopback, and about 15 MB of TMPDIR for each study.
"""

import json
import time
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import typer
from pydicom import dcmread
from typer import Option

from benchmarks.bench import forget_site_settings, heading, python, row, wait_until
from benchmarks.inputs import PER_STUDY, Kind, make_studies
from benchmarks.peers import Pacs, free_port, running_pacs
from benchmarks.serving import Served, started
from tests.support import needs
from tests.support.peers import Orthanc, loopback_only

_FIRST_DAY, _PER_DAY = date(2026, 1, 1), 250
# Lower than a day's studies, so that the search has to work round it.
_CAP = 100
_ROLES = ("grade", "report", "deliver")


def main(
    studies: Annotated[int, Option(min=4, help="Of four 3-megapixel JPEG photographs each.")] = 24,
    way: Annotated[Literal["get", "move", "wado"], Option(help="How they are retrieved.")] = "get",
) -> None:
    with TemporaryDirectory() as scratch, loopback_only(), running_pacs() as destination:
        folder, port = Path(scratch), free_port()
        orthanc = Orthanc(folder, port, LimitFindResults=_CAP)
        source = f'protocol = "dicomweb", url = "{orthanc.url}"'
        source = source if way == "wado" else f'port = {orthanc.port}, retrieve = "{way}"'
        (folder / "drscreen.toml").write_text(f"""
            listener = {{port = {port}}}
            sources = [{{{source}}}]
            destinations = [{{port = {destination.port}}}]
        """)
        days = ("--from", _FIRST_DAY, "--to", _FIRST_DAY + timedelta(studies // _PER_DAY))
        command = python("drscreen", "batch", "--json", "--config", folder / "drscreen.toml", *days)
        with orthanc.running():
            _fill(orthanc, folder / "inputs", studies)
            first = _run(command, folder, destination, studies)
            second = _run(command, folder, destination, 0)
    print(f"\n{studies} studies by {way} in {first:.1f} s: {studies * PER_STUDY / first:.1f} photographs a second.")
    print(f"A second run found nothing new in {second:.1f} s.")


def _fill(orthanc: Orthanc, folder: Path, count: int) -> None:
    folder.mkdir()
    originals = sorted(needs.data("fundus/fullsize").glob("*.jpg"))
    for number, files in enumerate(make_studies(folder, originals, Kind(3), count)):
        day, place = divmod(number, _PER_DAY)
        for file in files:
            dataset = dcmread(file)
            dataset.StudyDate = f"{_FIRST_DAY + timedelta(day):%Y%m%d}"
            dataset.StudyTime = f"{8 + place // 30:02}{2 * (place % 30):02}00"
            orthanc.add(dataset)
            file.unlink()


def _run(command: list[str], folder: Path, destination: Pacs, new: int) -> float:
    """Seconds from start to exit. Prints a row as each fifth of the `new` studies is reported, but the last."""
    start = time.monotonic()
    with started(command, folder) as process:
        if new:
            heading("Studies reported", "Seconds", "batch MB", *(f"{role} MB" for role in _ROLES))
            for mark in (max(new * fifth // 5, 1) for fifth in range(1, 5)):
                wait_until(lambda mark=mark: len(destination.reported) >= mark or process.poll(), "reports", 3600)
                if process.poll() is None:
                    usage = Served(0, destination, process.pid, folder).usage()
                    row(mark, time.monotonic() - start, _megabytes(process.pid), *(usage[r].megabytes for r in _ROLES))
        if process.wait():
            raise RuntimeError("the batch failed")
    summary = json.loads((folder / "log").read_text().splitlines()[-1])
    if summary["screened"] != new or summary["found"] != len(destination.reported):
        raise RuntimeError(f"expected {new} new studies, and got {summary}")
    return time.monotonic() - start


def _megabytes(pid: int) -> int:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) >> 10


if __name__ == "__main__":
    forget_site_settings()
    typer.run(main)
