from io import BytesIO

import numpy as np
import pytest
from pydicom import uid

from screening.dicom.header import read_dataset
from screening.dicom.pixels import decode_dataset
from tests.support import camera, needs


def decoded(name):
    return decode_dataset(read_dataset(needs.data(f"dicom-files/colour/{name}.dcm"), pixels=True), 1000).pixels


@pytest.mark.parametrize(
    ("name", "twin", "levels"),
    [
        *[(f"SC_rgb_{form}", "SC_rgb", 0) for form in ("16bit", "expb", "expb_16bit", "rle", "rle_16bit", "jpeg_gdcm")],
        *[(f"SC_rgb_dcmtk_+eb+{form}", "SC_rgb", 14) for form in ("cr", "cy+n1", "cy+np", "cy+s2", "cy+s4")],
        *[(f"SC_rgb_{form}", "SC_rgb", 3) for form in ("gdcm_KY", "jls_lossy_line", "jls_lossy_sample")],
        ("SC_ybr_full_uncompressed", "SC_rgb", 3),
        ("SC_ybr_full_422_uncompressed", "SC_rgb", 3),
        ("SC_jpeg_no_color_transform", "SC_rgb_jpeg_app14_dcmd", 3),
        ("SC_rgb_small_odd_big_endian", "SC_rgb_small_odd", 0),
        ("color-pl", "color-px", 0),
        ("US1_J2KI", "examples_jpeg2k", 5),
        ("TestPattern_Palette", "TestPattern_RGB", 3),
        ("TestPattern_Palette_16", "TestPattern_RGB", 3),
    ],
)
def test_a_colour_form_decodes_like_its_twin(name, twin, levels):
    assert np.abs(decoded(name).astype(int) - decoded(twin)).mean() <= levels


def test_twelve_bits_are_scaled_by_what_is_stored():
    picture = camera.pixels("healthy")
    dataset = camera.photograph(picture.astype(np.uint16) << 4, "L", BitsStored=12, HighBit=11)
    assert np.array_equal(decode_dataset(dataset, 1000).pixels, picture)


def test_a_file_needs_no_preamble(grade):
    dataset = camera.photograph(camera.pixels("diseased"), "L")
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    expected = grade(dataset)
    del dataset.file_meta
    bare = BytesIO()
    dataset.save_as(bare, implicit_vr=True)
    assert grade(bare.getvalue()) == expected
