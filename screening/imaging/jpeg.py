"""Read a JPEG stream's header, and write it again in a form that draws no warning.

libjpeg-turbo reports only its first warning, so a camera's harmless quirk would hide that pixels are missing.
"""

import re
import struct
from dataclasses import dataclass

from screening.errors import UnreadableError

_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
# Marker codes, from ITU-T T.81 table B.1; F7 begins a JPEG-LS frame.
_SEQUENTIAL, _PROGRESSIVE, _LOSSLESS, _JPEG_LS = (0xC0, 0xC1, 0xC9), (0xC2, 0xCA), 0xC3, 0xF7
_SCAN, _JFIF, _ADOBE = 0xDA, 0xE0, 0xEE
_TABLES = (0xC4, 0xCC, 0xDB, 0xDD)
_MAX_SEGMENTS = 1000


@dataclass(frozen=True)
class Jpeg:
    process: int
    precision: int
    rows: int
    columns: int
    # Three bytes each: identifier, sampling factors and quantisation table.
    components: bytes
    has_jfif: bool
    adobe_transform: int | None
    tables: bytes
    first_scan: bytes
    data: memoryview

    @classmethod
    def parse(cls, stream: bytes) -> "Jpeg":
        position, frame, tables, has_jfif, transform = 0, None, [], False, None
        for _ in range(_MAX_SEGMENTS):
            if not (found := _SEGMENT.search(stream, position)):
                break
            marker, start = found[0][1], found.end()
            position = start + int.from_bytes(stream[start : start + 2])
            body = stream[start + 2 : position]
            if marker == _SCAN and frame:
                return cls(*frame, has_jfif, transform, b"".join(tables), body, memoryview(stream)[position:])
            if marker in (*_SEQUENTIAL, *_PROGRESSIVE, _LOSSLESS, _JPEG_LS) and len(body) > 6:
                frame = (marker, body[0], int.from_bytes(body[1:3]), int.from_bytes(body[3:5]), body[6:])
            elif marker in _TABLES:
                tables.append(_segment(marker, body))
            elif marker == _JFIF and body.startswith(b"JFIF"):
                has_jfif = True
            elif marker == _ADOBE and body.startswith(b"Adobe"):
                transform = body[-1]
        raise UnreadableError("the JPEG header is damaged or cut short")

    @property
    def lossless(self) -> bool:
        return self.process == _LOSSLESS

    @property
    def channels(self) -> int:
        return len(self.components) // 3

    def holds_ycbcr(self, labelled_ycbcr: bool) -> bool:
        """What the stream says of itself outranks a label, which archives often leave as it was."""
        if self.components[::3].upper() == b"RGB":
            return False
        if self.has_jfif or len(set(self.components[1::3])) > 1:
            return True
        # Lossless encoders write Adobe's marker whatever they are given.
        return labelled_ycbcr if self.lossless or self.adobe_transform is None else bool(self.adobe_transform)

    def tidied(self, *, convert: bool, precision: int | None = None) -> bytes:
        """The stream with nothing but what decoding needs. `convert` has the decoder turn YCbCr into RGB."""
        transform = int(convert) if self.channels == 3 else self.adobe_transform or 0
        frame = struct.pack(">BHHB", precision or self.precision, self.rows, self.columns, self.channels)
        # A sequential scan has all 64 coefficients, whatever its last three bytes say.
        scan = self.first_scan[:-3] + b"\0\x3f\0" if self.process in _SEQUENTIAL else self.first_scan
        segments = (
            _segment(_ADOBE, b"Adobe\0\x64\0\0\0\0" + bytes([transform])),
            _segment(self.process, frame + self.components),
            self.tables,
            _segment(_SCAN, scan),
        )
        return b"".join((b"\xff\xd8", *segments, self.data))


def _segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body
