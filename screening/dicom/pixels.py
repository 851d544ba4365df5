"""Decode a DICOM object's pixels to 8-bit RGB."""

from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from openjpeg.utils import get_parameters
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import get_expected_length

from screening.errors import UnreadableError
from screening.imaging.decode import Decoded, Pixels, check_size, decode_jpeg, eight_bits
from screening.imaging.jpeg import Jpeg

_TURBO, _NATIVE = "libjpeg-turbo", "native"
# Decoders differ by a few levels, and some in colour space, so each syntax is tied to one.
DECODERS = {
    uid.ExplicitVRLittleEndian: _NATIVE,
    uid.ImplicitVRLittleEndian: _NATIVE,
    uid.ExplicitVRBigEndian: _NATIVE,
    uid.DeflatedExplicitVRLittleEndian: _NATIVE,
    uid.JPEGBaseline8Bit: _TURBO,
    uid.JPEGLossless: _TURBO,
    uid.JPEGLosslessSV1: _TURBO,
    uid.JPEGLSLossless: "pyjpegls",
    uid.JPEGLSNearLossless: "pyjpegls",
    uid.JPEG2000Lossless: "pylibjpeg",
    uid.JPEG2000: "pylibjpeg",
    uid.HTJ2KLossless: "pylibjpeg",
    uid.HTJ2KLosslessRPCL: "pylibjpeg",
    uid.HTJ2K: "pylibjpeg",
    uid.RLELossless: "pydicom",
}
_PALETTE = "PALETTE COLOR"
# JPEG 2000 decoders undo YBR_RCT and YBR_ICT themselves, and converting again would spoil the colours.
_YCBCR = ("YBR_FULL", "YBR_FULL_422")
_END_OF_CODESTREAM, _TRAILER_BYTES = b"\xff\xd9", 1024
_DAMAGED = "the compressed pixels are damaged or cut short"
_EXTRA_FRAMES = "the pixel data holds more than the one frame that the header declares"


def transfer_syntax(dataset: Dataset) -> uid.UID:
    """As declared or, in a file with no meta information, as found."""
    implicit, little_endian = dataset.original_encoding
    explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
    return uid.UID(dataset.file_meta.get("TransferSyntaxUID") or (uid.ImplicitVRLittleEndian if implicit else explicit))


def decode_dataset(dataset: Dataset, min_width: int) -> Decoded:
    """The object's one frame. Baseline JPEG is decoded at a reduced scale, at least `min_width` wide."""
    if not dataset.get("PixelData"):
        raise UnreadableError("the object has no pixel data; it may be cut short")
    syntax = dataset.file_meta.TransferSyntaxUID = transfer_syntax(dataset)
    if not (decoder := DECODERS.get(syntax)):
        raise UnreadableError(f"transfer syntax {syntax.name} is not supported")
    check_size(dataset.Rows, dataset.Columns)
    colour, channels, bits = dataset.PhotometricInterpretation, dataset.SamplesPerPixel, dataset.BitsAllocated
    if channels != (1 if colour == _PALETTE else 3) or bits not in (8, 16):
        raise UnreadableError(f"{colour} pixels of {channels} x {bits} bits are not supported")
    if decoder == _TURBO:
        return _decode_jpeg(dataset, min_width)
    if decoder != _NATIVE:
        _check_stream(dataset, syntax)
    elif len(dataset.PixelData) < get_expected_length(dataset):
        raise UnreadableError("the pixel data is cut short: less than expected from the header")
    elif len(dataset.PixelData) >= 2 * get_expected_length(dataset) > 2:
        raise UnreadableError(_EXTRA_FRAMES)
    return Decoded(_as_rgb(dataset, _samples(dataset, decoder), dataset.BitsStored, colour in _YCBCR), decoder)


