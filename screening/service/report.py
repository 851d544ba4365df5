"""Decide a quiet study, and release its report for delivery."""

import logging
import time
from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session, aliased, selectinload

from screening.decision import decide
from screening.dicom.header import read_dataset
from screening.findings import ImageResult, Outcome, OutputKind, Patient, StudyResult
from screening.imaging.view import View
from screening.reports.identity import clean_header
from screening.reports.report import Predecessor, Report
from screening.service import release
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
            reused_uid = _has_reused_uid(session, study)
        if lease.exhausted:
            log.error("study %r: parked, as reporting it keeps crashing the worker", study.uid)
            with database.writing() as session:
                jobs.park(session, lease, "reporting crashed the worker")
            return
        if any(instance.finding is None for instance in study.instances):
            # It arrived after this run was claimed, and has asked for another.
            with database.writing() as session:
                jobs.finish(session, lease, again_at=time.time())
            return

        result = decide(study.uid, [_image_result(instance) for instance in study.instances], reused_uid=reused_uid)
        stored = _stored_report(study, result)
        previous = study.released_report
        # A held study sends nothing, except a notice that withdraws what it has already sent.
        withdraws = result.held and previous is not None and not previous.held
        unsent = stored.version is None and (result.reportable or withdraws)
        release_at = release.release_time(self.site, study, result)
        waits = unsent and release_at > time.time()
        report = self._report(study, result, previous) if unsent and not waits else None
        outputs = release.prepare(self.site, study, stored, report) if report else []

        with database.writing() as session:
            if not jobs.finish(session, lease, again_at=release_at if waits else None):
                return
            session.add(stored)
            if report:
                release.commit(session, study, stored, report, outputs)
        if report or stored not in study.reports:
            state = "held for a person" if result.held else "waiting for more photographs" if waits else "decided"
            log.info("study %r: %s, %s", study.uid, result.outcome, state)

    def _report(self, study: Study, result: StudyResult, previous: StoredReport | None) -> Report:
        counted = {image.source for image in result.images}
        instances = [instance for instance in study.instances if instance.file in counted]
        replaces = None
        if previous and previous.version and previous.released_at:
            sr = next(output.file for output in previous.outputs if output.kind == OutputKind.SR)
            issued = datetime.fromtimestamp(previous.released_at).astimezone()
            replaces = Predecessor(previous.version, issued, Outcome(previous.outcome), self._header(sr))
        path = self.site.spool.path
        views = {i.file: View.from_bytes(path(i.view_file).read_bytes()) for i in instances if i.view_file}
        character_set_of = self.site.settings.listener.character_set_of
        headers = {i.file: self._header(i.file, character_set_of(i.sender)) for i in instances}
        return Report(result, datetime.now().astimezone(), headers, views, replaces)

    def _header(self, file: str, character_set: str | None = None) -> Dataset:
        return clean_header(read_dataset(self.site.spool.path(file), character_set=character_set))


def _image_result(instance: Instance) -> ImageResult:
    return ImageResult.model_validate(
        {
            **(instance.finding or {}),
            "source": instance.file,
            "sop_instance_uid": instance.sop_instance_uid,
            "patient": Patient(id=instance.patient_id, issuer=instance.issuer),
            "eye": instance.eye,
        }
    )


def _stored_report(study: Study, result: StudyResult) -> StoredReport:
    """The study's latest report if nothing that counts has changed since, or else a new one."""
    counted = sorted(image.source for image in result.photographs)
    fingerprint = sha256(f"{result.outcome} {result.held} {counted}".encode()).hexdigest()
    if (latest := study.latest_report) and latest.fingerprint == fingerprint:
        return latest
    return StoredReport(
        study_id=study.id,
        fingerprint=fingerprint,
        outcome=result.outcome,
        held=result.held,
        result=result.model_dump(mode="json"),
        decided_at=time.time(),
    )


def _has_reused_uid(session: Session, study: Study) -> bool:
    """Whether another study holds one of this study's objects under another patient or eye."""
    other = aliased(Instance)
    changed = (
        (other.patient_id != Instance.patient_id)
        | (other.issuer != Instance.issuer)
        | other.eye.is_distinct_from(Instance.eye)
    )
    twins = select(Instance.id).join(other, other.sop_instance_uid == Instance.sop_instance_uid)
    return session.scalar(twins.where(Instance.study_id == study.id, other.study_id != study.id, changed)) is not None
