"""A deleted study that is sent again gets no second report. One that gains a photograph gets its next version."""

from datetime import datetime

from pydicom import Dataset
from sqlalchemy import bindparam, delete, select
from sqlalchemy.orm import Session

from screening.errors import UnreadableError
from screening.findings import Outcome, OutputKind
from screening.reports.report import Predecessor
from screening.review.pseudonyms import Pseudonyms
from screening.service import ledger
from screening.service.arrival import Arrival
from screening.service.site import Site
from screening.store.tables import Instance, Seen, StoredReport, Study, Tombstone

_OF_STUDY = select(Tombstone).where(Tombstone.study_uid == bindparam("uid"))
_SR_KEYS = ("SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
_DELETED = "it was deleted here after it was reported; send the whole study again"


def of_study(session: Session, study_uid: str) -> Tombstone | None:
    return session.scalar(_OF_STUDY, {"uid": study_uid})


def leave(site: Site, session: Session, study: Study, *, erased: bool) -> None:
    """For a study that is about to be deleted. An erased one leaves only UIDs."""
    stone = of_study(session, study.uid) or Tombstone(study_uid=study.uid, needs_person=False, photographs={})
    pseudonyms, report = Pseudonyms(session), study.released_report
    whole = (instance for instance in study.instances if instance.photograph and not instance.interrupted)
    stone.photographs = stone.photographs | {
        i.sop_instance_uid: _whose(pseudonyms, study.uid, i.patient_id, i.issuer, i.eye) for i in whole
    }
    stone.erased = erased
    if erased:
        stone.photographs, stone.report, stone.needs_person = dict.fromkeys(stone.photographs), None, True
    elif report:
        stone.report, stone.needs_person = _summary(site, report), bool(report.reviewed_by or report.held)
    session.add(stone)


def absorbs(site: Site, arrival: Arrival) -> bool:
    """Whether this object of a deleted study adds nothing to it. One that would add to an erased study is refused."""
    header = arrival.header
    with site.database.writing() as session:
        stone = of_study(session, header.study_instance_uid)
        assert stone
        if arrival.photograph:
            whose = _whose(Pseudonyms(session), stone.study_uid, header.patient.id, header.patient.issuer, header.eye)
            if stone.erased and header.sop_instance_uid not in stone.photographs:
                raise UnreadableError("its study was erased here; send it under a new study UID")
            if not stone.erased and stone.photographs.get(header.sop_instance_uid) != whose:
                # The report that the PACS shows may then be of another patient or eye.
                stone.needs_person |= header.sop_instance_uid in stone.photographs
                return False
        ledger.note(session, stone.study_uid, header.sop_instance_uid, own=arrival.marked_as_ours)
    return True


def miss_deleted_photographs(session: Session, study_id: int, study_uid: str) -> None:
    """So that a study which has come back is not cleared on its new photographs alone."""
    stone = of_study(session, study_uid)
    assert stone
    here = session.scalars(select(Instance.sop_instance_uid).where(Instance.study_id == study_id))
    gone = stone.photographs.keys() - set(here)
    session.execute(delete(Seen).where(Seen.study_uid == study_uid, Seen.sop_instance_uid.in_(gone)))
    for uid in sorted(gone):
        ledger.note(session, study_uid, uid, missing=_DELETED)


def predecessor(site: Site, stone: Tombstone) -> Predecessor | None:
    if not (report := stone.report):
        return None
    sr = Dataset()
    sr.StudyInstanceUID = stone.study_uid
    for key in _SR_KEYS:
        setattr(sr, key, report[key])
    issued = datetime.fromtimestamp(report["released_at"], site.settings.zone)
    return Predecessor(report["version"], issued, Outcome(report["outcome"]), sr)


def _summary(site: Site, report: StoredReport) -> dict[str, object]:
    sr = site.dataset(next(output.file for output in report.outputs if output.kind == OutputKind.SR))
    uids = {key: str(sr[key].value) for key in _SR_KEYS}
    return {"version": report.version, "released_at": report.released_at, "outcome": report.outcome, **uids}


def _whose(pseudonyms: Pseudonyms, study_uid: str, patient_id: str, issuer: str, eye: str | None) -> str:
    return pseudonyms.of("photograph", study_uid, patient_id, issuer, eye or "")
