"""DICOM objects as fundus cameras make them."""

from functools import cache
from io import BytesIO

import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from screening.imaging import sample
from tests.support import needs

FULL_SIZE = {
    "healthy": "train_IDRiD_179.jpg",
    "healthy too": "train_IDRiD_255.jpg",
    "severe": "test_IDRiD_006.jpg",
}


def full_size(kind):
    """A real 12-megapixel JPEG."""
    return needs.data(f"fundus/fullsize/{FULL_SIZE[kind]}").read_bytes()


@cache
def pixels(kind, eye="L"):
    """The right eye is the left one's mirror image, since one picture sent as both is not cleared."""
    if eye == "R":
        return np.ascontiguousarray(pixels(kind)[:, ::-1])
    healthy = sample.healthy_left_eye()
    return {
        "healthy": lambda: healthy,
        "diseased": lambda: sample.with_painted_lesions(healthy, 20),
        "blurred": lambda: sample.out_of_focus(healthy),
        "black": lambda: np.zeros_like(healthy),
    }[kind]()


def encode_picture(array, kind="JPEG", **options):
    file = BytesIO()
    Image.fromarray(array).save(file, kind, **({"quality": 92, "subsampling": 1} if kind == "JPEG" else {}) | options)
    return file.getvalue()


@cache
def jpeg(kind, eye="L"):
    return encode_picture(pixels(kind, eye))


def code(value, scheme="SCT", meaning="Meaning"):
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, scheme, meaning
    return item


def photograph(picture, eye, study="1.2.3", **attributes):
    """An Ophthalmic Photography object from a sample's name, JPEG bytes or an array. None deletes an attribute."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    dataset.SOPInstanceUID, dataset.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    dataset.StudyInstanceUID = study
    dataset.Modality, dataset.Manufacturer = "OP", "Test camera"
    dataset.PatientName, dataset.PatientID, dataset.IssuerOfPatientID = "Test^Patient", "P1", "HOSPITAL"
    dataset.PatientBirthDate, dataset.PatientSex = "19600229", "F"
    dataset.StudyDate, dataset.StudyTime, dataset.StudyID = "20270102", "101010", "1"
    dataset.AccessionNumber, dataset.ReferringPhysicianName = "A1", ""
    dataset.SeriesNumber = dataset.InstanceNumber = dataset.NumberOfFrames = 1
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "3D WIDE"]
    dataset.AcquisitionDeviceTypeCodeSequence = [code("R-1021A", "SRT", "Fundus Camera")]
    dataset.HorizontalFieldOfView = None
    if eye:
        dataset.ImageLaterality = eye
    if isinstance(picture, np.ndarray):
        dataset.set_pixel_data(picture, "RGB", 8 * picture.itemsize, generate_instance_uid=False)
    else:
        stream = (jpeg(picture, "R") if eye == "R" else jpeg(picture)) if isinstance(picture, str) else picture
        dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
        dataset.Columns, dataset.Rows = Image.open(BytesIO(stream)).size
        dataset.SamplesPerPixel, dataset.PlanarConfiguration, dataset.PixelRepresentation = 3, 0, 0
        dataset.PhotometricInterpretation = "YBR_FULL_422"
        dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 8, 8, 7
        dataset.PixelData = encapsulate([stream])
        dataset["PixelData"].VR = "OB"
    for keyword, value in attributes.items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            setattr(dataset, keyword, value)
    return dataset


def save(path, dataset):
    dataset.save_as(path, enforce_file_format=True)
    return path
