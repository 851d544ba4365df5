"""Decode a DICOM object's pixels to 8-bit RGB."""

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import pixel_array

from screening.errors import UnreadableError
from screening.imaging.decode import Decoded, check_size, decode_jpeg

# Decoders differ by a few levels, and some in colour space, so each syntax is tied to one.
DECODERS = {
    uid.ExplicitVRLittleEndian: "",
    uid.ImplicitVRLittleEndian: "",
    uid.ExplicitVRBigEndian: "",
    uid.JPEGBaseline8Bit: "pillow",
    uid.JPEGLossless: "gdcm",
    uid.JPEGLosslessSV1: "gdcm",
    uid.JPEGLSLossless: "pyjpegls",
    uid.JPEGLSNearLossless: "pyjpegls",
    uid.JPEG2000Lossless: "pylibjpeg",
    uid.JPEG2000: "pylibjpeg",
    uid.HTJ2KLossless: "pylibjpeg",
    uid.HTJ2KLosslessRPCL: "pylibjpeg",
    uid.HTJ2K: "pylibjpeg",
    uid.RLELossless: "pydicom",
}


def transfer_syntax(dataset: Dataset) -> uid.UID:
    """As declared or, in a file with no meta information, as found."""
    implicit, little_endian = dataset.original_encoding
    explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
    return uid.UID(dataset.file_meta.get("TransferSyntaxUID") or (uid.ImplicitVRLittleEndian if implicit else explicit))


def decode_dataset(dataset: Dataset, min_width: int) -> Decoded:
    """The object's one frame. Baseline JPEG is decoded at a reduced scale, at least `min_width` wide."""
    if "PixelData" not in dataset:
        raise UnreadableError("the object has no pixel data; it may be cut short")
    syntax = dataset.file_meta.TransferSyntaxUID = transfer_syntax(dataset)
    if syntax not in DECODERS:
        raise UnreadableError(f"transfer syntax {syntax.name} is not supported")
    check_size(dataset.Rows, dataset.Columns)
    colour = dataset.PhotometricInterpretation
    if syntax == uid.JPEGBaseline8Bit:
        # Done even for RGB streams, as Pillow fills in what a damaged stream lacks without a word.
        decoded = decode_jpeg(get_frame(dataset.PixelData, 0, number_of_frames=1), min_width)
        if colour.startswith("YBR"):
            return decoded

    # The result is RGB already, whatever the label says; converting again would spoil it.
    pixels = pixel_array(dataset, index=0, decoding_plugin=DECODERS[syntax], view_only=True)
    bits = dataset.BitsStored
    if colour == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, dataset)[..., :3]
        bits = 8 if pixels.max() < 256 else 16
    if pixels.ndim != 3:
        raise UnreadableError(f"the pixels have one channel, but are labelled {colour}")
    if bits > 8:
        pixels = pixels >> (bits - 8)
    return Decoded(np.ascontiguousarray(pixels, np.uint8), DECODERS[syntax] or "native")