def _decode_jpeg(dataset: Dataset, min_width: int) -> Decoded:
    jpeg = Jpeg.parse(_only_frame(dataset))
    ycbcr = jpeg.holds_ycbcr(dataset.PhotometricInterpretation.startswith("YBR"))
    if not jpeg.lossless:
        return decode_jpeg(jpeg, min_width, convert=ycbcr)
    _require_declared_shape(dataset, jpeg.rows, jpeg.columns, jpeg.channels)
    # At any depth, since GDCM fills in what a stream lacks, and aborts the process on a damaged header.
    samples, decoder = decode_jpeg(jpeg, min_width, convert=False).pixels, _TURBO
    if jpeg.precision != 8:
        samples, decoder = _samples(_deep_lossless(jpeg), "gdcm"), "gdcm"
    elif jpeg.channels == 1:
        samples = samples[..., 0]
    return Decoded(_as_rgb(dataset, samples, min(dataset.BitsStored, jpeg.precision), ycbcr), decoder)


def _deep_lossless(jpeg: Jpeg) -> Dataset:
    """The stream under a header that agrees with it."""
    if not 8 < jpeg.precision <= 16:
        raise UnreadableError(f"lossless JPEG of {jpeg.precision} bits is not supported")
    dataset = Dataset()
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = uid.JPEGLossless
    dataset.Rows, dataset.Columns, dataset.SamplesPerPixel = jpeg.rows, jpeg.columns, jpeg.channels
    dataset.PhotometricInterpretation = "RGB" if jpeg.channels == 3 else "MONOCHROME2"
    dataset.BitsAllocated, dataset.BitsStored = 16, jpeg.precision
    dataset.PlanarConfiguration = dataset.PixelRepresentation = 0
    dataset.PixelData = encapsulate([jpeg.tidied(convert=False)])
    return dataset


def _only_frame(dataset: Dataset) -> bytes:
    frames = generate_frames(dataset.PixelData, number_of_frames=1)
    first = next(frames)
    if next(frames, None):
        raise UnreadableError(_EXTRA_FRAMES)
    return first


def _check_stream(dataset: Dataset, syntax: uid.UID) -> None:
    """A decoder takes the memory that the stream asks for, and not what the header declares."""
    stream = _only_frame(dataset)
    # Without its end, OpenJPEG would decode a stream as a blur, and CharLS would take seconds to give up.
    if syntax != uid.RLELossless and _END_OF_CODESTREAM not in stream[-_TRAILER_BYTES:]:
        raise UnreadableError(_DAMAGED)
    if syntax in uid.JPEGLSTransferSyntaxes:
        jpeg = Jpeg.parse(stream)
        _require_declared_shape(dataset, jpeg.rows, jpeg.columns, jpeg.channels)
    elif syntax in uid.JPEG2000TransferSyntaxes:
        found = get_parameters(stream)
        _require_declared_shape(dataset, found["rows"], found["columns"], found["samples_per_pixel"])


def _require_declared_shape(dataset: Dataset, *shape: object) -> None:
    if shape != (dataset.Rows, dataset.Columns, dataset.SamplesPerPixel):
        raise UnreadableError("the compressed pixels are not of the size that the header declares")


def _samples(dataset: Dataset, decoder: str) -> NDArray[Any]:
    """As stored, in whatever colour space."""
    options: dict[str, Any] = {"view_only": True} if decoder == _NATIVE else {"decoding_plugin": decoder}
    try:
        return get_decoder(dataset.file_meta.TransferSyntaxUID).as_array(dataset, index=0, raw=True, **options)[0]
    except RuntimeError as error:
        raise UnreadableError(_DAMAGED) from error


def _as_rgb(dataset: Dataset, samples: NDArray[Any], bits: int, ycbcr: bool) -> Pixels:
    if dataset.PhotometricInterpretation == _PALETTE:
        palette = apply_color_lut(np.arange(2**dataset.BitsAllocated, dtype=samples.dtype), dataset)[:, :3]
        return cast(Pixels, eight_bits(palette, 8 if palette.max() < 256 else 16)[samples])
    pixels = eight_bits(samples, bits)
    # pydicom's conversion works in floating point, and takes ten times the memory.
    return cast(Pixels, cv2.cvtColor(np.take(pixels, (0, 2, 1), axis=2), cv2.COLOR_YCrCb2RGB)) if ycbcr else pixels
