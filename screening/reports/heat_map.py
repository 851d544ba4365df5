"""A Secondary Capture for each graded photograph, which carries the result by itself."""

import textwrap
from collections.abc import Iterator
from functools import cache

import numpy as np
from highdicom.sc import SCImage
from highdicom.sr import CodedConcept
from PIL import Image, ImageDraw, ImageFont
from pydicom import Dataset

from screening.findings import ImageResult
from screening.imaging import view
from screening.imaging.decode import Pixels
from screening.reports import codes
from screening.reports.fonts import font_file
from screening.reports.identity import equipment, new_uid, reference_to, stamp
from screening.reports.report import Report
from screening.reports.wording import DISCLAIMER, EYES, GRADES, HEAT_MAP_NOTE, percent

SERIES_NUMBER = 9002

_WIDTH, _HEIGHT = 896, 1024
_MARGIN = (_WIDTH - view.SIDE) // 2
_TOP = 140
_GREY, _AMBER = "#C4C9D1", "#FFD166"


def heat_maps(report: Report) -> Iterator[Dataset]:
    series = new_uid()
    graded = [image for eye in report.eyes for image in report.photographs_of(eye) if image.source in report.overlays]
    for number, image in enumerate(graded, start=1):
        source = report.headers[image.source]
        capture = SCImage(
            pixel_array=_picture(report, image),
            photometric_interpretation="RGB",
            bits_allocated=8,
            coordinate_system="PATIENT",
            patient_orientation=("L", "F"),
            study_instance_uid=report.subject.StudyInstanceUID,
            series_instance_uid=series,
            series_number=SERIES_NUMBER,
            series_description=report.series_description("DR heat maps"),
            sop_instance_uid=new_uid(),
            instance_number=number,
            **equipment(),
        )
        stamp(capture, report.subject, report.issued)
        capture.ImageType = ["DERIVED", "SECONDARY"]
        if image.eye:
            capture.ImageLaterality = image.eye[0].upper()
        else:
            capture.Laterality = ""
        capture.BodyPartExamined = "EYE"
        capture.ImageComments = f"{EYES[image.eye]}. {_grade(image)}. Study outcome: {report.verdict.headline}."
        # We draw no identity on the picture, but the camera may have.
        capture.BurnedInAnnotation = "YES" if source.get("BurnedInAnnotation") == "YES" else "NO"
        capture.LossyImageCompression = "01"
        capture.DerivationCodeSequence = [CodedConcept.from_code(codes.GRAD_CAM)]
        capture.SourceImageSequence = [reference_to(source)]
        capture.SourceImageSequence[0].PurposeOfReferenceCodeSequence = [CodedConcept.from_code(codes.SOURCE_IMAGE)]
        yield capture


def _grade(image: ImageResult) -> str:
    assert image.grade is not None
    return f"Grade {image.grade:d}: {GRADES[image.grade]}"


def _picture(report: Report, image: ImageResult) -> Pixels:
    canvas = _blank().copy()
    canvas.paste(Image.fromarray(report.overlays[image.source]), (_MARGIN, _TOP))
    draw = ImageDraw.Draw(canvas)
    right = _WIDTH - _MARGIN
    draw.rectangle((0, 0, _WIDTH, 54), report.verdict.colour)
    draw.text((_MARGIN, 37), report.verdict.headline, "white", _font(27, bold=True), "ls")
    draw.text((right, 35), "STUDY OUTCOME", "white", _font(15), "rs")
    draw.text((_MARGIN, 94), EYES[image.eye].upper(), "white", _font(27, bold=True), "ls")
    draw.text((right, 94), _grade(image), "white", _font(24, bold=True), "rs")
    probability = f"Probability of referable disease {percent(image.p_referable or 0)}"
    draw.text((right, 122), probability, _GREY, _font(17), "rs")
    draw.text((_MARGIN, 122), f"{report.issued:%Y-%m-%d %H:%M}, model {image.model}", _GREY, _font(17), "ls")
    # Over the photograph's corner, which its round field leaves empty.
    notes = [image.warning and f"Poor photograph: {image.warning}.", report.replacement_note, *report.result.reasons]
    if lines := [line for note in notes if note for line in textwrap.wrap(note, 24)][:9]:
        draw.multiline_text((_MARGIN, _TOP), "\n".join(lines), _AMBER, _font(15), stroke_width=2, stroke_fill="black")
    canvas.paste(_legend(), (right - _legend().width, _TOP + view.SIDE - 8 - _legend().height))
    return np.asarray(canvas)


@cache
def _blank() -> Image.Image:
    canvas = Image.new("RGB", (_WIDTH, _HEIGHT))
    draw = ImageDraw.Draw(canvas)
    draw.text((_WIDTH / 2, _HEIGHT - 30), HEAT_MAP_NOTE, _GREY, _font(15), "ms")
    draw.text((_WIDTH / 2, _HEIGHT - 11), DISCLAIMER, _GREY, _font(12), "ms")
    return canvas


@cache
def _legend() -> Image.Image:
    width, height = 120, 10
    retina = np.full((height, width, 3), (190, 90, 45), np.uint8)
    ramp = np.tile(np.linspace(0, 1, width, dtype=np.float32), (height, 1))
    legend = Image.new("RGB", (width, height + 18))
    legend.paste(Image.fromarray(view.paint(retina, ramp)))
    draw = ImageDraw.Draw(legend)
    draw.text((0, height + 15), "none", _GREY, _font(13), "ls")
    draw.text((width, height + 15), "strong", _GREY, _font(13), "rs")
    return legend


@cache
def _font(size: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_file(bold), size, layout_engine=ImageFont.Layout.BASIC)
