import re
from datetime import datetime
from io import BytesIO

import highdicom
import pytest
from pydicom import dcmread

from screening.dicom.header import is_own_result, read_dataset
from screening.findings import Outcome
from screening.local.gather import gather
from screening.local.screen import screen
from screening.reports import pdf
from screening.reports.folder import folder_name
from screening.reports.identity import clean_header
from screening.reports.outputs import encode, render
from screening.reports.report import Predecessor, Report
from tests.support import camera, needs
from tests.support.camera import photograph, save
from tests.support.outputs import assert_follows_template, assert_valid, groups, outcome, pdf_text
from tests.support.peers import run

FINDING, LATERALITY, QUALITY, SOURCE = "121071", "272741003", "111050", "121112"
NOW = datetime(2027, 1, 2, 10, 30).astimezone()


@pytest.fixture
def report(grader, tmp_path):
    def made(*datasets, replaces=None):
        paths = [save(tmp_path / f"source-{n}.dcm", dataset) for n, dataset in enumerate(datasets)]
        (screened,) = screen(gather(paths), grader)
        headers = {str(path): clean_header(read_dataset(path)) for path in paths}
        return Report(screened.result, NOW, headers, screened.views, replaces)

    return made


def outputs(report):
    """As a receiver would read them: SR, PDF, then heat maps."""
    return [dcmread(BytesIO(encode(dataset))) for _, dataset in render(report)]


def written(folder, datasets):
    return [save(folder / f"output-{n}.dcm", dataset) for n, dataset in enumerate(datasets)]


def test_each_eye_has_its_side_grade_and_source(report):
    left, right = photograph("diseased", "L"), photograph("healthy", "R")
    sr, document, *captures = outputs(report(left, right))
    found = groups(sr)
    assert [found["Left eye"][key] for key in (LATERALITY, FINDING)] == [["7771000"], ["LA18645-4"]]
    assert [found["Right eye"][key] for key in (LATERALITY, FINDING)] == [["24028007"], ["LA18643-9"]]
    assert found["Left eye"][SOURCE] == [left.SOPInstanceUID]
    assert found["Right eye"]["P_REFERABLE"][0] < 20 < 80 < found["Left eye"]["P_REFERABLE"][0]
    assert outcome(sr) == "refer"
    assert len(highdicom.sr.srread(BytesIO(encode(sr))).content.get_image_measurement_groups()) == 3

    shown = {c.ImageLaterality: (c.SourceImageSequence[0].ReferencedSOPInstanceUID, c.ImageComments) for c in captures}
    assert shown["L"][0] == left.SOPInstanceUID
    assert "Grade 2" in shown["L"][1]
    assert "Grade 0" in shown["R"][1]
    assert all(max(capture.pixel_array.shape) <= 1024 for capture in captures)

    page = " ".join(pdf_text(document).split())
    assert re.search(r"Refer to ophthalmology.*RIGHT EYE No apparent.*LEFT EYE Moderate", page)
    for statement in ("Automated", "not a cleared medical device", "Macular oedema and other eye diseases"):
        assert statement in page
        assert statement in " ".join(found["Screening outcome"]["121106"])
    for output in (sr, document, *captures):
        assert (output.StudyInstanceUID, output.PatientID, output.IssuerOfPatientID) == ("1.2.3", "P1", "HOSPITAL")
        assert is_own_result(output)


def test_an_ungraded_eye_has_no_finding_and_every_output_says_why(report):
    sr, document, capture = outputs(report(photograph("blurred", "L"), photograph("healthy", "R")))
    left = groups(sr)["Left eye"]
    assert (left[QUALITY], left["REASON"]) == (["111235"], ["out of focus"])
    assert not {FINDING, "P_REFERABLE"} & set(left)
    assert "Not screened: repeat the photographs or refer" in pdf_text(document)
    assert "left eye: out of focus" in pdf_text(document)
    assert "Not screened" in capture.ImageComments


