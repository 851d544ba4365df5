"""Graded photographs, listed in a CSV with the columns file, grade and split."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from screening.errors import ConfigError
from screening.table import read_table

_COLUMNS = {"file": (), "grade": (), "split": ()}
_SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Labelled:
    path: Path
    grade: int
    # The list's folder, which names the data set.
    collection: str


def read_split(lists: Sequence[Path], split: str) -> list[Labelled]:
    """The rows of one split. A row with no grade is left out."""
    photographs = []
    for labels in lists:
        for row in read_table(labels, _COLUMNS, required=_COLUMNS):
            if row["split"].lower() not in _SPLITS:
                raise ConfigError(f"{row.place}: split '{row['split']}' is not one of {', '.join(_SPLITS)}")
            if row["grade"] not in ("", "0", "1", "2", "3", "4"):
                raise ConfigError(f"{row.place}: grade '{row['grade']}' is not 0, 1, 2, 3 or 4")
            if row["grade"] and row["split"].lower() == split:
                photographs.append(Labelled(row.file("file"), int(row["grade"]), labels.resolve().parent.name))
    if not photographs:
        raise ConfigError(f"no graded '{split}' row in {', '.join(map(str, lists))}")
    return photographs
