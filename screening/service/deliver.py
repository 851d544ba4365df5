"""Send released reports to their destinations, oldest version first."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from pydicom import Dataset, dcmread
from sqlalchemy import select, update

from screening.dicom.sender import OutageError, RefusedError, connect
from screening.service.site import Site
from screening.store import jobs
from screening.store.jobs import Lease
from screening.store.tables import Delivery, DeliveryState, Job, JobKind, Output, StoredReport

log = logging.getLogger(__name__)


class DeliverStage:
    kind = JobKind.DELIVER
    batch_size = 16

    def __init__(self, site: Site) -> None:
        self.site = site

    def run(self, leases: Sequence[Lease]) -> None:
        by_destination = defaultdict(list)
        for lease in leases:
            by_destination[lease.subject].append(lease)
        with ThreadPoolExecutor(len(by_destination)) as threads:
            list(threads.map(self._deliver, by_destination, by_destination.values()))

    def _deliver(self, name: str, leases: Sequence[Lease]) -> None:
        settings = self.site.settings
        connected = False
        try:
            destination = next((to for to in settings.destinations if to.name == name), None)
            if destination is None:
                raise OutageError("no destination of that name is configured any more")
            with connect(destination, settings.listener.ae_title) as store:
                connected = True
                for lease in leases:
                    self._deliver_study(store, lease)
        except OutageError as error:
            log.warning("cannot deliver to %s, and will try again: %s", name, error)
            with self.site.database.writing() as session:
                retry_at = max(jobs.fail(session, lease, str(error)) for lease in leases)
                if not connected:
                    # Its other studies would each wait for the same time-out, and delay other destinations.
                    waiting = (Job.kind == self.kind, Job.subject == name, Job.due_at < time.time())
                    session.execute(update(Job).where(*waiting).values(due_at=retry_at, error=str(error)))

    def _deliver_study(self, store: Callable[[Dataset], None], lease: Lease) -> None:
        database = self.site.database
        with database.reading() as session:
            pending = session.execute(
                select(Delivery.id, Output.file, Output.sop_instance_uid)
                .select_from(Delivery)
                .join(Output)
                .join(StoredReport)
                .where(StoredReport.study_id == lease.study_id, Delivery.destination == lease.subject)
                .where(Delivery.state == DeliveryState.PENDING)
                .order_by(StoredReport.version, Output.id)
            ).all()
        for delivery_id, file, uid in pending:
            state, detail = DeliveryState.DELIVERED, None
            try:
                store(dcmread(self.site.spool.path(file)))
            except RefusedError as error:
                log.error("%s refused %s: %s. Once that is mended, run: drscreen resend", lease.subject, uid, error)
                state, detail = DeliveryState.REFUSED, str(error)
            with database.writing() as session:
                values = {"state": state, "detail": detail, "settled_at": time.time()}
                session.execute(update(Delivery).where(Delivery.id == delivery_id).values(values))
        with database.writing() as session:
            jobs.finish(session, lease)
