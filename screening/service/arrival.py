"""An object that has reached us, by whatever road, and what its header says."""

import re
from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO

from pydicom import Dataset
from pydicom.dataelem import RawDataElement

from screening.dicom.header import Header, is_own_result, read_dataset, text
from screening.dicom.scope import rule_out
from screening.dicom.transfer import HEAD_BYTES
from screening.errors import UnreadableError
from screening.findings import Status

# A little-endian tag, four bytes of length or of VR and length, and then the value.
_UIDS = {
    "SOPClassUID": rb"(?:\x02\0\x02\0|\x08\0\x16\0)",
    "SOPInstanceUID": rb"(?:\x02\0\x03\0|\x08\0\x18\0)",
    "StudyInstanceUID": rb"\x20\0\x0d\0",
}


@dataclass(frozen=True)
class Arrival:
    data: bytes
    sender: str
    dataset: Dataset
    header: Header
    # Its header does not rule out a fundus photograph.
    photograph: bool
    marked_as_ours: bool

    @classmethod
    def read(cls, data: bytes, sender: str, character_set: str | None) -> "Arrival":
        try:
            dataset = read_dataset(BytesIO(data), character_set=character_set)
            _require_whole_study_uid(dataset)
            return cls(data, sender, dataset, Header.of(dataset), _may_be_photograph(dataset), is_own_result(dataset))
        except UnreadableError:
            raise
        # pydicom raises many kinds of error on a broken header, and their messages quote its values.
        except Exception as error:
            raise UnreadableError(f"the header cannot be parsed ({type(error).__name__})") from None

    @property
    def camera(self) -> str:
        model = " ".join(
            filter(None, (text(self.dataset, "Manufacturer"), text(self.dataset, "ManufacturerModelName")))
        )
        return ", ".join(filter(None, (model, text(self.dataset, "StationName"))))[:128]

    @property
    def study_details(self) -> dict[str, str]:
        return {
            "patient_id": self.header.patient.id,
            "issuer": self.header.patient.issuer,
            "patient_name": text(self.dataset, "PatientName"),
            "accession": text(self.dataset, "AccessionNumber"),
            "study_date": text(self.dataset, "StudyDate"),
        }


def salvage_uids(data: bytes) -> dict[str, str]:
    """By keyword, the UIDs that can be found in a header without parsing it."""
    head = data[:HEAD_BYTES]
    found = {keyword: re.search(tag + rb"....([0-9.]{1,64})[^0-9.]", head, re.DOTALL) for keyword, tag in _UIDS.items()}
    return {keyword: match[1].decode() for keyword, match in found.items() if match}


def lost_photograph(data: bytes) -> tuple[str, str] | None:
    """The study and instance UIDs of a damaged object, if it names a study and may be a photograph."""
    uids = salvage_uids(data)
    if "StudyInstanceUID" not in uids or not is_photograph_class(uids.get("SOPClassUID", "")):
        return None
    return uids["StudyInstanceUID"], uids.get("SOPInstanceUID") or f"2.25.{int(sha256(data).hexdigest()[:31], 16)}"


def is_photograph_class(sop_class_uid: str) -> bool:
    """Whether objects of this class, which may be empty, can hold a picture of the retina."""
    probe = Dataset()
    probe.SOPClassUID, probe.Rows = sop_class_uid, 1
    return not (finding := rule_out(probe)) or finding.wide_field


def _require_whole_study_uid(dataset: Dataset) -> None:
    """The start of a UID may be the whole of another study's."""
    element = dataset.get_item("StudyInstanceUID")
    if isinstance(element, RawDataElement) and len(element.value or b"") < element.length:
        raise UnreadableError("the object ends within its StudyInstanceUID")


def _may_be_photograph(dataset: Dataset) -> bool:
    finding = rule_out(dataset)
    return finding is None or finding.status is not Status.SKIPPED
