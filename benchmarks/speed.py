"""Time `screen` and `serve`, beside the baselines, in one run: python -m benchmarks.speed PHOTOGRAPHS WEIGHTS"""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from PIL import Image

from drscreen.demo.pacs import small_pacs
from screening.config import ListenerSettings, Settings
from screening.model.bundle import DEFAULT, GRAPH
from tests.support import camera
from tests.support.peers import free_port, storescu, wait_for
from workers.roles import all_roles
from workers.supervisor import supervised

PER_STUDY = 4
# The structured report, the PDF and a heat map for each photograph.
OUTPUTS = 2 + PER_STUDY
QUIET_SECONDS = 1


def make_studies(folder: Path, originals: list[Path], count: int, megapixels: int, compressed: bool) -> list[Path]:
    """Distinct photographs, four to a study: each is an original, shifted by its own number of pixels."""
    folder.mkdir()
    resized = []
    for path in originals[:count]:
        picture = Image.open(path)
        scale = (megapixels * 1e6 / (picture.width * picture.height)) ** 0.5
        resized.append(np.asarray(picture.resize((int(picture.width * scale), int(picture.height * scale)))))
    files = []
    for number, pixels in zip(range(count), cycle(resized)):
        shifted = np.roll(pixels, number // len(resized), axis=1)
        picture = camera.encode_picture(shifted) if compressed else shifted
        dataset = camera.photograph(picture, "LR"[number % 2], f"1.2.{number // PER_STUDY}")
        files.append(camera.save(folder / f"{number:04}.dcm", dataset))
    return files


def seconds(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


@contextmanager
def service(folder: Path) -> Iterator[tuple[int, dict[str, list[Path]]]]:
    """Yields the listener's port and what the PACS holds."""
    with TemporaryDirectory(dir=folder) as scratch, small_pacs(Path(scratch)) as pacs:
        listener = ListenerSettings(port=free_port(), quiet_seconds=QUIET_SECONDS)
        settings = Settings.model_construct(
            data_dir=Path(scratch, "var"), listener=listener, destinations=(pacs.destination,), log_level="WARNING"
        )
        with supervised(settings, all_roles(settings)):
            yield listener.port, pacs.studies


def through(port: int, stored: dict[str, list[Path]], files: list[Path]) -> tuple[float, float]:
    """Seconds until the last photograph is acknowledged, and until the last result is stored."""
    expected = sum(map(len, stored.values())) + len(files) // PER_STUDY * OUTPUTS
    start = time.perf_counter()
    storescu(port, *files)
    sent = time.perf_counter()
    wait_for(lambda: sum(map(len, list(stored.values()))) >= expected, seconds=600)
    return sent - start, time.perf_counter() - start


def main(photographs: Path, weights: Path, count: int = 80) -> None:
    originals = sorted(photographs.glob("*.jpg"))
    print("Photographs a second, start-up included for the first four columns")
    print("| Input | screen | eager PyTorch | ONNX Runtime | screen --out | serve, intake | serve, to the PACS |")
    for megapixels, compressed in ((3, True), (12, True), (24, True), (12, False)):
        with TemporaryDirectory() as scratch:
            folder = Path(scratch, "in")
            files = make_studies(folder, originals, count, megapixels, compressed)
            ours = seconds("drscreen", "screen", "--json", folder)
            baselines = [seconds("benchmarks.baselines", model, folder) for model in (weights, DEFAULT / GRAPH)]
            others = [seconds("drscreen", "screen", "--json", "--out", Path(scratch, "out"), folder)]
            with service(Path(scratch)) as (port, stored):
                others += through(port, stored, files)
        cells = [f"{count / ours:.1f}", *(f"{count / taken:.1f} ({taken / ours:.1f}x)" for taken in baselines)]
        cells += [f"{count / taken:.1f}" for taken in others]
        print(f"| {megapixels} MP {'JPEG' if compressed else 'uncompressed'} | {' | '.join(cells)} |", flush=True)

    with TemporaryDirectory() as scratch:
        files = make_studies(Path(scratch, "in"), originals, 5 * PER_STUDY, 12, compressed=True)
        start_up = statistics.median(seconds("drscreen", "screen", "--json", file) for file in files[:5])
        with service(Path(scratch)) as (port, stored):
            studies = [through(port, stored, files[at : at + PER_STUDY]) for at in range(0, len(files), PER_STUDY)]
    latency = statistics.median(done - sent - QUIET_SECONDS for sent, done in studies)
    print(f"screen, one 12 MP photograph, start to exit: {start_up:.2f} s")
    print(f"serve, four 12 MP photographs, end of the quiet period to results stored: {latency:.2f} s")


if __name__ == "__main__":
    typer.run(main)
