"""The job queue: rows with leases, attempt counts and back-off."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from uuid import uuid4

from sqlalchemy import Double, Select, bindparam, delete, exists, select, update
from sqlalchemy.orm import Session, aliased

from screening.store.database import upsert
from screening.store.tables import Job, JobKind, Study

LEASE_SECONDS = 20.0
# A job that has killed this many workers is not run again.
MAX_ATTEMPTS = 3
MAX_BACK_OFF_SECONDS = 60.0


@dataclass(frozen=True)
class Lease:
    """A worker's claim on one job."""

    job_id: int
    token: str
    generation: int
    study_id: int
    subject: str
    failures: int
    # Earlier workers kept dying on this job.
    exhausted: bool


def request(session: Session, kind: JobKind, study_id: int, subject: str = "", *, delay: float = 0) -> None:
    """Ask for a job to run after `delay`. If it is running now, it runs again."""
    due_at = time.time() + delay
    session.execute(
        upsert(session, Job)
        .values(kind=kind, study_id=study_id, subject=subject, due_at=due_at)
        .on_conflict_do_update(
            index_elements=["study_id", "kind", "subject"],
            set_={"due_at": due_at, "generation": Job.generation + 1, "parked": False},
        )
    )


def postpone_report(session: Session, study_uid: str, delay: float) -> None:
    """Keep the study's report, if one is waiting or being made, back for at least `delay`."""
    due_at = time.time() + delay
    study_id = select(Study.id).where(Study.uid == study_uid).scalar_subquery()
    waiting = (Job.study_id == study_id, Job.kind == JobKind.REPORT, Job.due_at < due_at)
    session.execute(update(Job).where(*waiting).values(due_at=due_at, generation=Job.generation + 1))


def has_work(session: Session, kind: JobKind) -> bool:
    return session.connection().scalar(_any_claimable(kind)) is not None


def claim(session: Session, kind: JobKind, limit: int) -> list[Lease]:
    """Lease up to `limit` of the jobs that have been due longest."""
    due = session.scalars(_claimable(kind).order_by(Job.due_at).limit(limit).with_for_update(skip_locked=True)).all()
    # A job that went wrong before runs alone, so that it can harm and blame no other.
    claimed = list(takewhile(lambda job: not (job.attempts or job.failures), due)) or due[:1]
    token = uuid4().hex
    for job in claimed:
        job.lease, job.leased_until, job.attempts = token, time.time() + LEASE_SECONDS, job.attempts + 1
    return [
        Lease(job.id, token, job.generation, job.study_id, job.subject, job.failures, job.attempts > MAX_ATTEMPTS)
        for job in claimed
    ]


def renew(session: Session, leases: Sequence[Lease]) -> None:
    ours = (Job.id.in_(lease.job_id for lease in leases), Job.lease == leases[0].token)
    session.execute(update(Job).where(*ours).values(leased_until=time.time() + LEASE_SECONDS))


def finish(session: Session, lease: Lease, *, again_at: float | None = None) -> bool:
    """End a run. False means that it is out of date, and its results must not be stored."""
    current = (Job.id == lease.job_id, Job.lease == lease.token, Job.generation == lease.generation)
    statement = delete(Job) if again_at is None else update(Job).values(due_at=again_at)
    finished = session.scalar(statement.where(*current).returning(Job.id)) is not None
    _release(session, lease, failures=0, error=None)
    return finished


def fail(session: Session, lease: Lease, error: str) -> float:
    """End a run that did not work. Returns when it will be tried again."""
    due_at = time.time() + min(2.0 ** min(lease.failures, 10), MAX_BACK_OFF_SECONDS)
    _release(session, lease, failures=lease.failures + 1, error=error, due_at=due_at)
    return due_at


def park(session: Session, lease: Lease, error: str) -> None:
    """Set a job aside until it is requested again."""
    _release(session, lease, parked=True, error=error)


def _release(session: Session, lease: Lease, **values: object) -> None:
    ours = (Job.id == lease.job_id, Job.lease == lease.token)
    session.execute(update(Job).where(*ours).values(lease=None, leased_until=0, attempts=0, **values))


@cache
def _claimable(kind: JobKind) -> Select[Job]:
    """Built once, as the dispatcher runs it many times a second. The time is read at each run."""
    now = bindparam("now", callable_=time.time, type_=Double)
    due = select(Job).where(Job.kind == kind, Job.due_at <= now, Job.leased_until < now, ~Job.parked)
    grading = aliased(Job)
    still_grading = exists().where(grading.study_id == Job.study_id, grading.kind == JobKind.GRADE)
    return due.where(~still_grading) if kind is JobKind.REPORT else due


@cache
def _any_claimable(kind: JobKind) -> Select[int]:
    return _claimable(kind).with_only_columns(Job.id).limit(1)
