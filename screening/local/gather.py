"""Sort files, folders and lists into studies."""

import logging
import mimetypes
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydicom.uid import generate_uid

from screening.dicom.header import Header, read_dataset
from screening.dicom.scope import rule_out
from screening.errors import ConfigError
from screening.findings import Eye, Patient
from screening.imaging.decode import signature
from screening.table import PHOTOGRAPH_COLUMNS, TABLE_SUFFIXES, read_table

log = logging.getLogger(__name__)

_COLUMNS = {
    **PHOTOGRAPH_COLUMNS,
    "eye": ("laterality", "side"),
    "study": ("visit", "accession", "accession number"),
    "date": ("study date", "visit date"),
}
_EYE_WORDS = {
    **dict.fromkeys(("right", "r", "od", "re", "right eye"), Eye.RIGHT),
    **dict.fromkeys(("left", "l", "os", "le", "left eye"), Eye.LEFT),
    "": None,
}


@dataclass(frozen=True)
class Label:
    """What the user says of a picture. Pictures with the same patient and visit are one study."""

    path: Path
    patient: str
    eye: Eye | None
    visit: str
    # Where it was said, for error messages.
    place: str


@dataclass(frozen=True)
class Source:
    path: Path
    header: Header
    is_dicom: bool
    # By its attributes, so its pixels are never read.
    ruled_out: bool = False


def gather(paths: Sequence[Path], labels: Sequence[Label] = ()) -> list[list[Source]]:
    """The studies among `paths` and `labels`, in the order they first appear."""
    lists = [path for path in paths if path.suffix.lower() in TABLE_SUFFIXES]
    labelled: dict[Path, Label] = {}
    for label in (*labels, *(label for path in lists for label in _read_labels(path))):
        if not label.path.is_file():
            raise ConfigError(f"{label.place}: there is no file {label.path}")
        first = labelled.setdefault(label.path.resolve(), label)
        if (first.patient, first.eye, first.visit) != (label.patient, label.eye, label.visit):
            raise ConfigError(f"{label.place}: {label.path} already has another patient, eye or visit ({first.place})")
    files = {real: label.path for real, label in labelled.items()}
    for path in _expand(path for path in paths if path not in lists):
        files.setdefault(path.resolve(), path)
    if not files:
        raise ConfigError("found no DICOM or picture file to screen")

    studies = defaultdict(list)
    for real, path in files.items():
        source = _identify(path, str(real), labelled.get(real))
        studies[source.header.study_instance_uid].append(source)
    return list(studies.values())


def _read_labels(table: Path) -> Iterator[Label]:
    for row in read_table(table, _COLUMNS, required=("file", "patient", "eye")):
        if row["eye"].lower() not in _EYE_WORDS:
            raise ConfigError(f"{row.place}: the eye is '{row['eye']}'; write left or right, or leave it empty")
        path = row.file("file")
        patient, study, date = (" ".join(row[column].split()) for column in ("patient", "study", "date"))
        # An empty ID matches no other picture.
        visit = f"{table.resolve()}\n{study}\n{date}" if patient else str(path.resolve())
        yield Label(path, patient, _EYE_WORDS[row["eye"].lower()], visit, row.place)


def _expand(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.exists():
            raise ConfigError(f"there is no file or folder {path}")
        if not path.is_dir():
            yield path
            continue
        for folder, subfolders, names in os.walk(path, onerror=_refuse):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for file in (Path(folder, name) for name in sorted(names)):
                if _may_be_image(file):
                    yield file
                else:
                    log.info("passing over %s: not an image", file)


def _refuse(error: OSError) -> None:
    raise ConfigError(f"cannot look into {error.filename}: {error.strerror}")


def _may_be_image(path: Path) -> bool:
    """DICOM files go by any name, so only what is plainly something else is passed over."""
    if path.name.startswith(".") or path.name.lower() in ("dicomdir", "thumbs.db", "desktop.ini"):
        return False
    kind = mimetypes.guess_type(path.name)[0] or "image/unknown"
    if kind.startswith("image/") or kind == "application/dicom":
        return True
    return not os.access(path, os.R_OK) or signature(path) != "unknown"


def _identify(path: Path, real_path: str, label: Label | None) -> Source:
    if source := _dicom_source(path):
        if label:
            raise ConfigError(f"{label.place}: {path} is DICOM, and names its own patient and eye")
        return source
    study = [label.patient, "\0", label.visit] if label else [real_path]
    header = Header(
        study_instance_uid=generate_uid(entropy_srcs=["study", ascii(study)]),
        sop_instance_uid=generate_uid(entropy_srcs=["picture", ascii(real_path)]),
        patient=Patient(id=label.patient if label else ""),
        eye=label.eye if label else None,
    )
    return Source(path, header, is_dicom=False)


def _dicom_source(path: Path) -> Source | None:
    try:
        if signature(path) == "picture":
            return None
        dataset = read_dataset(path)
        return Source(path, Header.of(dataset), is_dicom=True, ruled_out=rule_out(dataset) is not None)
    # Whatever is wrong with it, grading meets it too and reports the file as unreadable.
    except Exception:
        return None
