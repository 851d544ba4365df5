"""Render all of a report's DICOM objects."""

from io import BytesIO

from pydicom import Dataset

from screening.findings import OutputKind
from screening.reports.heat_map import heat_maps
from screening.reports.pdf import encapsulated_pdf
from screening.reports.report import Report
from screening.reports.sr import structured_report


def render(report: Report) -> list[tuple[OutputKind, Dataset]]:
    """In the order they are sent: the result before its illustrations."""
    return [
        (OutputKind.SR, structured_report(report)),
        (OutputKind.PDF, encapsulated_pdf(report)),
        *((OutputKind.HEAT_MAP, capture) for capture in heat_maps(report)),
    ]


def encode(dataset: Dataset) -> bytes:
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()
