"""Decode picture files and JPEG streams to RGB."""

import re
import warnings
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from screening.errors import UnreadableError
from screening.imaging.jpeg import Jpeg

Pixels = NDArray[np.uint8]
"""Rows x columns x RGB."""

MAX_BYTES = 512 * 2**20
MAX_PIXELS = 80_000_000
# As in DICOM and JPEG.
MAX_SIDE = 65_535
PICTURE_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP")

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"RIFF")
_EXIF_ORIENTATION = 0x0112
# Cameras pad a stream's end by a few bytes. Other warnings mean lost pixels.
_PADDING = re.compile(r"\b\d extraneous bytes before marker 0xd9")
_OVER_THE_LIMIT = f"over the limit of {MAX_PIXELS // 10**6} megapixels"

# Our own limit is lower, and has a better message.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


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


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise UnreadableError(f"the file is over the limit of {MAX_BYTES >> 20} MiB")


def check_size(rows: int, columns: int) -> None:
    """Refuse a picture past the limit before any memory is spent on it."""
    if rows * columns > MAX_PIXELS:
        raise UnreadableError(f"{columns} x {rows} pixels is {_OVER_THE_LIMIT}")
    if max(rows, columns) > MAX_SIDE:
        raise UnreadableError(f"{columns} x {rows} pixels is over the limit of {MAX_SIDE} on a side")


def eight_bits(samples: NDArray[Any], bits: int) -> Pixels:
    """The top 8 of each sample's `bits`, with no second copy at full depth."""
    if bits <= 8:
        return np.ascontiguousarray(samples, np.uint8)
    return cast(Pixels, np.right_shift(samples, bits - 8, out=np.empty(samples.shape, np.uint8), casting="unsafe"))


def decode_jpeg(jpeg: Jpeg, min_width: int, *, convert: bool) -> Decoded:
    """Decode at 1/8, 1/4, 1/2 or full scale: the smallest that is `min_width` wide. Lossless JPEG has only the last.

    A deeper lossless stream is coded alike, so decoding it as 8 bits proves it whole, though the pixels are of no use.
    """
    check_size(jpeg.rows, jpeg.columns)
    if jpeg.precision != 8 and not jpeg.lossless:
        raise UnreadableError(f"lossy JPEG of {jpeg.precision} bits is not supported")
    stream = jpeg.tidied(convert=convert, precision=8)
    factor = next((f for f in (8, 4, 2) if jpeg.columns // f >= min_width and not jpeg.lossless), 1)
    size = {"min_width": -(-jpeg.columns // factor), "min_height": -(-jpeg.rows // factor)}
    try:
        pixels = simplejpeg.decode_jpeg(stream, **size)
    except ValueError as warning:
        if not _PADDING.search(str(warning)):
            raise UnreadableError(f"the JPEG data is damaged or cut short ({warning})") from None
        pixels = simplejpeg.decode_jpeg(stream, **size, strict=False)
    return Decoded(pixels, "libjpeg-turbo", reduced=factor > 1)


def decode_picture(data: bytes, min_width: int) -> Decoded:
    """Decode a JPEG, PNG, TIFF or WebP file, upright."""
    try:
        picture = Image.open(BytesIO(data), formats=PICTURE_FORMATS)
    except Image.DecompressionBombError:
        raise UnreadableError(f"the picture is {_OVER_THE_LIMIT}") from None
    except UnidentifiedImageError:
        raise UnreadableError("the picture's header is damaged, or of a kind that is not supported") from None
    with picture:
        check_size(picture.height, picture.width)
        # The further frames of a camera's JPEG (MPO) are previews of the first.
        if picture.format in ("JPEG", "MPO"):
            jpeg = Jpeg.parse(data)
            decoded = decode_jpeg(jpeg, min_width, convert=not jpeg.lossless and jpeg.holds_ycbcr(True))
            return replace(decoded, pixels=_upright(decoded.pixels, picture.getexif().get(_EXIF_ORIENTATION, 1)))
        if getattr(picture, "n_frames", 1) > 1:
            raise UnreadableError("the file holds several pictures; save each as its own file")
        ImageOps.exif_transpose(picture, in_place=True)
        return Decoded(_as_rgb(picture), "pillow")


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation == 1:
        return pixels
    picture = Image.fromarray(pixels)
    picture.getexif()[_EXIF_ORIENTATION] = orientation
    return np.asarray(ImageOps.exif_transpose(picture))


def _as_rgb(picture: Image.Image) -> Pixels:
    if picture.mode.startswith("I;16"):
        # Pillow would clip it to white.
        picture = Image.fromarray(eight_bits(np.asarray(picture), 16))
    elif picture.has_transparency_data:
        # What lies under a transparent margin is arbitrary.
        layer, picture = picture.convert("RGBA"), Image.new("RGB", picture.size)
        picture.paste(layer, mask=layer)
    return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))
