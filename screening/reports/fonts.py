"""Fira GO (SIL Open Font Licence), which has Latin, Greek, Cyrillic, Arabic, Hebrew, Devanagari and Thai."""

from functools import cache
from io import BytesIO

import pymupdf_fonts


@cache
def _font_bytes(bold: bool) -> bytes:
    return bytes(pymupdf_fonts.myfont("figbo" if bold else "figo"))


def font_file(bold: bool) -> BytesIO:
    return BytesIO(_font_bytes(bold))
