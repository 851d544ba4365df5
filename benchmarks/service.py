"""`drscreen serve`, from C-STORE to results stored."""

import shutil
import statistics
import time

from benchmarks.bench import Bench, beside, heading, python, row
from benchmarks.inputs import PER_STUDY, Kind, Studies, make_studies
from benchmarks.screen import screen_rate, warm_cache
from benchmarks.serving import QUIET_SECONDS, Served, rival, serving


def throughput(bench: Bench) -> None:
    inputs = {kind: bench.studies(kind, 20) for kind in (Kind(3), Kind(12), Kind(12, jpeg=False))}
    first = bench.studies(Kind(3), 0)[:1]
    command = python("benchmarks.baselines", "serve", bench.model, "{folder}", "{port}", "{pacs}", QUIET_SECONDS)
    with rival(bench, *command) as plain:
        plain.screen(first)
        # Its few studies would otherwise pay far more for the quiet period than ours do.
        few = [studies[:2] for studies in inputs.values()]
        baselines = [2 * PER_STUDY / (plain.screen(studies)[1] - QUIET_SECONDS) for studies in few]
    warm_cache(bench, first)
    local = [screen_rate(bench, studies, out=True)[0] for studies in inputs.values()]
    heading("Input", "`serve`, photographs/s", "Plain", "`screen --out`")
    with serving(bench) as served:
        served.screen(first)
        before = served.usage()
        for (kind, studies), *others in zip(inputs.items(), baselines, local, strict=True):
            rate = served.rate(studies)
            row(kind, rate, *(beside(rate, other) for other in others))
        print_usage(served, {role: usage.cpu_seconds for role, usage in before.items()}, sum(map(len, inputs.values())))


def latency(bench: Bench) -> None:
    studies = bench.studies(Kind(12), 6)
    with serving(bench) as served:
        waits = [stored - sent - QUIET_SECONDS for sent, stored in (served.screen([study]) for study in studies)]
    heading("End of the quiet period to results stored", "Seconds")
    row("Four 12 MP JPEGs, first study after the start", f"{waits[0]:.2f}")
    row(f"Median of the next {len(waits) - 1}", f"{statistics.median(waits[1:]):.2f}")


def endurance(bench: Bench) -> None:
    """Ten rounds of 500 studies, of one small photograph an eye."""
    heading("Studies so far", "Milliseconds a study", *(f"{role}, MB" for role in _ROLES))
    with serving(bench) as served:
        for _ in range(10):
            studies = make_studies(folder := bench.folder(), bench.originals, Kind(1), bench.scaled(500))
            seconds = served.screen([study[:2] for study in studies])[1]
            usage = served.usage()
            row(len(served.pacs.reported), 1000 * seconds / len(studies), *(usage[role].megabytes for role in _ROLES))
            # The database keeps its rows; the files would fill the disk.
            shutil.rmtree(folder)
            for file in (served.folder / "var/spool").rglob("*.dcm"):
                file.unlink()


_ROLES = ("listener", "grade", "report", "deliver")


def profiled(served: Served, studies: Studies, senders: int) -> None:
    before, own = {role: usage.cpu_seconds for role, usage in served.usage().items()}, time.process_time()
    sent, stored = served.screen(studies, senders)
    photographs = len(studies) * PER_STUDY
    heading("Photographs", "Senders", "Taken in, a second", "To the PACS, a second", "Sender and PACS, CPU ms each")
    row(
        photographs, senders, photographs / sent, photographs / stored, 1000 * (time.process_time() - own) / photographs
    )
    print_usage(served, before, len(studies))


def print_usage(served: Served, seconds_before: dict[str, float], studies: int) -> None:
    heading("Role", "Processes", "CPU ms a photograph", "Peak MB a process")
    for role, usage in served.usage().items():
        spent = 1000 * (usage.cpu_seconds - seconds_before[role]) / (studies * PER_STUDY)
        row(role, usage.processes, spent, usage.peak_megabytes)
