"""Running totals for the metrics, kept in the database so that they cover roles on every machine."""

import time
from collections.abc import Mapping

from sqlalchemy.orm import Session

from screening.store.database import Upsert
from screening.store.review_tables import Tally

# The upper bounds of a histogram of seconds.
BOUNDS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, float("inf"))
_ADD = Upsert(
    Tally,
    lambda insert: insert.on_conflict_do_update(
        index_elements=["name", "subject", "label"],
        set_={"total": Tally.total + insert.excluded.total, "updated_at": insert.excluded.updated_at},
    ),
)


def add(session: Session, name: str, amounts: Mapping[tuple[str, str], float]) -> None:
    """`amounts` are by subject and label."""
    # Always in one order, so that two writers cannot deadlock.
    rows = [
        {"name": name, "subject": subject, "label": label, "total": amount, "updated_at": time.time()}
        for (subject, label), amount in sorted(amounts.items())
    ]
    _ADD(session, *rows)


def record_run(session: Session, stage: str, jobs: int, seconds: float, *, failed: bool) -> None:
    """One batch of a stage's jobs."""
    bound = next(bound for bound in BOUNDS if seconds <= bound)
    amounts = {"failed" if failed else "done": jobs, "seconds": seconds, str(bound): 1}
    add(session, "stages", {(stage, label): amount for label, amount in amounts.items()})
