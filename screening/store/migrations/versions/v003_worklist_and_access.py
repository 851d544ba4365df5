"""The worklist, graders' work, users and the audit log. Studies that are already stored are listed."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

from screening.store.terms import terms_of

revision = "003"
down_revision = "002"

_INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_AT_A_TIME = 2000

_studies = sa.table("studies", *map(sa.column, ("id", "patient_name", "patient_id", "accession", "received_at")))
_instances = sa.table("instances", *map(sa.column, ("id", "study_id", "sender")))
_reports = sa.table(
    "reports",
    *map(sa.column, ("id", "study_id", "outcome", "held", "decided_at", "released_at")),
    sa.column("result", sa.JSON),
)


def upgrade() -> None:
    _create_access_tables()
    _create(
        "interventions",
        _study_key("interventions", "study_id"),
        *_columns(study_id=_INTEGER, kind=sa.Text, at=sa.Double, user=sa.Text, full_name=sa.Text, note=sa.Text),
        *_columns(details=sa.JSON(none_as_null=True)),
    )
    _create(
        "tallies",
        *_columns(name=sa.Text, subject=sa.Text, label=sa.Text, total=sa.Double, updated_at=sa.Double),
        sa.UniqueConstraint("name", "subject", "label", name="uq_tallies_name_subject_label"),
    )
    listings = _create(
        "listings",
        _study_key("listings", "id"),
        *_columns(received_at=sa.Double, sender=sa.Text, camera=sa.Text, urgency=_INTEGER, review=sa.Text),
        *_columns(sampled=sa.Boolean, photographs=_INTEGER, ungradable=_INTEGER),
        *_columns(True, outcome=sa.Text, model_outcome=sa.Text, grader_outcome=sa.Text, follow_up=sa.Text),
        *_columns(True, follow_up_since=sa.Double, reported_at=sa.Double, reviewed_at=sa.Double),
    )
    terms = op.create_table(
        "search_terms",
        *_columns(term=sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), study_id=_INTEGER),
        _study_key("search_terms", "study_id"),
        sa.PrimaryKeyConstraint("term", "study_id", name="pk_search_terms"),
        sqlite_with_rowid=False,
    )
    _list_stored_studies(listings, terms)

    filters = ("outcome", "review", "sender")
    op.create_index("ix_listings_by_urgency", "listings", ["urgency", "received_at", "id", *filters])
    for first in filters:
        rest = [column for column in filters if column != first]
        op.create_index(f"ix_listings_by_{first}", "listings", [first, "urgency", "received_at", "id", *rest])
    _index("listings", "received_at")
    _index("listings", "follow_up", "follow_up_since")
    _index("search_terms", "study_id", "term")
    _index("interventions", "study_id")


def _create_access_tables() -> None:
    _create(
        "users",
        *_columns(name=sa.Text, full_name=sa.Text, role=sa.Text, disabled=sa.Boolean),
        *_columns(True, password_hash=sa.Text),
        sa.UniqueConstraint("name", name="uq_users_name"),
    )
    _create(
        "credentials",
        *_columns(kind=sa.Text, digest=sa.Text, label=sa.Text, expires_at=sa.Double),
        *_columns(True, user_id=_INTEGER, used_at=sa.Double),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_credentials_user_id"),
        sa.UniqueConstraint("digest", name="uq_credentials_digest"),
    )
    _create("login_attempts", *_columns(at=sa.Double, name=sa.Text, address=sa.Text))
    _create(
        "audit_log",
        *_columns(at=sa.Double, user=sa.Text, address=sa.Text, action=sa.Text, detail=sa.Text),
        *_columns(True, study_uid=sa.Text),
    )
    _index("audit_log", "user", "id")
    _index("audit_log", "study_uid", "id")
    site_secrets = _create(
        "site_secrets", *_columns(name=sa.Text, value=sa.Text), sa.UniqueConstraint("name", name="uq_site_secrets_name")
    )
    op.bulk_insert(site_secrets, [{"name": "pseudonyms", "value": secrets.token_hex(32)}])


def _list_stored_studies(listings: sa.Table, terms: sa.Table) -> None:
    connection, last = op.get_bind(), 0
    own_objects = sa.select(_instances.c.sender).where(_instances.c.study_id == _studies.c.id)
    sender = own_objects.order_by(_instances.c.id).limit(1).scalar_subquery().label("sender")
    some = sa.select(_studies, sender).order_by(_studies.c.id).limit(_AT_A_TIME)
    while studies := connection.execute(some.where(_studies.c.id > last)).all():
        first, last = studies[0].id, studies[-1].id
        reports: dict[int, list[Any]] = {study.id: [] for study in studies}
        theirs = sa.select(_reports).where(_reports.c.study_id.between(first, last)).order_by(_reports.c.id)
        for report in connection.execute(theirs):
            reports[report.study_id].append(report)
        op.bulk_insert(listings, [_listing(study, reports[study.id]) for study in studies])
        words = ((study.id, terms_of(study.patient_name, study.patient_id, study.accession)) for study in studies)
        if rows := [{"term": term, "study_id": study_id} for study_id, own in words for term in own]:
            op.bulk_insert(terms, rows)


def _listing(study: Any, reports: list[Any]) -> dict[str, Any]:
    """Nobody has recorded a review or a follow-up, so every study that needs one waits for it."""
    latest = reports[-1] if reports else None
    outcome = latest and ("held" if latest.held else latest.outcome)
    statuses = [image["status"] for image in latest.result["images"] if image["status"] != "skipped"] if latest else []
    follow_up = {"refer_urgent": "urgent", "held": "held", "inconclusive": "inconclusive"}.get(str(outcome))
    return {
        "id": study.id,
        "received_at": study.received_at,
        "sender": study.sender or "",
        "camera": "",
        "urgency": {"refer_urgent": 5, "held": 4, "refer": 3, "inconclusive": 2}.get(str(outcome), 0),
        "outcome": outcome,
        "review": "wanted" if outcome in ("refer_urgent", "refer", "inconclusive") else "not_asked",
        "sampled": False,
        "model_outcome": latest and latest.outcome,
        "photographs": len(statuses),
        "ungradable": len(statuses) - statuses.count("graded"),
        "follow_up": follow_up,
        "follow_up_since": latest.decided_at if latest and follow_up else None,
        "reported_at": next((report.released_at for report in reports if report.released_at), None),
    }


def _create(name: str, *parts: Any) -> sa.Table:
    key = sa.PrimaryKeyConstraint("id", name=f"pk_{name}")
    return op.create_table(name, *_columns(id=_INTEGER), key, *parts)


def _columns(nullable: bool = False, /, **types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=nullable) for name, kind in types.items()]


def _study_key(table: str, column: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], ["studies.id"], name=f"fk_{table}_{column}", ondelete="CASCADE")


def _index(table: str, *columns: str) -> None:
    op.create_index(f"ix_{table}_{'_'.join(columns)}", table, columns)
