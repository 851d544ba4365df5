"""Run a stage's jobs under a lease."""

import faulthandler
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from sqlalchemy.exc import SQLAlchemyError

from screening.service.site import Site
from screening.store import jobs
from screening.store.jobs import Lease
from screening.store.tables import JobKind

# A run that takes longer has hung. Its process ends, and the run counts as a crash.
_HUNG_SECONDS = 600

log = logging.getLogger(__name__)


class Stage(Protocol):
    site: Site
    kind: JobKind
    batch_size: int

    def run(self, leases: Sequence[Lease]) -> None:
        """Do the jobs and end their leases. Safe to repeat after a crash at any point."""


def run_batch(stage: Stage) -> int:
    """Claim and run one batch of whatever is due. Returns how many jobs that was."""
    with stage.site.database.writing() as session:
        leases = jobs.claim(session, stage.kind, stage.batch_size)
    if not leases:
        return 0
    try:
        with _renewing(stage.site, leases):
            stage.run(leases)
    except Exception as error:
        log.exception("%s failed, and will be tried again", stage.kind)
        with stage.site.database.writing() as session:
            for lease in leases:
                jobs.fail(session, lease, f"{type(error).__name__}: {error}")
    return len(leases)


@contextmanager
def _renewing(site: Site, leases: Sequence[Lease]) -> Iterator[None]:
    done = threading.Event()

    def renew() -> None:
        while not done.wait(jobs.LEASE_SECONDS / 4):
            try:
                with site.database.writing() as session:
                    jobs.renew(session, leases)
            except SQLAlchemyError as error:
                log.warning("cannot renew a lease: %s", error)

    threading.Thread(target=renew, daemon=True).start()
    faulthandler.dump_traceback_later(_HUNG_SECONDS, exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        done.set()
