"""From graders' corrections to the next report: correct, export, train, evaluate, promote."""

import json
from itertools import count, product

import cv2
import numpy as np
from PIL import Image
from sqlalchemy import update

from screening.model.bundle import Bundle
from screening.reports.outputs import encode
from screening.review.pseudonyms import Pseudonyms
from screening.review.training_set import split_of
from screening.service import intake
from screening.service.grade import GradeStage
from screening.service.report import ReportStage
from screening.service.stage import run_batch
from screening.store.access_tables import SiteSecret
from tests.support import camera
from tests.support.clinic import Clinic, command_line
from training.data.splits import TEST_SHARE, VAL_SHARE

# Patients of each kind: a few more than calibration and promotion insist on.
WANTED = {"train": 10, "val": 12, "test": 33}
NETWORK = (
    "architecture=test_resnet",
    "start=random",
    "side=64",
    "epochs=8",
    "batch_size=4",
    "learning_rate=3e-3",
    "augmentation=[]",
)
TINY = ("name=ours", "teachers=[]", "quality_from=none", *(f"defaults.{setting}" for setting in NETWORK))


def photographs():
    """One retina at many angles. A tiny network cannot also learn to ignore what differs between eyes."""
    sample = Image.fromarray(camera.pixels("healthy")).reduce(3)
    return (np.asarray(sample.rotate(37 * number, Image.Resampling.BICUBIC)) for number in count())


def with_a_plain_sign(pixels):
    """A made-up disease, which even a tiny network learns in seconds: large haemorrhages everywhere."""
    green, (height, width) = pixels[..., 1].copy(), pixels.shape[:2]
    for x, y in product(range(-2, 3), repeat=2):
        centre = (width // 2 + x * height // 8, height // 2 + y * height // 8)
        cv2.circle(green, centre, height // 30, 0, -1)
    return np.dstack([pixels[..., 0], green, pixels[..., 2]])


def clears_everyone(bundle):
    calibration = bundle.manifest.calibration.model_copy(update={"scale": (0.001,) * 4, "bias": (-9,) * 4})
    return bundle.amended(name="lax", calibration=calibration)


def test_corrections_train_a_model_that_is_promoted_and_reports_the_next_study(tmp_path, monkeypatch):
    monkeypatch.setenv("DRSCREEN_MODEL", str(tmp_path / "lax"))
    clinic = Clinic(tmp_path)
    command, grader, pictures = command_line(clinic, monkeypatch), clinic.api("grader"), photographs()
    with clinic.site.database.writing() as session:
        # It decides the splits and the order of training.
        session.execute(update(SiteSecret).values(value="00"))
        pseudonyms = Pseudonyms(session)

    def patients_in(split):
        keys = ((f"H{number}", pseudonyms.of("patient", f"H{number}", "HOSPITAL")) for number in count())
        return (patient for patient, key in keys if split_of(key, VAL_SHARE, TEST_SHARE) == split)

    with monkeypatch.context() as unrendered:
        unrendered.setattr(ReportStage, "_report", lambda *_: None)
        for split, wanted in WANTED.items():
            for grade, patient in zip((0, 3) * wanted, patients_in(split), strict=False):
                uid, pixels = f"1.{patient[1:]}", next(pictures)
                picture = camera.encode_picture(with_a_plain_sign(pixels) if grade else pixels)
                clinic.send(uid, "L", 0, picture=picture, PatientID=patient)
                clinic.work()
                study = clinic.standing(uid).study
                correction = {study.instances[0].file: {"grade": grade, "eye": "left"}}
                body = {"decision": study.latest_report.id, "photographs": correction}
                grader.post(f"/studies/{uid}/review", json=body).raise_for_status()
        clinic.work()

    listed, model = tmp_path / "set/labels.csv", tmp_path / "run/bundle"
    assert "20 train, 24 val" in command("training-set", listed.parent)
    changes = [part for change in TINY for part in ("--set", change)]
    command("train", "site", "--data", listed, "--out", model.parent, *changes)
    figures = json.loads(command("evaluate", listed, "--model", model, "--json"))["sets"]["set"]["service"]
    assert min(figures["referable_referred"]["value"], figures["healthy_cleared"]["value"]) > 0.7
    # The model that missed them all, on the same small network, as the shipped one would take far longer.
    clears_everyone(Bundle.open(model)).save(tmp_path / "lax")
    assert "Model ours is active" in command("models", "promote", model, listed)

    picture = camera.encode_picture(with_a_plain_sign(next(pictures)))
    intake.receive(clinic.site, encode(camera.photograph(picture, "L", "2.1")), "CAMERA")
    run_batch(GradeStage(clinic.site))
    clinic.work()
    assert grader.get("/studies/2.1").json()["model"] == "ours"
