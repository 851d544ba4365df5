"""Where each study stands, and a way to restart what is stuck."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import selectinload

from screening.findings import StudyResult
from screening.service.site import Site
from screening.store import jobs
from screening.store.tables import Delivery, DeliveryState, Job, JobKind, Output, StoredReport, Study


@dataclass(frozen=True)
class Standing:
    study: Study
    # The latest decision; None until the study has gone quiet.
    result: StudyResult | None
    state: str
    problems: list[str]

    def summary(self, site: Site) -> dict[str, Any]:
        study = self.study
        report = study.latest_report
        return {
            **(self.result.summary() if self.result else {"study_instance_uid": study.uid, "outcome": None}),
            "patient_id": study.patient_id,
            "accession": study.accession,
            "received": datetime.fromtimestamp(study.received_at).astimezone().isoformat(timespec="seconds"),
            "state": self.state,
            "problems": self.problems,
            "version": report and report.version,
            "outputs": [str(site.spool.path(output.file)) for output in report.outputs] if report else [],
        }


def latest_studies(site: Site, limit: int) -> Iterator[Standing]:
    """The newest first."""
    deliveries = selectinload(Study.reports).selectinload(StoredReport.outputs).selectinload(Output.deliveries)
    query = select(Study).options(deliveries, selectinload(Study.jobs)).order_by(Study.id.desc()).limit(limit)
    with site.database.reading() as session:
        studies = session.scalars(query).all()
    for study in studies:
        result = StudyResult.model_validate(study.latest_report.result) if study.latest_report else None
        refused = [d for d in _current_deliveries(study) if d.state == DeliveryState.REFUSED]
        problems = [f"{job.kind} {job.subject}".strip() + f": {job.error}" for job in study.jobs if job.error]
        problems += [f"deliver {delivery.destination}: {delivery.detail}" for delivery in refused]
        yield Standing(study, result, _state(study, bool(refused)), problems)


def resend(site: Site) -> int:
    """Queue refused objects and parked jobs again. Returns how many there were."""
    with site.database.writing() as session:
        refused = select(StoredReport.study_id).join(Output).join(Delivery)
        stuck = session.scalars(
            select(Study).where(Study.id.in_(refused.where(Delivery.state == DeliveryState.REFUSED)))
        )
        count = 0
        # Only the current version, as an older one must not arrive after it.
        for study in stuck.all():
            for delivery in _current_deliveries(study):
                if delivery.state == DeliveryState.REFUSED:
                    delivery.state, count = DeliveryState.PENDING, count + 1
                    jobs.request(session, JobKind.DELIVER, study.id, delivery.destination)
        for job in session.scalars(select(Job).where(Job.parked)).all():
            jobs.request(session, JobKind(job.kind), job.study_id, job.subject)
            count += 1
    return count


def _current_deliveries(study: Study) -> list[Delivery]:
    report = study.released_report
    return [delivery for output in report.outputs for delivery in output.deliveries] if report else []


def _state(study: Study, refused: bool) -> str:
    kinds = {job.kind for job in study.jobs}
    report = study.latest_report
    if refused or any(job.parked for job in study.jobs):
        return "stuck"
    if report is None or JobKind.GRADE in kinds:
        return "screening"
    if report.held:
        return "held"
    if JobKind.REPORT in kinds:
        return "screening" if report.version else "waiting"
    if JobKind.DELIVER in kinds:
        return "delivering"
    return "delivered" if _current_deliveries(study) else "not_sent"
