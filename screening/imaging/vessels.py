"""Measure how well a photograph shows its vessels, which every retina has."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from screening.imaging.decode import Pixels

SIDE = 256

Mask = NDArray[np.bool_]

# A healthy retina has a vessel within about a tenth of the field's width of any point.
_REACH = 24
_Y, _X = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
# Set back from the middle, so that the edge of a lid does not count as a vessel behind it.
_HALVES = [np.cos(angle) * _X + np.sin(angle) * _Y > _REACH / 2 for angle in np.arange(8) * np.pi / 4]


@dataclass(frozen=True)
class Vessels:
    # The share of the field that is near a visible vessel, and the same for its worst half.
    cover: float
    worst_half_cover: float
    # How much darker than their surroundings the clearest ones are.
    contrast: float
    # Fine against coarse contrast. Defocus lowers it; exposure does not.
    sharpness: float
    # Detail in the weakest direction against the strongest. Movement lowers it.
    evenness: float

    @classmethod
    def measure(cls, green: Pixels, fine_green: Pixels, inner: Mask) -> "Vessels":
        """From the green channel at SIDE and at twice that, within `inner`."""
        ridge = ridges(green)
        lines = _long_lines(ridge, inner)
        near = cv2.distanceTransform((~lines).astype(np.uint8), cv2.DIST_L2, 3) < _REACH
        return cls(
            cover=float(near[inner].mean()),
            worst_half_cover=min((near & inner & half).sum() / max(1, (inner & half).sum()) for half in _HALVES),
            contrast=float(np.quantile(ridge[inner], 0.97)),
            sharpness=_sharpness(fine_green, lines),
            evenness=_evenness(ridge, inner),
        )


def ridges(channel: Pixels) -> NDArray[np.float32]:
    """How much darker each pixel is than its surroundings, as a share of them."""
    levels = channel.astype(np.float32)
    surround = cv2.GaussianBlur(levels, (0, 0), 2.2)
    return np.asarray((surround - cv2.GaussianBlur(levels, (0, 0), 0.7)) / (surround + 10), np.float32)


def _long_lines(ridge: NDArray[np.float32], inner: Mask) -> Mask:
    """Noise also makes dark specks, but they stay short."""
    floor = max(0.008, 2.2 * float(np.median(np.abs(ridge[inner]))))
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(((ridge > floor) & inner).astype(np.uint8))
    long = np.hypot(boxes[:, cv2.CC_STAT_WIDTH], boxes[:, cv2.CC_STAT_HEIGHT]) >= 20
    long[0] = False
    return np.asarray(long[labels.astype(np.intp)], np.bool_)


def _sharpness(fine_green: Pixels, lines: Mask) -> float:
    """The median over an 8 x 8 grid, because dust or text stays sharp on a blurred retina."""
    rows, columns = np.nonzero(lines)
    tiles = rows * 8 // SIDE * 8 + columns * 8 // SIDE
    levels = fine_green.astype(np.float32)
    fine, middle, coarse = (cv2.GaussianBlur(levels, (0, 0), sigma)[2 * rows, 2 * columns] for sigma in (1, 2, 4))
    seen = np.bincount(tiles) >= 15
    detail, shape = (np.bincount(tiles, band**2)[seen] for band in (middle - fine, coarse - middle))
    return float(np.sqrt(np.median(detail / shape))) if seen.any() else 0.0


def _evenness(ridge: NDArray[np.float32], inner: Mask) -> float:
    slopes = np.stack([cv2.Scharr(ridge, -1, 1, 0)[inner], cv2.Scharr(ridge, -1, 0, 1)[inner]])
    steepness = np.sqrt((slopes**2).sum(axis=0))
    # Flattened, so that a few large vessels do not set the direction.
    weakest, strongest = np.linalg.eigvalsh(np.cov(slopes / (steepness + np.median(steepness) + 1e-3)))
    return float(weakest / strongest) if strongest > 0 else 0.0
