"""A public-domain fundus photograph, and altered copies of it for the demo and the parity check.

"Fundus photograph of normal left eye" by Mikael Häggström, CC0 1.0, as shipped with scikit-image.
"""

from pathlib import Path
from typing import cast

import cv2
import numpy as np

from screening.imaging.decode import Pixels, decode_picture

CREDIT = "Sample photograph: Mikael Häggström, CC0 1.0, as shipped with scikit-image."

# The colour of the vessels, in small blots: darker, rounder spots look like dust in the camera.
_BLOOD = np.array([0.88, 0.6, 0.75])
_EXUDATE = np.array([1.1, 1.6, 1.1])


def healthy_left_eye() -> Pixels:
    """The photograph, unaltered."""
    return decode_picture(Path(__file__).with_name("retina.jpg").read_bytes(), min_width=2000).pixels


def with_painted_lesions(photograph: Pixels, count: int) -> Pixels:
    """A copy with `count` painted haemorrhages and a patch of exudates. It is not a real case."""
    random = np.random.default_rng(7)
    side = photograph.shape[0]
    blood, exudate = np.zeros((2, *photograph.shape[:2]), np.float32)
    for _ in range(count):
        angle, distance = random.uniform(0, 2 * np.pi), side * 0.38 * np.sqrt(random.uniform(0.03, 1))
        centre = side / 2 + distance * np.array([np.cos(angle), np.sin(angle)])
        for x, y in random.normal(centre, side * 0.002, (5, 2)):
            cv2.circle(blood, (int(x), int(y)), int(side * random.uniform(0.001, 0.003)), (random.uniform(0.4, 1),), -1)
        for x, y in random.normal((side * 0.62, side * 0.42), side * 0.025, (4, 2)):
            cv2.circle(exudate, (int(x), int(y)), int(side * random.uniform(0.001, 0.003)), (1,), -1)
    painted = photograph.astype(np.float32)
    for mask, tint in ((blood, _BLOOD), (exudate, _EXUDATE)):
        painted *= 1 + cv2.GaussianBlur(mask, (0, 0), side * 0.001)[..., None] * (tint - 1)
    return painted.clip(0, 255).astype(np.uint8)


def out_of_focus(photograph: Pixels) -> Pixels:
    return cast(Pixels, cv2.GaussianBlur(photograph, (0, 0), photograph.shape[0] / 120))
