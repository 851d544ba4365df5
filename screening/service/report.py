"""Decide a quiet study, and release its report for delivery."""

import logging
import time
from collections.abc import Sequence
from datetime import datetime

from pydicom import Dataset
from sqlalchemy.orm import selectinload

from screening.findings import Outcome, OutputKind
from screening.imaging.view import View
from screening.reports.identity import clean_header
from screening.reports.report import Predecessor, Report
from screening.review import listing
from screening.review.results import Decision, decide_study, report_for
from screening.service import ledger, release, tombstones
from screening.service.site import Site
from screening.store import jobs
from screening.store.jobs import Lease
from screening.store.tables import Instance, JobKind, StoredReport, Study

log = logging.getLogger(__name__)


class ReportStage:
    kind = JobKind.REPORT
    batch_size = 1

    def __init__(self, site: Site) -> None:
        self.site = site

    def run(self, leases: Sequence[Lease]) -> None:
        (lease,) = leases
        database = self.site.database
        with database.reading() as session:
            everything = (selectinload(Study.instances), selectinload(Study.reports).selectinload(StoredReport.outputs))
            study = session.get_one(Study, lease.study_id, options=everything)
            decision = None if lease.exhausted else decide_study(session, study)
            lacking = ledger.lacks_stand_ins(session, study)
        if decision is None:
            log.error("study %r: parked, as reporting it keeps crashing the worker", study.uid)
            with database.writing() as session:
                jobs.park(session, lease, "reporting crashed the worker")
            return
        if lacking or any(instance.finding is None for instance in study.instances):
            # An object was refused for want of room, or arrived after this run was claimed.
            with database.writing() as session:
                ledger.note_missing(self.site, session, study.uid, {})
                jobs.finish(session, lease, again_at=time.time())
            return

        result, stored = decision.result, report_for(study, decision)
        previous = study.released_report
        # A held study sends nothing, except a notice that withdraws what it has already sent.
        withdraws = result.held and previous is not None and not previous.held
        # An automatic result never replaces a grader's.
        unsent = stored.version is None and ((result.reportable and not decision.reopened) or withdraws)
        # Nothing more is coming to a study that was uploaded whole, and a grader's word does not wait.
        complete = result.verification or all(instance.sender == listing.UPLOAD for instance in study.instances)
        release_at = 0 if complete else release.release_time(self.site, study, result)
        waits = unsent and release_at > time.time()
        report = self._report(study, decision, previous) if unsent and not waits else None
        outputs = release.prepare(self.site, study, stored, report) if report else []

        with database.writing() as session:
            if not jobs.finish(session, lease, again_at=release_at if waits else None):
                self.site.spool.delete([output.file for output in outputs])
                return
            if stored is not study.latest_report:
                listing.store_decision(session, self.site.settings, study, stored, decision)
            if report:
                session.add(stored)
                release.commit(session, study, stored, report, outputs)
                listing.note_release(session, study, stored)
        if report or stored not in study.reports:
            for_a_person = result.held or decision.reopened
            state = "held for a person" if for_a_person else "waiting for more photographs" if waits else "decided"
            log.info("study %r: %s, %s", study.uid, result.outcome, state)

    def _report(self, study: Study, decision: Decision, previous: StoredReport | None) -> Report:
        result = decision.result
        counted = {image.source for image in result.images}
        instances = [instance for instance in study.instances if instance.file in counted]
        replaces = tombstones.predecessor(self.site, decision.tombstone) if decision.tombstone else None
        if previous and previous.version and previous.released_at:
            sr = next(output.file for output in previous.outputs if output.kind == OutputKind.SR)
            issued = datetime.fromtimestamp(previous.released_at, self.site.settings.zone)
            header = clean_header(self.site.dataset(sr))
            replaces = Predecessor(previous.version, issued, Outcome(previous.outcome), header)
        views = {i.file: View.from_bytes(self.site.spool.read(i.view_file)) for i in instances if i.view_file}
        headers = {instance.file: header_of(self.site, instance) for instance in instances}
        return Report(result, self.site.settings.now(), headers, views, replaces)


def header_of(site: Site, instance: Instance) -> Dataset:
    character_set = site.settings.listener.character_set_of(instance.sender)
    return clean_header(site.dataset(instance.file, character_set=character_set))
