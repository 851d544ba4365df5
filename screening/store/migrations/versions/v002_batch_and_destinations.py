"""The batch's ledger and leases, back-off by destination, Storage Commitment and review."""

import sqlalchemy as sa
from alembic import op

revision = "002"
down_revision = "001"

_INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("studies", sa.Column("background", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("instances", sa.Column("photograph", sa.Boolean(), server_default=sa.true(), nullable=False))
    op.add_column("reports", sa.Column("reviewed_by", sa.Text(), nullable=True))
    op.add_column("deliveries", sa.Column("transaction_uid", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("background", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.create_index(op.f("ix_deliveries_state"), "deliveries", ["state"])
    op.create_index(op.f("ix_deliveries_transaction_uid"), "deliveries", ["transaction_uid"])
    op.drop_index(op.f("ix_jobs_kind_due_at"), "jobs")
    op.create_index(op.f("ix_jobs_kind_background_due_at"), "jobs", ["kind", "background", "due_at"])
    op.create_index(op.f("ix_jobs_kind_subject_background_due_at"), "jobs", ["kind", "subject", "background", "due_at"])
    op.create_table(
        "routes",
        sa.Column("id", _INTEGER, nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("retry_at", sa.Double(), nullable=False),
        sa.Column("failures", _INTEGER, nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("failing_since", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_routes")),
        sa.UniqueConstraint("destination", name=op.f("uq_routes_destination")),
    )
    op.create_table(
        "seen",
        sa.Column("id", _INTEGER, nullable=False),
        sa.Column("study_uid", sa.Text(), nullable=False),
        sa.Column("sop_instance_uid", sa.Text(), nullable=False),
        sa.Column("own", sa.Boolean(), nullable=False),
        sa.Column("missing", sa.Text(), nullable=True),
        sa.Column("passed_over_by", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_seen")),
        sa.UniqueConstraint("study_uid", "sop_instance_uid", name=op.f("uq_seen_study_uid_sop_instance_uid")),
    )
    op.create_table(
        "retrievals",
        sa.Column("id", _INTEGER, nullable=False),
        sa.Column("study_uid", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("wanted", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("lease", sa.Text(), nullable=False),
        sa.Column("leased_until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_retrievals")),
        sa.UniqueConstraint("study_uid", name=op.f("uq_retrievals_study_uid")),
    )
    op.create_table(
        "scheduled_runs",
        sa.Column("id", _INTEGER, nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("lease", sa.Text(), nullable=False),
        sa.Column("leased_until", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.Column("summary", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_scheduled_runs")),
        sa.UniqueConstraint("source", "due_at", name=op.f("uq_scheduled_runs_source_due_at")),
    )
    op.execute(
        "INSERT INTO routes (destination, retry_at, failures)"
        " SELECT DISTINCT subject, 0, 0 FROM jobs WHERE kind = 'deliver'"
    )
    op.execute(
        "INSERT INTO seen (study_uid, sop_instance_uid, own)"
        " SELECT DISTINCT studies.uid, instances.sop_instance_uid, false"
        " FROM instances JOIN studies ON studies.id = instances.study_id WHERE NOT instances.interrupted"
    )
    op.execute(
        "INSERT INTO seen (study_uid, sop_instance_uid, own)"
        " SELECT studies.uid, outputs.sop_instance_uid, true"
        " FROM outputs JOIN reports ON reports.id = outputs.report_id JOIN studies ON studies.id = reports.study_id"
    )
