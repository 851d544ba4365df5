"""Decode picture files and JPEG streams to RGB."""

import re
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Literal

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageOps

from screening.errors import UnreadableError

Pixels = NDArray[np.uint8]
"""Rows x columns x RGB."""

MAX_BYTES = 512 * 2**20
MAX_PIXELS = 80_000_000
PICTURE_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP")

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*", b"RIFF")
_EXIF_ORIENTATION = 0x0112
# Cameras pad a stream by a few bytes or bend its header. Other warnings mean lost pixels.
_HARMLESS_WARNING = re.compile(r"\b\d extraneous bytes|JFIF|Invalid SOS parameters")


@dataclass(frozen=True)
class Decoded:
    pixels: Pixels
    decoder: str
    # Whether asking for a larger width would give more detail.
    reduced: bool = False


def signature(path: Path) -> Literal["dicom", "picture", "unknown"]:
    """What a file's first bytes say it is. A DICOM preamble may look like TIFF, so DICOM goes first."""
    with path.open("rb") as file:
        start = file.read(132)
    return "dicom" if start[128:] == b"DICM" else "picture" if start.startswith(_SIGNATURES) else "unknown"


def check_size(rows: int, columns: int) -> None:
    """Refuse a picture past the limit before any memory is spent on it."""
    if rows * columns > MAX_PIXELS:
        raise UnreadableError(f"{columns} x {rows} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels")


def decode_jpeg(stream: bytes, min_width: int) -> Decoded:
    """Decode at 1/8, 1/4, 1/2 or full scale: the smallest that is `min_width` wide."""
    rows, columns, _, _ = simplejpeg.decode_jpeg_header(stream, strict=False)
    check_size(rows, columns)
    factor = next((f for f in (8, 4, 2) if columns // f >= min_width), 1)
    width, height = -(-columns // factor), -(-rows // factor)
    try:
        pixels = simplejpeg.decode_jpeg(stream, min_width=width, min_height=height)
    except ValueError as warning:
        if not _HARMLESS_WARNING.search(str(warning)):
            raise
        pixels = simplejpeg.decode_jpeg(stream, min_width=width, min_height=height, strict=False)
    return Decoded(pixels, "libjpeg-turbo", reduced=factor > 1)


def decode_picture(data: bytes, min_width: int) -> Decoded:
    """Decode a JPEG, PNG, TIFF or WebP file, upright."""
    with Image.open(BytesIO(data), formats=PICTURE_FORMATS) as picture:
        check_size(picture.height, picture.width)
        if picture.format == "JPEG" and picture.getexif().get(_EXIF_ORIENTATION, 1) == 1:
            return decode_jpeg(data, min_width)
        # The further frames of a camera's JPEG (MPO) are previews of the first.
        if picture.format != "MPO" and getattr(picture, "n_frames", 1) > 1:
            raise UnreadableError("the file holds several pictures; save each as its own file")
        return Decoded(np.asarray(ImageOps.exif_transpose(picture).convert("RGB")), "pillow")
