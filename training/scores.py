"""Score graded photographs as the service would, with a progress bar."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.progress import track

from screening.engines.base import Engine
from screening.findings import Finding
from screening.model.bundle import Bundle
from screening.scoring import Scored, score
from training.data.labelled import Labelled


def score_rows(rows: Sequence[Labelled], bundle: Bundle, engine: Engine) -> Iterator[tuple[Labelled, Scored | Finding]]:
    results = zip(rows, score((row.path for row in rows), bundle, engine, with_views=False), strict=True)
    console, title = Console(stderr=True), f"Scoring with {bundle.manifest.name}"
    yield from track(results, title, len(rows), console=console, transient=True, disable=not console.is_terminal)
