"""HL7 and FHIR, read by other people's libraries."""

from base64 import b64decode
from dataclasses import replace

import hl7
import pytest
from fhir.resources.R4B.bundle import Bundle
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset

from screening.findings import Outcome
from screening.records.fhir import bundle
from screening.records.hl7 import escape, oru_r01
from screening.records.record import Record
from tests.support.reports import BLURRED, graded, report_of, shot

NOTHING_KNOWN = dict.fromkeys(("PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyDate"))


def record(left, right, **attributes):
    report = report_of(shot("L", left, **attributes), shot("R", right, **attributes))
    return Record(report.result, report.subject, 1, report.issued, pdf=b"%PDF-1.4")


def parsed(made):
    message = oru_r01(made, sender="DRSCREEN", application="EHR", facility="HOSPITAL").decode()
    assert parse_message(message, VALIDATION_LEVEL.STRICT).validate()
    return hl7.parse(message)


def observations(message):
    return {str(obx[3][0][0]) + str(obx[4]): obx for obx in message.segments("OBX")}


def resources(made, system=None):
    right, left, report = (entry.resource for entry in Bundle.model_validate(bundle(made, system)).entry)
    return right, left, report


def test_hl7_gives_each_eye_its_own_grade():
    message = parsed(record(graded(3), graded(0)))
    found = observations(message)
    coded = {key: (str(found[key][5][0][0]), str(found[key][8])) for key in ("OUTCOME", "GRADE_LEFT", "GRADE_RIGHT")}
    assert coded == {
        "OUTCOME": ("REFER_URGENT", "AA"),
        "GRADE_LEFT": ("LA18646-2", "AA"),
        "GRADE_RIGHT": ("LA18643-9", "N"),
    }
    fields = [message[key] for key in ("MSH.12", "MSH.5", "PID.3.1.1", "PID.3.1.4", "PID.7", "OBR.18", "OBR.25")]
    assert fields == ["2.5.1", "EHR", "P1", "HOSPITAL", "19600229", "A1", "P"]
    assert "not a cleared medical device" in str(found["18748-41"][5])
    assert b64decode(str(found["18748-42"][5][0][4])) == b"%PDF-1.4"


def test_fhir_gives_each_eye_its_own_grade():
    right, left, report = resources(record(graded(3), graded(0)), "urn:oid:1.2.3")
    assert [(o.bodySite.text, o.valueCodeableConcept.coding[0].code) for o in (right, left)] == [
        ("Right retina", "LA18643-9"),
        ("Left retina", "LA18646-2"),
    ]
    assert [result.reference for result in report.result] == [f"Observation/{o.id}" for o in (right, left)]
    assert (report.status, report.conclusionCode[0].coding[0].code) == ("preliminary", "REFER_URGENT")
    assert (report.subject.identifier.system, report.subject.identifier.value) == ("urn:oid:1.2.3", "P1")
    assert report.presentedForm[0].data == b"%PDF-1.4"


def test_an_ungradable_eye_is_never_normal_and_missing_details_cost_no_message():
    made = record(BLURRED, graded(0), **NOTHING_KNOWN)
    found = observations(parsed(made))
    assert (str(found["OUTCOME"][8]), str(found["GRADE_LEFT"][5][0][0])) == ("A", "NOT_GRADED")
    _, left, report = resources(made)
    assert (left.valueCodeableConcept, left.dataAbsentReason.coding[0].code) == (None, "unknown")
    assert "out of focus" in report.conclusion


def test_every_version_keeps_the_reports_identifier():
    first = record(graded(0), graded(0))
    versions = [
        first,
        replace(first, version=2, reviewed_by="A|Grader"),
        replace(record(graded(2), graded(0)), version=3, reviewed_by="Grader", replaces=Outcome.NOT_REFERABLE),
        replace(
            first, version=4, result=first.result.model_copy(update={"held": True, "outcome": Outcome.INCONCLUSIVE})
        ),
    ]
    messages, bundles = list(map(parsed, versions)), list(map(resources, versions))
    assert [message["OBR.25"] for message in messages] == ["P", "F", "C", "C"]
    assert [report.status for *_, report in bundles] == ["preliminary", "final", "corrected", "entered-in-error"]
    assert len({message["OBR.3"] for message in messages}) == 1
    assert len({message["MSH.10"] for message in messages}) == 4
    assert len({tuple(resource.id for resource in three) for three in bundles}) == 1
    assert "LA186" not in str(messages[3]) + str(bundle(versions[3]))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_patients_text_stays_text():
    made = record(graded(0), graded(0))
    subject = Dataset(made.subject)
    subject.PatientName, subject.PatientID = "Müller|OBX&x~y^Zoë\rOBX|9", "1\\2^3\x1c\r4"
    message = hl7.parse(oru_r01(replace(made, subject=subject), sender="DRSCREEN").decode())
    assert [message[key] for key in ("PID.5.1.1", "PID.5.1.2")] == ["Müller|OBX&x~y", "Zoë\rOBX|9"]
    assert (message["PID.3.1.1"], len(message.segments("OBX"))) == ("1\\2^3\x1c\r4", 6)


@given(st.text(min_size=1).filter(lambda text: text == text.strip()))
def test_any_text_survives_escaping(text):
    assert hl7.parse(f"MSH|^~\\&|A\rPID|{escape(text)}|end")["PID.1"] == text
