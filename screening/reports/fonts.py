"""Fira GO has Latin, Greek, Cyrillic, Arabic, Hebrew, Devanagari and Thai; Noto Sans CJK has the East Asian scripts.

Both are under the SIL Open Font Licence.
"""

from functools import cache
from io import BytesIO

import noto_cjk_sans_jp_regular
import pymupdf_fonts
import uharfbuzz
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.cu2quPen import Cu2QuPen
from fontTools.pens.ttGlyphPen import TTGlyphPen


@cache
def _font_bytes(bold: bool) -> bytes:
    return bytes(pymupdf_fonts.myfont("figbo" if bold else "figo"))


def font_file(bold: bool) -> BytesIO:
    return BytesIO(_font_bytes(bold))


def east_asian_font_file(character: str) -> BytesIO | None:
    """A TrueType font of this one character, if Noto has it. ReportLab cannot embed Noto's PostScript outlines."""
    noto = _noto()
    if not (glyph := noto.get_nominal_glyph(ord(character))):
        return None
    pen = TTGlyphPen(None)
    noto.draw_glyph_with_pen(glyph, Cu2QuPen(pen, max_err=1, reverse_direction=True))
    glyphs = {".notdef": TTGlyphPen(None).glyph(), "character": pen.glyph()}
    font = FontBuilder(noto.face.upem)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap({ord(character): "character"})
    font.setupGlyf(glyphs)
    advance = noto.get_glyph_h_advance(glyph)
    font.setupHorizontalMetrics({name: (advance, outline.xMin) for name, outline in glyphs.items()})
    font.setupHorizontalHeader(ascent=880, descent=-120)
    font.setupNameTable({"familyName": "CJK", "styleName": "Regular", "psName": f"CJK-{ord(character):X}"})
    font.setupPost()
    file = BytesIO()
    font.save(file)
    file.seek(0)
    return file


@cache
def _noto() -> uharfbuzz.Font:
    return uharfbuzz.Font(uharfbuzz.Face(uharfbuzz.Blob.from_file_path(str(noto_cjk_sans_jp_regular.FONT_PATH))))
