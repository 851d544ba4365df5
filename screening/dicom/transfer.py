"""Follow an object while its fragments arrive."""

from dataclasses import dataclass, field
from io import BytesIO

from pydicom import Dataset
from pydicom.filereader import read_dataset
from pydicom.uid import UID
from pynetdicom.dsutils import create_file_meta, encode_file_meta
from pynetdicom.pdu import P_DATA_TF

from screening.dicom.header import text
from screening.imaging.decode import MAX_BYTES

# Enough for any header short of a large private payload.
_HEAD_BYTES = 256 * 1024
# Bits of a fragment's first byte (PS3.8 E.2).
_COMMAND, _LAST = 1, 2
_PIXEL_GROUP = 0x7FE0


@dataclass
class Transfer:
    head: bytearray = field(default_factory=bytearray)
    size: int = 0
    complete: bool = False
    syntax: UID | None = None

    @property
    def too_large(self) -> bool:
        return self.size > MAX_BYTES

    def add(self, pdu: P_DATA_TF, syntaxes: dict[int | None, UID]) -> None:
        for item in pdu.presentation_data_value_items:
            fragment = item.presentation_data_value
            if not fragment or fragment[0] & _COMMAND:
                continue
            self.syntax = syntaxes.get(item.presentation_context_id)
            self.head += fragment[1 : 1 + _HEAD_BYTES - len(self.head)]
            self.size += len(fragment) - 1
            self.complete = bool(fragment[0] & _LAST)
            if self.too_large:
                # Emptied before pynetdicom keeps it: memory stays bounded, and the sender gets a status.
                item.presentation_data_value = fragment[:1]

    def study_uid(self) -> str | None:
        header = self._read_until(0x0020000E)
        return text(header, "StudyInstanceUID") if header else None

    def as_truncated_file(self) -> bytes | None:
        """What has arrived, as a DICOM file, provided that the header is whole."""
        header = self._read_until(_PIXEL_GROUP << 16)
        if not (header and self.syntax and "SOPClassUID" in header and "SOPInstanceUID" in header):
            return None
        meta = create_file_meta(
            sop_class_uid=header.SOPClassUID, sop_instance_uid=header.SOPInstanceUID, transfer_syntax=self.syntax
        )
        return b"\0" * 128 + b"DICM" + encode_file_meta(meta) + bytes(self.head)

    def _read_until(self, end: int) -> Dataset | None:
        """The elements before tag `end`; None until they have all arrived."""
        if self.syntax is None:
            return None
        head = bytes(self.head)
        stream = BytesIO(head)
        try:
            header = read_dataset(
                stream, self.syntax.is_implicit_VR, self.syntax.is_little_endian, stop_when=lambda tag, *_: tag >= end
            )
        # Data that stops in the middle of an element fails in many ways.
        except Exception:
            return None
        return header if stream.tell() < len(head) else None
