"""Is the field all that a picture shows? Cropped out of a montage or a report, it would look like any other."""

import cv2
import numpy as np

from screening.imaging.decode import Pixels

_THUMBNAIL = 400
# Text burnt into the corners stays below one of these shares: of the field's box, and of the whole picture.
_OF_FIELD = 0.16
_OF_PICTURE = 0.04


def is_crowded(picture: Pixels, bounds: tuple[float, float, float, float]) -> bool:
    """Whether other pictures, or a page's worth of text, lie outside the field's `bounds`."""
    left, top, width, height = bounds
    allowed = max(_OF_FIELD * width * height, _OF_PICTURE)
    if 1 - width * height <= allowed:
        return False
    step = max(1, max(picture.shape[:2]) // _THUMBNAIL)
    red, green, blue = cv2.split(np.ascontiguousarray(picture[::step, ::step]))
    rows, columns = green.shape
    outside = np.ones((rows, columns), np.bool_)
    outside[
        int(top * rows) : int((top + height) * rows) + 1, int(left * columns) : int((left + width) * columns) + 1
    ] = 0
    # A margin is a flat grey, and there may be several, one inside another.
    flat = np.bincount(green[outside], minlength=256) > 0.06 * outside.sum()
    marginal = np.convolve(flat, np.ones(33), "same") > 0
    coloured = np.maximum(cv2.absdiff(red, green), cv2.absdiff(blue, green)) > 24
    content = (outside & (coloured | ~marginal[green.astype(np.intp)])).astype(np.uint8)
    # Letters join into lines, and then the thin edges between margins drop out.
    lines = cv2.morphologyEx(content, cv2.MORPH_CLOSE, np.ones((5, 9), np.uint8))
    return bool(cv2.morphologyEx(lines, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).mean() > allowed)
