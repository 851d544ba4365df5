"""Whose object this is, and which eye it shows."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import Dataset
from pydicom.charset import convert_encodings
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence
from pydicom.tag import Tag

from screening.dicom.parse import parse_header, parse_whole
from screening.errors import UnreadableError
from screening.findings import Eye, Patient
from screening.release import NAME

_LETTERS = {"R": Eye.RIGHT, "L": Eye.LEFT}
# Not the standard's letters, but they can mean nothing else.
_WORDS = {"RIGHT": "R", "OD": "R", "LEFT": "L", "OS": "L"}
# SNOMED CT, and the older SRT spellings that cameras still send.
_SIDES = {"24028007": "R", "G-A100": "R", "7771000": "L", "G-A101": "L", "51440002": "B", "G-A102": "B"}
_tag = cache(Tag)


@dataclass(frozen=True)
class Header:
    study_instance_uid: str
    sop_instance_uid: str
    patient: Patient
    eye: Eye | None

    @classmethod
    def of(cls, dataset: Dataset) -> "Header":
        for keyword in ("StudyInstanceUID", "SOPInstanceUID"):
            if not 0 < len(text(dataset, keyword)) <= 128:
                raise UnreadableError(f"the object has no usable {keyword}")
        return cls(
            study_instance_uid=text(dataset, "StudyInstanceUID"),
            sop_instance_uid=text(dataset, "SOPInstanceUID"),
            patient=Patient(id=text(dataset, "PatientID"), issuer=text(dataset, "IssuerOfPatientID")),
            eye=eye_of(dataset),
        )


def read_dataset(source: Path | BinaryIO, *, pixels: bool = False, character_set: str | None = None) -> Dataset:
    """Read a DICOM file, with or without a preamble. `character_set` applies if it declares none."""
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        dataset = parse_whole(file) if pixels else parse_header(file)
    for keyword in ("SOPClassUID", "SOPInstanceUID"):
        if not text(dataset, keyword) and (filed_as := text(dataset.file_meta, f"MediaStorage{keyword}")):
            dataset.add_new(keyword, "UI", filed_as)
    if character_set and not text(dataset, "SpecificCharacterSet"):
        dataset.SpecificCharacterSet = character_set
        implicit, little_endian = dataset.original_encoding
        dataset.set_original_encoding(implicit, little_endian, convert_encodings(dataset.SpecificCharacterSet))
    return dataset


def text(dataset: Dataset, keyword: str) -> str:
    """An attribute as text, without padding; empty when it is absent or damaged."""
    value = _value(dataset, keyword)
    values = value if isinstance(value, MultiValue) else [value]
    return "\\".join("" if part is None else str(part) for part in values).replace("\0", "").strip()


def number(dataset: Dataset, keyword: str) -> float:
    """An attribute's one value; zero when it is absent or is no number."""
    try:
        return float(text(dataset, keyword))
    except ValueError:
        return 0


def items(dataset: Dataset, *path: str) -> Iterator[Dataset]:
    """The items at the end of a path of nested sequences."""
    sequence = _value(dataset, path[0])
    for item in sequence if isinstance(sequence, Sequence) else ():
        yield from items(item, *path[1:]) if path[1:] else (item,)


def code_values(dataset: Dataset, *path: str) -> set[str]:
    return {text(item, "CodeValue") for item in items(dataset, *path)}


def eye_of(dataset: Dataset) -> Eye | None:
    """The eye that every attribute present agrees on. Both eyes, none or a conflict is unknown."""
    stated = {text(dataset, "ImageLaterality").upper(), text(dataset, "Laterality").upper()}
    modifiers = code_values(dataset, "AnatomicRegionSequence", "AnatomicRegionModifierSequence")
    modifiers |= code_values(dataset, "PrimaryAnatomicStructureSequence", "PrimaryAnatomicStructureModifierSequence")
    stated |= {_SIDES.get(code, "") for code in modifiers}
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        stated |= {text(item, "FrameLaterality").upper() for item in items(dataset, groups, "FrameAnatomySequence")}
    stated = {_WORDS.get(side, side) for side in stated if side}
    return _LETTERS.get(stated.pop()) if len(stated) == 1 else None


def is_own_result(dataset: Dataset) -> bool:
    """Whether drscreen, here or at another site, made this object."""
    return text(dataset, "Manufacturer") == text(dataset, "ManufacturerModelName") == NAME


def _value(dataset: Dataset, keyword: str) -> Any:
    try:
        # By tag, since asking by name for one that is absent takes several times as long.
        return dataset[tag].value if (tag := _tag(keyword)) in dataset.keys() else None  # noqa: SIM118
    # pydicom parses a value when it is first used, and fails in many ways.
    except Exception:
        return None
