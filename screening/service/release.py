"""Release a report: store its outputs, and open a delivery to each destination that is due one.

`prepare` does the slow part, outside any transaction; `commit` then makes it count. Both need the study with its
reports, and their outputs, loaded.
"""

import json
from dataclasses import replace
from datetime import datetime
from io import BytesIO

from pydicom import Dataset, dcmread
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from screening.decision import has_one_eye
from screening.findings import Outcome, OutputKind, StudyResult
from screening.records import fhir, hl7
from screening.records.record import Record
from screening.reports.identity import new_uid
from screening.reports.outputs import encode, render
from screening.reports.report import Report
from screening.service.site import Site
from screening.settings.peers import Destination, Protocol, Release
from screening.store import jobs
from screening.store.tables import Delivery, DeliveryState, JobKind, Output, Seen, StoredReport, Study


def release_time(site: Site, study: Study, result: StudyResult) -> float:
    """When a first report that may yet be completed stops waiting; zero for any other."""
    counted = {image.source for image in result.photographs}
    instances = [instance for instance in study.instances if instance.file in counted]
    awaits_resend = result.outcome is Outcome.INCONCLUSIVE and any(i.interrupted for i in instances)
    # A batch has fetched all that the PACS holds.
    awaits_other_eye = has_one_eye(result) and not study.background
    # What the PACS already shows is corrected at once.
    if study.released_report is None and (awaits_other_eye or awaits_resend):
        return max(i.received_at for i in instances) + site.settings.listener.incomplete_seconds
    return 0


def prepare(site: Site, study: Study, stored: StoredReport, report: Report) -> list[Output]:
    """Render `report` into the spool. It is a grader's if `stored.reviewed_by` is set, and a withdrawal if held."""
    earlier = _last_outcomes(site, study)
    due = [to for to in site.settings.destinations if _is_due(to, stored, has_earlier=to.name in earlier)]
    if report.replaces and not study.released_report:
        # The study was deleted since, and with it the record of who was sent what.
        earlier = {to.name: report.replaces.outcome for to in due}
    datasets = render(report)
    pdf = next(_pdf(dataset) for kind, dataset in datasets if kind is OutputKind.PDF)
    record = Record(report.result, report.subject, report.version, report.issued, stored.reviewed_by)
    outputs = []
    with site.spool.all_or_none() as put:
        for kind, dataset in datasets:
            names = [to.name for to in due if to.is_archive and kind in to.outputs]
            outputs.append(_output(kind, str(dataset.SOPInstanceUID), put(encode(dataset), ".dcm"), names))
        for to in (to for to in due if not to.is_archive):
            theirs = replace(record, replaces=earlier.get(to.name), pdf=pdf if OutputKind.PDF in to.outputs else None)
            outputs.append(_output(to.protocol, str(new_uid()), put(*_message(site, to, theirs)), [to.name]))
    return outputs


def commit(session: Session, study: Study, stored: StoredReport, report: Report, outputs: list[Output]) -> None:
    """Give `stored`, which is in `session`, its version and outputs, and queue their delivery."""
    if stored.held:
        earlier = select(Output.id).join(StoredReport).where(StoredReport.study_id == study.id)
        unsent = (Delivery.output_id.in_(earlier), Delivery.state != DeliveryState.DELIVERED)
        session.execute(update(Delivery).where(*unsent).values(state=DeliveryState.CANCELLED))
    stored.version, stored.released_at = report.version, report.issued.timestamp()
    stored.outputs.extend(outputs)
    session.add_all(Seen(study_uid=study.uid, sop_instance_uid=o.sop_instance_uid, own=True) for o in outputs)
    for name in sorted({delivery.destination for output in outputs for delivery in output.deliveries}):
        jobs.request(session, JobKind.DELIVER, study.id, name)


def as_fhir(site: Site, study: Study, stored: StoredReport) -> fhir.Json:
    """A released report as a FHIR bundle, whether or not any destination takes FHIR."""
    assert stored.version and stored.released_at
    document = dcmread(BytesIO(site.spool.read(next(o.file for o in stored.outputs if o.kind == OutputKind.PDF))))
    before = next((other for other in study.reports if other.version == stored.version - 1), None)
    result = StudyResult.model_validate(stored.result)
    issued = datetime.fromtimestamp(stored.released_at, site.settings.zone)
    replaces = Outcome(before.outcome) if before else None
    return fhir.bundle(Record(result, document, stored.version, issued, stored.reviewed_by, replaces, _pdf(document)))


def _is_due(destination: Destination, stored: StoredReport, *, has_earlier: bool) -> bool:
    if stored.held:
        return has_earlier
    if destination.release is Release.AFTER_REVIEW:
        return stored.reviewed_by is not None
    return destination.release is Release.AUTOMATIC


def _last_outcomes(site: Site, study: Study) -> dict[str, Outcome]:
    """By destination, what the newest version said that it has or may have been sent."""
    if study.released_report is None:
        return {}
    query = select(Delivery.destination, StoredReport.outcome).select_from(Delivery).join(Output).join(StoredReport)
    with site.database.reading() as session:
        rows = session.execute(query.where(StoredReport.study_id == study.id).order_by(StoredReport.version))
        return {destination: Outcome(outcome) for destination, outcome in rows}


def _message(site: Site, to: Destination, record: Record) -> tuple[bytes, str]:
    """With its file's suffix."""
    if to.protocol is Protocol.FHIR:
        return json.dumps(fhir.bundle(record, to.identifier_system)).encode(), ".json"
    sender = site.settings.listener.ae_title
    return hl7.oru_r01(record, sender=sender, application=to.application, facility=to.facility), ".hl7"


def _output(kind: str, uid: str, file: str, destinations: list[str]) -> Output:
    deliveries = [Delivery(destination=name, state=DeliveryState.PENDING) for name in destinations]
    return Output(kind=kind, sop_instance_uid=uid, file=file, deliveries=deliveries)


def _pdf(document: Dataset) -> bytes:
    return bytes(document.EncapsulatedDocument[: document.EncapsulatedDocumentLength])
