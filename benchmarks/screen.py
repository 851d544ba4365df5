"""`drscreen screen`, on the CPU."""

import shutil
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.bench import Bench, beside, heading, json_lines, python, row
from benchmarks.inputs import PER_STUDY, Kind, Studies

KINDS = (Kind(3), Kind(12), Kind(24), Kind(3, jpeg=False), Kind(12, jpeg=False), Kind(24, jpeg=False))


def throughput(bench: Bench) -> None:
    inputs = {kind: bench.studies(kind, 16 if kind.jpeg else 12) for kind in KINDS}
    warm_cache(bench, inputs[KINDS[0]])
    # The baselines do one thing at a time, so a study or two show their rate.
    for outputs, title, count in (("grades", "`screen`", 2), ("reports", "`screen --out`", 1)):
        samples = [sample_of(bench, studies, count) for studies in inputs.values()]
        plain, tuned = (
            json_lines(python("benchmarks.baselines", "grade", name, "cpu", outputs, bench.model, *samples))
            for name in ("plain", "tuned")
        )
        heading("Input", f"{title}, photographs/s", "Plain", "Tuned", "Largest difference in probability")
        for (kind, studies), *baselines in zip(inputs.items(), plain, tuned, strict=True):
            rate, probabilities = screen_rate(bench, studies, out=outputs == "reports")
            rates = (beside(rate, baseline["rate"]) for baseline in baselines)
            row(kind, rate, *rates, difference(probabilities, *(baseline["p_referable"] for baseline in baselines)))


def start_up(bench: Bench) -> None:
    (file, *_), _ = bench.studies(Kind(12), 0)
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        with subprocess.Popen(_command(bench, file), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert process.stdout and process.stdout.readline()
            seconds.append(time.perf_counter() - start)
    heading("Start of `screen` to first result", "Seconds")
    row("One 12 MP JPEG, warm cache, median of five", f"{statistics.median(seconds[1:]):.2f}")


def warm_cache(bench: Bench, studies: Studies) -> None:
    """A first, slow start would be taken off the next rate, and flatter it."""
    json_lines(_command(bench, "--out", bench.folder(), studies[0][0]))


def screen_rate(bench: Bench, studies: Studies, *, out: bool) -> tuple[float, list[float | None]]:
    """Photographs a second, less the time of a run on one study; and each one's probability."""
    seconds, folder = [], bench.folder()
    for source in (studies[0][0].parent, studies[0][0].parent.parent):
        start = time.perf_counter()
        results = json_lines(_command(bench, source, *(("--out", folder) if out else ())))
        seconds.append(time.perf_counter() - start)
    shutil.rmtree(folder)
    images = sorted((image for study in results for image in study["images"]), key=lambda image: image["source"])
    return (len(studies) - 1) * PER_STUDY / (seconds[1] - seconds[0]), [image["p_referable"] for image in images]


def sample_of(bench: Bench, studies: Studies, count: int) -> Path:
    """A folder of the first few."""
    folder = bench.folder()
    for study in studies[: max(1, round(count * bench.scale))]:
        (folder / study[0].parent.name).symlink_to(study[0].parent)
    return folder


def difference(ours: list[float | None], *baselines: list[float | None]) -> str:
    pairs = [pair for theirs in baselines for pair in zip(ours, theirs, strict=False)]
    gaps = [abs(one - other) for one, other in pairs if one is not None and other is not None]
    return f"{max(gaps):.3f}" if gaps else "none graded"


def _command(bench: Bench, *arguments: object) -> list[str]:
    return python("drscreen", "screen", "--json", "--engine", "cpu", "--model", bench.model, *arguments)
