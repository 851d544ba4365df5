from collections import Counter
from dataclasses import replace

import pytest

from screening.errors import ConfigError
from tests.support.graded import write_list
from training.data.seen import record, surely_seen, unseen, untrained
from training.data.sources import Source, read_source
from training.data.splits import assign_splits


def site(folder, patients, visit="first", **source):
    """Two photographs of each patient."""
    folder.mkdir(exist_ok=True)
    rows = [{"file": f"{p}-{eye}.jpg", "grade": 0, "patient": p} for p in patients for eye in "lr"]
    for row in rows:
        (folder / row["file"]).write_text(f"{visit} {row['file']}")
    return read_source(Source(path=write_list(folder / "list.csv", rows), **source))


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return site(tmp_path_factory.mktemp("site"), [f"H{n}" for n in range(400)])


def sides(rows):
    by_patient = {row.patient: row.split for row in rows}
    assert all(row.split == by_patient[row.patient] for row in rows)
    return by_patient


def test_patients_are_dealt_whole_and_keep_their_side_when_the_list_grows(rows):
    dealt = sides(assign_splits(rows, seed=1))
    assert Counter(dealt.values()) == pytest.approx({"train": 255, "val": 85, "test": 60}, abs=25)
    assert sides(assign_splits(rows[:99:-1], seed=1)).items() <= dealt.items()
    assert sides(assign_splits(rows, seed=2)) != dealt


def test_each_patient_is_val_in_one_fold_or_test_in_all(rows):
    folds = [sides(assign_splits(rows, seed=1, fold=fold, folds=3)) for fold in range(3)]
    roles = {tuple(sorted(fold[patient] for fold in folds)) for patient in folds[0]}
    assert roles == {("train", "train", "val"), ("test",) * 3}
    with pytest.raises(ConfigError, match="fold 3 of 3"):
        assign_splits(rows, seed=1, fold=3, folds=3)


def test_a_lists_own_splits_are_kept_and_cover_the_whole_patient(rows):
    dealt = assign_splits([replace(rows[0], split="test"), *rows[1:]], seed=1)
    assert [row.patient for row in dealt if row.split == "test"] == [rows[0].patient] * 2


def test_a_patient_or_a_copied_photograph_on_both_sides_is_an_error(rows, tmp_path):
    trained = replace(rows[0], split="train")
    with pytest.raises(ConfigError, match=r"same patient is in train \(.*line 2\) and in test \(.*line 3\)"):
        assign_splits([trained, replace(rows[1], split="test")], seed=1)
    (tmp_path / "copy.jpg").write_bytes(trained.path.read_bytes())
    with pytest.raises(ConfigError, match="same photograph is in train"):
        assign_splits([trained, replace(rows[2], path=tmp_path / "copy.jpg", split="val")], seed=1)


def test_a_seen_patient_is_known_by_id_at_a_later_visit_or_by_one_photograph(rows, tmp_path):
    seen = record(rows[:400])
    later = site(tmp_path, [f"h{n}" for n in range(400)], visit="later")
    kept = unseen(later, seen)
    assert set(kept) <= set(later[400:])
    assert len(kept) >= 390
    assert {row.patient for row in later[:400]} <= surely_seen(later, seen)
    assert not surely_seen(later[400:], seen)
    renamed = [replace(row, patient="X", patient_id="X") for row in (rows[0], rows[-1])]
    assert not unseen(renamed, seen)


def test_a_record_keeps_what_it_inherits_and_knows_training_from_calibration(rows):
    earlier = record([replace(row, split="train") for row in rows[:2]])
    seen = record([replace(row, split="val") for row in rows[2:4]], [earlier])
    assert unseen(rows[:6], seen) == rows[4:6]
    assert untrained(rows[:6], seen) == rows[2:6]


def test_a_published_sets_numbering_hides_no_patient_of_a_hospital(tmp_path):
    seen = record(site(tmp_path / "public", range(1, 21), credit="A published set"))
    assert len(unseen(site(tmp_path / "hospital", range(1, 21), visit="other"), seen)) >= 38


def test_dealing_photographs_that_name_no_patient_is_pointed_out(rows, caplog):
    caplog.set_level("WARNING", "training")
    assign_splits(rows, seed=1)
    assert not caplog.text
    assign_splits([replace(rows[0], patient="alone", patient_id=""), *rows[1:]], seed=1)
    assert "1 photographs name no patient" in caplog.text


def test_copies_that_name_no_patient_are_dealt_together(tmp_path):
    names = [f"{number}-{copy}.jpg" for number in range(40) for copy in "ab"]
    for name in names:
        (tmp_path / name).write_text(name[:-5])
    listed = write_list(tmp_path / "list.csv", [{"file": name, "grade": 0} for name in names])
    splits = [row.split for row in assign_splits(read_source(Source(path=listed)), seed=1)]
    assert splits[::2] == splits[1::2]
    assert len(set(splits)) == 3
