from functools import partial

import cv2
import numpy as np
import pytest
from PIL import Image

from screening.imaging.decode import decode_picture
from screening.imaging.disc import find_field, load_field
from screening.imaging.view import SIDE
from tests.support import camera


def margin(picture, level, rows=150, columns=900):
    return np.pad(picture, ((rows, rows), (columns, columns // 3), (0, 0)), constant_values=level)


def grey_corners(picture):
    return np.where(picture.max(axis=2, keepdims=True) > 20, picture, 110).astype(np.uint8)


def corner_text(picture):
    return cv2.putText(picture.copy(), "SMITH OS", (5, 50), cv2.FONT_HERSHEY_SIMPLEX, 1.6, (255, 255, 255), 4)


@pytest.mark.parametrize(
    "frame",
    [
        partial(margin, level=0),
        partial(margin, level=128),
        partial(margin, level=255),
        partial(margin, level=0, rows=1500, columns=3000),
        grey_corners,
        corner_text,
    ],
)
def test_what_lies_around_the_field_does_not_reach_the_network(frame):
    picture = camera.pixels("healthy")
    field, _ = load_field(partial(decode_picture, camera.encode_picture(frame(picture))))
    assert field.pixels.shape[1] >= 768
    assert np.abs(field.square(512).astype(int) - find_field(picture).square(512)).mean() < 2.5


def test_a_picture_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 3
    upside_down = camera.encode_picture(camera.pixels("healthy")[::-1, ::-1], exif=exif)
    assert np.abs(decode_picture(upside_down, 2000).pixels.astype(int) - camera.pixels("healthy")).mean() < 2


def test_the_heat_lies_on_the_lesion_and_a_healthy_eye_stays_unpainted(grader, tmp_path):
    healthy = camera.pixels("healthy")
    bleed = cv2.circle(healthy.copy(), (950, 400), 9, (130, 30, 25), -1)
    for name, picture in (("healthy", healthy), ("bleed", bleed)):
        (tmp_path / name).write_bytes(camera.encode_picture(margin(picture, 0)))
    clean, marked = (graded.view for graded in grader.grade([tmp_path / "healthy", tmp_path / "bleed"]))
    rows, columns = np.nonzero(marked.overlay()[..., 2] > clean.overlay()[..., 2] + 30.0)
    assert np.hypot(columns.mean() / SIDE - 950 / 1411, rows.mean() / SIDE - 400 / 1411) < 0.04
    assert np.abs(clean.overlay().astype(int) - decode_picture(clean.jpeg, SIDE).pixels).max() <= 8
