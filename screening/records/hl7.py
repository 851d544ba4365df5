"""HL7 v2.5.1: the ORU^R01 result, and the acknowledgement that answers it."""

import re
from base64 import b64encode
from dataclasses import dataclass

from pydicom.sr.coding import Code

from screening.findings import Eye, Outcome
from screening.records.codes import EYE_GRADES, NOT_GRADED, SCREENING, STUDY
from screening.records.record import Record
from screening.release import NAME
from screening.reports import codes

_ESCAPES = {"|": "F", "^": "S", "&": "T", "~": "R", "\\": "E"}
_FLAGS = {Outcome.REFER_URGENT: "AA", Outcome.REFER: "A", Outcome.NOT_REFERABLE: "N", Outcome.INCONCLUSIVE: "A"}
_HEX = "X{:02X}"


@dataclass(frozen=True)
class Acknowledgement:
    code: str
    control_id: str
    # From HL7 table 0357. The receiver's own words are left out, as they often quote the patient.
    conditions: tuple[str, ...]


def oru_r01(record: Record, *, sender: str, application: str = "", facility: str = "") -> bytes:
    """The message, in UTF-8. `sender` names this site; `application` and `facility` name the receiver."""
    issued, status, name = f"{record.issued:%Y%m%d%H%M%S%z}", _status(record), record.name
    observed = record.attribute("StudyDate") and record.attribute("StudyDate") + record.attribute("StudyTime")[:6]
    accession = escape(record.attribute("AccessionNumber"))
    header = {
        3: NAME,
        4: escape(sender),
        5: escape(application),
        6: escape(facility),
        7: issued,
        9: "ORU^R01^ORU_R01",
        10: record.uuid(f"{record.version} {issued} {application} {facility}").hex[:20],
        11: "P",
        12: "2.5.1",
        18: "UNICODE UTF-8",
    }
    patient = {
        1: "1",
        3: _join(record.attribute("PatientID"), "", "", record.attribute("IssuerOfPatientID"), "PI"),
        # The field is required, so a missing name is sent as one of unspecified type.
        5: _join(name.family_name, name.given_name, name.middle_name, name.name_suffix, name.name_prefix) or "^^^^^^U",
        7: record.attribute("PatientBirthDate"),
        8: record.attribute("PatientSex"),
    }
    order = {
        1: "1",
        3: _join(record.identifier, NAME),
        4: _coded(codes.DOCUMENT) + "^" + _coded(SCREENING),
        7: observed or issued,
        18: accession,
        22: issued,
        24: "OTH",
        25: status,
        32: f"&{escape(record.reviewed_by)}" if record.reviewed_by else "",
    }
    segments = [
        # The separator after the segment's name is itself the first field.
        _segment("MSH", {1: "^~\\&"} | {number - 1: value for number, value in header.items()}),
        _segment("PID", patient),
        _segment("OBR", order),
    ]
    for number, observation in enumerate(_observations(record), 1):
        segments.append(_segment("OBX", {1: str(number), 11: status, **observation}))
    return "".join(segments).encode(errors="replace")


def escape(value: str) -> str:
    """Text that can end no field, segment or MLLP frame."""
    return re.sub(r"[|^&~\\\x00-\x1f\x7f]", lambda m: f"\\{_ESCAPES.get(m[0]) or _HEX.format(ord(m[0]))}\\", value)


def control_id(message: bytes) -> str:
    return message.split(b"|", 10)[9].decode()


def read_acknowledgement(message: bytes) -> Acknowledgement | None:
    """None if the message is no acknowledgement."""
    text = message.decode(errors="replace").strip()
    if not text.startswith("MSH") or len(text) < 4:
        return None
    segments = [[*line.split(text[3]), "", "", ""] for line in re.split(r"[\r\n]+", text)]
    answer = next((fields for fields in segments if fields[0] == "MSA"), None)
    if answer is None:
        return None
    conditions = [re.match(r"\d{3}\b", fields[3]) for fields in segments if fields[0] == "ERR"]
    return Acknowledgement(answer[1].strip(), answer[2].strip(), tuple(c[0] for c in conditions if c))


def _status(record: Record) -> str:
    """An unreviewed result is preliminary. Whatever replaces one that the receiver has is a correction."""
    return "C" if record.replaces or record.withdrawn else "F" if record.reviewed_by else "P"


def _observations(record: Record) -> list[dict[int, str]]:
    """The same observations in every version, so that a correction overwrites each of them."""
    outcome = record.result.outcome
    observations = [{2: "CE", 3: _coded(codes.OUTCOME), 5: _coded(codes.OUTCOMES[outcome]), 8: _FLAGS[outcome]}]
    for eye in Eye:
        worst = record.deciding(eye)
        grade = worst.grade if worst else None
        value = NOT_GRADED if grade is None else codes.GRADES[grade]
        flag = "" if grade is None else "AA" if grade.urgent else "A" if grade.referable else "" if grade else "N"
        observations.append({2: "CE", 3: _coded(EYE_GRADES[eye]), 5: _coded(value), 8: flag})
    observations.append({2: "ST", 3: _coded(STUDY), 5: escape(record.result.study_instance_uid)})
    observations.append({2: "TX", 3: _coded(codes.DOCUMENT), 4: "1", 5: "~".join(map(escape, record.lines))})
    if record.pdf:
        data = f"^AP^PDF^Base64^{b64encode(record.pdf).decode()}"
        observations.append({2: "ED", 3: _coded(codes.DOCUMENT), 4: "2", 5: data})
    return observations


def _coded(code: Code) -> str:
    return _join(code.value, code.meaning, code.scheme_designator)


def _join(*components: str) -> str:
    return "^".join(map(escape, components)).rstrip("^")


def _segment(name: str, fields: dict[int, str]) -> str:
    return "|".join([name, *(fields.get(number, "") for number in range(1, max(fields) + 1))]).rstrip("|") + "\r"
