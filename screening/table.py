"""Read a CSV as people and spreadsheets save it."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from screening.errors import ConfigError

PHOTOGRAPH_COLUMNS = {"file": ("file name", "path", "image", "photograph"), "patient": ("patient id",)}

_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Row:
    table: Path
    line: int
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    @property
    def place(self) -> str:
        return f"{self.table}, line {self.line}"

    def file(self, column: str) -> Path:
        """The file that a cell names, relative to the table."""
        path = self.table.parent / self[column].replace("\\", "/")
        if not path.is_file():
            raise ConfigError(f"{self.place}: there is no file '{self[column]}'")
        return path


def read_table(path: Path, columns: Mapping[str, Sequence[str]], required: Collection[str]) -> Iterator[Row]:
    """Rows under the first line that names the `required` columns; titles and empty rows are passed over.

    `columns` gives the other headings that each column may have.
    """
    try:
        content = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"{path} cannot be read as UTF-8 text: {error}") from error
    known = {plain(heading): column for column, others in columns.items() for heading in (column, *others)}
    try:
        for separator in _SEPARATORS:
            reader = csv.reader(StringIO(content), delimiter=separator, skipinitialspace=True)
            headings = ([known.get(plain(cell)) for cell in cells] for cells in reader)
            if header := next((found for found in headings if set(required) <= set(found)), None):
                break
        else:
            raise ConfigError(f"{path} has no line with the headings {', '.join(required)}")
        if twice := [column for column in columns if header.count(column) > 1]:
            raise ConfigError(f"{path}, line {reader.line_num}: two columns both give the {twice[0]}")
        for cells in reader:
            if any(cell.strip() for cell in cells) and [known.get(plain(cell)) for cell in cells] != header:
                named = {column: cell.strip() for column, cell in zip(header, cells, strict=False) if column}
                yield Row(path, reader.line_num, named)
    except csv.Error as error:
        raise ConfigError(f"{path} is not a CSV file: {error}") from error


def plain(words: str) -> str:
    """Without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", words.lower())
