"""Take an object in: bytes to the spool, then its row and its jobs."""

import logging
import time
from hashlib import sha256
from io import BytesIO

from pydicom import Dataset
from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from screening.dicom.header import Header, is_own_result, read_dataset, text
from screening.errors import UnreadableError
from screening.service.site import Site
from screening.store import jobs
from screening.store.database import upsert
from screening.store.tables import Instance, JobKind, Output, Study

log = logging.getLogger(__name__)


def receive(site: Site, data: bytes, sender: str, *, interrupted: bool = False) -> str:
    """Store a DICOM file and return its study's UID. Once this returns, a power cut loses nothing."""
    try:
        dataset = read_dataset(BytesIO(data), character_set=site.settings.listener.character_set_of(sender))
        header = Header.of(dataset)
        details = _study_details(dataset, header)
        marked_as_ours = is_own_result(dataset)
    except UnreadableError:
        raise
    # pydicom raises many kinds of error on a broken header, and their messages quote its values.
    except Exception as error:
        raise UnreadableError(f"the header cannot be parsed ({type(error).__name__})") from None
    uid, quiet_seconds = header.study_instance_uid, site.settings.listener.quiet_seconds
    digest = sha256(data).hexdigest()

    with site.database.reading() as session:
        # By UID as well, since some archives rewrite the equipment attributes.
        own = marked_as_ours or session.scalar(
            select(exists().where(Output.sop_instance_uid == header.sop_instance_uid))
        )
        known = _is_stored(session, uid, digest)
    if own:
        return uid
    if known:
        hold(site, uid, quiet_seconds)
        return uid

    file = site.spool.put(data, ".dcm")
    with site.database.writing() as session:
        # The update changes nothing, but locks the study against other senders.
        study_id = session.scalars(
            upsert(session, Study)
            .values(uid=uid, received_at=time.time(), **details)
            .on_conflict_do_update(index_elements=["uid"], set_={"uid": uid})
            .returning(Study.id)
        ).one()
        if _is_stored(session, uid, digest):
            site.spool.path(file).unlink()
            return uid
        instance = Instance(
            study_id=study_id,
            sop_instance_uid=header.sop_instance_uid,
            patient_id=header.patient.id,
            issuer=header.patient.issuer,
            eye=header.eye,
            sender=sender,
            received_at=time.time(),
            sha256=digest,
            file=file,
            interrupted=interrupted,
        )
        session.add(instance)
        session.flush()
        # Grading starts now, so that it is over by the time the study has gone quiet.
        jobs.request(session, JobKind.GRADE, study_id, str(instance.id))
        # Any other study that holds this UID must be looked at again too.
        for holder in session.scalars(
            select(Instance.study_id).where(Instance.sop_instance_uid == header.sop_instance_uid).distinct()
        ).all():
            jobs.request(session, JobKind.REPORT, holder, delay=quiet_seconds)
    log.debug("stored %r of study %r from %s", header.sop_instance_uid, uid, sender)
    return uid


def hold(site: Site, study_uid: str, seconds: float) -> None:
    """Keep a study from being reported for `seconds`, because more of it is arriving."""
    with site.database.writing() as session:
        jobs.postpone_report(session, study_uid, seconds)


def _is_stored(session: Session, study_uid: str, digest: str) -> bool:
    same = select(Instance.id).join(Study).where(Study.uid == study_uid, Instance.sha256 == digest)
    return session.scalar(same) is not None


def _study_details(dataset: Dataset, header: Header) -> dict[str, str]:
    return {
        "patient_id": header.patient.id,
        "issuer": header.patient.issuer,
        "patient_name": text(dataset, "PatientName"),
        "accession": text(dataset, "AccessionNumber"),
        "study_date": text(dataset, "StudyDate"),
    }
