"""Could this photograph hide disease? Fixed measurements, with limits set on validation photographs."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import cast

import cv2
import numpy as np

from screening.imaging.decode import Pixels
from screening.imaging.disc import Field
from screening.imaging.vessels import SIDE, Vessels, ridges

_MIN_FIELD_PIXELS = 400


class Flaw(Enum):
    # A retina, seen badly: it can show disease but cannot rule it out.
    POOR = auto()
    # Nothing that the network's score can be trusted on.
    UNUSABLE = auto()
    # Plainly another kind of image.
    OTHER_KIND = auto()


@dataclass(frozen=True)
class Problem:
    flaw: Flaw
    reason: str


_NO_FIELD = Problem(Flaw.UNUSABLE, "no round fundus field found")


def find_problem(field: Field) -> Problem | None:
    """The worst thing wrong with a photograph."""
    if field.outline is None:
        return _NO_FIELD
    rows, columns = field.pixels.shape[:2]
    width = max(rows, columns)
    (x, y), radius = cv2.minEnclosingCircle(field.outline)
    # The rim is left out, or its edge would count as detail.
    inner = cv2.erode(field.mask(SIDE), np.ones((13, 13), np.uint8), borderValue=(0,)) > 0
    if 2 * radius > 1.3 * width or inner.mean() < 0.2:
        return _NO_FIELD

    square = field.square(2 * SIDE)
    small = cast(Pixels, cv2.resize(square, (SIDE, SIDE), interpolation=cv2.INTER_AREA))
    reds, greens, blues = (channel[inner] for channel in cv2.split(small))
    brightest = np.maximum(np.maximum(reds, greens), blues)
    dimmest = np.minimum(np.minimum(reds, greens), blues)
    red, green, blue = reds.mean(), greens.mean(), blues.mean()
    dark, glare = (brightest < 25).mean(), ((dimmest > 200) | (greens > 235)).mean()
    vessels = Vessels.measure(small[..., 1], square[..., 1], inner)
    retinal_colour = 0.1 * red < green < 1.1 * red and blue < red and blue < 1.4 * green
    # In red light a retina is almost smooth; tissue sections and everyday scenes are not.
    red_texture = np.quantile(np.abs(ridges(small[..., 0])[inner]), 0.9)
    off_centre = np.hypot(x - columns / 2, y - rows / 2) / width
    fill = cv2.contourArea(field.outline) / (rows * columns)
    partial = min(rows, columns) < 0.62 * width or fill < 0.72 or off_centre > 0.1

    # Darkness and lack of detail come first: a vitreous haemorrhage must not pass for another kind of image.
    checks = (
        (dark > 0.5, Flaw.UNUSABLE, "too dark"),
        (glare > 0.5, Flaw.UNUSABLE, "overexposed"),
        (vessels.cover < 0.2, Flaw.UNUSABLE, "no retinal detail visible"),
        ((brightest - dimmest).mean() < 1, Flaw.OTHER_KIND, "monochrome image"),
        (not retinal_colour, Flaw.UNUSABLE, "colours are not those of a retina"),
        (red_texture > 0.07, Flaw.UNUSABLE, "does not look like a retina"),
        (width < _MIN_FIELD_PIXELS, Flaw.UNUSABLE, f"the field is under {_MIN_FIELD_PIXELS} pixels wide"),
        (partial, Flaw.POOR, "part of the field is missing"),
        (green < 25, Flaw.POOR, "underexposed"),
        (dark > 0.15, Flaw.POOR, "part of the field is too dark"),
        (glare > 0.1, Flaw.POOR, "glare covers part of the field"),
        (vessels.evenness < 0.62, Flaw.POOR, "blurred by movement"),
        (vessels.sharpness < 0.52, Flaw.POOR, "out of focus"),
        (vessels.cover < 0.5 or vessels.contrast < 0.016, Flaw.POOR, "too hazy to see the vessels"),
        (vessels.worst_half_cover < 0.25, Flaw.POOR, "half of the field is obscured"),
    )
    return next((Problem(flaw, reason) for failed, flaw, reason in checks if failed), None)