@pytest.mark.parametrize("case", ["everything in doubt", "withdrawal"])
def test_the_validators_accept_the_hard_cases(report, tmp_path, case):
    first = outputs(report(photograph("healthy", "L"), photograph("healthy", "R")))
    previous = Predecessor(1, NOW, Outcome.NOT_REFERABLE, clean_header(first[0]))
    if case == "withdrawal":
        sources = [photograph("healthy", "L"), photograph("healthy", "R", PatientID="P2", PatientName="Other^One")]
    else:
        sources = [photograph("blurred", "L"), photograph("healthy", None), photograph("healthy", "L", PixelData=None)]
    second = outputs(report(*sources, replaces=previous))

    assert second[0].PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].SeriesInstanceUID == (
        first[0].SeriesInstanceUID
    )
    assert all("v2" in o.SeriesDescription and "replaces v1: Not referable" in o.SeriesDescription for o in second)
    assert "Replaces version 1 of 2027-01-02 10:30, which said: Not referable." in pdf_text(second[1])
    files = written(tmp_path, second)
    assert_valid(files, [tmp_path / "source-0.dcm"])
    assert_follows_template(files[0])


def test_a_crowded_study_stays_on_one_page(report, tmp_path):
    kinds = ("healthy", "diseased", "blurred", "black")
    crowded = report(*(photograph(kind, eye) for kind in kinds for eye in ("L", "R", None)))
    (tmp_path / "report.pdf").write_bytes(pdf.render_pdf(crowded))
    assert re.search(r"Pages: +1\n", run(needs.program("pdfinfo"), tmp_path / "report.pdf"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "attributes",
    [
        {"PatientSex": "U", "StudyTime": "10:10:10", "PatientBirthDate": "00000000", "StudyDate": "2027-01-02"},
        dict.fromkeys(("PatientName", "PatientID", "PatientSex", "PatientBirthDate", "StudyTime", "StudyID")),
        {"PatientName": "<b>O'Neil & (Co)", "SeriesInstanceUID": None, "AccessionNumber": None},
    ],
)
def test_odd_demographics_never_cost_a_report(report, tmp_path, attributes):
    made = outputs(report(photograph("healthy", "L", **attributes), photograph("healthy", "R", **attributes)))
    assert outcome(made[0]) == "not_referable"
    assert (attributes.get("PatientName") or "") in pdf_text(made[1])
    assert_valid(written(tmp_path, made))


def test_an_id_in_the_wrong_representation_still_reaches_the_report(report):
    source = photograph("healthy", "L")
    source["PatientID"].VR = "SH"
    assert {(output.PatientID, output["PatientID"].VR) for output in outputs(report(source))} == {("P1", "LO")}


@pytest.mark.parametrize("name", ["Arab", "Fren", "Greek", "H31", "H32", "Hbrw", "I2", "Russ", "X1", "X2"])
def test_a_name_in_any_script_survives(report, name):
    donor = dcmread(needs.data(f"dicom-files/charset/chr{name}.dcm"))
    patient = {"SpecificCharacterSet": donor.SpecificCharacterSet, "PatientName": donor.PatientName}
    made = outputs(report(photograph("healthy", "L", **patient)))
    assert {str(output.PatientName) for output in made} == {str(donor.PatientName)}
    assert all(output.SpecificCharacterSet == donor.SpecificCharacterSet for output in made)
    # Joined Arabic letters are glyphs of their own, which do not read back as text.
    if name != "Arab":
        assert set(str(donor.PatientName)) - set("^=") <= set(pdf_text(made[1]))


@pytest.mark.parametrize("content", [b"%PDF-odd.", b"%PDF-even."])
def test_the_pdf_keeps_its_true_length(report, monkeypatch, content):
    monkeypatch.setattr(pdf, "render_pdf", lambda report: content)
    document = outputs(report(photograph(camera.jpeg("black"), "L")))[1]
    assert document.EncapsulatedDocument[: document.EncapsulatedDocumentLength] == content


@pytest.mark.parametrize("uid", ["..", "../../etc", "/tmp/x", "1.2/3", "1.2\n"])
def test_a_uid_never_becomes_a_path(uid):
    assert re.fullmatch("[0-9a-f]{32}", folder_name(uid))
