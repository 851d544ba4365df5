"""Grade received objects, of any number of studies, in one batch."""

import logging
from collections.abc import Sequence

from sqlalchemy import update

from screening.engines.choice import open_engine
from screening.findings import Finding, Status
from screening.grading import Graded, Grader
from screening.model.bundle import Bundle
from screening.service.site import Site
from screening.store import jobs
from screening.store.jobs import Lease
from screening.store.tables import Instance, JobKind

log = logging.getLogger(__name__)


class GradeStage:
    kind = JobKind.GRADE

    def __init__(self, site: Site) -> None:
        self.site = site
        bundle = Bundle.open(site.settings.model)
        self.grader = Grader(bundle, open_engine(bundle, site.settings.engine, site.settings.data_dir / "engines"))
        self.batch_size = 4 * self.grader.engine.batch_size

    def run(self, leases: Sequence[Lease]) -> None:
        spool = self.site.spool
        with self.site.database.reading() as session:
            paths = [spool.path(session.get_one(Instance, int(lease.subject)).file) for lease in leases]
        # A spool that is not mounted is an outage to wait out, not a fault of the photographs.
        for path in paths:
            path.open("rb").close()
        if leases[0].exhausted:
            log.error("giving up on %s, which keeps crashing the worker", paths[0])
            results = [Graded(Finding(status=Status.UNREADABLE, reason="decoding it crashed the worker"))]
        else:
            results = list(self.grader.grade(paths))
        view_files = [result.view and spool.put(result.view.to_bytes(), ".npz") for result in results]
        with self.site.database.writing() as session:
            for lease, result, view_file in zip(leases, results, view_files, strict=True):
                if jobs.finish(session, lease):
                    values = {"finding": result.finding.model_dump(mode="json"), "view_file": view_file}
                    session.execute(update(Instance).where(Instance.id == int(lease.subject)).values(values))
