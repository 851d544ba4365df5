"""Put text of any script on a PDF page. Text is drawn as it is, never parsed as markup."""

import re
from functools import cache
from itertools import groupby

from reportlab.lib.utils import simpleSplit
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont, shapeStr
from reportlab.pdfgen.canvas import Canvas

from screening.reports.fonts import east_asian_font_file, font_file

INK = "#1A1D23"

# Hebrew and Arabic words with what lies between them, which are shaped together to keep their order.
_RIGHT_TO_LEFT = re.compile(r"([\u0590-\u08ff]+(?:\W+[\u0590-\u08ff]+)*)")


class Page:
    """Coordinates are in points, from the top left."""

    def __init__(self, canvas: Canvas, height: float) -> None:
        self.canvas = canvas
        self.height = height

    def text(
        self, x: float, y: float, words: str, size: float, colour: str = INK, *, bold: bool = False, width: float = 0
    ) -> None:
        """One line, set smaller if it must be to fit in `width`."""
        runs = [
            (font.fontName, _shaped("".join(run), font, size))
            for part in _RIGHT_TO_LEFT.split(words)
            for font, run in groupby(part, lambda character: _font_for(character, bold))
        ]
        natural = sum(pdfmetrics.stringWidth(run, font, size) for font, run in runs)
        size *= min(1, width / natural) if width and natural else 1
        self.canvas.setFillColor(colour)
        for font, run in runs:
            self.canvas.setFont(font, size)
            self.canvas.drawString(x, self.height - y, run)
            x += pdfmetrics.stringWidth(run, font, size)

    def paragraph(
        self, x: float, y: float, words: str, size: float, width: float, colour: str = INK, *, bold: bool = False
    ) -> float:
        """Wrapped text whose first baseline is `y`. Returns the baseline after its last."""
        for line in simpleSplit(words, _fira(bold).fontName, size, width):
            self.text(x, y, line, size, colour, bold=bold, width=width)
            y += 1.3 * size
        return y

    def box(self, x: float, y: float, width: float, height: float, colour: str, radius: float = 0) -> None:
        self.canvas.setFillColor(colour)
        self.canvas.roundRect(x, self.height - y - height, width, height, radius, stroke=0, fill=1)


def text_font() -> str:
    """For a canvas to start with, or it would name Helvetica, which is not embedded."""
    return str(_fira(False).fontName)


@cache
def _fira(bold: bool) -> TTFont:
    font = TTFont("Fira-Bold" if bold else "Fira", font_file(bold))
    pdfmetrics.registerFont(font)
    return font


@cache
def _east_asian(character: str) -> TTFont | None:
    if not (file := east_asian_font_file(character)):
        return None
    font = TTFont(f"CJK-{ord(character):X}", file, asciiReadable=False, shapable=False)
    pdfmetrics.registerFont(font)
    return font


def _font_for(character: str, bold: bool) -> TTFont:
    fira = _fira(bold)
    return fira if ord(character) in fira.face.charToGlyph else _east_asian(character) or fira


def _shaped(run: str, font: TTFont, size: float) -> str:
    """Joined and ordered as its script needs."""
    return shapeStr(run, font.fontName, size) if font.shapable and not run.isascii() else run
