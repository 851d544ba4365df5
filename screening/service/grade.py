"""Grade received objects, of any number of studies, in one batch."""

import logging
import time
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from sqlalchemy import update

from screening.engines.choice import open_engine
from screening.errors import ConfigError
from screening.findings import Finding, Status
from screening.grading import Graded, Grader
from screening.lookahead import map_ahead
from screening.model.bundle import Bundle
from screening.service.models import Models
from screening.service.site import Site
from screening.store import jobs
from screening.store.jobs import Lease
from screening.store.spool import Put
from screening.store.tables import Discard, Instance, JobKind

# How long to leave a model that did not start before trying it again.
_RETRY_SECONDS = 300
# A file system commits syncs that wait together in one go.
_SYNCING_THREADS = 8

log = logging.getLogger(__name__)


class GradeStage:
    kind = JobKind.GRADE

    def __init__(self, site: Site) -> None:
        self.site = site
        self._models = Models(site.settings)
        self._failed_at: dict[Path, float] = {}
        *promoted, configured = self._models.line()
        if promoted and site.settings.model:
            log.warning("a promoted model overrides the model setting, until `drscreen models rollback` undoes it")
        if not any(self._try(folder) for folder in promoted):
            self._start(configured)

    def _start(self, folder: Path) -> None:
        bundle = self._models.named(Bundle.open(folder))
        self.grader = Grader(bundle, open_engine(bundle, self.site.settings.engine, self._models.engine_cache))
        self.batch_size = 4 * self.grader.engine.batch_size
        self._folder = folder

    def _try(self, folder: Path) -> bool:
        if folder in self._failed_at and time.monotonic() < self._failed_at[folder] + _RETRY_SECONDS:
            return False
        try:
            self._start(folder)
        # Whatever is wrong with this model, screening goes on with the one before.
        except Exception as error:
            log.error("the model in %s cannot start, so the one before it grades: %s", folder, str(error))
            self._failed_at[folder] = time.monotonic()
            return False
        return True

    def _follow_promotions(self) -> None:
        try:
            if (active := self._models.line()[0]) != self._folder:
                self._try(active)
        except (ConfigError, OSError) as error:
            log.error("cannot tell which model is active, so %s goes on: %s", self.grader.bundle.manifest.name, error)

    def run(self, leases: Sequence[Lease]) -> None:
        self._follow_promotions()
        with self.site.database.reading() as session:
            instances = [session.get_one(Instance, int(lease.subject)) for lease in leases]
        keys = [instance.file for instance in instances]
        results: Iterable[Graded]
        with self.site.spool.files(keys) as paths, self.site.spool.all_or_none() as put:
            if leases[0].exhausted:
                log.error("giving up on %s, which keeps crashing the worker", self.site.spool.locate(keys[0]))
                results = [Graded(Finding(status=Status.UNREADABLE, reason="decoding it crashed the worker"))]
            else:
                results = self.grader.grade(paths)
            rows = list(map_ahead(partial(_row, put), results, threads=_SYNCING_THREADS, ahead=len(leases)))
        with self.site.database.writing() as session:
            finished = [
                {"id": int(lease.subject), **row}
                for lease, row in zip(leases, rows, strict=True)
                if jobs.finish(session, lease)
            ]
            if finished:
                session.execute(update(Instance), finished)
                # A re-grade replaces the view, and an erasure must still find the old one.
                done = {row["id"] for row in finished}
                session.add_all(Discard(file=i.view_file) for i in instances if i.view_file and i.id in done)


def _row(put: Put, graded: Graded) -> dict[str, object]:
    view_file = graded.view and put(graded.view.to_bytes(), ".npz")
    return {"finding": graded.finding.model_dump(mode="json"), "view_file": view_file}
