"""The studies that stay listed until someone records what was done."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import select
from sqlalchemy.orm import Session

from screening.review import worklist
from screening.review.actions import intervene
from screening.review.audit import Actor
from screening.review.errors import ConflictError, RejectedError
from screening.review.listing import urgency_of
from screening.review.settings import ReviewSettings
from screening.service.site import Site
from screening.store.review_tables import InterventionKind, Listing, Need


class Step(StrEnum):
    REFERRED = "referred"
    REPEAT_BOOKED = "repeat_booked"
    UNDER_CARE = "under_care"
    SENT_AGAIN = "sent_again"
    DECLINED = "declined"
    OTHER = "other"


STEPS = {
    Step.REFERRED: "Referred to ophthalmology",
    Step.REPEAT_BOOKED: "Repeat photographs booked",
    Step.UNDER_CARE: "Already under eye care",
    Step.SENT_AGAIN: "Corrected at the source and sent again",
    Step.DECLINED: "Patient declined",
    Step.OTHER: "Other (see the note)",
}


@dataclass(frozen=True)
class Counts:
    waiting: int
    overdue: int


def overdue(session: Session, settings: ReviewSettings, need: Need) -> int:
    late = Listing.follow_up_since < time.time() - settings.seconds_for(need)
    return worklist.count(session, Listing.follow_up == need, late)


def counts(session: Session, settings: ReviewSettings) -> dict[Need, Counts]:
    return {n: Counts(worklist.count(session, Listing.follow_up == n), overdue(session, settings, n)) for n in Need}


def waiting(session: Session, need: Need | None, *, skip: int, limit: int) -> list[int]:
    """Study ids: the gravest need first, and within it the longest wait."""
    found: list[int] = []
    for kind in [need] if need else Need:
        query = select(Listing.id).filter_by(follow_up=kind).order_by(Listing.follow_up_since)
        found += session.scalars(query.limit(skip + limit - len(found)))
    return found[skip:]


def record(site: Site, actor: Actor, needs: Mapping[int, Need], step: Step, note: str = "") -> None:
    """Close the follow-up of these studies, if each still has the need that the person saw."""
    if not needs:
        raise RejectedError("tick at least one study")
    if step is Step.OTHER and not note.strip():
        raise RejectedError("say in the note what was done")
    with site.database.writing() as session:
        for study_id, need in sorted(needs.items()):
            row = session.get(Listing, study_id, with_for_update=True)
            if row is None or row.follow_up != need:
                raise ConflictError("a study's follow-up has changed since you opened it, so nothing was saved")
            row.follow_up = row.follow_up_since = None
            row.urgency = urgency_of(row)
            details = {"need": need, "step": step}
            intervene(session, actor, row.study, InterventionKind.FOLLOW_UP, note, details, f"{need}: {step}")
