"""Could this photograph hide disease? Fixed measurements, with limits set on validation photographs."""

from dataclasses import dataclass
from enum import Enum, auto

import cv2
import numpy as np
from numpy.typing import NDArray

from screening.imaging.decode import Pixels
from screening.imaging.disc import Field

_SIDE = 512

_MIN_FIELD_PIXELS = 400
_MAX_DARK_SHARE = 0.15
_MAX_GLARE_SHARE = 0.10
_FEATURELESS_COVER = 0.2
_MIN_COVER = 0.5
# In red light a retina is almost smooth; skin, tissue sections and everyday scenes are not.
_MAX_RED_TEXTURE = 0.07
_MIN_SHARPNESS = 0.52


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


def find_problem(field: Field) -> Problem | None:
    """The worst thing wrong with a photograph."""
    if field.outline is None:
        return Problem(Flaw.UNUSABLE, "no round fundus field found")
    rows, columns = field.pixels.shape[:2]
    width = max(rows, columns)
    (x, y), radius = cv2.minEnclosingCircle(field.outline)
    square = field.square(_SIDE)
    small = cv2.resize(square, (_SIDE // 2, _SIDE // 2), interpolation=cv2.INTER_AREA)
    # The rim is left out, or its edge would count as detail.
    inner = cv2.erode(field.mask(_SIDE // 2), np.ones((13, 13), np.uint8), borderValue=(0,)) > 0
    if 2 * radius > 1.3 * width or inner.mean() < 0.2:
        return Problem(Flaw.UNUSABLE, "no round fundus field found")

    reds, greens, blues = (channel[inner] for channel in cv2.split(small))
    brightest = np.maximum(np.maximum(reds, greens), blues)
    dimmest = np.minimum(np.minimum(reds, greens), blues)
    red, green, blue = reds.mean(), greens.mean(), blues.mean()
    dark, glare = (brightest < 25).mean(), (dimmest > 200).mean()
    vessels = _vessels(small[..., 1], inner)
    cover = (cv2.distanceTransform((~vessels).astype(np.uint8), cv2.DIST_L2, 3)[inner] < 24).mean()
    off_centre = np.hypot(x - columns / 2, y - rows / 2) / width
    fill = cv2.contourArea(field.outline) / (rows * columns)

    if dark > 0.5:
        return Problem(Flaw.UNUSABLE, "too dark")
    if glare > 0.5:
        return Problem(Flaw.UNUSABLE, "overexposed")
    if cover < _FEATURELESS_COVER:
        return Problem(Flaw.UNUSABLE, "no retinal detail visible")
    if (brightest - dimmest).mean() < 1:
        return Problem(Flaw.OTHER_KIND, "monochrome image")
    if not (0.1 * red < green < 1.1 * red and blue < red and blue < 1.4 * green):
        return Problem(Flaw.UNUSABLE, "colours are not those of a retina")
    if np.quantile(np.abs(_ridges(small[..., 0])[inner]), 0.9) > _MAX_RED_TEXTURE:
        return Problem(Flaw.UNUSABLE, "does not look like a retina")
    if width < _MIN_FIELD_PIXELS:
        return Problem(Flaw.UNUSABLE, f"the field is under {_MIN_FIELD_PIXELS} pixels wide")
    if min(rows, columns) < 0.62 * width or fill < 0.72 or off_centre > 0.1:
        return Problem(Flaw.POOR, "part of the field is missing")
    if dark > _MAX_DARK_SHARE:
        return Problem(Flaw.POOR, "part of the field is too dark")
    if glare > _MAX_GLARE_SHARE:
        return Problem(Flaw.POOR, "glare covers part of the field")
    if _sharpness(square[..., 1], vessels) < _MIN_SHARPNESS:
        return Problem(Flaw.POOR, "out of focus")
    if cover < _MIN_COVER:
        return Problem(Flaw.POOR, "too hazy to see the vessels")
    return None


def _ridges(channel: cv2.typing.MatLike) -> NDArray[np.float32]:
    """How much darker each pixel is than its surroundings, as a share of them."""
    levels = channel.astype(np.float32)
    surround = cv2.GaussianBlur(levels, (0, 0), 2.2)
    return np.asarray((surround - cv2.GaussianBlur(levels, (0, 0), 0.7)) / (surround + 10), np.float32)


def _vessels(green: cv2.typing.MatLike, inner: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Long dark lines. Noise also makes dark specks, but they stay short."""
    ridge = _ridges(green)
    floor = max(0.008, 2.2 * float(np.median(np.abs(ridge[inner]))))
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(((ridge > floor) & inner).astype(np.uint8))
    long = np.hypot(boxes[:, cv2.CC_STAT_WIDTH], boxes[:, cv2.CC_STAT_HEIGHT]) >= 20
    long[0] = False
    return np.asarray(long[labels.astype(np.intp)], np.bool_)


def _sharpness(green: Pixels, vessels: NDArray[np.bool_]) -> float:
    """Fine against coarse contrast along the vessels. Defocus lowers it; exposure does not.

    It is the median over an 8 x 8 grid, because dust or text stays sharp on a blurred retina.
    """
    rows, columns = np.nonzero(vessels)
    rows, columns = 2 * rows, 2 * columns
    tiles = rows * 8 // _SIDE * 8 + columns * 8 // _SIDE
    levels = green.astype(np.float32)
    fine, middle, coarse = (cv2.GaussianBlur(levels, (0, 0), sigma)[rows, columns] for sigma in (1, 2, 4))
    seen = np.bincount(tiles) >= 15
    detail, shape = (np.bincount(tiles, band**2)[seen] for band in (middle - fine, coarse - middle))
    return float(np.sqrt(np.median(detail / shape))) if seen.any() else 0.0
