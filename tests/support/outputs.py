"""Read and validate outputs with other people's tools."""

import subprocess
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.peers import run

_PIXELMED = Path("/usr/share/java/pixelmed.jar")


def groups(sr):
    """Each measurement group's items, as {tracking identifier: {concept's code: [values]}}."""

    def flatten(container, found):
        for item in container.get("ContentSequence", []):
            if item.ValueType == "CODE":
                value = item.ConceptCodeSequence[0].CodeValue
            elif item.ValueType == "NUM":
                value = float(item.MeasuredValueSequence[0].NumericValue)
            elif item.ValueType == "IMAGE":
                value = item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
            else:
                value = item.get("TextValue")
            found.setdefault(item.ConceptNameCodeSequence[0].CodeValue, []).append(value)
            flatten(item, found)
        return found

    flattened = [flatten(group, {}) for group in sr.ContentSequence[-1].ContentSequence]
    return {group["112039"][0]: group for group in flattened}


def outcome(sr):
    return groups(sr)["Screening outcome"]["OUTCOME"][0].lower()


def pdf_text(document):
    command = [needs.program("pdftotext"), "-layout", "-", "-"]
    return subprocess.run(command, input=document.EncapsulatedDocument, capture_output=True, check=True).stdout.decode()


def assert_valid(outputs, sources=()):
    for path in outputs:
        assert "Error" not in run(needs.program("dciodvfy"), "-new", path)
    said = run(needs.program("dcentvfy"), *sources, *outputs)
    assert "Error" not in said
    assert "IssuerOfPatientID" not in said


def assert_follows_template(sr_path):
    if not _PIXELMED.exists():
        pytest.skip("needs PixelMed (libpixelmed-java)")
    limits = [f"-Djdk.xml.xpath{limit}Limit=0" for limit in ("ExprOp", "ExprGrp", "TotalOp")]
    said = run(needs.program("java"), *limits, "-cp", _PIXELMED, "com.pixelmed.validate.DicomSRValidator", sr_path)
    # It exits 0 whatever it finds.
    assert "IOD validation complete" in said
    assert "Found Root Template TID_1500" in said
    assert "Error" not in said, said
