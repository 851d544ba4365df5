"""FHIR R4: a DiagnosticReport with an Observation for each eye."""

from base64 import b64encode
from typing import Any

from pydicom.sr.coding import Code

from screening.findings import Eye
from screening.records.codes import EYE_GRADES, SCREENING
from screening.records.record import Record
from screening.release import NAME
from screening.reports import codes

MEDIA_TYPE = "application/fhir+json"

_HL7 = "http://terminology.hl7.org/CodeSystem"
_SYSTEMS = {"LN": "http://loinc.org", "SCT": "http://snomed.info/sct", codes.PRIVATE_SCHEME: f"urn:{NAME}:code"}

Json = dict[str, Any]


def bundle(record: Record, identifier_system: str | None = None) -> Json:
    """A transaction that puts each resource under a fixed id, so a repeat or a correction adds none.

    `identifier_system` is the URI under which the receiver knows the patient's ID.
    """
    shared = {
        "status": _status(record),
        "subject": _patient(record, identifier_system),
        "effectiveDateTime": _date(record.attribute("StudyDate")),
        "issued": record.issued.isoformat(timespec="seconds"),
    }
    observations = [_observation(record, eye) | shared for eye in Eye]
    resources = [*observations, _report(record, observations) | shared]
    entries = [{"resource": r, "request": {"method": "PUT", "url": _reference(r)}} for r in resources]
    whole: Json = _without_empties({"resourceType": "Bundle", "type": "transaction", "entry": entries})
    return whole


def _status(record: Record) -> str:
    if record.withdrawn:
        return "entered-in-error"
    # FHIR keeps "corrected" for a change to a result that was final.
    return "preliminary" if not record.reviewed_by else "corrected" if record.replaces else "final"


def _report(record: Record, observations: list[Json]) -> Json:
    outcome = record.result.outcome
    accession = {"type": _term("v2-0203", "ACSN"), "value": record.attribute("AccessionNumber")}
    study = {"system": "urn:dicom:uid", "value": f"urn:oid:{record.result.study_instance_uid}"}
    pdf = record.pdf and {"contentType": "application/pdf", "data": b64encode(record.pdf).decode()}
    return {
        "resourceType": "DiagnosticReport",
        "id": str(record.uuid("report")),
        "identifier": [{"system": f"urn:{NAME}:report", "value": record.identifier}],
        "basedOn": [accession["value"] and {"type": "ServiceRequest", "identifier": accession}],
        "category": [_term("v2-0074", "OTH")],
        "code": _concept(SCREENING, codes.DOCUMENT),
        "resultsInterpreter": [{"display": record.reviewed_by}],
        "result": [{"reference": _reference(observation)} for observation in observations],
        "imagingStudy": [{"type": "ImagingStudy", "identifier": study}],
        "conclusion": "\n".join(record.lines),
        "conclusionCode": [_concept(codes.OUTCOMES[outcome]), _concept(codes.FOLLOW_UPS[outcome])],
        "presentedForm": [pdf],
    }


def _observation(record: Record, eye: Eye) -> Json:
    observation: Json = {
        "resourceType": "Observation",
        "id": str(record.uuid(eye)),
        "category": [_term("observation-category", "imaging")],
        "code": _concept(EYE_GRADES[eye]),
        "bodySite": _concept(codes.RETINA) | {"text": f"{eye.title()} retina"},
    }
    worst = record.deciding(eye)
    if worst is None or worst.grade is None:
        return observation | {
            "dataAbsentReason": _term("data-absent-reason", "unknown") | {"text": record.eye_line(eye)}
        }
    flag = "AA" if worst.grade.urgent else "A" if worst.grade.referable else None if worst.grade else "N"
    observation |= {
        "valueCodeableConcept": _concept(codes.GRADES[worst.grade]),
        "interpretation": [flag and _term("v3-ObservationInterpretation", flag)],
        "note": [{"text": worst.warning}],
        "device": {"display": worst.model and f"{NAME}, model {worst.model}"},
    }
    # Beside a grader's grade, the model's probability would mislead.
    if worst.p_referable is not None and not record.reviewed_by:
        percent = {"value": round(100 * worst.p_referable, 2), "system": "http://unitsofmeasure.org", "code": "%"}
        observation["component"] = [{"code": _concept(codes.P_REFERABLE), "valueQuantity": percent | {"unit": "%"}}]
    return observation


def _patient(record: Record, system: str | None) -> Json:
    """By identifier, so that the receiver's own record of the patient is neither changed nor doubled."""
    identifier = {
        "system": system,
        "value": record.attribute("PatientID"),
        "assigner": {"display": record.attribute("IssuerOfPatientID")},
    }
    name = record.name
    return {
        "type": "Patient",
        "identifier": identifier["value"] and identifier,
        "display": " ".join(filter(None, (name.given_name, name.middle_name, name.family_name))),
    }


def _date(digits: str) -> str:
    return digits and f"{digits[:4]}-{digits[4:6]}-{digits[6:]}"


def _reference(resource: Json) -> str:
    return f"{resource['resourceType']}/{resource['id']}"


def _concept(*meanings: Code) -> Json:
    codings = [{"system": _SYSTEMS[c.scheme_designator], "code": c.value, "display": c.meaning} for c in meanings]
    return {"coding": codings, "text": meanings[0].meaning}


def _term(system: str, code: str) -> Json:
    return {"coding": [{"system": f"{_HL7}/{system}", "code": code}]}


def _without_empties(value: Any) -> Any:
    """FHIR allows no null, and no empty string, list or object."""
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _without_empties(item)) not in (None, "", [], {})}
    if isinstance(value, list):
        return [kept for item in value if (kept := _without_empties(item))]
    return value
