"""From a DICOM or picture file to its field of view, for serving and training alike."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydicom import Dataset

from screening.dicom.header import Header, read_dataset
from screening.dicom.pixels import decode_dataset
from screening.dicom.scope import rule_out
from screening.errors import UnreadableError
from screening.findings import Finding, Status
from screening.imaging.decode import check_bytes, decode_picture, signature
from screening.imaging.disc import Field, load_field

# Not counting those that their attributes rule out, such as the slices of a scan.
MAX_OBJECTS_PER_STUDY = 1000
TOO_MANY_OBJECTS = Finding(
    status=Status.UNREADABLE, reason=f"the study is over the limit of {MAX_OBJECTS_PER_STUDY} objects"
)


@dataclass(frozen=True)
class Photograph:
    field: Field
    decoder: str


def load_photograph(path: Path) -> Photograph | Finding:
    """The photograph, or the finding that says why there is none."""
    try:
        return _load(path)
    # Broken input makes the decoders raise almost anything, and it must cost only its own file.
    except Exception as error:
        return unreadable(error)


def unreadable(error: Exception) -> Finding:
    # A message may quote the file's bytes, which are unfit for a database or a page.
    detail = "".join(filter(str.isprintable, " ".join(str(error).split())))[:200] or type(error).__name__
    match error:
        case UnreadableError():
            reason = detail
        case MemoryError():
            reason = "there is too little memory to decode it"
        case OSError(errno=int()):
            reason = f"cannot be read: {detail}"
        case _:
            reason = f"damaged or cut short ({detail})"
    return Finding(status=Status.UNREADABLE, reason=reason)


def _load(path: Path) -> Photograph | Finding:
    is_picture = signature(path) == "picture"
    # The header first, so that a large scan of another kind is neither read nor held against its study.
    if not is_picture and (finding := rule_out(_header(path))):
        return finding
    check_bytes(path.stat().st_size)
    if is_picture:
        return Photograph(*load_field(partial(decode_picture, path.read_bytes())))
    return Photograph(*load_field(partial(decode_dataset, read_dataset(path, pixels=True))))


def _header(path: Path) -> Dataset:
    dataset = read_dataset(path)
    if "SOPClassUID" not in dataset:
        raise UnreadableError("not a DICOM, JPEG, PNG, TIFF or WebP file")
    # Without its UIDs it belongs to no study, and must not seem to have been screened with one.
    Header.of(dataset)
    return dataset
