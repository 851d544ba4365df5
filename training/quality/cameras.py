"""How other cameras, and other eyes, differ without hiding any disease."""

from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from screening.imaging.decode import Pixels
from screening.imaging.disc import Field
from training.quality import paint
from training.quality.paint import RADIUS, SIDE, Random

Mask = NDArray[np.uint8]


def framed(random: Random, field: Field) -> tuple[Pixels, Mask]:
    """The picture and its field's mask: mirrored, turned, through a narrower lens or on a smaller sensor."""
    picture, mask = field.square(SIDE), field.mask(SIDE)
    if random.random() < 0.35:
        turn = cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), random.normal(0, 12), random.uniform(1, 1.35))
        picture = cast(Pixels, cv2.warpAffine(picture, turn, (SIDE, SIDE)))
        mask = cast(Mask, cv2.warpAffine(mask, turn, (SIDE, SIDE), flags=cv2.INTER_NEAREST)) & paint.oval()
    if np.count_nonzero(mask) > 0.74 * SIDE**2 and random.random() < 0.45:
        cut = random.uniform(0.02, 0.16) * SIDE
        mask[: int(cut * random.uniform(0.8, 1.1))] = mask[-int(cut) :] = 0
        if random.random() < 0.15:
            sides = int(cut * random.uniform(0.2, 0.5))
            mask[:, :sides] = mask[:, -sides:] = 0
    for axis, chance in ((1, 0.5), (0, 0.25)):
        if random.random() < chance:
            picture, mask = cast(Pixels, cv2.flip(picture, axis)), cast(Mask, cv2.flip(mask, axis))
    return paint.masked(picture, mask), mask


def tinted(random: Random, picture: Pixels) -> Pixels:
    """Another white balance, tone curve, exposure and fall-off of light."""
    picture = paint.levels(picture, 1, gamma=np.exp(random.normal(0.05, 0.15)))
    own = paint.mean_colour(picture)
    green = random.uniform(0.36, 1.02)
    hue = np.array([1, green, green * random.uniform(0.05, 1.12)])
    share = random.random()
    colour = (1 - share) * own / paint.luma(own) + share * hue / paint.luma(hue)
    brightness = np.clip(paint.luma(own) * np.exp(random.normal(-0.08, 0.3)), 42, 175)
    colour *= min(brightness, 250 / colour[0])
    # A channel that is almost empty has nothing to amplify, so the rest is scattered light.
    gain = np.minimum(colour / own, 1.6 * paint.luma(colour) / paint.luma(own))
    picture = paint.levels(picture, gain, np.minimum(colour - gain * own, 0.25 * paint.luma(colour)))
    if random.random() < 0.4:
        slope = random.uniform(0, 0.25) * paint.turned(random)[0]
        picture = paint.shaded(picture, 1.1 - random.uniform(0, 0.55) * RADIUS ** random.uniform(2, 4) + slope)
    return picture


def marked(random: Random, picture: Pixels) -> Pixels:
    """Dust, laser scars, haemorrhages or exudates. The worst eyes are rare in any data set, and must be graded."""
    # Count, largest radius, spread, and gain in each channel; a gain of 1 is stored as 100.
    count, radius, spread, gain = paint.pick(
        random,
        (
            (8, 9, 150, (75, 72, 72)),
            (8, 12, 120, (120, 135, 160)),
            (250, 7, 170, (50, 50, 60)),
            (250, 7, 170, (120, 155, 170)),
            (70, 9, 110, (72, 45, 50)),
            (12, 35, 25, (62, 35, 40)),
            (90, 7, 45, (130, 190, 160)),
        ),
    )
    marks = paint.filled(paint.grey(100))
    for centre in random.normal(random.normal(SIDE / 2, 50, 2), spread, (random.integers(count // 4, count), 2)):
        paint.spot(marks, centre, radius * random.uniform(0.2, 1), paint.near(random, gain, spread=0.06))
    return cast(Pixels, cv2.multiply(picture, paint.blurred(marks, random.uniform(0.6, 2)), scale=0.01))


def developed(random: Random, picture: Pixels, mask: Mask | None) -> Pixels:
    """Sensor noise, sharpening, burnt-in text and compression, none of which restores lost detail."""
    if random.random() < 0.4:
        picture = paint.noisy(random, picture, random.uniform(0.5, 2.2) ** 2)
    if random.random() < 0.3:
        amount = random.uniform(0.3, 1.5)
        soft = paint.blurred(picture, random.uniform(0.7, 2))
        picture = cast(Pixels, cv2.addWeighted(picture, 1 + amount, soft, -amount, 0))
    picture = picture.copy() if mask is None else paint.masked(picture, mask)
    if random.random() < 0.1:
        x, y = random.uniform(0, 0.8 * SIDE), paint.pick(random, (40, SIDE - 60)) + random.uniform(-20, 40)
        paint.write(random, picture, x, y, int(random.integers(2, 20)), random.uniform(0.3, 0.7), paint.grey(255))
    return paint.compressed(picture, random.uniform(45, 95)) if random.random() < 0.35 else picture
