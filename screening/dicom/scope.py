"""Rule out, by their attributes, objects that are not standard-field colour fundus photographs.

Only positive evidence rules an object out. Whatever is left still has its pixels checked.
"""

import re

from pydicom import Dataset, uid

from screening.dicom.header import code_values, is_own_result, items, number, text
from screening.findings import Finding, Status

PHOTOGRAPH_CLASSES = (
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
    uid.VLPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)
WIDE_FIELD_CLASSES = (
    uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage,
    uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage,
)
MAX_FIELD_DEGREES = 60
# Instruments that take only wide-field images, and may send them as ordinary photographs with no angle.
_WIDE_FIELD_INSTRUMENTS = re.compile(r"\b(OPTOS|CLARUS|RETCAM)", re.IGNORECASE)

_IMAGE_GROUP = 0x0028
_OTHER_MODALITIES = {"CR", "CT", "DOC", "DX", "ECG", "MG", "MR", "NM", "OAM", "OCT", "OPM", "OPT", "OPTBSV"}
_OTHER_MODALITIES |= {"OPTENF", "OPV", "PT", "RF", "SM", "US", "XA", "BMD", "DMS", "ES", "GM", "IO", "IVUS", "PX"}
_OTHER_IMAGE_TYPES = {"REDFREE", "RED", "BLUE", "FA", "ICG", "INFRARED", "AUTOFLUORESCENCE", "FAF", "ICGA", "IR"}
_SCREENSHOTS = {"SCREENSAVE", "SCREENSHOT", "REPORT"}
_EXTERNAL_VIEWS = {"ANTERIOR", "EXTERNAL"}
_DYE_NAMES = re.compile("fluoresc|indocyan", re.IGNORECASE)

# Each code is followed by its older SRT spelling.
_DEVICE = "AcquisitionDeviceTypeCodeSequence"
_SCANNING_LASER = {"392001008", "A-00E8A"}
_OTHER_DEVICES = {"397247004", "A-2B201", "409903006", "R-1021B", "409899004", "R-1021C"}
_OTHER_DEVICES |= {"102321001", "A-2B210", "397522002", "A-00FCA", "392012008", "A-00FBE"}
_FRONT_OF_EYE = {"28726007", "T-AA200", "41296002", "T-AA500", "78076003", "T-AA700", "80243003", "T-AA810"}
_FRONT_OF_EYE |= {"29445007", "T-AA860", "31636006", "T-AA050", "18619003", "T-AA110"}
_COLOUR_FILTERS = {"445465004", "A-010E2", "445084008", "A-010DA", "445279009", "A-010DF", "445169002", "A-010DC"}
_DYES = {"350086004", "C-B02CC", "7292004", "C-B0156"}
_RULED_OUT_BY_CODE = (
    (_DEVICE, _OTHER_DEVICES, "not taken with a fundus camera"),
    ("AnatomicRegionSequence", _FRONT_OF_EYE, "shows the front of the eye"),
    ("LightPathFilterTypeStackCodeSequence", _COLOUR_FILTERS, "taken through a colour filter"),
    ("ImagePathFilterTypeStackCodeSequence", _COLOUR_FILTERS, "taken through a colour filter"),
    ("ContrastBolusAgentSequence", _DYES, "angiogram"),
)


def rule_out(dataset: Dataset) -> Finding | None:
    """The finding for an object that the network must not grade; None for a possible photograph."""
    if is_own_result(dataset):
        return Finding(status=Status.SKIPPED, reason="a result made by drscreen")
    if reason := _other_object(dataset):
        return Finding(status=Status.SKIPPED, reason=reason)
    if reason := _wide_field(dataset):
        return Finding(status=Status.SKIPPED, reason=reason, wide_field=True)
    if reason := _other_kind(dataset):
        return Finding(status=Status.SKIPPED, reason=reason)
    if number(dataset, "NumberOfFrames") > 1:
        # Any of its frames may show disease, and none is scored.
        return Finding(status=Status.UNGRADABLE, reason="several frames in one object", suspicious=True)
    return None


def _other_object(dataset: Dataset) -> str | None:
    sop_class = uid.UID(text(dataset, "SOPClassUID"))
    if sop_class not in (*PHOTOGRAPH_CLASSES, *WIDE_FIELD_CLASSES) and sop_class.type == "SOP Class":
        return f"not a photograph ({sop_class.name})"
    # A maker's raw data. In a photograph's class, a missing size is damage.
    if sop_class and sop_class.is_private and not dataset.group_dataset(_IMAGE_GROUP):
        return "not an image"
    modality = text(dataset, "Modality")
    return f"another modality ({modality})" if modality in _OTHER_MODALITIES else None


def _wide_field(dataset: Dataset) -> str | None:
    degrees = number(dataset, "HorizontalFieldOfView")
    if text(dataset, "SOPClassUID") in WIDE_FIELD_CLASSES or degrees > MAX_FIELD_DEGREES:
        return "wide-field image"
    instrument = f"{text(dataset, 'Manufacturer')} {text(dataset, 'ManufacturerModelName')}"
    if not degrees and _WIDE_FIELD_INSTRUMENTS.search(instrument) and not _other_kind(dataset):
        return "wide-field image"
    if "MONTAGE" in _image_type(dataset):
        return "montage"
    if code_values(dataset, _DEVICE) & _SCANNING_LASER and number(dataset, "SamplesPerPixel") == 3:
        return "scanning-laser image"
    return None


def _other_kind(dataset: Dataset) -> str | None:
    if _image_type(dataset) & _SCREENSHOTS:
        return "screenshot or report"
    if _image_type(dataset) & _EXTERNAL_VIEWS:
        return "shows the front of the eye"
    if _DYE_NAMES.search(text(dataset, "ContrastBolusAgent")):
        return "angiogram"
    if other_types := _image_type(dataset) & _OTHER_IMAGE_TYPES:
        return f"not a colour photograph ({min(other_types)})"
    if text(dataset, "PhotometricInterpretation").startswith("MONOCHROME"):
        return "monochrome image"
    if number(dataset, "SamplesPerPixelUsed") == 2 or list(items(dataset, "ChannelDescriptionCodeSequence")):
        return "not in natural colour"
    return next((why for keyword, codes, why in _RULED_OUT_BY_CODE if code_values(dataset, keyword) & codes), None)


def _image_type(dataset: Dataset) -> set[str]:
    """Without the spaces and hyphens by which makers' spellings differ."""
    return set(re.sub(r"[ _-]", "", text(dataset, "ImageType").upper()).split("\\"))
