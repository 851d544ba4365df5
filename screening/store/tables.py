"""The schema. Times are seconds since 1970, UTC. Every change needs a migration."""

from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, Integer, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


class JobKind(StrEnum):
    GRADE = "grade"
    REPORT = "report"
    DELIVER = "deliver"


class DeliveryState(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    REFUSED = "refused"
    CANCELLED = "cancelled"


class Base(DeclarativeBase):
    # SQLite can only alter a constraint that has a name.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        int: BigInteger().with_variant(Integer, "sqlite"),
        float: Double,
        str: Text,
        dict[str, Any]: JSON(none_as_null=True),
    }

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class Study(Base):
    """Patient and order details are those of the first object to arrive."""

    __tablename__ = "studies"

    uid: Mapped[str] = mapped_column(unique=True)
    patient_id: Mapped[str]
    issuer: Mapped[str]
    patient_name: Mapped[str]
    accession: Mapped[str]
    study_date: Mapped[str]
    received_at: Mapped[float]

    instances: Mapped[list["Instance"]] = relationship(order_by="Instance.id")
    reports: Mapped[list["StoredReport"]] = relationship(order_by="StoredReport.id")
    jobs: Mapped[list["Job"]] = relationship(order_by="Job.id")

    @property
    def latest_report(self) -> "StoredReport | None":
        return self.reports[-1] if self.reports else None

    @property
    def released_report(self) -> "StoredReport | None":
        """The newest that has gone out for delivery."""
        return next((report for report in reversed(self.reports) if report.version), None)


class Instance(Base):
    """One received object. Copies that differ in any byte each get a row; the decision counts one."""

    __tablename__ = "instances"
    __table_args__ = (UniqueConstraint("study_id", "sha256"),)

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    sop_instance_uid: Mapped[str] = mapped_column(index=True)
    patient_id: Mapped[str]
    issuer: Mapped[str]
    eye: Mapped[str | None]
    sender: Mapped[str]
    received_at: Mapped[float]
    sha256: Mapped[str]
    file: Mapped[str]
    # Only its start arrived, so the sender may yet send it whole.
    interrupted: Mapped[bool]
    finding: Mapped[dict[str, Any] | None]
    view_file: Mapped[str | None]


class StoredReport(Base):
    """A decision, which never changes. It gets a version and outputs when it is released for delivery."""

    __tablename__ = "reports"
    __table_args__ = (UniqueConstraint("study_id", "version"),)

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    # Of the photographs that counted; while it stays the same, no new report is due.
    fingerprint: Mapped[str]
    outcome: Mapped[str]
    held: Mapped[bool]
    result: Mapped[dict[str, Any]]
    decided_at: Mapped[float]
    version: Mapped[int | None]
    released_at: Mapped[float | None]

    outputs: Mapped[list["Output"]] = relationship(order_by="Output.id")


class Output(Base):
    """One rendered DICOM object. Every attempt to deliver it sends this file."""

    __tablename__ = "outputs"

    report_id: Mapped[int] = mapped_column(ForeignKey("reports.id"), index=True)
    kind: Mapped[str]
    sop_instance_uid: Mapped[str] = mapped_column(unique=True)
    file: Mapped[str]

    deliveries: Mapped[list["Delivery"]] = relationship(order_by="Delivery.id")


class Delivery(Base):
    __tablename__ = "deliveries"
    __table_args__ = (UniqueConstraint("output_id", "destination"),)

    output_id: Mapped[int] = mapped_column(ForeignKey("outputs.id"))
    destination: Mapped[str]
    state: Mapped[str]
    detail: Mapped[str | None]
    settled_at: Mapped[float | None]


class Job(Base):
    """Work still to do. The row goes when the work is done."""

    __tablename__ = "jobs"
    __table_args__ = (UniqueConstraint("study_id", "kind", "subject"), Index(None, "kind", "due_at"))

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    kind: Mapped[str]
    # The instance's id for grading, the destination's name for delivery.
    subject: Mapped[str]
    due_at: Mapped[float]
    # Raised by each request, so that a run which began before one does not count as answering it.
    generation: Mapped[int] = mapped_column(default=0)
    lease: Mapped[str | None]
    leased_until: Mapped[float] = mapped_column(default=0)
    # Runs begun and never ended, which means that the worker died.
    attempts: Mapped[int] = mapped_column(default=0)
    failures: Mapped[int] = mapped_column(default=0)
    parked: Mapped[bool] = mapped_column(default=False)
    error: Mapped[str | None]
