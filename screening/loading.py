"""From a DICOM or picture file to its field of view, for serving and training alike."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from screening.dicom.header import Header, read_dataset
from screening.dicom.pixels import decode_dataset
from screening.dicom.scope import rule_out
from screening.errors import UnreadableError
from screening.findings import Finding, Status
from screening.imaging.decode import MAX_BYTES, decode_picture, signature
from screening.imaging.disc import Field, load_field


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
    if isinstance(error, UnreadableError):
        return Finding(status=Status.UNREADABLE, reason=str(error))
    detail = " ".join(str(error).split())[:200] or type(error).__name__
    return Finding(status=Status.UNREADABLE, reason=f"cannot be read: {detail}")


def _load(path: Path) -> Photograph | Finding:
    if path.stat().st_size > MAX_BYTES:
        raise UnreadableError(f"the file is over the limit of {MAX_BYTES >> 20} MiB")
    if signature(path) == "picture":
        return Photograph(*load_field(partial(decode_picture, path.read_bytes())))
    dataset = read_dataset(path, pixels=True)
    if "SOPClassUID" not in dataset and "PixelData" not in dataset:
        # pydicom drops all it has read when compressed pixel data ends early.
        dataset = read_dataset(path)
    if "SOPClassUID" not in dataset:
        raise UnreadableError("not a DICOM, JPEG, PNG, TIFF or WebP file")
    # Without its UIDs it belongs to no study, and must not seem to have been screened with one.
    Header.of(dataset)
    return rule_out(dataset) or Photograph(*load_field(partial(decode_dataset, dataset)))
