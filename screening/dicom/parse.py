"""Parse a DICOM file in bounded time and memory, however it is damaged."""

import zlib
from contextlib import suppress
from typing import BinaryIO, cast

from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_partial

from screening.errors import UnreadableError
from screening.imaging.decode import MAX_BYTES, check_bytes

# pydicom reads two or three times for each attribute, and a photograph has a few hundred.
_MAX_READS = 200_000
# Twice the largest palette. A longer value is some maker's payload, or a sequence too long to unpack.
_MAX_VALUE_BYTES = 256 * 1024

_PIXEL_DATA = 0x7FE00010
# The last tags of the whole header, of what says which kind of image it is, and of whose it is.
_HEADER_ENDS = (0x7FDFFFFF, 0x0028FFFF, 0x0020000D)


def parse_whole(file: BinaryIO) -> Dataset:
    return _parse(file, _PIXEL_DATA)


def parse_header(file: BinaryIO) -> Dataset:
    """As much as can be read. An object that is damaged further on must still count against its study."""
    for last in _HEADER_ENDS[:-1]:
        # pydicom raises many kinds of error on a broken header.
        with suppress(Exception):
            if dataset := _parse(file, last):
                return dataset
    return _parse(file, _HEADER_ENDS[-1])


def _parse(file: BinaryIO, last: int) -> Dataset:
    file.seek(0)
    # Tag zero is a tail that was never written.
    dataset = read_partial(cast(BinaryIO, _Rationed(file)), lambda tag, *_: not 0 < tag <= last, force=True)
    dataset.buffer = None
    for tag, element in list(dataset.items()):
        if isinstance(element, RawDataElement) and element.length > _MAX_VALUE_BYTES and tag != _PIXEL_DATA:
            del dataset[tag]
    return dataset


class _Rationed:
    def __init__(self, file: BinaryIO) -> None:
        self.seek, self.tell = file.seek, file.tell
        self._file, self._reads = file, 0

    def read(self, size: int | None = None) -> bytes:
        self._reads += 1
        if self._reads > _MAX_READS:
            raise UnreadableError("the header is damaged, or far longer than a photograph's")
        if size is not None:
            return self._file.read(min(size, MAX_BYTES))
        # Only a deflated object is read to its end, and pydicom would inflate it to any size.
        packed, inflater, size = self._file.read(MAX_BYTES), zlib.decompressobj(-zlib.MAX_WBITS), 0
        for start in range(0, len(packed), 2**14):
            size += len(inflater.decompress(packed[start : start + 2**14]))
            check_bytes(size)
        return packed
